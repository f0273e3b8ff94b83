"""Labels that would give their holders away are neither drawn nor saved."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

from tests.generative.helpers import quick_wgan

pytestmark = pytest.mark.filterwarnings("ignore:The columns")

N = 600


def with_notes(secrets):
    rng = np.random.default_rng(0)
    notes = [*secrets, *rng.choice(["fine", "late", None], N - len(secrets))]
    return {"notes": notes, "x": rng.normal(size=N)}


@pytest.mark.parametrize(
    "make",
    [
        pd.DataFrame,
        pl.DataFrame,
        lambda data: pd.DataFrame(data).astype({"notes": "category"}),
        lambda data: pl.DataFrame(data).cast(
            {"notes": pl.Enum(sorted(set(data["notes"]) - {None}))}
        ),
    ],
    ids=["pandas", "polars", "category", "enum"],
)
@pytest.mark.parametrize(
    "secrets",
    [[f"Quux{k}" for k in range(50)], ["ask for Mrs Quux at home", *["Quux@shop.test"] * 9]],
    ids=len,
)
def test_rare_text_is_pooled(make, secrets):
    with pytest.warns(UserWarning, match="could give them away"):
        model = quick_wgan().fit(make(with_notes(secrets)))
    assert b"Quux" not in pickle.dumps(model)
    drawn = model.sample(3000, 0)["notes"].to_list()
    assert {x for x in drawn if isinstance(x, str)} == {"fine", "late", "(rare)"}
    assert drawn.count("(rare)") / 3000 == pytest.approx(len(secrets) / N, abs=0.02)
    with pytest.raises(ValueError, match="rare labels are pooled"):
        model.sample(conditions={"notes": secrets[0]})


@pytest.mark.parametrize(("n_rare", "others"), [(8, [None]), (50, [1, 2])])
def test_rare_text_among_gaps_or_numbers(n_rare, others):
    notes = ([f"Quux{k}" for k in range(n_rare)] + others * N)[:N]
    model = quick_wgan().fit(pd.DataFrame(with_notes(notes)))
    assert b"Quux" not in pickle.dumps(model)
    assert "(rare)" in set(model.sample(1000, 0)["notes"])


def test_the_report_finds_rare_labels_in_draws():
    frame = pd.DataFrame(with_notes([f"Quux{k}" for k in range(60)]))
    train, test = frame[::2], frame[1::2]
    model = quick_wgan().fit(train)
    assert model.report(train, test).leaked_identifiers == {"rare value of notes": 0}
    assert model.report(train, test, draws=train).leaked_identifiers == {"rare value of notes": 0.1}
    assert "anyone away? Too few rows to tell." in repr(model.report(train, test[-10:]))


@pytest.mark.parametrize(
    ("n_rare", "options"),
    [(5, {}), (50, {"categorical_features": ["notes"]}), (50, {"identifiers": None})],
)
def test_rare_kinds_and_listed_columns_keep_their_labels(n_rare, options):
    frame = pd.DataFrame(with_notes([f"kind{k}" for k in range(n_rare)]))
    assert quick_wgan(**options).fit(frame).sample(2000, 0)["notes"].str.startswith("kind").any()


@pytest.mark.parametrize("n_rows", [50, 100, 200])
@pytest.mark.parametrize(
    ("spelling", "is_pooled"), [("land {}", False), ("Quux Van{}", True), ("Émile Öz{}", True)]
)
def test_a_small_table_keeps_the_labels_of_a_short_list(n_rows, spelling, is_pooled):
    rng = np.random.default_rng(0)
    origins = [spelling.format(k) for k in rng.integers(50, size=n_rows)]
    frame = pd.DataFrame({"origin": origins, "x": rng.normal(size=n_rows)})
    drawn = set(quick_wgan().fit(frame).sample(3000, 0)["origin"])
    assert "(rare)" in drawn if is_pooled else drawn == set(origins)


def declaring(labels, library):
    data = with_notes([])
    if library == "polars":
        return pl.DataFrame(data).cast({"notes": pl.Enum([*labels, "fine", "late"])})
    return pd.DataFrame(data).astype({"notes": pd.CategoricalDtype([*labels, "fine", "late"])})


@pytest.mark.parametrize(
    ("unused", "library"),
    [
        (["Quux@shop.test"], "pandas"),
        (["Quux@shop.test"], "polars"),
        (["Ada Quux"], "pandas"),
        ([f"Quux{k}" for k in range(20)], "pandas"),
    ],
)
def test_unused_categories_that_tell_of_people_are_not_saved(unused, library):
    with pytest.warns(UserWarning, match="declare unused categories"):
        model = quick_wgan().fit(declaring(unused, library))
    assert b"Quux" not in pickle.dumps(model)
    assert model.sample(9, 0)["notes"].dtype == declaring([], library)["notes"].dtype


def test_unused_dates_of_birth_are_not_saved():
    born = pd.Categorical(pd.date_range("1970", periods=40))[np.arange(N) % 3 + 5]
    drawn = quick_wgan().fit(pd.DataFrame(with_notes([]) | {"born": born})).sample(99, 0)["born"]
    assert drawn.dtype == born.remove_unused_categories().dtype


@pytest.mark.parametrize(
    ("unused", "options"), [(["early"], {}), (["a@b.test"], {"categorical_features": ["notes"]})]
)
def test_other_unused_categories_stay_in_the_dtype(unused, options):
    frame = declaring(unused, "pandas")
    assert quick_wgan(**options).fit(frame).sample(9, 0).dtypes.equals(frame.dtypes)


def test_the_labels_that_are_kept_still_determine_a_column():
    rng = np.random.default_rng(0)
    k = np.append(rng.integers(40, size=N - 60), np.arange(40, 100))
    frame = pd.DataFrame({"city": [f"c{j}" for j in k], "zone": k % 4, "x": rng.normal(size=N)})
    draws = quick_wgan().fit(frame).sample(2000, 0)
    is_rare = draws["city"] == "(rare)"
    assert (draws["city"][~is_rare].str[1:].astype(int) % 4 == draws["zone"][~is_rare]).all()
    assert draws["zone"][is_rare].nunique() == 4
