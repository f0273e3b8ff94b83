"""A fit on a Dask table equals the fit in memory, however the rows are divided."""

import itertools

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

from sklearn_ml480 import (
    GMMEM,
    KNN,
    BayesianLinearRegression,
    DPMean,
    DPScaler,
    GaussianDensity,
    PrivacyBudget,
    StudentMixture,
)
from tests.discovery import METHODS, assert_same_outputs, outputs

pytestmark = pytest.mark.filterwarnings("ignore:.*random_state:UserWarning")

WEIGHTED = [
    GMMEM(3, random_state=0),
    GMMEM("auto", covariance_type="diag", max_components=5, random_state=0),
    StudentMixture(3, tol=0.02, random_state=0),
    GaussianDensity(),
    BayesianLinearRegression(),
]
PRIVATE = [DPMean(5, random_state=0), DPScaler(5, bounds=(-30, 30), random_state=0)]
MODELS = WEIGHTED + PRIVATE
X, LABELS = make_blobs(600, n_features=3, centers=3, random_state=0)
Y = X @ [1, -2, 0.5] + np.sin(np.arange(600))
WEIGHT = np.r_[np.zeros(100), np.random.default_rng(0).integers(4, size=500)]
CHUNKS = ((100, 0, 1, 299, 200), (2, 1))


@pytest.fixture(autouse=True)
def _in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def forbidden(*args, **kwargs):
    raise AssertionError("computed")


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_an_array_gives_the_fit_in_memory(model):
    lazy = clone(model).fit(da.from_array(X, CHUNKS), da.from_array(Y, 170))
    expected = outputs(clone(model).fit(X, Y), X, Y)
    assert_same_outputs(outputs(lazy, X, Y), expected, 1e-9)
    assert_same_outputs(outputs(lazy, da.from_array(X, CHUNKS), Y), expected, 1e-9)


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_a_filtered_frame_gives_the_fit_in_memory(model):
    frame = pd.DataFrame(X, columns=list("abc")).assign(y=Y, row=np.arange(600))
    frame["a"] = frame["a"].round().astype("Int64")
    whole, lazy = (t[t["row"] > 250] for t in (frame, dd.from_pandas(frame, npartitions=3)))
    fitted = clone(model).fit(lazy[list("abc")], lazy["y"])
    expected = outputs(
        clone(model).fit(whole[list("abc")], whole["y"]), whole[list("abc")], whole["y"]
    )
    assert list(fitted.feature_names_in_) == list("abc")
    assert_same_outputs(outputs(fitted, lazy[list("abc")], lazy["y"]), expected, 1e-9)
    with pytest.raises(ValueError, match="feature names"):
        fitted.score(lazy[list("cba")], lazy["y"])


@pytest.mark.parametrize("weight", [WEIGHT, da.from_array(WEIGHT, 77)], ids=["held", "lazy"])
@pytest.mark.parametrize("model", WEIGHTED[::2] + WEIGHTED[3:4], ids=repr)
def test_weights_give_the_score_in_memory(model, weight):
    table = da.from_array(X, CHUNKS)
    lazy = clone(model).fit(table, Y, sample_weight=weight)
    held = clone(model).fit(X, Y, sample_weight=WEIGHT)
    assert lazy.score(table, Y, weight) == pytest.approx(held.score(X, Y, WEIGHT), rel=1e-9)


@settings(max_examples=10)
@given(st.lists(st.integers(0, 600), max_size=20), st.integers(20, 600))
def test_any_division_keeps_every_digit_under_an_offset(cuts, target_chunk):
    table = da.from_array(X + 1.7e9, (tuple(np.diff([0, *sorted(cuts), 600]).tolist()), 3))
    exact = (X + 1.7e9) - 1.7e9
    density = GaussianDensity().fit(table)
    np.testing.assert_allclose(density.covariance_, np.cov(exact.T, bias=True), rtol=1e-11)
    line = BayesianLinearRegression().fit(table, da.from_array(Y, target_chunk))
    np.testing.assert_allclose(line.coef_, BayesianLinearRegression().fit(exact, Y).coef_, 1e-9)
    seeded = DPScaler(20, random_state=0)
    assert np.array_equal(clone(seeded).fit(table).var_, seeded.fit(X + 1.7e9).var_)


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "spherical"])
def test_em_takes_the_same_steps_from_the_same_start(covariance_type):
    rows, _ = make_blobs(9000, n_features=3, centers=3, cluster_std=2, random_state=1)
    rows[np.random.default_rng(0).random(rows.shape) < 0.05] = np.nan
    rows[:3000, 0] = np.nan
    start = GMMEM(3, covariance_type=covariance_type, max_iter=0, random_state=0).fit(rows[-99:])
    model = clone(start).set_params(
        max_iter=50,
        weights_init=start.weights_,
        means_init=start.means_,
        precisions_init=start.precisions_,
    )
    lazy, held = clone(model).fit(da.from_array(rows, (3000, 3))), model.fit(rows)
    np.testing.assert_allclose(lazy.lower_bounds_, held.lower_bounds_, rtol=1e-11)
    np.testing.assert_allclose(lazy.covariances_, held.covariances_, rtol=1e-8)
    np.testing.assert_allclose(lazy.impute(da.from_array(rows, (3000, 3))), held.impute(rows))


