"""Logistic regression with a bounded loss, fitted by alternating minimisation."""

from collections.abc import Callable, Iterable
from functools import partial
from numbers import Integral, Real
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize
from scipy.special import softmax
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning

from .._base.affine import one_per_class
from .._base.counterparts import logistic_regression
from .._base.errors import warn
from .._base.estimator import atomic_fit, public
from .._base.progress import progress_bar
from .._base.sklearn_private import Interval, StrOptions
from .._base.types import Floats, Indices, Mask
from .._data.encoding import MANY_LEVELS
from .._data.features import CATEGORICAL_FEATURES
from .._data.labels import CLASS_WEIGHT, label_codes
from .._glm.design import StandardisedDesign
from .._glm.losses import Derivatives, cross_entropy, n_scores_for
from .._glm.objective import PenalisedLoss
from .._glm.rows import RowIndex
from ._linear import LinearClassifierBase

# Given the logistic loss in units of the ceiling: the bounded loss, and its derivative, eta.
BOUNDED_LOSSES: dict[str, Callable[[Floats], tuple[Floats, Floats]]] = {
    "smooth": lambda loss: (-np.expm1(-loss), np.exp(-loss)),
    "truncated": lambda loss: (np.minimum(loss, 1), (loss < 1).astype(np.float64)),
}
# A round need only improve the model, since the weights are about to change.
STEPS_PER_ROUND = 10
# The first round is plain logistic regression, which decides the minimum that is reached.
FIRST_STEPS = 100
# A class that keeps less than this share of its weight is being taken for noise.
MIN_CLASS_WEIGHT = 0.1


def weighted_logistic_steps(
    theta: Floats,
    design: StandardisedDesign,
    codes: Indices,
    eta: Floats,
    ridge: Floats,
    n_steps: int,
) -> tuple[Floats, float]:
    """Take L-BFGS steps on ``eta`` times the logistic loss. Return theta and max |gradient|."""
    logistic = cross_entropy(codes, len(theta))

    def weighted(scores: Floats, rows: RowIndex) -> Derivatives:
        value, gradient, curvature = logistic(scores, rows)
        gradient *= eta[rows]
        return eta[rows] * value, gradient, curvature  # L-BFGS does not read the curvature

    penalised_loss = PenalisedLoss(design, weighted, ridge, len(theta))

    def objective(flat: Floats) -> tuple[float, Floats]:
        value, gradient = penalised_loss(flat.reshape(theta.shape))
        return value, gradient.ravel()

    options = {"maxiter": n_steps, "ftol": 1e-12, "gtol": 1e-8}
    result = minimize(objective, theta.ravel(), jac=True, method="L-BFGS-B", options=options)
    return result.x.reshape(theta.shape), np.abs(result.jac).max()


class AlternatingFit(NamedTuple):
    coef: Floats
    intercept: Floats
    trusted: Mask
    curve: list[float]
    n_rounds: int
    converged: bool


def bounded_loss(
    scores: Floats, codes: Indices, trusted: Mask, loss: str, ceiling: float
) -> tuple[Floats, Floats]:
    """Return each row's bounded loss and its best weight eta. Trusted classes have no ceiling."""
    logistic = cross_entropy(codes, len(scores))(scores, slice(None))[0][0]
    bounded, eta = BOUNDED_LOSSES[loss](logistic / ceiling)
    return np.where(trusted[codes], logistic, ceiling * bounded), np.maximum(eta, trusted[codes])


