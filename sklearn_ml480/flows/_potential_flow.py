"""The ``PotentialFlow`` estimator."""

from numbers import Integral
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, DensityMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, check_scalar

from .._base.errors import refuse_oversized
from .._base.estimator import atomic_fit, public
from .._base.seeds import Seed, make_rng
from .._base.sklearn_private import StrOptions
from .._base.types import Array, Floats
from .._data.statistics import column_moments
from .._data.validation import check_fit_input, check_query
from .._data.weights import WeightedRows
from .._torch.limits import density_rows
from .._torch.options import hidden_sizes, resolve
from ._base import BaseFlow, mean_score
from ._baseline import KernelBaseline
from ._columns import ColumnTransform
from ._context import no_context
from ._convex import ConvexFlow
from ._fitted import FittedFlow
from ._options import MAX_BYTES, read_latent
from ._training import make_training_set, short_auto_epochs
from ._warp import linear_transform

HIDDEN = (32, 32, 32)
# Training keeps about eight float32 copies of each row's Jacobians and Hessian.
BYTES_PER_CELL = 32
# Past this ratio between the columns' deviations, float32 rounds the small columns away.
MAX_UNIT_RATIO = 1e4


def _common_unit(deviations: Floats) -> float:
    """Return one scale for all columns, since dividing them all by it changes no optimal map."""
    least, most = deviations.min(), deviations.max()
    if most > MAX_UNIT_RATIO * least:
        raise ValueError(
            "coordinates='original' needs columns in a common unit, but their deviations run "
            f"from {least:.3g} to {most:.3g}. Use coordinates='standardized'."
        )
    return float(np.sqrt(np.mean(deviations**2)))


