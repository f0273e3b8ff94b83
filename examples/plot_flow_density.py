"""
A density from a normalising flow
=================================

``FlowDensity`` learns two interleaved moons. The panels show its exact density, rows drawn from
it, and the held-out rows after the map that takes the data to the standard normal.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_moons
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KernelDensity

from sklearn_ml480 import FlowDensity

train, _ = make_moons(2000, noise=0.07, random_state=0)
test, moon = make_moons(1000, noise=0.07, random_state=1)

flow = FlowDensity(random_state=0).fit(train)
kernel = GridSearchCV(KernelDensity(), {"bandwidth": [0.03, 0.05, 0.08]}, cv=3).fit(train)
print(f"Held-out log-density, FlowDensity:         {flow.score(test):.3f}")
print(f"Held-out log-density, tuned KernelDensity: {kernel.score(test) / len(test):.3f}")

# %%
# The density is normalised, which a sum over a grid confirms.
x, y = np.meshgrid(np.linspace(-1.5, 2.5, 161), np.linspace(-1.25, 1.75, 121))
density = np.exp(flow.score_samples(np.column_stack([x.ravel(), y.ravel()]))).reshape(x.shape)
print(f"Mass on the grid: {density.sum() * 0.025**2:.3f}")

figure, (left, middle, right) = plt.subplots(1, 3, figsize=(12, 3.6), layout="constrained")
figure.colorbar(left.contourf(x, y, density, levels=12, cmap="Blues"), shrink=0.8)
left.set(title="Fitted density", aspect="equal")

middle.scatter(*test.T, s=4, color="0.7", label="held-out rows")
middle.scatter(*flow.sample(1000, random_state=0).T, s=4, label="draws")
middle.set(title="Draws", aspect="equal", xlim=left.get_xlim(), ylim=left.get_ylim())
middle.legend(markerscale=3)

right.scatter(*flow.transform(test).T, s=4, c=moon, cmap="coolwarm")
right.set(title="After the map, by moon", aspect="equal", xlim=(-4, 4), ylim=(-4, 4))
plt.show()
