import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from sklearn_ml480.explain import shapley_values
from tests.explain.oracle import antithetic_contributions, by_definition, normal, of_model, tangled


def table_game(table):
    return lambda players: table[sum(2**j for j in players)]


@given(st.integers(1, 6), st.integers(0, 1000))
def test_any_small_game_equals_the_definition(n, seed):
    table = normal(2**n, seed=seed)
    values, errors = shapley_values(table_game(table), n, max_evaluations=2**n, return_std=True)
    assert_allclose(values, by_definition(lambda m: table[m @ 2 ** np.arange(n)], n), atol=1e-12)
    assert not errors.any()


@pytest.mark.parametrize("budget", [100, 2**9], ids=["sampled", "exact"])
def test_the_four_axioms(budget):
    first, second = normal(2, 2**8)

    def values(table):  # player 8 changes nothing
        game = table_game(np.tile(table, 2))
        return shapley_values(game, 9, max_evaluations=budget, random_state=0)

    assert values(first).sum() == pytest.approx(first[-1] - first[0], abs=1e-12)
    assert values(first)[8] == pytest.approx(0, abs=1e-12)
    assert_allclose(values(first + 3 * second), values(first) + 3 * values(second), atol=1e-12)
    alike, errors = shapley_values(
        lambda S: len(S) ** 3, 9, max_evaluations=budget, return_std=True, random_state=0
    )
    assert (np.abs(alike - 81) <= 3 * errors + 1e-9).all()


def test_interactions_of_two_are_exact_from_few_permutations_of_many_players():
    pairs = np.triu(normal(300, 300))
    values = shapley_values(
        lambda S: ((S @ pairs) * S).sum(axis=1), 300, max_evaluations=1200, vectorized=True
    )
    assert_allclose(values, (pairs + pairs.T).sum(axis=1) / 2, atol=1e-9)


def test_herded_permutations_beat_independent_ones():
    x, rng = 1 + normal(12) / 2, np.random.default_rng(0)
    exact = of_model(tangled, np.zeros((1, 12)), x)

    def error(budget, n_runs):
        options = {"max_evaluations": budget, "vectorized": True}
        runs = [
            shapley_values(lambda S: tangled(S * x), 12, random_state=seed, **options)
            for seed in rng.integers(2**31, size=n_runs).tolist()
        ]
        return np.mean((runs - exact) ** 2)

    assert error(2 + 22 * 32, 30) < error(2 + 22 * 2, 100) / 16 / 1.5


@pytest.mark.parametrize(
    ("game", "players", "options", "message"),
    [
        (len, [], {}, "at least one"),
        (len, ["a", "a"], {}, "twice"),
        (lambda S: np.nan, 3, {}, "finite"),
        (len, 3, {"vectorized": True}, "for each coalition"),
        (len, 30, {"max_evaluations": 100}, "at least 118"),
    ],
)
def test_bad_games_are_refused(game, players, options, message):
    with pytest.raises(ValueError, match=message):
        shapley_values(game, players, **options)


@given(st.integers(5, 8), st.integers(0, 1000))
def test_the_sampling_kernels_equal_the_plain_version(n, seed):
    table, asked = normal(2**n, seed=seed), []

    def value(coalitions):
        return table[coalitions @ 2 ** np.arange(n)]

    def recorded(coalitions):
        asked.append(coalitions.copy())
        return value(coalitions)

    values = shapley_values(recorded, n, max_evaluations=4 * n, vectorized=True, random_state=seed)
    # After the two ends come each permutation's prefixes, and then those of its reverse.
    prefixes = np.vstack(asked[1:]).reshape(-1, 2, n - 1, n)[:, 0]
    permutations = np.argsort(-prefixes.sum(axis=1))
    expected = np.mean([antithetic_contributions(value, p) for p in permutations], axis=0)
    assert_allclose(values, expected, atol=1e-12)
