"""``compare`` on a search of Optuna's, which picks its candidates as it goes."""

import pytest
from numpy.testing import assert_allclose
from optuna.distributions import FloatDistribution
from optuna_integration import OptunaSearchCV
from sklearn import neural_network
from sklearn.datasets import load_iris
from sklearn.model_selection import StratifiedKFold, cross_val_score

from sklearn_ml480 import MLPClassifier, compare
from sklearn_ml480._base.wrappers import flatten

pytestmark = [
    pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning"),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]

X, Y = load_iris(return_X_y=True)
DROPOUT = {"dropout": FloatDistribution(0, 0.5)}


def search_over(space):
    network = MLPClassifier((4,), max_iter=3, random_state=0)
    return OptunaSearchCV(network, space, n_trials=2, cv=2, random_state=0)


@pytest.mark.parametrize("shared", [{}, {"alpha": FloatDistribution(0, 1)}])
def test_a_search_over_a_parameter_that_the_counterpart_lacks(shared):
    search = search_over(DROPOUT | shared)
    if shared:  # it may have been fitted before
        search.fit(X, Y)
    result = compare(search, X, Y, cv=2, return_estimator=True)
    ((ours, theirs),) = result.pairs
    # The search does not say that it is a classifier, and these rows are sorted by class.
    assert_allclose(result.scores[ours], cross_val_score(search, X, Y, cv=StratifiedKFold(2)))
    assert 0 < result.scores[theirs].min() <= 1
    for tuned, baseline in zip(result.estimators[ours], result.estimators[theirs], strict=True):
        assert tuned.best_params_.keys() == {"dropout", *shared}
        assert [name.rpartition("__")[2] for name in baseline.best_params_] == list(shared)
        assert type(flatten(baseline)[-1]) is neural_network.MLPClassifier
