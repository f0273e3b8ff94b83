"""No draw is one person's row, and common rows are drawn as often as they occur."""

import numpy as np
import pandas as pd
import pytest

from sklearn_ml480.generative.tables._bloom import fit_filter, is_stopped
from tests.generative.helpers import normal, quick_wgan
from tests.generative.tables.orders import PRICES, share_among, visits

pytestmark = pytest.mark.filterwarnings("ignore:The columns", "ignore:X looks like")

TRAITS = ["age", "sex", "town", "height"]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "columns", [TRAITS, TRAITS[:3], ["who", *TRAITS], ["who", *TRAITS[:3]]], ids=str
)
def test_people_with_identical_visits_do_not_come_back(columns, seed):
    frame = visits(seed=seed)[columns]
    draws = quick_wgan().fit(frame).sample(3000, random_state=0)
    attributes = [name for name in columns if name != "who"]
    assert share_among(draws[attributes], frame[attributes]) < 0.01
    assert draws["age"].mean() == pytest.approx(frame["age"].mean(), abs=2)


def test_a_persons_traits_are_no_rule_and_do_not_come_back_with_another_visit():
    frame = visits().assign(pulse=normal(600, 1)[:, 0])
    frame["born"] = pd.Timestamp("2020") - pd.to_timedelta(
        np.repeat(normal(30, 1, 1) * 3e3 // 1, 20), "D"
    )
    model = quick_wgan().fit(frame)
    assert model.rules_ == []
    draws = model.sample(3000, random_state=0)
    assert share_among(draws[[*TRAITS, "born"]], frame[[*TRAITS, "born"]]) == 0
    assert draws["born"].isin(frame["born"]).mean() < 0.1


def test_people_are_found_by_their_copies_whatever_their_column_is_called():
    frame = visits().assign(who=np.repeat([f"{k:x}-{k * k:x}!" for k in range(30)], 20))
    assert quick_wgan().fit(frame).identifiers_ == ["who"]
    with pytest.warns(UserWarning, match="repeated records of 30 individuals"):
        quick_wgan().fit(frame[TRAITS])


def among_single_rows(n_single, n_people, n_visits):
    people = visits(n_single + n_people, 1)[TRAITS]
    repeated = people.loc[people.index[:n_people].repeat(n_visits)]
    return pd.concat([people[n_people:], repeated]), repeated


@pytest.mark.parametrize("sizes", [(600, 5, 20), (200, 3, 60), (1500, 3, 150)], ids=str)
def test_a_few_repeated_people_come_back_neither_whole_nor_nearly(sizes):
    frame, repeated = among_single_rows(*sizes)
    with pytest.warns(UserWarning, match="repeated records"):
        draws = quick_wgan(rejection=False).fit(frame).sample(5000, random_state=0)
    assert share_among(draws, repeated) == 0
    strangers = visits(5000, 1, seed=1)
    for known in (["age"], ["age", "sex", "town"]):
        drawn, by_chance = (share_among(x[known], repeated[known]) for x in (draws, strangers))
        assert drawn < 1.5 * by_chance + 0.01


def test_repeated_rows_that_are_not_people_keep_their_share():
    frame, repeated = among_single_rows(200, 3, 60)
    draws = quick_wgan(identifiers=None).fit(frame).sample(3000, random_state=0)
    assert share_among(draws, repeated) == pytest.approx(180 / 380, abs=0.06)


def test_a_repeated_row_of_measurements_is_left_out_aloud_unless_it_is_nobodys():
    X = normal(1000, 6) + 5
    X[:80] = X.mean(axis=0)
    with pytest.warns(UserWarning, match="repeated records of 1 .* identifiers=None"):
        assert not (quick_wgan(rejection=False).fit(X).sample(4000, 0) == X[0]).any()
    draws = quick_wgan(rejection=False, identifiers=None).fit(X).sample(4000, 0)
    assert np.mean(draws == X[0]) == pytest.approx(0.08, abs=0.015)


def test_a_repeated_person_whose_only_measurement_is_zero_does_not_come_back():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({name: rng.choice(list("abcde"), 600) for name in "pqrstuvw"})
    frame["debt"] = rng.gamma(2, 300, 600).round(2) * (rng.random(600) < 0.6)
    people = frame[frame["debt"] == 0][:3]
    frame = pd.concat([frame, *[people] * 30])
    assert share_among(quick_wgan(rejection=False).fit(frame).sample(5000, 0), people) == 0


def test_copies_count_once_in_the_classes_as_in_the_columns():
    X, y = normal(600, 4), np.arange(600) % 5 == 0
    X[y, 0] += 2
    rows = np.append(np.arange(600), np.repeat([0, 5, 10, 15], 60))
    model = quick_wgan(conditional=True, rejection=False).fit(X[rows], y[rows])
    draws, classes = model.sample(6000, 0, return_y=True)
    assert classes.mean() == pytest.approx(0.2, abs=0.02)
    for label in (False, True):
        assert draws[classes == label, 0].mean() == pytest.approx(X[y == label, 0].mean(), abs=0.2)


@pytest.mark.parametrize("mass", [0, np.nan])
def test_the_filter_does_not_thin_a_point_mass(mass):
    rng = np.random.default_rng(0)
    # With fewer rows, the calibration's own sampling error would be half the tolerance.
    X = np.column_stack([rng.integers(999, size=(5000, 2)), rng.lognormal(size=5000)])
    X[::2, 2] = mass
    drawn = quick_wgan(rejection=False).fit(X).sample(60_000, 0)[:, 2]
    assert np.isclose(drawn, mass, equal_nan=True).mean() == pytest.approx(0.5, abs=0.009)


@pytest.mark.parametrize(("value", "n_copies"), [(0, 30), (0, 90), (-999, 90)])
def test_rows_of_defaults_are_nobodys(value, n_copies):
    X = np.exp(normal(400, 3))
    X[:n_copies] = value
    draws = quick_wgan().fit(X).sample(4000, random_state=0)
    assert np.mean(draws == value) == pytest.approx(n_copies / 400, abs=0.02)


def test_a_row_that_cannot_recur_is_in_no_filter():
    X = normal(300, 3)
    table = quick_wgan().fit(X)._table
    assert table.exposed == [[[0, 1, 2], []]]
    assert table.is_exposed(X, X).all()


def test_rows_that_are_all_gaps_are_nobodys():
    X = normal(400, 3)
    X[:30] = np.nan
    draws = quick_wgan().fit(X).sample(4000, random_state=0)
    np.testing.assert_array_equal(np.isnan(draws).any(axis=1), np.isnan(draws).all(axis=1))
    assert np.isnan(draws).mean() == pytest.approx(30 / 400, abs=0.02)


@pytest.mark.parametrize("n_exposed", [1, 50, 1900])
def test_the_filter_is_exact_on_real_rows_and_confirms_no_guess(n_exposed):
    hashes = np.random.default_rng(0).integers(2**64, size=22_000, dtype=np.uint64)
    real, guesses, is_exposed = hashes[:2000], hashes[2000:], np.arange(2000) < n_exposed
    levels = fit_filter(real, is_exposed)
    np.testing.assert_array_equal(is_stopped(real, levels), is_exposed)
    assert is_stopped(guesses, levels).mean() == pytest.approx(1 / 16, abs=0.01)


def few_categories(rng):
    return pd.DataFrame({name: rng.choice(list("abc"), 900, p=[0.7, 0.2, 0.1]) for name in "xyz"})


def catalogue(rng):
    product = pd.Series(rng.choice(list(PRICES), 900))
    frame = pd.DataFrame({"product": product, "price": product.map(PRICES)})
    return frame.assign(qty=rng.integers(1, 5, 900)).eval("total = qty * price").round(2)


def levels(rng):
    years = rng.binomial(15, 0.5, 900)
    return pd.DataFrame({"level": [chr(97 + k) for k in years], "years": years, "high": years > 8})


def customers_of_few_kinds(rng):
    return few_categories(rng).assign(customer_id=rng.integers(100, size=900))


@pytest.mark.parametrize("make", [few_categories, catalogue, levels, customers_of_few_kinds])
def test_common_rows_keep_their_shares(make):
    frame = make(np.random.default_rng(0))
    draws = quick_wgan().fit(frame).sample(10_000, random_state=0)
    real, drawn = (
        rows.drop(columns="customer_id", errors="ignore").value_counts(normalize=True)
        for rows in (frame, draws)
    )
    assert real.sub(drawn, fill_value=0).abs().sum() / 2 < 0.07


@pytest.mark.parametrize(
    "X", [normal(1, 3), normal(4, 3), visits(3).rename(columns={"who": "patient"})], ids=len
)
def test_a_table_too_small_to_hide_in_is_refused(X):
    with pytest.raises(ValueError, match="too small to hide anyone"):
        quick_wgan().fit(X)
