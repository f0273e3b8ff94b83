"""
Convolutional networks on displaced digits
==========================================

Handwritten digits are dropped at random places on a larger canvas. A perceptron has to learn each
digit again at each place. A convolutional network shares its filters between places, so a few
hundred images are enough. The gradient of its answer shows which pixels it relied on.
"""

import matplotlib.pyplot as plt
import numpy as np
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from sklearn_ml480 import CNNClassifier, MLPClassifier

digits = load_digits()
rng = np.random.default_rng(0)
images = np.zeros((len(digits.images), 14, 14), np.uint8)
for canvas, digit in zip(images, digits.images, strict=True):
    top, left = rng.integers(7, size=2)
    canvas[top : top + 8, left : left + 8] = digit
X, X_test, y, y_test = train_test_split(
    images, digits.target, train_size=600, test_size=400, random_state=0
)

# %%
# The convolutional networks take the array of images as it is. ``shift`` moves each image a
# little every time it is shown.

perceptron = MLPClassifier(random_state=0).fit(X.reshape(len(X), -1), y)
scores = {"perceptron": perceptron.score(X_test.reshape(len(X_test), -1), y_test)}
for architecture in ["lenet", "resnet"]:
    model = CNNClassifier(architecture, n_filters=16, shift=1, random_state=0).fit(X, y)
    scores[architecture] = model.score(X_test, y_test)

# %%
# The torch module takes flat rows, and all its layers but the last give the logits.

shown = X_test[:5]
rows = torch.tensor(shown.reshape(5, -1), dtype=torch.float64, requires_grad=True)
model.to_torch()[:-1](rows).amax(dim=1).sum().backward()
saliency = rows.grad.abs().numpy().reshape(shown.shape)

left, right = plt.figure(figsize=(11, 3.6), layout="constrained").subfigures(
    1, 2, width_ratios=[1, 2]
)
axes = left.subplots()
axes.bar_label(axes.bar(list(scores), list(scores.values())), fmt="{:.0%}")
axes.set(ylabel="Test accuracy", ylim=(0, 1.05))
panels = right.subplots(2, 5, subplot_kw={"xticks": [], "yticks": []})
for column, image, heat, label in zip(panels.T, shown, saliency, model.predict(shown), strict=True):
    column[0].imshow(image, cmap="gray_r")
    column[0].set_title(f"read as {label}")
    column[1].imshow(heat, cmap="magma")
panels[0, 0].set_ylabel("Test image")
panels[1, 0].set_ylabel("Gradient")
plt.show()
