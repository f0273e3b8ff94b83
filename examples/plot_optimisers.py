"""
Directions, steps and saddle points
===================================

Exact line search zigzags down a valley at right angles, where Newton's method goes straight to the
bottom. On a bilinear game, descent-ascent circles for ever while its average converges. Dual ascent
closes in on a constrained optimum with a lower bound that certifies it.
"""

import matplotlib.pyplot as plt
import numpy as np

from sklearn_ml480.optimize import descent_ascent, dual_ascent, minimize

_, (valley, game, dual) = plt.subplots(1, 3, figsize=(13, 4.3), layout="constrained")
H = np.array([[1.0, 0.0], [0.0, 8.0]])


def bowl(x: np.ndarray) -> float:
    return x @ H @ x / 2


u, v = np.meshgrid(np.linspace(-1, 9, 80), np.linspace(-4, 4, 80))
valley.contour(u, v, np.sqrt(u**2 + 8 * v**2), colors="0.85")
for label, options in {
    "Gradient, Cauchy steps": {"step": "cauchy"},
    "Gradient, constant steps": {"step": "constant", "step_size": 0.08},
    "Newton": {"direction": "newton", "hessian": lambda x: H},
}.items():
    path = [np.array([8.0, 1.5])]
    minimize(bowl, path[0], gradient=lambda x: H @ x, max_iter=25, callback=path.append, **options)
    valley.plot(*np.transpose(path), ".-", label=label)
valley.set(title="minimize", aspect="equal")

orbit = []
descent_ascent(
    lambda x, y: y,
    lambda x, y: x,
    0.3,
    0.3,
    step_size=0.5,
    projection_x=lambda x: np.clip(x, -1, 1),
    projection_y=lambda y: np.clip(y, -1, 1),
    max_iter=2000,
    tol=0,
    callback=lambda x, y: orbit.append([x, y]),
)
lengths = np.arange(1, len(orbit) + 1)[:, None] ** -0.5
game.plot(*np.transpose(orbit), linewidth=0.8, label="Iterates")
game.plot(*(np.cumsum(lengths * orbit, axis=0) / np.cumsum(lengths, axis=0)).T, label="Average")
game.set(title="descent_ascent on x y", aspect="equal")

runs = [
    dual_ascent(
        bowl,
        [0, 0],
        constraints=lambda x: [3 - x.sum()],
        argmin=lambda x, multipliers, eta: multipliers / H.diagonal(),
        step_size=0.3,
        max_iter=steps,
    )
    for steps in range(1, 16)
]
dual.plot(range(1, 16), [run.fun for run in runs], ".-", label="Objective")
dual.plot(range(1, 16), [run.dual for run in runs], ".-", label="Dual bound")
dual.axhline(4, color="0.6", linestyle=":", label="Constrained optimum")
dual.set(title="dual_ascent", xlabel="Step")
for axes in (valley, game, dual):
    axes.legend(loc="lower right")
plt.show()
