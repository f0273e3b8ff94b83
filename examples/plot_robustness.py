"""
Attacks, certificates and robust training
=========================================

Two networks learn the 8 x 8 digits, whose pixels run from 0 to 16. As each pixel is allowed to
move further, an attack bounds their accuracy from above and a certificate bounds it from below.
Training on interval bounds gives up a little clean accuracy, and raises both. On the right are
digits that the plain network gets right, and what it says once they are attacked.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from sklearn_ml480 import MLPClassifier, RobustClassifier
from sklearn_ml480.robust import pgd, robust_accuracy

X, X_test, y, y_test = train_test_split(
    *load_digits(return_X_y=True), test_size=200, random_state=0
)
bounds = (0, 16)
plain = MLPClassifier((64,), activation="relu", max_iter=30, random_state=0).fit(X, y)
robust = RobustClassifier((64,), method="interval", radius=1.5, bounds=bounds, random_state=0)
robust.fit(X, y)

figure = plt.figure(figsize=(10, 4), layout="constrained")
left, right = figure.subfigures(1, 2)
curves = left.subplots()
radii = np.linspace(0, 3, 7)
for name, model, color in [("plain", plain, "C1"), ("robust", robust, "C0")]:
    attacked, certified = (
        [
            robust_accuracy(model, X_test, y_test, radius=r, bounds=bounds, method=m, max_iter=10)
            for r in radii
        ]
        for m in ("pgd", "linear")
    )
    curves.plot(radii, attacked, "o-", color=color, label=f"{name}, attacked")
    curves.plot(radii, certified, "--", color=color, label=f"{name}, certified")
    curves.fill_between(radii, certified, attacked, color=color, alpha=0.15)
curves.set(xlabel="How far each pixel may move", ylabel="Accuracy")
curves.legend()

moved = pgd(plain, X_test, y_test, radius=1.5, bounds=bounds, random_state=0)
fooled = np.flatnonzero((plain.predict(X_test) == y_test) & (plain.predict(moved) != y_test))[:4]
for panels, rows in zip(right.subplots(2, 4), (X_test[fooled], moved[fooled]), strict=True):
    answers = zip(panels, rows, plain.predict(rows), robust.predict(rows), strict=True)
    for panel, row, first, second in answers:
        panel.imshow(row.reshape(8, 8), cmap="gray_r", vmin=0, vmax=16)
        panel.set_title(f"plain {first}, robust {second}", fontsize=9)
        panel.set(xticks=[], yticks=[])
right.suptitle("Before, and after moves of at most 1.5")
plt.show()