def alternating_minimisation(
    design: StandardisedDesign,
    codes: Indices,
    eta: Floats,
    rounds: Iterable[int],
    *,
    n_classes: int,
    loss: str,
    ceiling: float,
    l2: float,
    tol: float,
) -> AlternatingFit:
    """Alternate between the model and the rows' weights, starting from the weights ``eta``."""
    # In these units every column's curvature is near 1, the penalty's included.
    design.rescale(design.variance + 4 * l2)
    share, ridge = design.share, design.penalty_weights(l2, 2)
    theta = np.zeros((n_scores_for(n_classes), design.width))
    trusted, converged = np.zeros(n_classes, dtype=bool), False
    curve: list[float] = []
    for n_rounds in rounds:
        n_steps = STEPS_PER_ROUND if n_rounds > 1 else FIRST_STEPS
        theta, gradient = weighted_logistic_steps(theta, design, codes, eta, ridge, n_steps)
        losses, eta = bounded_loss(design.scores(theta), codes, trusted, loss, ceiling)

        taken_for_noise = np.bincount(codes, share * (eta - MIN_CLASS_WEIGHT), n_classes) < 0
        if taken_for_noise.any():
            trusted, curve = trusted | taken_for_noise, []  # the objective has changed
            losses, eta = bounded_loss(design.scores(theta), codes, trusted, loss, ceiling)

        curve.append(float(share @ losses + (ridge * theta**2).sum() / 2))
        gain = curve[-2] - curve[-1] if len(curve) > 1 else np.inf
        converged = gain <= tol * curve[-1] and gradient <= max(tol**0.5, 1e-6)
        if converged or gain == 0:
            break
    return AlternatingFit(*design.to_user(theta), trusted, curve, n_rounds, converged)