@pytest.mark.parametrize("kind", [GMMEM, StudentMixture])
def test_the_start_sees_every_partition_of_a_sorted_table(kind):
    centres = np.array([[0, 0], [20, 0], [0, 20]])
    rows, _ = make_blobs([9000, 2000, 1000], centers=centres, shuffle=False, random_state=0)
    model = kind(3, tol=0.01, random_state=0).fit(da.from_array(rows, (1200, 2)))
    np.testing.assert_allclose(model.means_[np.argsort(-model.weights_)], centres, atol=0.15)


@pytest.mark.parametrize("model", [GaussianDensity(), BayesianLinearRegression()], ids=repr)
def test_partial_fit_mixes_lazy_and_held_batches(model):
    batched = clone(model).partial_fit(X[:50], Y[:50])
    batched.partial_fit(da.from_array(X[50:], (100, 3)), Y[50:])
    assert_same_outputs(outputs(batched, X, Y), outputs(clone(model).fit(X, Y), X, Y), 1e-9)


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_results_are_lazy_and_outlast_a_new_fit(model):
    model, table = clone(model).fit(X, Y), da.from_array(X.astype(np.float32), CHUNKS)
    methods = [name for name in METHODS if hasattr(model, name)]
    with dask.config.set(scheduler=forbidden):
        results = [getattr(model, name)(table) for name in methods]
    expected = [getattr(model, name)(X.astype(np.float32)) for name in methods]
    model.fit(2 * X, Y)
    for result, held in zip(results, expected, strict=True):
        assert (result.shape, result.dtype) == (held.shape, held.dtype)
        np.testing.assert_allclose(result.compute(), held, rtol=1e-6)


def test_a_pipeline_stays_lazy():
    frame = pd.DataFrame(X, columns=list("abc"))
    pipeline = make_pipeline(DPScaler(50, random_state=0), BayesianLinearRegression())
    table = dd.from_pandas(frame, npartitions=4)
    lazy = clone(pipeline).fit(table, Y).predict(table, return_std=True)
    held = pipeline.fit(frame, Y).predict(frame, return_std=True)
    assert all(isinstance(part, dd.Series) for part in lazy)
    np.testing.assert_allclose(dask.compute(*lazy), held)
    with pytest.raises(TypeError, match="set_output"):
        pipeline.set_output(transform="pandas").predict(table)


def test_rows_stay_paired_through_a_shuffle():
    calls = itertools.count()

    def reordered(part):
        """Give another order in each call, as a shuffle may."""
        return part.sample(frac=1, random_state=next(calls), ignore_index=True)

    frame, columns = pd.DataFrame(X, columns=list("abc")).assign(y=Y, w=WEIGHT), list("abc")
    source = dd.from_pandas(frame, npartitions=2)
    scaler = DPScaler(50, bounds=(-30, 30), random_state=0)
    for table in (source.map_partitions(reordered, meta=frame), source.merge(source[["a"]])):
        for steps in ([], [scaler]):
            lazy, held = (
                clone(make_pipeline(*steps, BayesianLinearRegression())).fit(
                    t[columns], t["y"], bayesianlinearregression__sample_weight=t["w"]
                )
                for t in (table, frame)
            )
            np.testing.assert_allclose(lazy[-1].coef_, held[-1].coef_, rtol=1e-9)
        bic = GMMEM().fit(frame[columns]).bic
        assert bic(table[columns], table["w"]) == pytest.approx(bic(frame[columns], WEIGHT))


SHUFFLED = pd.DataFrame(X, columns=list("abc")).assign(y=Y, w=WEIGHT, key=LABELS)
SHUFFLED = SHUFFLED.sample(frac=1, random_state=0)
REORDERINGS = {
    "shuffle": lambda table: table.shuffle("key"),
    "shuffle by tasks": lambda table: table.shuffle("key", shuffle_method="tasks"),
    "merge": lambda table: table.merge(dd.from_dict({"key": [2, 0, 1]}, 2), on="key"),
    "set_index": lambda table: table.set_index("key"),
    "sort_values": lambda table: table.sort_values("key"),
}


