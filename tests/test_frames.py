"""The contract for raw frames, held against every estimator that says it takes text."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import skops.io
from sklearn.base import is_regressor
from sklearn.utils import get_tags

from sklearn_ml480 import causal, generative
from tests.discovery import METHODS, TAKE_FRAMES, build

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

N = 150


def raw_frame():
    rng = np.random.default_rng(0)
    group = np.arange(N) % 3
    X = pd.DataFrame(
        {
            "amount": rng.normal(3 * group),
            "city": pd.Series(
                np.array(["Oslo", "Rome", "Lima"])[(group + (rng.random(N) < 0.2)) % 3]
            ),
            "size": pd.Categorical(rng.choice(["S", "M", "L"], N), ["S", "M", "L"], ordered=True),
            "member": rng.random(N) < 0.5,
            "joined": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(900, size=N), "D"),
            "score": pd.Series(rng.normal(size=N)).mask(rng.random(N) < 0.2),
            "mail": [f"person{k}@example.org" for k in range(N)],
        }
    )
    return X.assign(city=X["city"].mask(rng.random(N) < 0.1)), group


# These read a frame by rules of their own, which their families' tests hold.
OWN_RULES = {*causal.__all__, *generative.__all__}


@pytest.fixture(scope="module", params=[name for name in TAKE_FRAMES if name not in OWN_RULES])
def name(request):
    return request.param


def fit(name, X):
    model, group = build(name), raw_frame()[1]
    tags = get_tags(model).classifier_tags
    y = group if tags is None or tags.multi_class else group % 2
    return model.fit(X, y + np.sin(np.arange(N)) if is_regressor(model) else y)


@pytest.fixture(scope="module")
def fitted(name):
    return fit(name, raw_frame()[0])


def answers(model, X):
    """Return the numbers that a model gives for some rows. An imputer's frame has its own tests."""
    said = {name: getattr(model, name)(X) for name in METHODS if hasattr(model, name)}
    arrays = {name: np.asarray(result) for name, result in said.items()}
    return {name: array for name, array in arrays.items() if array.dtype != object}


def assert_same(actual, expected):
    assert actual.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(
            actual[name], expected[name], rtol=1e-6, atol=1e-9, equal_nan=False, err_msg=name
        )


def test_the_attributes_follow_the_frames_columns(fitted):
    X = raw_frame()[0]
    assert list(fitted.feature_names_in_) == list(X)
    assert len(getattr(fitted, "feature_importances_", X.columns)) == X.shape[1]


def test_a_frame_may_come_in_other_dtypes(fitted):
    X = raw_frame()[0]
    other = X.assign(
        city=pd.Categorical(X["city"], ["Rome", "Paris", "Oslo", "Lima"]),
        size=X["size"].astype(object),
        member=X["member"].astype("boolean"),
        joined=X["joined"].dt.as_unit("ns"),
        score=X["score"].astype("Float64"),
    )
    expected = answers(fitted, X)
    assert_same(answers(fitted, other), expected)
    assert_same(answers(fitted, pl.from_pandas(X)), expected)


def test_a_polars_frame_gives_the_same_model(name, fitted):
    X = raw_frame()[0]
    sizes = pl.col("size").cast(pl.String).cast(pl.Enum(["S", "M", "L"]))
    assert_same(answers(fit(name, pl.from_pandas(X).with_columns(sizes)), X), answers(fitted, X))


def test_an_unseen_label_is_a_missing_one(fitted):
    X = raw_frame()[0]
    unseen, missing = (X.assign(city=X["city"].mask(X.index < 20, new)) for new in ("Bern", None))
    if type(fitted).__name__ == "FlowNoveltyDetector":  # to which a new label is what is sought
        lower = fitted.score_samples(unseen) < fitted.score_samples(missing)
        np.testing.assert_array_equal(lower, (unseen.notna() & missing.isna()).any(axis=1))
    else:
        assert_same(answers(fitted, unseen), answers(fitted, missing))


def test_any_cell_may_be_missing_later(fitted):
    X = raw_frame()[0].astype({"member": "boolean"})
    gaps = X.mask(np.eye(N, X.shape[1], dtype=bool))
    assert all(np.isfinite(result).all() for result in answers(fitted, gaps).values())


def test_an_identifier_is_neither_used_nor_stored(fitted):
    X = raw_frame()[0]
    assert b"example.org" not in pickle.dumps(fitted)
    assert_same(answers(fitted, X.assign(mail=X["mail"].to_numpy()[::-1])), answers(fitted, X))


def test_a_misspelt_column_is_named(fitted):
    X = raw_frame()[0]
    misspelt = X.assign(city=" " + X["city"])
    with pytest.raises(ValueError, match=r"'city'.*' Oslo'.*'Oslo'"):
        _ = answers(fitted, misspelt) or fitted.score(misspelt, raw_frame()[1])


def test_the_schema_is_saved(fitted):
    X, saved = raw_frame()[0], skops.io.dumps(fitted)
    trusted = skops.io.get_untrusted_types(data=saved)
    modules = {name.rpartition(".")[0] for name in trusted if name.startswith("sklearn_ml480")}
    assert modules == {"sklearn_ml480"}
    assert_same(answers(skops.io.loads(saved, trusted=trusted), X), answers(fitted, X))
