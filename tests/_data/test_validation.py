import numpy as np
import pandas as pd
import polars as pl
import pytest

from sklearn_ml480 import GMMEM, KNN, BaggingClassifier, GaussianDensity, LinearRegressor

X = np.arange(20.0)[:, None]
BITS = X[:, 0] > 9
LONG = 2**60 + BITS


@pytest.mark.parametrize("model", [KNN(1), BaggingClassifier(random_state=0)], ids=["KNN", "bag"])
@pytest.mark.parametrize(
    ("y", "labels"),
    [
        (pd.Series(LONG, dtype="Sparse[int64]"), LONG),
        (pd.Series(BITS, dtype="Sparse[bool]"), BITS),
        (pd.Series(BITS, dtype="category"), BITS),
        (pd.array(LONG, dtype="Int64"), LONG),
        (pd.Index(LONG, dtype="Int64"), LONG),
    ],
    ids=["sparse integers", "sparse booleans", "boolean categories", "array", "index"],
)
def test_labels_in_any_pandas_container_stay_exact(model, y, labels):
    np.testing.assert_array_equal(model.fit(X, y).classes_, np.unique(labels), strict=True)


def test_a_frame_of_labels_may_mix_signed_and_unsigned_columns():
    y = pd.DataFrame({"a": pd.array(LONG, dtype="Int64"), "b": pd.array(BITS, dtype="UInt8")})
    np.testing.assert_array_equal(KNN(1).fit(X, y).predict(X), np.c_[LONG, BITS], strict=True)


@pytest.mark.parametrize("hold", [pd.Series, pd.DataFrame])
def test_a_missing_label_is_refused(hold):
    with pytest.raises(ValueError, match="NaN"):
        KNN(1).fit(X, hold([None, *range(19)], dtype="Int64"))


SECONDS = pd.Series(pd.to_timedelta([100, None, 240], unit="s")).dt.as_unit("s")
DATES = pd.Timestamp(0, unit="s", tz="Asia/Tokyo") + SECONDS
TIMES = {
    "durations": SECONDS.to_frame(),
    "beside numbers": pd.DataFrame({"t": SECONDS, "x": [1.0, 2, 4]}),
    "dates in a zone": DATES.dt.as_unit("s").to_frame(),
    "arrow": SECONDS.astype("duration[s][pyarrow]").to_frame(),
    "array": SECONDS.to_numpy()[:, None],
    "masked": np.ma.array(np.array([[100], [7], [240]], "m8[s]"), mask=[0, 1, 0]),
}


@pytest.mark.parametrize("form", TIMES)
def test_a_missing_time_is_missing(form):
    assert GMMEM(covariance_type="diag").fit(TIMES[form]).means_[0, 0] == pytest.approx(170)


def test_times_are_read_in_the_unit_that_fit_saw():
    waits = pd.DataFrame({"wait": pd.to_timedelta(X[:, 0], unit="s").as_unit("ms"), "x": BITS})
    model = LinearRegressor(alpha=1e-6).fit(waits, X[:, 0])
    later = waits.astype({"wait": "m8[ns]"})
    for held in (later, waits.astype({"wait": "m8[s]"}), pl.from_pandas(later)):
        np.testing.assert_allclose(model.predict(held), X[:, 0], atol=1e-6)


def test_the_column_with_a_gap_is_named():
    X = pd.DataFrame({"a": [1.0, 2, 3], "b": [1.0, np.nan, 2]})
    for table, label in [(X, "'b'"), (X.to_numpy(), "1")]:
        with pytest.raises(ValueError, match=f"NaN in column {label}.*SimpleImputer"):
            GaussianDensity().fit(table)


def test_a_plain_array_is_still_held_to_the_fit():
    X = np.random.default_rng(0).normal(size=(9, 2))
    model = GaussianDensity().fit(pd.DataFrame(X, columns=["a", "b"]))
    with pytest.warns(UserWarning, match="feature names"):
        model.score(X)
    with pytest.raises(ValueError, match="expecting 2 features"):
        model.fit(X).score(X[:, :1])