def regression(scaled):
    scaler = [DPScaler(50, bounds=(-30, 30), random_state=0)] if scaled else []
    return make_pipeline(*scaler, BayesianLinearRegression())


@pytest.mark.parametrize("scaled", [False, True])
def test_rows_that_from_pandas_sorted_are_not_paired_by_position(scaled):
    table, y = dd.from_pandas(SHUFFLED[list("abc")], npartitions=3), SHUFFLED["y"]
    for rows, target in [
        (table, y),
        (table, y.to_numpy()),
        (table, y.reset_index(drop=True)),
        (table, dd.from_pandas(y.reset_index(drop=True), npartitions=2)),
        (table, dd.from_array(y.to_numpy())),
        (dd.from_pandas(SHUFFLED[list("abc")].reset_index(drop=True)), dd.from_pandas(y)),
        (table, da.from_array(y.to_numpy())),
        (table, dd.from_pandas(y, npartitions=2, sort=False)),
        (table.persist(), y.to_numpy()),
        (table.to_dask_array(lengths=True), y),
        (da.from_array(SHUFFLED[list("abc")].to_numpy()), dd.from_pandas(y, npartitions=2)),
    ]:
        with pytest.raises(ValueError, match="Take both from one Dask frame"):
            regression(scaled).fit(rows, target)
    with pytest.raises(ValueError, match="X and sample_weight"):
        BayesianLinearRegression().fit(table, y.sort_index(), SHUFFLED["w"])


@pytest.mark.parametrize("scaled", [False, True])
def test_rows_whose_order_is_known_are_paired(scaled):
    rows, y = SHUFFLED[list("abc")], SHUFFLED["y"]
    table, order = dd.from_pandas(SHUFFLED, npartitions=3), SHUFFLED.index.to_numpy()
    expected = regression(scaled).fit(X, Y)[-1].coef_
    for pair in [
        (table[list("abc")], y.sort_index()),
        (table[list("abc")], dd.from_pandas(y, npartitions=2)),
        (table[list("abc")].values, table["y"].values),
        (dd.from_pandas(rows, npartitions=3, sort=False), y.to_numpy()),
        (da.from_array(X, (200, 3))[order], da.from_array(Y, 170)[order]),
    ]:
        np.testing.assert_allclose(regression(scaled).fit(*pair)[-1].coef_, expected, rtol=1e-9)


@pytest.mark.parametrize("reordering", REORDERINGS)
def test_columns_that_are_shuffled_apart_are_refused(reordering):
    table = REORDERINGS[reordering](dd.from_pandas(SHUFFLED.sort_index(), npartitions=2))
    rows, y = table[list("abc")], table["y"]
    for pair in [(rows.values, y.values), (rows, y.values), (rows, Y), (rows, y.compute())]:
        with pytest.raises(ValueError, match="shuffles, joins or sorts"):
            BayesianLinearRegression().fit(*pair)


@pytest.mark.parametrize("reordering", REORDERINGS)
def test_the_answers_for_a_frame_stay_with_their_rows(reordering):
    table = REORDERINGS[reordering](dd.from_pandas(SHUFFLED, npartitions=3))
    model = regression(scaled=True).fit(table[list("abc")], table["y"])
    with dask.config.set(scheduler="threads"):
        predicted = model.predict(table[list("abc")])
        alongside, rows = dask.compute(predicted, table[list("abc")])
        assigned = table.assign(predicted=predicted).compute()
    np.testing.assert_allclose(alongside, model.predict(rows))
    np.testing.assert_allclose(assigned["predicted"], model.predict(assigned[list("abc")]))


@pytest.mark.parametrize("density", [GMMEM, GaussianDensity])
def test_the_weights_of_a_score_must_have_the_index_of_the_frame(density):
    frame = pd.DataFrame(X).assign(w=WEIGHT).sample(frac=1, random_state=0)
    table, model = dd.from_pandas(frame[[0, 1, 2]], npartitions=3), density().fit(X)
    with pytest.raises(ValueError, match="same index"):
        model.score(table, sample_weight=frame["w"])
    expected = np.average(model.score_samples(X), weights=WEIGHT)
    assert model.score(table, sample_weight=frame["w"].sort_index()) == pytest.approx(expected)


def test_partitions_must_have_the_columns_that_the_table_declares():
    frame = pd.DataFrame(X, columns=list("abc"))
    swapped = dd.from_map(frame.get, [list("abc"), list("bac")], meta=frame, enforce_metadata=False)
    for table in (swapped, da.from_array(X).map_blocks(lambda block: block[:, :2])):
        with pytest.raises(ValueError, match="a partition has"):
            DPMean(bounds=(-9, 9)).fit(table)


