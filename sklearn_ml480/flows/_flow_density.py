"""The ``FlowDensity`` estimator."""

from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri
from sklearn.base import ClassNamePrefixFeaturesOutMixin, DensityMixin, TransformerMixin
from sklearn.utils import Tags, check_consistent_length
from sklearn.utils.validation import check_is_fitted, check_scalar

from .._base.estimator import atomic_fit, public
from .._base.seeds import Seed, make_rng
from .._base.sklearn_private import StrOptions
from .._base.types import Array, Floats
from .._data.columns import fitted_columns
from .._data.decoding import TableWriter
from .._data.validation import refuse_lazy
from .._torch.limits import density_rows
from .._torch.options import AUTO, COUNT
from ._base import TableFlow, mean_score
from ._baseline import KernelBaseline
from ._context import (
    as_table,
    check_context,
    condition_names,
    context_size,
    fit_context,
    no_context,
)
from ._fitted import FittedFlow, make_flow
from ._options import read_bounds, read_latent, read_layout, read_order
from ._states import States
from ._training import auto_epochs, make_training_set, marginal_bins


@public
class FlowDensity(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, DensityMixin, TableWriter, TableFlow
):
    r"""Density estimation by a normalising flow.

    An invertible map :math:`T` takes the data to the standard normal, and is fitted by maximum
    likelihood. By the change of variables,

    .. math::

        \log p(x) = \log \mathcal{N}(T(x); 0, I) + \log \det T'(x).

    :math:`T` starts with a fixed transform of each column, a learnt *marginal spline* for each
    (except in the two affine flows), and a fixed whitening. Then come ``n_layers`` triangular maps,

    .. math::

        z_j = \tau\big(x_j;\, \theta_j(x_1, \dots, x_{j-1}, y)\big), \qquad
        \log \det = \sum_j \log \frac{\partial z_j}{\partial x_j}.

    The increasing function :math:`\tau` is chosen by ``flow``. Its parameters :math:`\theta_j` come
    from a masked network of ``hidden_layer_sizes``, which sees :math:`y` if ``conditional``. The
    density is exact and in the units of X, with every internal rescaling counted. In training,
    repeated values are *dequantised*: spread at random over their rounding interval, so that the
    density cannot grow without limit on them. A millionth of the mass stays with the normal fit at
    which training starts, so no row scores more than 14 nats below that.

    Labels, gaps and *point masses*, such as a run of zeros or a cap, have probabilities instead. A
    second masked network gives that of each cell's state :math:`s_j`, which is one of those or
    "continuous", and the flow supplies a density for the continuous cells only:

    .. math::

        p(x) = \prod_j P(s_j \mid x_1, \dots, x_{j-1}, y) \;
        p(x_j \mid x_1, \dots, x_{j-1}, y)^{[s_j \text{ is continuous}]}.

    Parameters
    ----------
    flow : {"spline", "maf", "realnvp", "naf", "sos", "mixture"}, default="mixture"
        The map of each column, given the columns before it: a rational-quadratic spline; an
        affine map; an affine map given half of the columns; a monotone network; the integral of
        a sum of squared polynomials; or the one whose conditional is a Gaussian mixture.
    n_layers : int or "auto", default="auto"
        The number of triangular maps. "auto" depends on ``flow``.
    n_components : int or "auto", default="auto"
        The spline's bins, the monotone network's units, each polynomial's free terms or the
        mixture's components. Affine flows have none.
    hidden_layer_sizes : sequence of int or "auto", default="auto"
        The hidden layers of the network that computes each map's parameters. "auto" is
        (128, 128, 128) for the mixture, which has one layer, and (64, 64) for the others.
    conditional : bool or {"labels", "numbers"}, default=False
        Fit p(x | y). ``True`` reads y as labels if it is text, boolean or at most 20 distinct
        whole numbers, and otherwise as one or more columns of numbers.
    order : {"columns", "random"}, sequence of int or str, or None, default=None
        A column order for every layer, which makes the whole map triangular, as ``cdf`` and
        ``quantile`` need. "random" draws a permutation for each layer after the first, and needs
        every cell to be continuous. ``None`` reverses the order between layers, unless some cells
        are not. Such a flow, or one of one layer, is triangular in the order of the columns.
    bounds : (low, high), dict or None, default=None
        Limits outside which the density is zero. ``low`` and ``high`` are each a number, ``None``
        or one of those per column. A dict maps a column's name or position to its pair. Whatever
        has labels is matched by label.
    categorical_features : array-like, "from_dtype" or None, default="from_dtype"
        The columns that are categories, as :doc:`/guide/tables` describes.
    warp : bool, default=True
        First move each column's distant clusters together, and reduce its tails and skew with a
        fitted ``asinh`` transform. Without it tails are normal, and columns are only standardised,
        after any far outlier or placeholder is moved closer to the other values.
    dropout : float or "auto", default="auto"
        The share of the last hidden units that is dropped at each training step. "auto" is 0.15
        up to 2,000 rows and falls to none at 20,000.
    max_iter : int or "auto", default="auto"
        The number of epochs over which the step size rises and falls. "auto" is 80 on a small
        table, 30 from about 7,000 rows, and fewer beyond 20,000. Where a CPU would need more than
        minutes for those, as with thousands of columns, it is fewer still, with a warning.
    batch_size : int or "auto", default="auto"
        The rows in one step. "auto" grows from 64 to 1,024 with the data.
    learning_rate_init : float, default=0.02
        The peak step size of AdamW.
    early_stopping : bool, default=True
        Hold rows out and keep the weights that score best on them. When their likelihood stalls,
        go on from those weights with smaller steps, and stop when it stalls again.
    validation_fraction : float, default=0.1
        The share of rows held out, up to 10,000 rows.
    n_iter_no_change : int, default=10
        The number of epochs without a gain of ``tol`` that counts as a stall.
    tol : float, default=1e-4
        The least gain in mean log-density that counts.
    device : str, default="cpu"
        Where to train: "cpu", "cuda", "cuda:N" or "auto". Other methods run on the CPU.
    verbose : bool, default=False
        Show a progress bar.
    random_state : int, RandomState or None, default=None
        Seeds the fit. ``sample`` has a seed of its own.

    Attributes
    ----------
    n_iter_ : int
        The number of epochs run.
    loss_curve_ : list of float
        The mean negative log-density of the dequantised training rows in each epoch, up to a
        constant, plus the roughness penalty on the marginal splines.
    validation_scores_ : list of float or None
        The mean log-density of the held-out rows after each epoch, up to a constant.
    classes_ : ndarray of shape (n_classes,)
        The labels. Only when conditional on labels.
    point_masses_ : dict
        The values that have a probability of their own, by the name or position of their column.
    is_categorical_ : ndarray of shape (n_features,) or None
        Which columns are categories, or ``None`` if none is.
    n_features_in_ : int
        The number of columns seen in ``fit``.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names, if X had names that are all strings.

    See Also
    --------
    GMMEM : A Gaussian mixture, which fits much faster.
    FlowNoveltyDetector : A flow with a threshold, for flagging unusual rows.
    PotentialFlow : A flow whose map is the optimal transport to the normal.
    sklearn.neighbors.KernelDensity : A density that stores its training rows.

    References
    ----------
    - Papamakarios, Pavlakou and Murray (2017), *Masked Autoregressive Flow for Density
      Estimation*, arXiv:1705.07057.
    - Huang, Krueger, Lacoste and Courville (2018), *Neural Autoregressive Flows*, ICML.
    - Durkan, Bekasov, Murray and Papamakarios (2019), *Neural Spline Flows*, NeurIPS.
    - Jaini, Selby and Yu (2019), *Sum-of-Squares Polynomial Flow*, ICML.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_ml480 import FlowDensity
    >>> X = np.random.default_rng(0).normal(50, 2, size=(300, 2))
    >>> density = FlowDensity(random_state=0).fit(X)
    >>> round(density.score(X))
    -4
    >>> density.sample(1000, random_state=0).mean(axis=0).round()
    array([50., 50.])
    """

    _parameter_constraints = {
        "n_components": [COUNT, AUTO],
        "conditional": ["boolean", StrOptions({"labels", "numbers"})],
        "order": [None, StrOptions({"columns", "random"}), "array-like"],
        "bounds": [None, "array-like", dict],
        **TableFlow._parameter_constraints,
    }

    def __init__(
        self,
        flow: str = "mixture",
        *,
        n_layers: int | str = "auto",
        n_components: int | str = "auto",
        hidden_layer_sizes: Any = "auto",
        conditional: bool | str = False,
        order: Any = None,
        bounds: Any = None,
        categorical_features: Any = "from_dtype",
        warp: bool = True,
        dropout: float | str = "auto",
        max_iter: int | str = "auto",
        batch_size: int | str = "auto",
        learning_rate_init: float = 0.02,
        early_stopping: bool = True,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-4,
        device: str = "cpu",
        verbose: bool = False,
        random_state: Seed = None,
    ) -> None:
        self.flow = flow
        self.n_layers = n_layers
        self.n_components = n_components
        self.hidden_layer_sizes = hidden_layer_sizes
        self.conditional = conditional
        self.order = order
        self.bounds = bounds
        self.categorical_features = categorical_features
        self.warp = warp
        self.dropout = dropout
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
        """Fit the density.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,) or (n_samples, n_conditions), default=None
            What to condition on. Ignored unless ``conditional``. If it is a frame, later frames,
            Series and dicts of conditions are matched to it by label.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row occurs.

        Returns
        -------
        FlowDensity
            This estimator.
        """
        data = self._read_table(X, sample_weight=sample_weight, ensure_min_samples=2)
        n_columns, names = data.shape[1], fitted_columns(self) or []
        bounds = read_bounds(self.bounds, n_columns, names)
        bounds[:, self._is_label] = [[-np.inf], [np.inf]]
        order = read_order(self.order, n_columns, names)
        conditions = self._read_y(y, len(data), "fit") if self.conditional else no_context(data)
        rows = density_rows(data, sample_weight, conditions if self.conditional else None)
        # The conditions are y as a table. The context says how to encode them for the network.
        context = fit_context(conditions, rows, self.conditional)
        states = self._fit_states(data, rows)
        layout = read_layout(self.get_params(), n_columns, context_size(context), states)

        rng, generator = self._generators()
        if isinstance(self.order, str) and self.order == "random" and layout["n_layers"] > 1:
            layout |= self._random_orders(layout["n_layers"], states, rng)
        training = make_training_set(data, rows, states, warp=self.warp, bounds=bounds)
        training = training.with_linear_relations(rng)
        training = training._replace(order=order, y=conditions, context=context)
        n_rows = len(training.rows.rows)
        layout["n_marginal_bins"] = marginal_bins(self.flow, n_rows)
        self._train(make_flow, layout, training, rng, generator, auto_epochs=auto_epochs(n_rows))

        self._state["has_normal_share"] = not states.is_mixed.any()
        self._state["condition_names"] = condition_names(y) if self.conditional else None
        if "classes" in context:
            self.classes_ = context["classes"]
        return self

    def _random_orders(
        self, n_layers: int, states: States, rng: np.random.Generator
    ) -> dict[str, Any]:
        if states.is_mixed.any():
            raise ValueError(
                f"Column {self._column_names()[states.is_mixed.argmax()]!r} has labels, gaps or "
                "point masses, whose probabilities need one order in all layers. Set order=None."
            )
        permutations = [rng.permutation(self.n_features_in_) for _ in range(n_layers - 1)]
        return {"permutations": permutations, "triangular": self.n_features_in_ == 1}

    def score_samples(self, X: ArrayLike, y: Any = None) -> Floats:
        """Return the log-density of each row, in the units of X; ``-inf`` outside ``bounds``.

        A label, a gap or a point mass contributes its log-probability.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.
        y : array-like or scalar, default=None
            For a conditional density, one condition for each row or one for all.

        Returns
        -------
        ndarray of shape (n_samples,)
            The log-densities.
        """
        data = self._read_query(X)
        return self._fitted().log_density(data, self._conditions(y, len(data), "score_samples"))

    def score(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """Return the weighted mean of ``score_samples``, which describes X and y."""
        return mean_score(self.score_samples(X, y), sample_weight)

    def transform(self, X: ArrayLike, y: Any = None) -> Floats:
        """Map rows within ``bounds`` to the standard normal. y is as in ``score_samples``.

        A label, a gap or a point mass maps to the middle of the interval of scores that
        ``inverse_transform`` takes back to it. A gap or a label that fit never saw maps to 0.
        """
        data = self._read_query(X)
        outside = np.flatnonzero(self._fitted().support.outside(data).any(axis=0))
        if len(outside):
            raise ValueError(f"X has values outside the bounds in column(s) {outside.tolist()}.")
        return self._fitted().to_normal(data, self._conditions(y, len(data), "transform"))

    def fit_transform(self, X: ArrayLike, y: Any = None, sample_weight: Any = None) -> Floats:
        """Fit the density, then map the same rows to the standard normal."""
        return self.fit(X, y, sample_weight).transform(X, y)

    def inverse_transform(self, X: ArrayLike, y: Any = None) -> Any:
        """Map normal scores back to rows, in the form that ``sample`` gives.

        y is as in ``score_samples``.
        """
        Z = read_latent(self, X)
        conditions = self._conditions(y, len(Z), "inverse_transform")
        return self._as_table(self._fitted().from_normal(Z, conditions))

    def sample(self, n_samples: int = 1, random_state: Seed = None, *, y: Any = None) -> Any:
        """Draw rows of values that the columns can hold.

        A column keeps its grid and its sign, and stops at a common value at either end. The
        tails beyond one range past the data are left out.

        Parameters
        ----------
        n_samples : int, default=1
            The number of draws.
        random_state : int, RandomState or None, default=None
            Seeds the draws. Without it, each call gives fresh ones.
        y : array-like or scalar, default=None
            For a conditional density, one condition for each draw or one for all.

        Returns
        -------
        ndarray or frame of shape (n_samples, n_features)
            The draws: an array if fit saw only numbers, and otherwise a table like that one.
        """
        check_is_fitted(self)
        check_scalar(n_samples, "n_samples", Integral, min_val=1)
        conditions = self._conditions(y, n_samples, "sample")
        return self._as_table(self._fitted().sample(conditions, make_rng(random_state)))

    def cdf(self, X: ArrayLike, y: Any = None) -> Floats:
        """Return each value's probability given the columns before it (Knothe-Rosenblatt).

        That is ``P(X_j <= x_j | the columns before j in order)``, which is uniform on the cube
        under the model. A label, a point mass or a gap counts half of its own probability. Gaps
        sort last. y is as in ``score_samples``.
        """
        data = self._read_query(X)
        flow = self._triangular("cdf")
        levels = ndtr(flow.to_normal(data, self._conditions(y, len(data), "cdf")))
        numbers = flow.support.to_float64(flow.states.encode(data)[0])
        return np.where(
            numbers <= flow.support.low, 0.0, np.where(numbers >= flow.support.high, 1.0, levels)
        )

    def quantile(self, X: ArrayLike, y: Any = None) -> Any:
        """Invert ``cdf``: map probabilities to rows, in the form that ``sample`` gives.

        0 and 1 are read as 1e-16 and 1 - 1e-16. y is as in ``score_samples``.
        """
        levels = read_latent(self, X).astype(np.float64)
        if levels.min() < 0 or levels.max() > 1:
            raise ValueError("quantile takes probabilities, between 0 and 1.")
        Z = ndtri(np.where(levels == 0, 1e-16, levels.clip(max=1 - 1e-16)))
        flow = self._triangular("quantile")
        return self._as_table(flow.from_normal(Z, self._conditions(y, len(Z), "quantile")))

    def _as_table(self, coded: Floats) -> Any:
        return coded if self._features is None else self._write_table(coded, None)

    def _fitted(self) -> FittedFlow:
        return self._cached("flow", lambda: FittedFlow(self._state))

    def _triangular(self, method: str) -> FittedFlow:
        if not self._fitted().is_triangular:
            raise ValueError(
                f"{method} needs a triangular map. Fit with order='columns' or a list of columns."
            )
        return self._fitted()

    def _read_y(self, y: Any, n_rows: int, method: str, names: Any = None) -> Array:
        if y is None:
            raise ValueError(
                f"This density is conditional, so {method} requires y to be passed, but the "
                "target y is None."
            )
        refuse_lazy(self, y)
        table = as_table(y, names)
        if len(table) == 1 and method != "fit":
            return np.broadcast_to(table, (n_rows, table.shape[1]))
        check_consistent_length(range(n_rows), table)
        return table

    def _conditions(self, y: Any, n_rows: int, method: str) -> Array:
        context = self._state["context"]
        if not context:
            if method == "sample" and y is not None:
                raise ValueError("sample was given y, but the fit was not conditional.")
            return np.empty((n_rows, 0))
        table = self._read_y(y, n_rows, method, self._state["condition_names"])
        check_context(table, context)
        return table

    @property
    def _n_features_out(self) -> int:
        return self.n_features_in_

    def _baseline(self) -> KernelBaseline:
        return KernelBaseline(self.conditional)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = bool(self.conditional)
        return tags
