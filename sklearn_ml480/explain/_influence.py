"""InfluenceExplainer."""

from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import LinearSVC

from .._base.errors import refuse_oversized, warn
from .._base.estimator import atomic_fit, public
from .._base.sklearn_private import Interval, StrOptions
from .._base.types import Array, Mask
from .._base.wrappers import flatten, is_search
from .._data.coder import coded_rows, number_columns
from .._data.encoding import NUMBER, TableEncoder
from .._data.features import inherit_columns
from .._data.labels import class_factors
from .._data.validation import FLOATS, check_array, refuse_lazy
from .._data.weights import check_weights
from ._explainer import BaseExplainer
from ._linear_risk import LinearRisk
from ._objectives import OBJECTIVES
from ._outputs import encode_targets
from ._pipelines import apply_steps, pull_back
from ._risk import Risk, perturbation_influence, upweighting_influence

MAX_RESULT_BYTES = 2**32


@public
class InfluenceExplainer(BaseExplainer):
    r"""Estimates how each training row moves the loss on test rows, without refitting.

    Giving row i an extra weight :math:`\epsilon` in the mean training loss changes the test loss
    at the rate

    .. math::

        I_i = \frac{dL}{d\epsilon}
            = -\nabla_\theta L^T (H + \lambda I)^{-1} \nabla_\theta \ell_i

    where :math:`H` is the Hessian of the training objective, :math:`\lambda` is ``damping``,
    :math:`\ell_i` is the model's own loss on row i (the log loss, say, or half the squared error),
    and :math:`L` is the mean of that loss on the test rows. Removing the row is
    :math:`\epsilon = -1/n`, and moving it follows the gradient of :math:`I_i` in the row's cells.

    The model can be ``LinearClassifier``, ``LinearRegressor``, scikit-learn's
    ``LogisticRegression``, ``LinearSVC``, ``LinearRegression``, ``Ridge``, ``RidgeCV``, ``Lasso``
    or ``ElasticNet``, or a perceptron or convolutional network of ours. For a network H is the
    damped Gauss-Newton matrix, applied by Hessian-vector products. In a pipeline the earlier
    steps, which can be anything, are held as they are, and so is the encoding of a raw frame.

    Parameters
    ----------
    estimator : estimator, default=None
        The model. ``fit`` fits a clone, unless it is a ``FrozenEstimator``. None is
        ``LinearClassifier()`` if y holds text or at most 20 whole numbers, and otherwise
        ``LinearRegressor()``.
    damping : float or "auto", default="auto"
        Added to H's diagonal. "auto" is zero for a linear model, and H's mean eigenvalue for a
        network.
    tol : float, default=1e-4
        The relative residual at which conjugate gradients stop. A linear model of at most 2,048
        parameters is solved directly.
    verbose : bool, default=False
        Show progress.

    Attributes
    ----------
    estimator_ : estimator
        The fitted model.
    n_features_in_ : int
        The number of columns, if X is a table.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had any.

    See Also
    --------
    DataShapley : Values the training rows of any model, by refits.

    References
    ----------
    * Koh and Liang (2017), *Understanding Black-box Predictions via Influence Functions*.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_ml480 import InfluenceExplainer
    >>> X, y = load_iris(return_X_y=True)
    >>> y[14] = 2
    >>> explainer = InfluenceExplainer().fit(X[::2], y[::2])
    >>> int(explainer.removal_effect(X[1::2], y[1::2]).argmin())
    7
    """

    _parameter_constraints: dict[str, list[Any]] = {
        **BaseExplainer._parameter_constraints,
        "damping": [StrOptions({"auto"}), Interval(Real, 0, None, closed="left")],
        "tol": [Interval(Real, 0, 1, closed="neither")],
    }

    def __init__(
        self,
        estimator: Any = None,
        *,
        damping: float | str = "auto",
        tol: float = 1e-4,
        verbose: bool = False,
    ) -> None:
        self.estimator = estimator
        self.damping = damping
        self.tol = tol
        self.verbose = verbose

    @atomic_fit
    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Keep the training rows, and fit the model on them unless it is frozen.

        Parameters
        ----------
        X : any input of the model
            The training rows. For a frozen model, the very rows that it was fitted on.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Their targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Frequencies.
        """
        model = self._choose_model(X, y)
        last = flatten(model)[-1]
        if not is_search(last):  # which has yet to choose its model
            _risk_type(last)
        weight = None if sample_weight is None else check_weights(sample_weight, np.asarray(y))
        with self._progress(total=2, unit="stage") as bar:
            self._fit_model(model, X, y, weight)
            inherit_columns(self, X)
            bar.update()
            rows, self._y, self._gaps = self._encode(X, y)
            rows = rows.copy()
            self._X = [rows.data, rows.indices, rows.indptr] if sparse.issparse(rows) else rows
            self._width = rows.shape[1]
            self._weight = np.ones(len(self._y)) if weight is None else weight.copy()
            self._factors = self._class_factors()
            self._settings = [self.damping, self.tol]
            distance = self._risk().distance_from_optimum()
            bar.update()
        if distance > max(1e-4, 0.5 / self._weight.sum()):
            warn(
                "The model is not at the optimum of these rows, as influence assumes. Pass the "
                "rows and weights that it was fitted on, or fit it with a lower tol or a higher "
                "max_iter.",
                ConvergenceWarning,
            )
        return self

    def influence(self, X: Any, y: ArrayLike, *, per_row: bool = False) -> Array:
        """Return the rate at which the test loss grows with each training row's weight.

        Parameters
        ----------
        X : any input of the model
            The test rows.
        y : array-like of shape (n_test,) or (n_test, n_targets)
            Their targets. To trace a prediction to its sources, pass the predicted label.
        per_row : bool, default=False
            Treat each test row's loss by itself, and not their mean. Each takes one solve.

        Returns
        -------
        influence : ndarray of shape (n_train,), or (n_test, n_train) with ``per_row``
            Negative for a training row that helps.
        """
        X, targets, _ = self._encode(X, y)
        risk = self._risk()
        parts = [slice(at, at + 1) for at in range(len(targets))] if per_row else [slice(None)]
        way_out = "Pass the test rows in batches, or set per_row=False."
        refuse_oversized("The result", 8 * len(parts) * len(self._y), MAX_RESULT_BYTES, way_out)
        result = np.empty((len(parts), len(self._y)))
        with self._progress(parts, unit="solve") as bar:
            for row, part in zip(result, bar, strict=True):
                row[:] = upweighting_influence(risk, X[part], targets[part], self._factors)
        return result if per_row else result[0]

    def removal_effect(self, X: Any, y: ArrayLike, *, per_row: bool = False) -> Array:
        """Return the change in the test loss from leaving out each training row.

        It is :meth:`influence`, whose arguments and shape it has, times minus the row's share of
        the weight. It is negative for a row that the model is better without.
        """
        effect = self.influence(X, y, per_row=per_row)
        effect *= -self._weight / self._weight.sum()
        return effect

    def perturbation_effect(self, X: Any, y: ArrayLike) -> Array:
        """Return the gradient of the mean test loss in each cell of the training rows.

        A small step along it is the poisoning that does most harm, so its size shows which
        rows and columns the model is most exposed to. A pipeline's earlier steps must be scalers,
        ``PCA`` or ``TruncatedSVD``.

        Parameters
        ----------
        X : any input of the model
            The test rows.
        y : array-like of shape (n_test,) or (n_test, n_targets)
            Their targets.

        Returns
        -------
        effect : ndarray of shape (n_train, n_features)
            The change in the loss, after a refit, for each unit added to a cell. Images are flat.
            It is zero for categories, dates and gaps, which take no small step.
        """
        X, targets, _ = self._encode(X, y)
        *steps, last = flatten(self.estimator_)
        if pull_back(steps, _by_column(last, np.zeros((1, self._width)))) is None:
            raise ValueError(
                "perturbation_effect follows only scalers that do not clip, PCA and TruncatedSVD, "
                f"and the pipeline has {[type(step).__name__ for step in steps]}. Transform X "
                "first, and explain the last step."
            )
        n_bytes = 8 * len(self._y) * max(self._width, getattr(self, "n_features_in_", 0))
        refuse_oversized("The result", n_bytes, MAX_RESULT_BYTES, "Use fewer rows or columns.")
        effect = perturbation_influence(self._risk(), X, targets)
        effect *= self._shares()[:, None]
        effect = _by_column(last, effect)
        if self._gaps is not None:
            effect[self._gaps] = 0
        return np.asarray(pull_back(steps, effect))

    def _encode(self, X: Any, y: Any) -> tuple[Any, Array, Mask | None]:
        """Return flat rows as the last step's parameters see them, targets, and any gaps' places.

        The targets are class codes or a matrix.
        """
        self._check_columns(X)
        refuse_lazy(self, y)
        *steps, last = flatten(self.estimator_)
        rows, gaps = apply_steps(steps, X), None
        if (checked := coded_rows(last, rows)) is None:
            checked = check_array(rows, "csr", dtype=FLOATS, allow_nd=True)
            # Let the model refuse rows of the wrong shape.
            last.predict(rows[:1] if hasattr(rows, "columns") else checked[:1])
        elif np.isnan(checked).any():
            gaps = np.isnan(checked)
        if isinstance(last, TableEncoder):
            checked = last._encode(checked, accept_sparse="csr")
        rows = checked.reshape(checked.shape[0], -1)
        coef = getattr(last, "coef_", [])  # a network has none
        n_outputs = getattr(last, "n_outputs_", None) or len(np.atleast_2d(coef))
        return rows, encode_targets(last, rows, y, n_outputs), gaps

    def _class_factors(self) -> Array:
        last = flatten(self.estimator_)[-1]
        wanted = getattr(last, "class_weight", None)
        if wanted is None or self._y.ndim > 1:
            return np.ones(len(self._y))
        if isinstance(last, LinearSVC) and len(last.classes_) > 2:
            raise ValueError(
                "With more than two classes, LinearSVC's class_weight is not a weight on rows. "
                "Use sample_weight."
            )
        totals = np.bincount(self._y, self._weight, len(last.classes_))
        return class_factors(wanted, last.classes_, totals)[self._y]

    def _shares(self) -> Array:
        return self._factors * self._weight / self._weight.sum()

    def _risk(self) -> Risk:
        def build() -> Risk:
            last, X = flatten(self.estimator_)[-1], self._X
            if isinstance(X, list):
                X = sparse.csr_array(tuple(X), shape=(len(self._y), self._width))
            rows = X, self._y, self._shares(), self._weight.sum()
            return _risk_type(last)(last, *rows, *self._settings)

        return self._cached("risk", build)


def _by_column(model: Any, gradients: Array) -> Array:
    """Turn gradients in what ``_encode`` returns into gradients in the last step's numbers."""
    if isinstance(model, TableEncoder) and model._encoding is not None:
        gradients = model._sum_by_column(gradients * (model._encoding.kind == NUMBER))
    numbers = number_columns(model)
    return gradients if numbers is None else gradients * numbers


def _risk_type(model: Any) -> Any:
    """Return the class of the model's ``Risk``, or refuse a model that has none."""
    if type(model) in OBJECTIVES:
        if hasattr(model, "loss"):
            OBJECTIVES[type(model)](model)  # refuses a loss with no second derivative
        return LinearRisk
    if not hasattr(model, "to_torch"):
        raise TypeError(
            f"InfluenceExplainer cannot differentiate {type(model).__name__}. It takes "
            f"{', '.join(kind.__name__ for kind in OBJECTIVES)} and our networks. DataShapley "
            "takes any model."
        )
    from ._network_risk import NetworkRisk  # loads torch

    return NetworkRisk
