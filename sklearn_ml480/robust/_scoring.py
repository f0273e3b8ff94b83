"""Accuracy under attack, and certified accuracy."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._base.seeds import Seed
from .._base.sklearn_private import StrOptions, validate_params
from .._data.weights import check_weights
from ._attacks import fgsm, module_and_rows, pgd
from ._certify import certify


@validate_params(
    {"method": [StrOptions({"pgd", "fgsm", "interval", "linear"})]},
    prefer_skip_nested_validation=False,
)
def robust_accuracy(
    estimator: Any,
    X: Any,
    y: ArrayLike,
    *,
    radius: Any,
    norm: float = np.inf,
    bounds: Any = None,
    frozen: Any = None,
    method: str = "pgd",
    max_iter: int = 50,
    n_init: int = 3,
    sample_weight: ArrayLike | None = None,
    random_state: Seed = 0,
) -> float:
    """Return the share of rows that a model gets right, and still does when they are perturbed.

    An attack gives an upper bound on the true figure, and a certificate a lower one. For a search,
    pass ``scoring=functools.partial(robust_accuracy, radius=...)``.

    Parameters
    ----------
    estimator : fitted classifier
        As in ``pgd``.
    X : array-like or dataframe
        Rows or images.
    y : array-like of shape (n_samples,)
        The true labels. One that the model has never seen counts as a mistake.
    radius, norm, bounds, frozen
        The perturbations that are allowed, as in ``pgd``.
    method : {"pgd", "fgsm", "linear", "interval"}, default="pgd"
        An attack, or a method of ``certify``.
    max_iter, n_init : int, default=50, 3
        The steps and the starts of "pgd".
    sample_weight : array-like of shape (n_samples,), default=None
        The frequency of each row.
    random_state : int, RandomState or None, default=0
        Seeds "pgd". It is fixed by default, so that a score is repeatable.

    Returns
    -------
    float
        The accuracy.

    See Also
    --------
    pgd : The attack behind the default method.
    certify : The proofs behind "linear" and "interval".

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from sklearn_ml480.robust import robust_accuracy
    >>> model = LogisticRegression().fit([[0, 1], [1, 0]], ["no", "yes"])
    >>> robust_accuracy(model, [[1, 0], [0.6, 0.4]], ["yes", "yes"], radius=0.25)
    0.5
    """
    _, samples = module_and_rows(estimator, X, "robust_accuracy")
    codes = samples.codes(y, "y", strict=False)
    weight = check_weights(sample_weight, samples.rows)
    right = samples.predicted == codes
    # A misclassified row gets a label other than its prediction, so no work is spent on it.
    labels = samples.classes[np.where(right, codes, samples.predicted - 1)]
    threat = {"radius": radius, "norm": norm, "bounds": bounds, "frozen": frozen}
    attacks = {
        "fgsm": fgsm,
        "pgd": partial(pgd, max_iter=max_iter, n_init=n_init, random_state=random_state),
    }
    if method in attacks:
        holds = estimator.predict(attacks[method](estimator, X, labels, **threat)) == labels
    else:
        holds = certify(estimator, X, labels, method=method, **threat)
    return float(np.average(right & holds, weights=weight))
