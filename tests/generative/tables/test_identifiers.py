"""Identifiers get stand-ins, and the real ones are neither drawn nor saved."""

import pickle
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pytest

from sklearn_ml480._data.frames import Frame
from sklearn_ml480.generative.tables._identifiers import find_identifiers
from tests.generative.helpers import quick_wgan

pytestmark = pytest.mark.filterwarnings("ignore:The columns")

N = 200
EMAILS = [f"buyer{k}@shop.test" for k in range(N)]
RNG = np.random.default_rng(0)
IDENTIFIERS = {
    "contact": pd.Series(EMAILS),
    "as category": pd.Series(EMAILS, dtype="category"),
    "with gaps": pd.Series(EMAILS).mask(np.arange(N) % 5 == 0),
    "repeated contact": pd.Series(EMAILS[:20] * 10),
    "ref": pd.Series(RNG.permutation(N) + 731_500),
    "small": pd.Series(np.arange(N), dtype="int16"),
    "CustomerID": pd.Series(RNG.integers(2**63 - 1, size=N)),
    "patient_id": pd.Series(np.repeat(RNG.integers(10**6, 10**7, 20), 10), dtype="Int32"),
    "user_id": pd.Series(np.repeat(RNG.integers(10**6, 10**7, 20), 10), dtype="category"),
    "who": pd.Series([f"P{k % 40:04d}" for k in range(N)]),
    "token": pd.Series([str(uuid.UUID(int=k % 50 * 7919**9)) for k in range(N)]),
    "card": pd.Series([f"{k * 7919 + 10**9:012d}" for k in range(N)]),
    "seen": pd.Series([f"{k % 66 * 7919:x} Quux" for k in range(N)]),
    "file": pd.Series(RNG.integers(10**6, 10**7, 66)[np.arange(N) % 66]),
    "line": pd.Series(RNG.integers(10**8, 10**9, N)),
    "or zero": pd.Series(RNG.integers(10**8, 10**9, N) * (np.arange(N) % 5 > 0)).replace(0, -1),
    "reach": pd.Series([f"+44 20 7946 {k % 20:04d}" for k in range(N)]),
    "store contact": pd.Series(EMAILS[:20] * 10),
}


def with_numbers(**columns):
    return pd.DataFrame({"x": np.random.default_rng(1).normal(size=N), **columns})


@pytest.mark.parametrize("name", IDENTIFIERS)
def test_stand_ins_are_fresh_and_unique(name):
    frame = with_numbers(**{name: IDENTIFIERS[name]})
    with pytest.warns(UserWarning, match="look like identifiers"):
        model = quick_wgan(n_components=1).fit(frame)
    assert model.identifiers_ == [name]
    real, drawn = frame[name], model.sample(1000, random_state=0)[name]
    assert drawn.dtype.name == real.dtype.name
    assert drawn.isna().mean() == pytest.approx(real.isna().mean(), abs=0.05)
    assert drawn.dropna().is_unique
    assert set(drawn.dropna()).isdisjoint(real)
    saved = pickle.dumps(model)
    for value in real.dropna().tolist():
        if isinstance(value, str):
            assert value.encode() not in saved
        elif value > 10**5:
            assert np.float64(value).tobytes() not in saved
            assert value.to_bytes(8, "little").rstrip(b"\0").ljust(4, b"\0") not in saved


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(EMAILS)], ids=type)
def test_polars_identifiers(dtype):
    model = quick_wgan().fit(
        pl.DataFrame({"e": pl.Series(EMAILS, dtype=dtype), "x": RNG.random(N)})
    )
    drawn = model.sample(50)["e"]
    assert (drawn.dtype.base_type(), drawn.n_unique()) == (dtype.base_type(), 50)
    assert b"shop.test" not in pickle.dumps(model)


def checkouts(ids, gap):
    is_guest = np.random.default_rng(2).random(N) < 0.4
    kinds = np.where(is_guest, np.where(np.arange(N) % 2, "guest", "gift"), "member")
    return with_numbers(checkout=kinds, user=ids.mask(is_guest, gap))


@pytest.mark.parametrize(
    ("name", "gap"),
    [("contact", None), ("contact", ""), ("as category", None), ("patient_id", None)],
)
def test_an_identifiers_gaps_follow_the_other_columns(name, gap):
    frame = checkouts(IDENTIFIERS[name], gap)
    model = quick_wgan(n_components=1).fit(frame)
    draws = model.sample(500, 0)
    is_gap = draws["user"].isna() if gap is None else draws["user"] == gap
    assert is_gap.tolist() == (draws["checkout"] != "member").tolist()
    assert draws["user"][~is_gap].is_unique
    assert set(draws["user"][~is_gap]).isdisjoint(frame["user"])
    assert b"shop.test" not in pickle.dumps(model)
    assert "member" not in set(model.sample(50, 0, conditions={"user": gap})["checkout"])
    shuffled = draws.assign(user=draws["user"].array[::-1])
    report = model.report(frame, frame, draws=shuffled)
    assert report.broken_rules
    assert report.leaked_identifiers == {"user": 0}


