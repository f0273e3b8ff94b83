"""The report passes real rows, and catches each fault that is put into them."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tests.generative.helpers import quick_wgan
from tests.generative.tables.orders import orders, visits

pytestmark = pytest.mark.filterwarnings("ignore:The columns")

N = 400


def table(seed):
    frame, rng = orders(N, seed), np.random.default_rng(seed + 10)
    frame["weight"] = frame["qty"] + rng.normal(0, 0.3, N)
    frame["van"] = (rng.integers(8, size=N) + 0.0).astype(int)
    frame["depot"] = [chr(97 + (van + rng.integers(2)) % 8) for van in frame["van"]]
    return frame


TRAIN, TEST, FRESH = table(0), table(1), table(2)


@pytest.fixture(scope="module")
def model():
    return quick_wgan(n_components=2).fit(TRAIN)


def test_fresh_real_rows_have_no_problem(model):
    report = model.report(TRAIN, TEST, "qty", draws=FRESH)
    assert report.problems == []
    assert str(report).startswith("Verdict: no problem found.")
    assert report.column_distances["price"] == pytest.approx(
        stats.ks_2samp(TEST["price"], FRESH["price"]).statistic
    )
    assert str(pickle.loads(pickle.dumps(report))) == str(report)


def test_a_samplers_own_draws_are_valid_and_private(model):
    report = model.report(TRAIN, TEST)
    assert (report.broken_rules, report.off_grid, report.exposed_copies) == ({}, {}, 0)
    assert report.out_of_range == {}
    assert report.leaked_identifiers == {"order": 0, "email": 0}


def test_each_fault_is_named(model):
    draws, some = FRESH.copy(), slice(0, N // 10 - 1)
    draws.loc[some, "country"] = draws.loc[some, "country"].map(
        {"FR": "DE", "DE": "AT", "AT": "FR"}
    )
    draws.loc[some, "total"] += 0.004
    draws.loc[some, "shipped"] = draws["ordered"] - pd.Timedelta(days=3)
    draws.loc[N // 2 :, "ordered"] -= pd.to_timedelta(draws["ordered"].dt.day_of_week + 1, "D")
    draws.loc[some, ["order", "email"]] = TRAIN.loc[some, ["order", "email"]]
    for name in ("depot", "weight"):
        draws[name] = draws[name].to_numpy()[::-1]
    draws["refund"] = np.where(draws.index % 2, 29.0, draws["refund"])
    report = model.report(TRAIN, TEST, "weight", draws=draws)
    for rule in ("city determines country", "total = qty * price", "shipped >= ordered"):
        assert report.broken_rules[rule] == (0.1, 0)
    assert report.off_grid == {"total": (0.1, 0), "ordered": (0.5, 0)}
    assert report.leaked_identifiers == {"order": 0.1, "email": 0.1}
    assert report.unseen_pairs["van", "depot"] == pytest.approx((0.75, 0), abs=0.1)
    for phrase in [
        "break the rule: shipped is missing where status is 'open'",
        "have a real email",
        "pair van and depot",
        "values of refund",
        "qty and weight do not vary together",
        "classifier can tell",
        "predicts clearly worse",
    ]:
        assert any(phrase in problem for problem in report.problems), phrase
    assert "Do they give anyone away? Yes." in str(report)
    plt = pytest.importorskip("matplotlib.pyplot")
    figure = report.plot()
    assert figure.axes[2].get_yticklabels()[0].get_text() == "refund"
    plt.close(figure)


def test_values_outside_the_training_range_are_caught():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "age": np.where(np.arange(1500) % 9, rng.integers(18, 90, 1500), 999),
            "price": rng.lognormal(3, 0.5, 1500).round(2),
            "day": rng.choice(pd.date_range("2024", periods=50), 1500),
        }
    )
    train, test, draws = frame[:500], frame[500:1000], frame[1000:].copy()
    model = quick_wgan().fit(train)
    assert model.report(train, test, draws=draws).problems == []
    draws.iloc[:20] = 250, -20.0, pd.Timestamp("1900-01-01")
    report = model.report(train, test, draws=draws)
    ends = train["price"].agg(["min", "max"])
    outside = [1 - rows["price"].between(*ends).mean() for rows in (draws, test)]
    assert report.out_of_range == {
        "age": (0.04, 0),
        "price": pytest.approx(outside),
        "day": (0.04, 0),
    }
    assert sum("outside the training range" in problem for problem in report.problems) == 3
    assert "Are the rows possible? No." in str(report)


def test_copies_and_near_copies_are_caught(model):
    copies = TRAIN.assign(order=FRESH["order"], email=FRESH["email"])
    report = model.report(TRAIN, TEST, "weight", draws=copies)
    assert (report.synthetic_copies, report.synthetic_nearest, report.test_copies) == (1, 0, 0)
    assert (report.metric, report.synthetic_score) == ("r2", report.real_score)
    assert report.problems == ["100% of draws are the whole row of one real person."]
    report = model.report(TRAIN, TEST, draws=copies.assign(weight=copies["weight"] + 0.01))
    assert (report.synthetic_copies, report.synthetic_near_copies) == (0, 1)
    assert report.problems == [
        "Draws come very near to training rows more often than held-out rows do."
    ]


def test_a_person_is_caught_even_if_the_test_rows_are_of_the_same_people():
    train, test = visits()[::2], visits()[1::2]
    report = quick_wgan().fit(train).report(train, test, draws=test.assign(who="nobody"))
    assert (report.test_copies, report.exposed_copies) == (1, 1)
