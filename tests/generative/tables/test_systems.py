"""Several formulas over the same columns all hold in draws, and keep the columns' point masses."""

import numpy as np
import pandas as pd
import pytest

from tests.generative.tables.test_rules import N, assert_same_columns, draws_of, rules_of

pytestmark = pytest.mark.filterwarnings("ignore:The columns", "ignore:X looks like")

HALF_A_CENT = 0.005001
either_order = pytest.mark.parametrize("step", [1, -1], ids=["on", "back"])


@either_order
def test_a_rounded_product_is_kept_beside_an_exact_difference(step):
    rng = np.random.default_rng(0)
    pay = pd.DataFrame({"hours": rng.integers(40, 180, N) / 4, "rate": rng.uniform(12, 60, N)})
    pay["rate"] = pay["rate"].round(2)
    pay["gross"] = (pay["hours"] * pay["rate"]).round(2)
    pay["tax"] = (0.2 * pay["gross"]).round(2)
    pay["net"] = (pay["gross"] - pay["tax"]).round(2)
    draws = draws_of(pay.iloc[:, ::step])
    np.testing.assert_allclose(draws["gross"], draws["hours"] * draws["rate"], atol=HALF_A_CENT)
    np.testing.assert_allclose(draws["tax"], 0.2 * draws["gross"], atol=HALF_A_CENT)
    np.testing.assert_allclose(draws["net"], draws["gross"] - draws["tax"])
    assert_same_columns(draws, pay, 0.06)


@either_order
def test_settled_invoices_keep_their_share(step):
    rng = np.random.default_rng(0)
    bills = pd.DataFrame({"net": rng.lognormal(5, 0.8, N).round(2)})
    bills["vat"] = (0.19 * bills["net"]).round(2)
    bills["gross"] = (bills["net"] + bills["vat"]).round(2)
    bills["paid"] = (bills["gross"] * np.where(rng.random(N) < 0.6, 1, rng.random(N))).round(2)
    bills["due"] = (bills["gross"] - bills["paid"]).round(2)
    draws = draws_of(bills.iloc[:, ::step])
    np.testing.assert_allclose(draws["vat"], 0.19 * draws["net"], atol=HALF_A_CENT)
    np.testing.assert_allclose(draws["gross"], draws["net"] + draws["vat"])
    np.testing.assert_allclose(draws["gross"], draws["paid"] + draws["due"])
    assert (draws["due"] == 0).mean() == pytest.approx((bills["due"] == 0).mean(), abs=0.06)
    assert draws[["paid", "due"]].min().min() >= 0


@either_order
def test_the_rounded_column_is_the_computed_one(step):
    def completed(frame):
        monthly, percent = frame["salary"] / 12, 100 * frame["opened"] / frame["sent"]
        return frame.assign(monthly=monthly.round(2), percent=percent.round(1))

    rng = np.random.default_rng(0)
    sent = rng.integers(50, 900, N)
    frame = pd.DataFrame({"salary": rng.integers(30_000, 120_000, N), "sent": sent})
    frame["opened"] = rng.binomial(sent, rng.beta(3, 6, N))
    draws = draws_of(completed(frame).iloc[:, ::step])
    np.testing.assert_allclose(draws["monthly"], draws["salary"] / 12, atol=HALF_A_CENT)
    np.testing.assert_allclose(draws["percent"], 100 * draws["opened"] / draws["sent"], atol=0.0501)
    assert_same_columns(draws, frame)


def test_a_sum_that_skips_gaps_is_kept():
    rng = np.random.default_rng(0)
    parts = pd.DataFrame(rng.gamma(3, 20, (N, 3)).round(2), columns=["base", "bonus", "tips"])
    parts[["bonus", "tips"]] = parts[["bonus", "tips"]].mask(rng.random((N, 2)) < 0.4)
    frame = parts.assign(total=parts.sum(axis=1).round(2))
    assert "total = base + bonus + tips, with a missing bonus or tips as 0" in rules_of(frame)
    draws = draws_of(frame)
    np.testing.assert_allclose(draws["total"], draws[parts.columns].sum(axis=1))
    assert_same_columns(draws, frame, 0.06)


@pytest.mark.parametrize(
    "part",
    [
        lambda times: times.dt.strftime("%Y-%m"),
        lambda times: times.dt.to_period("Q").astype(str),
        lambda times: times.dt.isocalendar()["week"].astype(int),
    ],
    ids=["month", "quarter", "ISO week"],
)
def test_a_period_agrees_with_its_date(part):
    days = np.random.default_rng(0).integers(1000, size=N)
    when = pd.Series(pd.Timestamp("2021") + pd.to_timedelta(days, "D"))
    draws = draws_of(pd.DataFrame({"when": when, "period": part(when)}))
    assert (draws["period"] == part(draws["when"])).all()


def whole_years(start, end):
    is_early = end.dt.strftime("%m%d") < start.dt.strftime("%m%d")
    return end.dt.year - start.dt.year - is_early


@pytest.mark.parametrize(
    ("elapsed", "unit", "longest"),
    [(lambda start, end: (end - start).dt.days, "min", 30_000), (whole_years, "D", 30_000)],
    ids=["days", "years"],
)
def test_whole_units_between_two_times(elapsed, unit, longest):
    rng = np.random.default_rng(0)
    end = pd.Series(
        pd.Timestamp("2021") + pd.to_timedelta(rng.integers(longest // 9, size=N), unit)
    )
    start = end - pd.to_timedelta(rng.integers(longest, size=N), unit)
    draws = draws_of(pd.DataFrame({"start": start, "end": end, "count": elapsed(start, end)}))
    assert (draws["count"] == elapsed(draws["start"], draws["end"])).all()
