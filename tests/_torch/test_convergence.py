import warnings

import pytest
from sklearn.exceptions import ConvergenceWarning

from sklearn_ml480._torch import Recipe
from sklearn_ml480._torch.convergence import warn_if_loss_rebounded


def test_a_run_that_loses_what_it_learnt_warns():
    with pytest.warns(ConvergenceWarning, match="reached a loss of 0.2 but ended at 0.65"):
        warn_if_loss_rebounded([0.7, 0.2, 1.5, 0.65], Recipe(epochs=4), null_loss=0.7)
    with warnings.catch_warnings(action="error"):
        warn_if_loss_rebounded([0.7, 0.2, 1.5, 0.25], Recipe(epochs=4), null_loss=0.7)
