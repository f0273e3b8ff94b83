"""
An inverse problem with several answers
=======================================

A wavy function gives one reading for up to three different causes. Asked for the cause, a
regressor gives their mean, which is often none of them. A mixture density network gives every
branch with its probability.
"""

import matplotlib.pyplot as plt
import numpy as np

from sklearn_ml480 import MixtureDensityNetwork

rng = np.random.default_rng(0)
cause = rng.uniform(0, 1, 1000)
reading = cause + 0.3 * np.sin(2 * np.pi * cause) + rng.normal(0, 0.03, 1000)
model = MixtureDensityNetwork(random_state=0).fit(reading[:, None], cause)

# %%
# The mean crosses the gaps between the branches, and the mode jumps from one to the next.

grid = np.linspace(0, 1, 200)
X = grid[:, None]
figure, panels = plt.subplots(1, 3, figsize=(11, 3.8), sharex=True, sharey=True)
panels[0].plot(reading, cause, ".", color="0.75", markersize=3)
panels[0].plot(grid, model.predict(X), label="mean")
panels[0].plot(grid, model.predict_mode(X), ".", markersize=3, label="mode")
panels[0].set(title="Data and point predictions", ylabel="Cause", xlim=(0, 1), ylim=(0, 1))
panels[0].legend()

readings, causes = np.meshgrid(grid, grid)
density = np.exp(model.log_density(readings.reshape(-1, 1), causes.ravel()))
panels[1].pcolormesh(grid, grid, density.reshape(200, 200), cmap="Blues", vmax=12)
panels[1].set_title("Density of the cause, given the reading")

low, high = model.predict_quantiles(X, [0.05, 0.95]).T
panels[2].fill_between(grid, low, high, color="0.88", label="5% to 95%")
panels[2].plot(grid.repeat(4), model.sample_y(X, 4, random_state=0).ravel(), ".", markersize=3)
panels[2].set_title("Draws and quantiles")
panels[2].legend()
for axes in panels:
    axes.set_xlabel("Reading")
figure.tight_layout()
plt.show()
