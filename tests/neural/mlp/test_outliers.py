import numpy as np
import pytest

from sklearn_ml480.neural.mlp._outliers import find_outliers


def outliers(y, weight=None):
    X = np.arange(len(y), dtype=float)[:, None]
    return np.flatnonzero(
        find_outliers(X, y, np.ones(len(y)) if weight is None else weight)
    ).tolist()


@pytest.mark.parametrize("share_of_zeros", [0, 0.9])
@pytest.mark.parametrize(
    ("law", "arguments"), [("pareto", [0.7]), ("pareto", [1.2]), ("lognormal", [0, 3])]
)
def test_a_heavy_tail_has_no_outliers(law, arguments, share_of_zeros):
    rng = np.random.default_rng(0)
    samples = getattr(rng, law)(*arguments, size=(500, 400))
    samples *= rng.random(samples.shape) >= share_of_zeros
    assert sum(bool(outliers(y)) for y in samples) <= 2


@pytest.mark.parametrize("law", ["normal", "lognormal", "exponential"])
def test_codes_are_outliers(law):
    y = getattr(np.random.default_rng(0), law)(size=1000)
    y[:3] = 99999, -99999, 1e12
    assert outliers(y) == [0, 1, 2]


def test_a_value_that_was_seen_often_is_no_outlier():
    y = np.r_[1e6, np.random.default_rng(0).normal(size=99)]
    assert outliers(y) == [0]
    assert outliers(y, np.r_[10.0, np.ones(99)]) == []
