"""CNNClassifier on Fashion-MNIST, beside published results."""

import time
import warnings
from typing import Any

from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from threadpoolctl import threadpool_limits

import sklearn_ml480

from .datasets import fashion_mnist
from .harness import Row, Settings, benchmark

PUBLISHED = {
    "Two convolutions with pooling": "87.6, 91.6",
    "Two convolutions, under 100,000 weights": "92.5",
    "ResNet18 with augmentation": "94.9",
    "Perceptron, 256-128-100": "88.3",
}


def measure(settings: Settings, target: str, **parameters: Any) -> Row:
    X, X_test, y, y_test = fashion_mnist()
    if settings.quick:
        X, X_test, y, y_test = (part[:128] for part in (X, X_test, y, y_test))
        parameters["max_iter"] = 1
    model = sklearn_ml480.CNNClassifier(random_state=0, **parameters)
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        start = time.process_time()
        model.fit(X, y)
        fitted = time.process_time()
        proba = model.predict_proba(X_test)
        predicted = time.process_time()
    return {
        "Network": f"`{model.architecture}`",
        "Accuracy": f"{100 * (proba.argmax(axis=1) == y_test).mean():.2f}",
        "Target": target,
        "Log loss": log_loss(y_test, proba),
        "Weights": f"{sum(p.numel() for p in model.to_torch().parameters()):,}",
        "Epochs": model.n_iter_,
        "Fit (s)": fitted - start,
        "Predict (s)": predicted - fitted,
    }


@benchmark("CNNClassifier: default settings on Fashion-MNIST")
def cnn_default(settings: Settings) -> list[Row]:
    """One fit of `CNNClassifier(random_state=0)`, with no augmentation, on the 60,000 training
    images as `uint8`. Accuracy is in percent, on the 10,000 test images. Seconds are CPU time on
    one thread. The published figures are those that users submitted to the data set's README.
    """
    ours = measure(settings, "92.0")
    return [
        ours,
        *(
            dict.fromkeys(ours) | {"Network": f"Published: {name}", "Accuracy": accuracy}
            for name, accuracy in PUBLISHED.items()
        ),
    ]


@benchmark("CNNClassifier: the other architectures on Fashion-MNIST")
def cnn_architectures(settings: Settings) -> list[Row]:
    """As for the default architecture, but with `max_iter=3` in place of the automatic 10 epochs.
    Accuracy is in percent, and seconds are CPU time on one thread.
    """
    names = ["lenet", "alexnet", "vgg", "googlenet"]
    return [measure(settings, "above 88", architecture=name, max_iter=3) for name in names]
