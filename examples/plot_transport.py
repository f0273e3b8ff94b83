"""
Optimal transport maps
======================

Three ways to move a curved cloud onto the standard normal at the least squared distance. The exact
plan pairs rows with points, Sinkhorn's averages over nearby ones, and ``PotentialFlow`` learns a
smooth map. Lines join rows that no fit has seen to their images.
"""

import matplotlib.pyplot as plt
import numpy as np

from sklearn_ml480 import PotentialFlow, TransportMap
from sklearn_ml480.transport import is_cyclically_monotone, wasserstein_distance

rng = np.random.default_rng(0)
a, b = rng.standard_normal((2, 900))
X = np.column_stack([0.6 * a**2 + 0.3 * b - 7, 1.5 * a])
train, new = X[:600], X[600:]
normal = rng.standard_normal((1000, 2))

maps = {
    "Exact": TransportMap(random_state=0),
    "Sinkhorn": TransportMap(solver="sinkhorn", random_state=0),
    "PotentialFlow": PotentialFlow("original", random_state=0),
}

figure, axes = plt.subplots(1, 3, figsize=(12, 3.8), layout="constrained", sharex=True, sharey=True)
for axis, (name, model) in zip(axes, maps.items(), strict=True):
    images = model.fit(train).transform(new)
    print(f"{name} is cyclically monotone: {is_cyclically_monotone(new, images)}")
    axis.plot(*np.stack([new[:40], images[:40]]).transpose(2, 0, 1), color="0.7", linewidth=0.6)
    axis.scatter(*new.T, s=6, c=new[:, 1], cmap="viridis", zorder=2)
    axis.scatter(*images.T, s=6, c=new[:, 1], cmap="viridis", zorder=2)
    distance = wasserstein_distance(images, normal, p=2)
    axis.set(title=f"{name}: {distance:.2f} from a normal sample", aspect="equal")
plt.show()
