"""
The training curve of a perceptron
==================================

A network learns handwritten digits of which a quarter carry a wrong label. With no
regularisation it memorises the wrong labels: the training loss keeps falling while the validation
loss turns up. Early stopping goes back to the weights at the turn. At its defaults the network
measures its overfitting, and raises its regularisation to match.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from sklearn_ml480 import MLPClassifier

X, y = load_digits(return_X_y=True)
X, X_test, y, y_test = train_test_split(X, y, test_size=0.25, random_state=0)
rng = np.random.default_rng(0)
y = np.where(rng.random(len(y)) < 0.25, (y + rng.integers(1, 10, len(y))) % 10, y)
X, X_val, y, y_val = train_test_split(X, y, test_size=0.2, random_state=0)

# %%
# A validation set is scored after every epoch. It ends the fit only if asked to.

bare = {"input_noise": 0.0, "weight_decay": 0.0, "label_smoothing": 0.0}
models = {
    "no regularisation": MLPClassifier(random_state=0, **bare),
    "early stopping": MLPClassifier(early_stopping=True, random_state=0, **bare),
    "defaults": MLPClassifier(random_state=0),
}
for model in models.values():
    model.fit(X, y, X_val=X_val, y_val=y_val)

# %%
# The titles give the accuracy on test rows, whose labels are all right.

figure, panels = plt.subplots(1, 3, figsize=(11, 3.8), sharex=True, sharey=True)
for axes, (name, model) in zip(panels, models.items(), strict=True):
    epochs = np.arange(1, model.n_iter_ + 1)
    kept = np.argmin(model.validation_loss_curve_) if model.early_stopping else -1
    axes.plot(epochs, model.loss_curve_, label="training")
    axes.plot(epochs, model.validation_loss_curve_, label="validation")
    axes.plot(epochs[kept], model.validation_loss_curve_[kept], "ko", label="weights kept")
    axes.set(xlabel="Epoch", title=f"{name}: {model.score(X_test, y_test):.1%}")
panels[0].set_ylabel("Cross-entropy")
panels[-1].legend()
figure.tight_layout()
plt.show()
