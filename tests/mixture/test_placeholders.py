"""A component that is spent on a placeholder is reported by column."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from sklearn_ml480 import GMMEM, StudentMixture

rng = np.random.default_rng(0)
SEGMENT, UNKNOWN = rng.integers(3, size=600), rng.random(600) < 0.1
CLEAN = pd.DataFrame(
    {
        "city": rng.choice(["a", "b"], 600),
        "hours": rng.normal(20 + 20 * SEGMENT, 3).round(),
        "rating": rng.normal(2 + SEGMENT, 0.8).round().clip(1, 5),
    }
)


@pytest.mark.parametrize("kind", [GMMEM, StudentMixture])
@pytest.mark.parametrize(("name", "codes"), [("hours", [997, 998, 999]), ("rating", [-9, -8])])
def test_the_column_is_named_and_the_advice_restores_the_clusters(kind, name, codes):
    coded = CLEAN.assign(**{name: CLEAN[name].mask(UNKNOWN, np.resize(codes, 600))})
    with pytest.warns(UserWarning, match=rf"\['{name}'\].*replace them with NaN"):
        kind(3, random_state=0).fit(coded)
    mended = coded.replace(codes, np.nan)
    with warnings.catch_warnings(action="error"):
        found = kind(3, random_state=0).fit(mended).predict(mended)
    assert adjusted_rand_score(SEGMENT, found) > 0.85


def test_distant_rounded_clusters_and_mostly_zero_amounts_are_not_reported():
    distant = np.r_[rng.normal(0, 1, 400), rng.normal(50, 1, 200)].round()
    amount = np.where(rng.random(600) < 0.7, 0, rng.normal(500, 10, 600))
    with warnings.catch_warnings(action="error"):
        for column in distant, amount:
            GMMEM(2, random_state=0).fit(column[:, None])
