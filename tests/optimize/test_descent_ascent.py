import numpy as np
import pytest
from numpy.testing import assert_allclose

from sklearn_ml480.optimize import (
    descent_ascent,
)


def bilinear(**options):
    path = []
    result = descent_ascent(
        lambda x, y: y, lambda x, y: x, 0.5, 0.5, tol=0,
        callback=lambda x, y: path.append([x, y]), **options,
    )  # fmt: skip
    return result, np.array(path)


def test_on_a_bilinear_game_the_iterates_circle_and_their_average_converges():
    def box(z):
        return np.clip(z, -1, 1)

    result, path = bilinear(step_size=0.5, projection_x=box, projection_y=box, max_iter=5000)
    assert np.hypot(*path[1000:].T).min() > 0.9
    assert np.ptp(np.unwrap(np.arctan2(*path[1000:].T))) > 8 * np.pi
    assert np.hypot(result.x, result.y) < 0.04
    assert_allclose([result.x, result.y], np.average(path, 0, np.arange(1, 5001) ** -0.5))


def test_simultaneous_steps_spiral_out_and_alternating_ones_do_not():
    options = {"step": "constant", "step_size": 0.2, "max_iter": 200}
    assert_allclose(np.sum(bilinear(**options)[1][-1] ** 2), 0.5 * 1.04**200)
    assert np.abs(bilinear(update="alternating", **options)[1]).max() < 1
    assert "diverged" in bilinear(step="constant", step_size=5)[0].message


def test_two_step_sizes_stabilise_a_game_that_is_concave_in_both():
    def play(sizes):
        return descent_ascent(
            lambda x, y: -2 * x + 2 * y, lambda x, y: 2 * x - y, 1.0, 1.0, step="constant",
            step_size=sizes, average=False, max_iter=2000,
        )  # fmt: skip

    assert not play(0.1).success
    assert play((0.02, 0.2)).success
    with pytest.raises(ValueError, match="one or two"):
        play((1, 2, 3))


@pytest.mark.parametrize("update", ["simultaneous", "alternating"])
def test_inner_steps_follow_the_closed_form(update):
    """For ``x y - y^2 / 2``, k steps leave y a share ``(1 - eta)^k`` of its distance from x."""
    options = {"update": update, "step": "constant", "average": False, "max_iter": 1}
    result = descent_ascent(lambda x, y: y, lambda x, y: x - y, 1.0, 3.0, inner_steps=5, **options)
    seen = 0.7 if update == "alternating" else 1.0
    assert_allclose([result.x, result.y], [0.7, seen + 0.9**5 * (3 - seen)])


def test_inner_steps_solve_a_game_that_is_concave_for_both():
    game = (lambda x, y: 2 * y - 1.5 * x, lambda x, y: 2 * x - y, 1.0, 0.0)
    options = {"step": "constant", "average": False, "max_iter": 500}
    assert not descent_ascent(*game, **options).success
    assert descent_ascent(*game, inner_steps=10, **options).success