@pytest.mark.parametrize("copies", [50, 3000])
@pytest.mark.parametrize("n_components", [3, "auto"])
def test_few_distinct_rows(n_components, copies):
    rows, model = np.tile(X[:3], (copies, 1)), GMMEM(n_components, random_state=0)
    lazy = clone(model).fit(da.from_array(rows, (4000, 3)))
    np.testing.assert_allclose(np.sort(lazy.means_, axis=0), np.sort(X[:3], axis=0))


def test_a_sample_that_a_few_heavy_rows_fill():
    rows, weight = make_blobs(9000, random_state=0)[0], np.r_[1e15, 1e15, np.ones(8998)]
    for table in (rows, da.from_array(rows)):
        means = GMMEM(2, random_state=0).fit(table, sample_weight=weight).means_
        np.testing.assert_allclose(np.sort(means, axis=0), np.sort(rows[:2], axis=0), atol=1e-6)


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (GMMEM(3, random_state=0), 4),
        (StudentMixture(3, tol=0.02, random_state=0), 4),
        (GaussianDensity(), 1),
        (BayesianLinearRegression(), 1),
        (DPMean(bounds=(-9, 9)), 2),
        (DPScaler(), 4),
    ],
    ids=repr,
)
def test_the_passes_that_the_guide_counts(model, expected):
    rows, reads = make_blobs(9000, random_state=0)[0], itertools.count()
    table = da.from_array(rows).map_blocks(lambda block: (next(reads), block)[1], meta=rows[:0])
    model = clone(model).fit(table, table[:, 0] ** 2)
    assert next(reads) == expected + getattr(model, "n_iter_", 0)


def test_a_bad_partition_costs_no_budget():
    rows, budget = X.copy(), PrivacyBudget(1)
    rows[-1, 0] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        DPMean(bounds=(-9, 9), budget=budget).fit(da.from_array(rows, CHUNKS))
    assert budget.spent == 0
    DPMean(bounds=(-9, 9), budget=budget, missing="skip").fit(da.from_array(rows, CHUNKS))
    assert budget.spent == 1


def test_bad_input_is_named():
    table, fit = da.from_array(X, CHUNKS), BayesianLinearRegression().fit
    frame = dd.from_pandas(pd.DataFrame(X), npartitions=2)
    reordered = frame[0].map_partitions(lambda part: part[::-1])
    for arguments, error, message in [
        ((table, Y[1:]), ValueError, "599 rows"),
        ((table[:0], Y[:0]), ValueError, "at least one row"),
        ((table[:, 0], Y), TypeError, "2-D"),
        ((X, da.from_array(Y)), TypeError, "Dask"),
        ((table, dask.delayed(Y)), TypeError, "each row"),
        ((table, Y, -WEIGHT), ValueError, "negative"),
        ((table, Y, da.zeros(600)), ValueError, "zero"),
        ((table, Y, -da.ones(600)), ValueError, "negative"),
        ((table, da.from_array(Y) / np.nan), ValueError, "y contains NaN"),
        ((frame, reordered), ValueError, "same rows"),
    ]:
        with pytest.raises(error, match=message):
            fit(*arguments)
    with pytest.raises(TypeError, match="Dask"):
        fit(X, Y).score(X, da.from_array(Y))
    with pytest.raises(ValueError, match="requires y"):
        fit(X, Y).score(table, None)
    with pytest.raises(NotFittedError):
        GMMEM().predict(table)
    with pytest.raises(TypeError, match="Dask"):
        KNN().fit(X, LABELS, sample_weight=da.ones(600))
    with pytest.raises(TypeError, match="LazyFrame"):
        GMMEM().fit(pl.DataFrame(X).lazy())


def test_times_keep_the_unit_of_the_fit():
    seconds = pd.DataFrame({"wait": np.arange(60).astype("m8[s]"), "x": X[:60, 0]})
    finer = seconds.astype({"wait": "m8[ms]"})
    model = GaussianDensity().fit(dd.from_pandas(seconds, npartitions=2))
    assert model.score(finer) == pytest.approx(model.score(seconds))
    model.partial_fit(dd.from_pandas(finer, npartitions=2))
    expected = GaussianDensity().fit(pd.concat([seconds, seconds])).score(seconds)
    assert model.score(seconds) == pytest.approx(expected, abs=0.01)


def test_a_label_spelt_as_zero_does_not_fail_the_probe_of_a_lazy_query():
    frame = pd.DataFrame({"x": np.arange(40.0), "children": ["0", "several"] * 20})
    model = GMMEM(2, random_state=0).fit(frame)
    lazy = model.score_samples(dd.from_pandas(frame, 2))
    np.testing.assert_allclose(lazy.compute(), model.score_samples(frame))