def test_a_real_row_is_exposed_with_or_without_its_identifier():
    frame = with_numbers(email=IDENTIFIERS["with gaps"], age=np.arange(N) % 60)
    draws = frame.assign(email=np.where(frame["email"].isna(), "a@b.test", None))
    assert quick_wgan().fit(frame).report(frame, frame, draws=draws).exposed_copies == 1


@pytest.mark.parametrize("dtype", ["int64", "int16"])
def test_where_holds_of_the_stand_ins_that_are_returned(dtype):
    frame = with_numbers(email=IDENTIFIERS["with gaps"], id=np.arange(N, dtype=dtype))

    def where(rows):
        return rows["email"].notna() & (rows["id"] % 20 == 0)

    draws = quick_wgan().fit(frame).sample(500, 0, where=where)
    assert where(draws).all()
    assert draws["id"].is_unique


def test_a_label_with_its_own_traits_is_a_person():
    k = np.arange(N) % 40
    frame = with_numbers(w=[f"{j:x} Quux" for j in k], age=20 + k * 7 % 31, sex=k % 2)
    assert quick_wgan().fit(frame).identifiers_ == ["w"]


def is_found(name, values, n_rows_each, **traits):
    frame = pd.DataFrame({name: values, **traits}).loc[np.arange(len(values)).repeat(n_rows_each)]
    frame["x"] = np.random.default_rng(0).normal(size=len(frame))
    return 0 in find_identifiers(Frame(frame).columns())


@pytest.mark.parametrize(
    "name", ["shopper_id", "StoreCustomerID", "poster id", "postal_address", "branch_manager"]
)
def test_a_thing_within_a_name_hides_no_person(name):
    assert is_found(name, [f"{k:x} Quux" for k in range(250)], 6)


@pytest.mark.parametrize(
    "name",
    [
        *("product", "productid", "StoreID", "customer_city", "postcode", "postal_code", "zip5"),
        *("subcategory", "item_description", "country_of_birth", "store_address", "id_product"),
        *("product_full_name", "customer_zip_code_prefix", "barcode"),
    ],
)
def test_things_stay_categories(name):
    assert not is_found(name, [f"{k:x} Quux" for k in range(250)], 6)
    assert not is_found(name, 4 * 10**12 + 7919 * np.arange(100), 15)


@pytest.mark.parametrize(
    ("name", "spell", "is_person"),
    [
        ("customer_full_name", "{:x} Quux".format, True),
        ("billing_address", "{} Quux Road".format, True),
        ("a", "(415) 555-{:04d}".format, True),
        ("a", lambda k: f"07700 9{k:05d}" if k else "none", True),
        ("a", "04{:08d}".format, True),
        ("a", lambda k: 4 * 10**9 + 7919 * k, True),
        ("a", lambda k: str(1_700_000_000 + 7919 * k), False),
        ("a", lambda k: str(k / 7919), False),
        ("customer_group", "{:x} Quux".format, False),
        ("orders_per_customer", int, False),
        ("years_at_address", int, False),
    ],
)
def test_a_few_people_with_many_rows_each(name, spell, is_person):
    assert is_found(name, list(map(spell, range(100))), 15) == is_person


def test_a_numbered_key_with_its_own_traits_is_a_person():
    k = np.arange(100)
    assert is_found("shopper_no", k, 15, age=20 + k * 7 % 31, sex=k % 2)
    assert not is_found("room_no", k, 15)
    assert not is_found("week_no", k, 15, heat=k * 7 % 31, season=k // 13 % 4)


def test_measurements_and_categories_are_no_identifiers():
    frame = with_numbers(
        income=RNG.permutation(10**6)[:N],
        year=np.arange(1820, 1820 + N),
        day=pd.date_range("2024", periods=N).strftime("%Y%m%d").astype(int),
        step=np.arange(N),
        logged=1_700_000_000 + RNG.permutation(N),
        sold_for=RNG.integers(100, 999, 66)[np.arange(N) % 66] * 1000,
        weight=(np.arange(N) % 70 / 4).astype(str),
        product_id=RNG.integers(40, size=N),
        student=RNG.choice(["yes", "no"], N),
        amount=RNG.random(N).round(6).astype(str),
    )
    model = quick_wgan().fit(frame)
    assert model.identifiers_ == []
    assert model.sample(50, 0)["amount"].astype(float).between(0, 1).all()


@pytest.mark.filterwarnings("error:The columns")
def test_a_list_replaces_the_search():
    frame = with_numbers(rank=np.arange(N), code=RNG.integers(5000, size=N))
    draws = quick_wgan(identifiers=["code"]).fit(frame).sample(300, 0)
    assert draws["rank"].max() < N < 5000 < draws["code"].min()
    assert quick_wgan(identifiers=None).fit(frame).identifiers_ == []
    for listed, message in [(["x"], "neither text nor whole"), (["z"], "names 'z'")]:
        with pytest.raises(ValueError, match=message):
            quick_wgan(identifiers=listed).fit(frame)


def test_a_dtype_without_room_is_named():
    model = quick_wgan().fit(with_numbers(id=np.arange(N, dtype=np.uint8)))
    assert model.sample(30)["id"].min() >= N
    with pytest.raises(ValueError, match="'id' has room for"):
        model.sample(100)
