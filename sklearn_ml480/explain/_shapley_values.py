"""Shapley values of any game."""

from collections.abc import Callable, Collection, Hashable
from itertools import compress
from numbers import Integral
from typing import Any

import numpy as np

from .._base.seeds import Seed, draw_seed, make_rng
from .._base.sklearn_private import Interval, validate_params
from .._base.types import Array
from ._allocation import EVALUATIONS_CONSTRAINT, Budget, check_evaluations, fewest_evaluations
from ._batches import default_batch_size, solve_games
from ._game import Background, Game, ShapleyEstimate

# The defaults: up to 14 players are enumerated, and more get enough permutations for their errors.
AUTO_EVALUATIONS = 2**14
AUTO_PERMUTATIONS = 16


def auto_permutations_cost(n_players: int) -> int:
    """Return the evaluations for the default permutations, with the empty and full coalitions."""
    return 2 * AUTO_PERMUTATIONS * (n_players - 1) + 2


def solve_game(
    value: Callable[[Array], Any],
    n_players: int,
    max_evaluations: int,
    rng: np.random.Generator,
    batch_size: int,
) -> ShapleyEstimate:
    """Return the Shapley values of ``value``, which takes coalitions as rows of booleans."""
    check_evaluations(max_evaluations, fewest_evaluations(n_players, 1) + 2, "players")

    def evaluate(cells: Array) -> Array:
        values = np.asarray(value(cells.view(bool)), dtype=np.float64)
        if values.size != len(cells) or not np.isfinite(values).all():
            raise ValueError(
                "The game must give one finite number for each coalition, the empty one included."
            )
        return values.reshape(-1, 1)

    # A coalition is a hybrid of a row of ones and a background of one row of zeros.
    ends = np.repeat(np.array([[0], [1]], np.uint8), n_players, axis=1)
    of_nobody, of_everyone = evaluate(ends.copy())
    background = Background(ends[:1], np.ones(1), of_nobody[None])
    budget = Budget(max_evaluations - 2, max_evaluations - 2)
    game = Game(ends[1], of_everyone[0], 0, background, budget, draw_seed(rng))
    (estimate,) = solve_games([game], evaluate, ends, batch_size)
    return estimate._replace(n_evaluations=estimate.n_evaluations + 2)


@validate_params(
    {
        "game": [callable],
        "players": [Interval(Integral, 1, None, closed="left"), Collection],
        "max_evaluations": EVALUATIONS_CONSTRAINT,
        "vectorized": ["boolean"],
        "return_std": ["boolean"],
        "random_state": ["random_state"],
    },
    prefer_skip_nested_validation=False,
)
def shapley_values(
    game: Callable[[Any], Any],
    players: int | Collection[Hashable],
    *,
    max_evaluations: int | str = "auto",
    vectorized: bool = False,
    return_std: bool = False,
    random_state: Seed = None,
) -> Any:
    r"""Share the value of a whole group among its players.

    .. math::

        \phi_j = \sum_{S \not\ni j} \frac{v(S \cup \{j\}) - v(S)}{n \binom{n - 1}{|S|}}

    where :math:`v` is ``game`` and :math:`n` is the number of players. This is exact if
    ``max_evaluations`` is at least ``2^n``. Otherwise it is an unbiased estimate from permutations
    of the players, each paired with its reverse. Either way the values add up to
    ``v(everyone) - v(nobody)``, and a player who never changes v gets zero.

    Parameters
    ----------
    game : callable
        The function v, from a ``frozenset`` of players to a number.
    players : int or collection
        The players, or their number n for the players 0 to n - 1.
    max_evaluations : int or "auto", default="auto"
        The most coalitions to evaluate. "auto" is 16,384, or 16 permutations if those take more.
    vectorized : bool, default=False
        Give ``game`` many coalitions at once, as a boolean matrix with a column for each player.
        It then returns a number for each row.
    return_std : bool, default=False
        Return the standard errors too.
    random_state : int, RandomState or None, default=None
        Seeds the permutations.

    Returns
    -------
    values : ndarray of shape (n_players,)
        In the order of ``players``.
    standard_errors : ndarray of shape (n_players,)
        Only with ``return_std``. Zero if the values are exact.

    See Also
    --------
    ShapleyExplainer : The values of a row's columns, for a model's output.

    References
    ----------
    * Mitchell, Cooper, Frank and Holmes (2022), *Sampling Permutations for Shapley Value
      Estimation*, Journal of Machine Learning Research 23(43).

    Examples
    --------
    >>> from sklearn_ml480.explain import shapley_values
    >>> def pairs(gloves):
    ...     return "left" in gloves and len(gloves) > 1
    >>> shapley_values(pairs, ["left", "right", "another right"]).round(3)
    array([0.667, 0.167, 0.167])
    """
    names = list(players) if isinstance(players, Collection) else list(range(players))
    if not names or len(set(names)) < len(names):
        raise ValueError("players must hold at least one player, and none of them twice.")
    if max_evaluations == "auto":
        max_evaluations = max(AUTO_EVALUATIONS, auto_permutations_cost(len(names)))

    def one_by_one(coalitions: Array) -> list[Any]:
        return [game(frozenset(compress(names, row))) for row in coalitions.tolist()]

    value = game if vectorized else one_by_one
    estimate = solve_game(
        value,
        len(names),
        int(max_evaluations),
        make_rng(random_state),
        default_batch_size(len(names)),
    )
    return (estimate.values, estimate.standard_errors) if return_std else estimate.values
