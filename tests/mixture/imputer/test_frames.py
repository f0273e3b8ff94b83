"""The imputer fills a frame's gaps with values of its own kinds, and changes nothing else."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from sklearn_ml480 import GMMImputer
from tests._data.mixed_frames import pandas_frame, polars_frame
from tests.mixture.tables import customers

pytestmark = pytest.mark.filterwarnings("ignore:GMMImputer ignores")


@pytest.fixture(scope="module")
def imputer():
    return GMMImputer(random_state=0).fit(customers(missing=0.2)[0])


def test_hidden_labels_and_numbers_are_restored(imputer):
    truth, holes = customers(seed=1)[0], customers(missing=0.2, seed=1)[0]
    filled = imputer.transform(holes)
    assert (filled["city"] == truth["city"])[holes["city"].isna()].mean() > 0.8
    assert (filled["a"] - truth["a"])[holes["a"].isna()].std() < 1.5
    assert -0.5 < imputer.score(truth) < 0
    assert GMMImputer(1, covariance_type="diag").fit(truth).score(truth) == pytest.approx(-1)


def test_every_dtype_keeps_its_observed_cells():
    X = pandas_frame().drop(columns="empty").set_axis(np.arange(60)[::-1] // 2)
    filled = GMMImputer(2, random_state=0).fit_transform(X)
    assert filled.notna().all(axis=None)
    pd.testing.assert_frame_equal(filled.mask(X.isna().to_numpy()), X, check_exact=True)


@pytest.mark.parametrize("convert", [pl.DataFrame, pa.table])
def test_arrow_tables_keep_their_observed_cells(convert):
    X = convert(
        polars_frame().drop("enum", "categorical") if convert is pa.table else polars_frame()
    )
    filled = GMMImputer(1).fit_transform(X)
    assert type(filled) is type(X)
    for new, old in zip(pl.DataFrame(filled), pl.DataFrame(X), strict=True):
        assert not new.has_nulls()
        assert new.filter(old.is_not_null()).equals(old.drop_nulls(), check_dtypes=True)


def test_identifiers_and_unseen_labels_come_back():
    X = customers(missing=0.2)[0].assign(mail=[None, *map("{}@example.org".format, range(449))])
    later = X.assign(city=X["city"].replace("Oslo", "Bern"))
    filled = GMMImputer(3, random_state=0).fit(X).transform(later)
    assert filled["mail"].equals(X["mail"])
    assert (filled["city"] == "Bern").equals(X["city"] == "Oslo")


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame, lambda d: pd.DataFrame(d).values])
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_one_row_whose_gaps_have_no_dtype(imputer, convert):
    row = {"city": [None], "a": [10.0], "size": [None], "b": [None], "member": [None]}
    filled = np.asarray(imputer.transform(convert(row | {"job": ["pilot"]})))[0]
    assert filled[[0, 1, 2, 4, 5]].tolist() == ["Lima", 10, "L", False, "pilot"]


def test_a_categorical_dtype_gains_a_label_that_it_lacks(imputer):
    X = customers()[0][:2].assign(
        city=pd.Categorical(["Oslo", None]), a=10.0, job="pilot", size="L"
    )
    assert imputer.transform(X)["city"].tolist() == ["Oslo", "Lima"]


@pytest.mark.parametrize("library", [pd, pl])
def test_set_output(library):
    X = customers(missing=0.2)[0]
    imputer = GMMImputer(3, random_state=0)
    expected = imputer.fit_transform(X)
    filled = imputer.set_output(transform=library.__name__).transform(X)
    assert filled.equals(expected if library is pd else pl.from_pandas(expected))


def test_drawn_labels_follow_their_conditional_probabilities(imputer):
    rows = customers()[0].iloc[[0] * 2000].assign(city=None, a=np.nan)
    (drawn,) = imputer.sample_imputations(rows, random_state=0)
    coded = imputer._standardised(imputer._read_query(rows[:1]))
    expected = imputer.mixture_.predict_proba(coded) @ imputer.mixture_.category_probabilities_[0]
    assert_allclose(drawn["city"].value_counts(normalize=True).sort_index(), expected[0], atol=0.03)


def test_labels_alone():
    X = customers(missing=0.1)[0].drop(columns=["a", "b"])
    assert GMMImputer(random_state=0).fit(X).score(X) > -0.6


def test_a_component_of_a_few_outliers_borrows_the_pooled_covariance():
    X = customers()[0]
    X.loc[:1, ["a", "b"]] = [[40, 40], [41, 41]]
    mixture = GMMImputer(4, reg_covar=0, random_state=0).fit(X).mixture_
    covariances = mixture.covariances_[:, [1, 3]][:, :, [1, 3]]
    assert mixture.weights_.min() < 0.01
    assert np.linalg.eigvalsh(covariances).min() > 0.01


def test_labels_add_their_effects_to_a_number():
    rng = np.random.default_rng(0)
    codes, effects = rng.integers(8, size=(2000, 2)), rng.normal(0, 20, (8, 2))
    labels = pd.DataFrame(np.array(list("abcdefgh"))[codes], columns=["grade", "site"])
    pay = effects[codes, [0, 1]].sum(axis=1) + rng.normal(size=2000)
    is_gap = rng.random(2000) < 0.2
    X = labels.assign(pay=np.where(is_gap, np.nan, pay), other=rng.normal(size=2000))
    imputer = GMMImputer(random_state=0).fit(X)
    assert (imputer.transform(X)["pay"] - pay)[is_gap].std() == pytest.approx(1, abs=0.15)
    # A draw has the noise of its own, beside that of the true value.
    [drawn] = imputer.sample_imputations(X, 1, random_state=0)
    assert (drawn["pay"] - pay)[is_gap].std() == pytest.approx(np.sqrt(2), abs=0.25)