@public
class VariationalLossClassifier(LinearClassifierBase):
    r"""Logistic regression with a ceiling on each row's loss, for labels that may be wrong.

    A convex loss lets one far, mislabelled row pull without limit. A bounded loss :math:`\rho` of
    the logistic loss :math:`\ell` does not, and can be written as a minimum over a row weight:

    .. math::

        \min_{w, b} \; C \sum_i \rho(\ell_i) + \tfrac12 \lVert w \rVert^2, \qquad
        \rho(\ell) = \min_{0 \le \eta \le 1} \; \eta \, \ell + \psi(\eta),

    where :math:`\psi` is the price of giving up on a row. From plain logistic regression, the fit
    alternates between the best weights, :math:`\eta_i = \rho'(\ell_i)`, and a better model for
    those weights, so the objective never rises. A class that would be taken for noise as a whole,
    as a rare one can be, keeps the plain logistic loss.

    =========== ========================= ===============
    ``loss``    rho(l), for ceiling c     eta
    =========== ========================= ===============
    "smooth"    ``c * (1 - exp(-l / c))`` ``exp(-l / c)``
    "truncated" ``min(l, c)``             ``l < c``
    =========== ========================= ===============

    Parameters
    ----------
    loss : {"smooth", "truncated"}, default="smooth"
        See the table.
    max_loss : float, default=1.5
        The ceiling c. A lower one gives up on a row sooner; a high one is logistic regression.
    C : float, default=1.0
        The inverse strength of the penalty, as in ``LogisticRegression``.
    class_weight : dict or "balanced", default=None
        A factor on the weight of each class's rows.
    max_iter : int, default=500
        The most rounds.
    tol : float, default=1e-5
        Stop when a round gains less than this share of the objective, and leaves a gradient under
        its square root on standardised columns.
    categorical_features : array-like, "from_dtype" or None, default="from_dtype"
        Columns that are categories, by name, position or mask. See :doc:`/guide/tables`.
    verbose : bool, default=False
        Whether to show a progress bar.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels.
    coef_ : ndarray of shape (1, n_encoded) or (n_classes, n_encoded)
        The weights.
    intercept_ : ndarray of shape (1,) or (n_classes,)
        The intercepts.
    encoded_feature_names_ : ndarray of shape (n_encoded,)
        What each weight is for: a column of numbers, or an indicator such as ``"city=Oslo"``.
    trusted_ : ndarray of bool of shape (n_classes,)
        The classes whose loss has no ceiling.
    loss_curve_ : list of float
        The objective after each round since ``trusted_`` last changed, per unit of C and of
        sample weight.
    n_iter_ : int
        The number of rounds.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of the columns, if X had any.

    See Also
    --------
    LinearClassifier : Convex losses, whose minimum does not depend on the start.
    HuberMean : Limits the pull of each row on a mean.

    References
    ----------
    - Yu, Yang, Xu, White and Schuurmans (2010), *Relaxed Clipping: A Global Training Method for
      Robust Regression and Classification*, Advances in Neural Information Processing Systems 23.
      It studies the truncated loss, but solves a relaxation where this class alternates.

    Examples
    --------
    >>> from sklearn_ml480 import VariationalLossClassifier
    >>> X, y = [[-3], [-2], [-1], [1], [2], [3], [9]] * 5, [0, 0, 0, 1, 1, 1, 0] * 5
    >>> model = VariationalLossClassifier().fit(X, y)
    >>> model.label_weights(X, y)[:7].round().tolist()
    [1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 0.0]
    """

    _parameter_constraints: dict[str, list[Any]] = {
        "loss": [StrOptions(set(BOUNDED_LOSSES))],
        "max_loss": [Interval(Real, 0, None, closed="neither")],
        "C": [Interval(Real, 0, None, closed="neither")],
        "class_weight": CLASS_WEIGHT,
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "tol": [Interval(Real, 0, None, closed="left")],
        "verbose": ["verbose"],
        **CATEGORICAL_FEATURES,
    }
    _accept_sparse, _max_levels = "csr", MANY_LEVELS

    def __init__(
        self,
        loss: str = "smooth",
        *,
        max_loss: float = 1.5,
        C: float = 1.0,
        class_weight: dict[Any, float] | str | None = None,
        max_iter: int = 500,
        tol: float = 1e-5,
        categorical_features: Any = "from_dtype",
        verbose: bool = False,
    ) -> None:
        self.loss = loss
        self.max_loss = max_loss
        self.C = C
        self.class_weight = class_weight
        self.max_iter = max_iter
        self.tol = tol
        self.categorical_features = categorical_features
        self.verbose = verbose

    @atomic_fit
    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to a frame, or dense or sparse rows. A weight counts as copies of its row."""
        design, codes, total_weight = self._design(X, y, sample_weight)
        self._loss, self._ceiling, name = self.loss, float(self.max_loss), type(self).__name__
        starts = [(design, np.ones(len(codes)))]
        # Logistic regression bends to fit a high-leverage row, which then never looks like noise.
        # So there is a second start, in which such rows have no weight.
        if design.leverage:
            plain = StandardisedDesign(design.X, design.share, inflation=np.inf)
            starts = [(plain, np.ones(len(codes))), (design, 1.0 * (design.leverage.distance == 0))]
        alternate = partial(
            alternating_minimisation,
            n_classes=len(self.classes_),
            loss=self.loss,
            ceiling=self._ceiling,
            l2=1 / (self.C * total_weight),
            tol=self.tol,
        )
        fits = []
        for start, eta in starts:
            with progress_bar(range(1, self.max_iter + 1), label=name, verbose=self.verbose) as bar:
                fits.append(alternate(start, codes, eta, bar))
        best = min(fits, key=lambda fit: fit.curve[-1])
        self.coef_, self.intercept_, self.loss_curve_ = best.coef, best.intercept, best.curve
        self.trusted_, self.n_iter_ = best.trusted, best.n_rounds
        if not best.converged:
            message = f"{name} did not converge in {self.n_iter_} rounds. Raise max_iter or tol."
            warn(message, ConvergenceWarning)
        return self

    def predict_proba(self, X: Any) -> Floats:
        """Return each class's probability. A bounded loss makes these overconfident."""
        return softmax(one_per_class(self._scores(X)), axis=1)

    def label_weights(self, X: Any, y: ArrayLike) -> Floats:
        """Return how much the model believes each label, to find those worth checking.

        That is each row's eta, from 0 for a label taken for noise to 1.
        """
        scores, labels = self._scores(X), self._read_query(X, y=y, accept_sparse="csr")[1]
        codes = label_codes(labels, self.classes_)
        return bounded_loss(scores.T.copy(), codes, self.trusted_, self._loss, self._ceiling)[1]

    def _baseline(self) -> BaseEstimator:
        return logistic_regression(self.C, class_weight=self.class_weight)