@public
class PotentialFlow(ClassNamePrefixFeaturesOutMixin, TransformerMixin, DensityMixin, BaseFlow):
    r"""A density, and the optimal transport map from it to the standard normal.

    The map is the gradient of a strongly convex potential :math:`f`, a quadratic plus an
    input-convex network of ``hidden_layer_sizes``, fitted by maximum likelihood:

    .. math::

        T(u) = \nabla f(u), \qquad
        \log p(u) = \log \mathcal{N}(\nabla f(u); 0, I) + \log \det \nabla^2 f(u).

    Here :math:`u` is a row in ``coordinates``. By Brenier's theorem, no other map of that density
    to the normal has a lower mean of :math:`\|u - T(u)\|^2`. The density is exact and in the units
    of X.

    Parameters
    ----------
    coordinates : {"standardized", "original", "warped"}, default="standardized"
        Where the map is optimal. "standardized" is ``u = (x - mean_) / scale_``, as
        ``StandardScaler`` gives, after any far outlier or placeholder is moved closer.
        "original" is ``u = x``, for columns in a common unit. "warped" first warps each column as
        ``FlowDensity`` does, which fits skewed columns better.
    hidden_layer_sizes : sequence of int or "auto", default="auto"
        The layers of softplus units. "auto" is (32, 32, 32).
    max_iter, batch_size : int or "auto", default="auto"
        The number of epochs and the rows in one step, as in ``FlowDensity``. Below 800 rows,
        "auto" is an epoch for every 10 rows, and at least 15.
    learning_rate_init : float, default=0.05
        The peak step size of AdamW.
    early_stopping, validation_fraction, n_iter_no_change, tol, device, verbose, random_state
        As in ``FlowDensity``, with the same defaults.

    Attributes
    ----------
    mean_, scale_ : ndarray of shape (n_features,)
        Each column's mean and standard deviation, with far outliers moved in; 1 for a constant
        column. Only with ``coordinates="standardized"``.
    loss_curve_ : list of float
        The mean negative log-density of the training rows in each epoch, up to a constant.
    n_iter_, validation_scores_, n_features_in_, feature_names_in_
        As in ``FlowDensity``.

    See Also
    --------
    FlowDensity : A better and faster density, whose map depends on the order of the columns.
    TransportMap : The optimal map between two samples.

    References
    ----------
    - Huang, Chen, Tsirigotis and Courville (2021), *Convex Potential Flows: Universal Probability
      Distributions with Optimal Transport and Convex Optimization*, ICLR, arXiv:2012.05942.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_ml480 import PotentialFlow
    >>> X = np.random.default_rng(0).normal(50, 2, size=(300, 2))
    >>> flow = PotentialFlow(random_state=0).fit(X)
    >>> round(flow.score(X))
    -4
    >>> flow.transform([[52.0, 48.0]]).round()
    array([[ 1., -1.]])
    """

    _parameter_constraints = {
        "coordinates": [StrOptions({"standardized", "original", "warped"})],
        **BaseFlow._parameter_constraints,
    }

    def __init__(
        self,
        coordinates: str = "standardized",
        *,
        hidden_layer_sizes: Any = "auto",
        max_iter: int | str = "auto",
        batch_size: int | str = "auto",
        learning_rate_init: float = 0.05,
        early_stopping: bool = True,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-4,
        device: str = "cpu",
        verbose: bool = False,
        random_state: Seed = None,
    ) -> None:
        self.coordinates = coordinates
        self.hidden_layer_sizes = hidden_layer_sizes
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.learning_rate_init = learning_rate_init
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.tol = tol
        self.device = device
        self.verbose = verbose
        self.random_state = random_state

    @atomic_fit
    def fit(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the potential. A weight counts as that many copies of its row, and y is ignored."""
        data = check_fit_input(self, X, ensure_min_samples=2)
        rows = density_rows(data, sample_weight)
        layout = self._layout(len(rows.rows), data.shape[1])

        rng, generator = self._generators()
        warp, compress = self.coordinates == "warped", self.coordinates != "original"
        training = make_training_set(data, rows, warp=warp, compress_outliers=compress)
        if warp:
            training, unit = training.with_linear_relations(rng), 1.0
        else:
            columns, unit = self._linear_coordinates(training.columns, data, rows)
            training = training._replace(columns=columns)
        epochs = short_auto_epochs(len(training.rows.rows))
        self._train(ConvexFlow, layout, training, rng, generator, auto_epochs=epochs)
        self._state["unit"] = unit
        return self

    def _dropout(self, n_rows: int) -> float:
        return 0.0

    def _layout(self, n_rows: int, n_columns: int) -> dict[str, Any]:
        hidden = hidden_sizes(resolve(self.hidden_layer_sizes, HIDDEN), allow_empty=False)
        batch_size = min(n_rows, self._batch_size(n_rows))
        refuse_oversized(
            f"Training on the Hessians of {batch_size} rows of {n_columns} columns",
            batch_size * n_columns * (n_columns + sum(hidden)) * BYTES_PER_CELL,
            MAX_BYTES,
            "Reduce the columns first (with PCA, say), lower batch_size, or use FlowDensity.",
        )
        return {"n_columns": n_columns, "hidden": hidden}

    def _linear_coordinates(
        self, columns: ColumnTransform, X: Array, rows: WeightedRows
    ) -> tuple[ColumnTransform, float]:
        """Return the map to the network's inputs, and their unit in ``coordinates``."""
        mean, scale = column_moments(columns.outliers.forward(X)[0], *rows)
        # A constant column is independent of the others, so its unit changes no optimal map.
        varies = columns.constant_cells == 0
        if self.coordinates == "standardized":
            self.mean_, self.scale_ = mean, np.where(varies, scale, 1.0)
            unit = 1.0
        else:
            unit = _common_unit(scale[varies]) if varies.any() else 1.0
            scale = np.full_like(scale, unit)
        scale = np.where(varies, scale, columns.constant_cells)
        return columns._replace(asinh=linear_transform(mean - columns.support.origin, scale)), unit

    def score_samples(self, X: ArrayLike) -> Floats:
        """Return the log-density of each row, in the units of X."""
        data = check_query(self, X)
        return self._fitted().log_density(data, no_context(data))

    def score(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """Return the weighted mean of ``score_samples``. y is ignored."""
        return mean_score(self.score_samples(X), sample_weight)

    def potential(self, X: ArrayLike) -> Floats:
        """Return each row's convex potential, up to a constant. X is in the units of the data.

        Its gradient in ``coordinates`` is ``transform``.
        """
        data = check_query(self, X)
        fitted = self._fitted()
        function = cast(ConvexFlow, fitted.flow).potential
        return self._state["unit"] * fitted.evaluate(function, data)

    def transform(self, X: ArrayLike) -> Floats:
        """Map rows to the standard normal, by the gradient of the potential."""
        data = check_query(self, X)
        return self._fitted().to_normal(data, no_context(data))

    def inverse_transform(self, X: ArrayLike) -> Floats:
        """Map normal scores back to the units of the data, by Newton's method."""
        Z = read_latent(self, X)
        return self._fitted().from_normal(Z, no_context(Z))

    def sample(self, n_samples: int = 1, random_state: Seed = None) -> Floats:
        """Draw rows from the density, leaving out its tails beyond one range past the data.

        Without ``random_state``, each call gives fresh draws.
        """
        check_is_fitted(self)
        check_scalar(n_samples, "n_samples", Integral, min_val=1)
        return self._fitted().sample(np.empty((n_samples, 0)), make_rng(random_state))

    def _fitted(self) -> FittedFlow:
        return self._cached("flow", lambda: FittedFlow(self._state, ConvexFlow))

    @property
    def _n_features_out(self) -> int:
        return self.n_features_in_

    def _baseline(self) -> KernelBaseline:
        return KernelBaseline()
