"""
LLE: unrolling a surface
========================

A Swiss roll by both methods, then two helices so far apart that their neighbour graph is in two
pieces. ``LLE`` warns, and each helix keeps its shape.
"""

import warnings

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_swiss_roll
from sklearn.manifold import LocallyLinearEmbedding

from sklearn_ml480 import LLE

X, along = make_swiss_roll(3000, random_state=0)
figure, axes = plt.subplots(1, 3, figsize=(10, 3.3), layout="constrained")
axes[0].scatter(X[:, 0], X[:, 2], c=along, s=4)
axes[0].set_title("The roll, from its end")
for ax, method in zip(axes[1:], ["standard", "modified"], strict=True):
    model = LLE(n_neighbors=12, method=method).fit(X)
    ax.scatter(*model.embedding_.T, c=along, s=4)
    ax.set_title(f"{method}: score {model.score(X):.3f}")

# %%
# Colour runs along each helix.

turn = np.linspace(0, 2 * np.pi, 40)
helix = np.column_stack([np.cos(turn), np.sin(turn), turn / 2])
helices = np.vstack([helix, helix + np.array([12, 0, 0])])
warnings.filterwarnings("ignore", "The neighbour graph is disconnected")
figure, axes = plt.subplots(1, 2, figsize=(10, 3.3), layout="constrained")
for ax, model in zip(axes, [LocallyLinearEmbedding(), LLE()], strict=True):
    ax.scatter(*model.fit_transform(helices).T, c=np.tile(turn, 2), s=14)
    ax.set_title(type(model).__name__)
plt.show()
