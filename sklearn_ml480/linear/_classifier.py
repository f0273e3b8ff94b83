"""LinearClassifier."""

from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_expit, log_softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.metaestimators import available_if

from .._base.counterparts import logistic_regression
from .._base.errors import refuse_oversized
from .._base.estimator import atomic_fit, public
from .._base.seeds import Seed
from .._base.sklearn_private import Interval, StrOptions
from .._base.types import Array, Floats
from .._data.labels import class_factors, encode_labels
from ._classification import FITS
from ._model import SHARED_CONSTRAINTS, LinearModel, normalise_weights

MAX_TABLE_BYTES = 2**31


def _has_probabilities(model: "LinearClassifier") -> bool:
    loss = model._loss if hasattr(model, "coef_") else model.loss
    if loss not in ("logistic", "exponential"):
        raise AttributeError(
            f"loss={loss!r} gives no probabilities. Use 'logistic', or wrap the model in "
            "CalibratedClassifierCV."
        )
    return True


@public
class LinearClassifier(ClassifierMixin, LinearModel):
    r"""A linear classifier that minimises a penalised loss of the margin.

    For labels :math:`y_i = \pm 1` and row weights :math:`s_i`, it solves

    .. math::

        \min_{w, b} \; C \sum_i s_i \, l\big(y_i (w \cdot x_i + b)\big)
        + r \|w\|_1 + \frac{1 - r}{2} \|w\|_2^2,

    where :math:`l` is ``loss``, and ``penalty`` sets :math:`r`. With more than two classes, the
    logistic loss becomes the softmax cross-entropy, and the others fit each class against the rest.

    =============== ===================== ===============================================
    ``loss``        l(z)                  Minimised by
    =============== ===================== ===============================================
    "logistic"      ``log(1 + exp(-z))``  ``optimize.minimize``
    "squared_hinge" ``max(0, 1 - z)^2``   ``optimize.minimize``
    "exponential"   ``exp(-z)``           ``optimize.minimize``
    "hinge"         ``max(0, 1 - z)``     ``optimize.dual_ascent``, to a duality gap
    "perceptron"    ``max(0, -z)``        Rosenblatt's rule, on shuffled batches
    =============== ===================== ===============================================

    Parameters
    ----------
    loss : str, default="logistic"
        See the table. Zero minimises the perceptron's loss, so that one runs the averaged
        perceptron on standardised columns, with the penalty shrinking its weights between
        batches, until its mistakes stop falling. It ignores ``solver`` and ``tol``.
    penalty : {"l2", "l1", "elasticnet"} or None, default="l2"
        These set r to 0, 1 or ``l1_ratio``. The intercept b is never penalised.
    C : float, default=1.0
        The inverse strength of the penalty.
    l1_ratio : float, default=0.5
        The share of L1 in "elasticnet".
    fit_intercept : bool, default=True
        Whether to learn b.
    class_weight : dict or "balanced", default=None
        Multiplies each class's row weights. "balanced" gives the classes equal totals.
    solver : {"newton", "gradient", "variance_reduced"}, default="newton"
        The direction that :func:`~sklearn_ml480.optimize.minimize` follows. Where outliers
        dominate a column, it is always "newton".
    max_iter : int, default=1000
        The most steps in one run of a solver.
    tol : float, default=1e-6
        Newton's method stops after a step that promises less than this share of the objective,
        and leaves a gradient under ``tol ** (2 / 3)``. The other solvers stop when the mean
        loss's gradient is below it. Both gradients are on standardised columns.
    categorical_features : array-like, "from_dtype" or None, default="from_dtype"
        Columns that are categories, by name, position or mask. See :doc:`/guide/tables`.
    random_state : int, RandomState or None, default=None
        Seeds the batches of the perceptron and of "variance_reduced".
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The classes.
    coef_ : ndarray of shape (1, n_encoded) or (n_classes, n_encoded)
        The weights. With two classes, a positive score means the second.
    intercept_ : ndarray of shape (1,) or (n_classes,)
        The intercepts.
    encoded_feature_names_ : ndarray of shape (n_encoded,)
        What each weight is for: a column of numbers, or an indicator such as ``"city=Oslo"``.
    n_iter_ : int
        The steps of the longest run.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had any.

    See Also
    --------
    LinearRegressor : The same penalties and solvers, for numbers.
    VariationalLossClassifier : Logistic regression for labels that may be wrong.
    SurrogateAbstainingClassifier : A linear classifier that may decline to answer.

    References
    ----------
    - Lin, Weng and Keerthi (2008), *Trust region Newton method for large-scale logistic
      regression*, JMLR 9. The steps here are as inexact, with a line search for the trust region.
    - Lee, Sun and Saunders (2014), *Proximal Newton-type methods for minimizing composite
      functions*, SIAM Journal on Optimization 24(3).

    Examples
    --------
    >>> from sklearn_ml480 import LinearClassifier
    >>> model = LinearClassifier("hinge", C=100).fit([[0], [1], [3], [5]], ["a", "a", "b", "b"])
    >>> model.coef_.round(4).tolist(), model.intercept_.round(4).tolist()
    ([[1.0]], [-2.0])
    """

    _parameter_constraints = {
        **SHARED_CONSTRAINTS,
        "loss": [StrOptions(set(FITS))],
        "C": [Interval(Real, 0, np.inf, closed="right")],
        "class_weight": [dict, StrOptions({"balanced"}), None],
    }

    def __init__(
        self,
        loss: str = "logistic",
        *,
        penalty: str | None = "l2",
        C: float = 1.0,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        class_weight: dict[Any, float] | str | None = None,
        solver: str = "newton",
        max_iter: int = 1000,
        tol: float = 1e-6,
        categorical_features: Any = "from_dtype",
        random_state: Seed = None,
        verbose: bool = False,
    ) -> None:
        self.loss = loss
        self.penalty = penalty
        self.C = C
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.solver = solver
        self.max_iter = max_iter
        self.tol = tol
        self.categorical_features = categorical_features
        self.random_state = random_state
        self.verbose = verbose

    @atomic_fit
    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to a frame, or dense or sparse rows. A weight counts as copies of its row."""
        X, labels, weight = self._weighted_rows(X, y, sample_weight)
        self.classes_, codes = encode_labels(labels)
        n_classes = len(self.classes_)
        if self.class_weight is not None:
            totals = np.bincount(codes, weight)
            weight *= class_factors(self.class_weight, self.classes_, totals)[codes]
        if np.count_nonzero(np.bincount(codes, weight)) < 2:
            raise ValueError("y has only one class with any weight, and at least two are needed.")
        refuse_oversized(
            f"Scores and weights for {n_classes} classes",
            8 * n_classes * sum(X.shape),
            MAX_TABLE_BYTES,
            "If y is a quantity, use LinearRegressor. Otherwise merge rare classes.",
        )
        strength = 1 / (self.C * normalise_weights(weight))
        may_rotate = self.loss != "perceptron"  # its result depends on the columns' basis
        with self._solving(X, codes, weight, strength, may_rotate) as solver:
            theta = FITS[self.loss](solver, codes, n_classes)
        self._loss = self.loss
        self.coef_, self.intercept_ = solver.design.to_user(theta)
        if self.loss == "logistic" and n_classes > 2:
            self.intercept_ -= self.intercept_.mean()
        return self

    def decision_function(self, X: Any) -> Floats:
        """Return ``w.x + b`` for each class, or with two classes for the second."""
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> Array:
        """Return the class with the highest score."""
        scores = self.decision_function(X)
        codes = (scores > 0).astype(np.intp) if scores.ndim == 1 else scores.argmax(axis=1)
        return self.classes_[codes]

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any) -> Floats:
        """Return the logarithm of ``predict_proba``, finite even where that rounds to zero."""
        scores = self._scores(X)
        if self._loss == "exponential":  # its minimiser is half the log-odds
            scores = 2 * scores if scores.shape[1] == 1 else log_expit(2 * scores)
        if scores.shape[1] == 1:
            return log_expit(np.hstack([-scores, scores]))
        return log_softmax(scores, axis=1)

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> Floats:
        """Return each class's probability, under the logistic or the exponential loss."""
        return np.exp(self.predict_log_proba(X))

    def _baseline(self) -> BaseEstimator:
        from sklearn.linear_model import Perceptron
        from sklearn.svm import LinearSVC

        shared = {
            "fit_intercept": self.fit_intercept,
            "class_weight": self.class_weight,
            "random_state": self.random_state,
        }
        l1_ratio = self._l1_ratio()
        if self.loss == "perceptron":
            return Perceptron(**shared)
        if self.loss in ("hinge", "squared_hinge"):
            # LinearSVC has no elastic net, takes L1 only with the squared hinge, and needs a C.
            penalty = "l1" if l1_ratio else "l2"
            C = 1e6 if self.penalty is None else min(self.C, 1e6)
            return LinearSVC(penalty, "squared_hinge" if l1_ratio else self.loss, C=C, **shared)
        C = np.inf if self.penalty is None else self.C
        return logistic_regression(
            C, l1_ratio=l1_ratio, solver="saga" if l1_ratio else "lbfgs", **shared
        )
