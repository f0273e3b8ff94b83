"""The ``TransportMap`` estimator."""

from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from narwhals.dependencies import is_into_dataframe
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from .._base.estimator import Estimator, atomic_fit, public
from .._base.progress import progress_bar
from .._base.seeds import Seed, make_rng
from .._base.sklearn_private import HasMethods, Interval, StrOptions
from .._base.types import Floats
from .._data.columns import by_label, fitted_columns, labels_of
from .._data.missing import in_units, time_units, unit_factors
from .._data.validation import check_fit_input, check_query, refuse_lazy
from .._data.weights import WeightedRows, canonical_rows, check_weights
from ._coupling import Coupling, EntropicCoupling, ExactCoupling, Marginal, optimal_plan
from ._distance import wasserstein_distance
from ._inputs import Measure, check_magnitude, check_width, match_columns, read_points
from ._solvers import refuse_large_plan
from ._targets import draw_target, is_distribution, subsample

# A distribution is represented by as many points as the source has, and at least this many.
MIN_DRAWS = 100
WAY_OUT = (
    "Set max_samples=5000 or less: the plan is then fitted on that many rows of each side, and "
    "every row is still transformed."
)


@public
class TransportMap(OneToOneFeatureMixin, TransformerMixin, Estimator):
    r"""Move rows onto a target distribution by the least mean squared distance.

    For rows :math:`x_i` with masses :math:`a_i`, and points :math:`y_j` of ``target`` with masses
    :math:`b_j`, ``fit`` finds the plan

    .. math::

        \min_{P \ge 0} \sum_{ij} P_{ij} \|x_i - y_j\|^2
        + \varepsilon \, \mathrm{KL}(P \,\|\, a b^T)
        \quad \text{subject to} \quad P 1 = a, \; P^T 1 = b,

    and its dual potentials :math:`f` and :math:`g`. Here :math:`\varepsilon` is ``reg``, or 0 for
    the exact solver. A fitted row goes to the mean of the targets to which the plan sends it, and
    :math:`g` extends that map to new rows:

    .. math::

        T(x) = \sum_j p_j(x) \, y_j, \qquad
        p_j(x) \propto b_j \exp\big((g_j - \|x - y_j\|^2) / \varepsilon\big).

    Parameters
    ----------
    target : array-like, {"normal", "uniform"}, distribution or None, default=None
        A sample with the columns of X; the standard normal, which ``None`` also means; the unit
        cube; a SciPy distribution, for each column if it is univariate; or a fitted model with
        ``sample``, such as ``GaussianMixture``. Columns that have labels are matched by label.
    solver : {"exact", "sinkhorn"}, default="exact"
        "exact" has no regularisation, and sends a new row to the target point that minimises
        ``|x - y|^2 - g(y)``. "sinkhorn" gives a smooth map, which draws rows towards the
        target's mean, the more so the larger ``reg`` and the more columns there are.
    reg : float or "auto", default="auto"
        Sinkhorn's regularisation, in units of the squared distance. "auto" is 0.05 times the
        geometric mean of the total variances of the two sides, leaving out far outliers.
    max_samples : int or None, default=None
        Fit on a random sample of at most this many distinct rows of each side.
    max_iter : int, default=10000
        The most Sinkhorn steps. The exact solver always runs to its end.
    tol : float, default=1e-4
        Sinkhorn stops when the absolute errors of the plan's marginals sum to this.
    verbose : bool, default=False
        Show a progress bar.
    random_state : int, RandomState or None, default=None
        Seeds the points that stand for a distribution, and the sample of ``max_samples``.

    Attributes
    ----------
    source_, target_ : ndarray of shape (n_source, n_features) and (n_target, n_features)
        The distinct rows of positive weight that were fitted, in the order given.
    source_weights_, target_weights_ : ndarray of shape (n_source,) and (n_target,)
        Their shares of the mass, ``a`` and ``b``.
    source_potential_, target_potential_ : ndarray of shape (n_source,) and (n_target,)
        ``f`` and ``g``. ``a @ f + b @ g`` equals the minimum above.
    cost_ : float
        The mean squared distance moved. For "exact", the square of the 2-Wasserstein distance.
    reg_ : float
        The regularisation used, which is 0 for "exact".
    n_iter_ : int
        The number of Sinkhorn steps, or 1 for "exact".
    n_features_in_ : int
        The number of columns seen in ``fit``.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names, if X had names that are all strings.

    See Also
    --------
    PotentialFlow : A smooth, invertible optimal map to the normal, with a density.
    sklearn.preprocessing.QuantileTransformer : The optimal map of each column on its own.

    References
    ----------
    - Cuturi (2013), *Sinkhorn Distances: Lightspeed Computation of Optimal Transport*, NeurIPS 26.
    - Pooladian and Niles-Weed (2021), *Entropic Estimation of Optimal Transport Maps*,
      arXiv:2109.12004.

    Examples
    --------
    >>> from sklearn_ml480 import TransportMap
    >>> transport = TransportMap([[10.0], [30.0], [20.0]]).fit([[3.0], [1.0], [2.0]])
    >>> transport.transform([[1.0], [2.0], [7.0]])
    array([[10.],
           [20.],
           [30.]])
    """

    _parameter_constraints = {
        "target": [
            None,
            StrOptions({"normal", "uniform"}),
            "array-like",
            HasMethods("rvs"),
            HasMethods("sample"),
        ],
        "solver": [StrOptions({"exact", "sinkhorn"})],
        "reg": [Interval(Real, 0, None, closed="neither"), StrOptions({"auto"})],
        "max_samples": [Interval(Integral, 1, None, closed="left"), None],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "tol": [Interval(Real, 0, None, closed="left")],
        "verbose": ["verbose"],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        target: Any = None,
        *,
        solver: str = "exact",
        reg: float | str = "auto",
        max_samples: int | None = None,
        max_iter: int = 10_000,
        tol: float = 1e-4,
        verbose: bool = False,
        random_state: Seed = None,
    ) -> None:
        self.target = target
        self.solver = solver
        self.reg = reg
        self.max_samples = max_samples
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state

    @atomic_fit
    def fit(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the plan from the rows of X to the target.

        A weight counts as that many copies of its row, and y is ignored.
        """
        data = check_fit_input(self, X)
        check_magnitude(data, "X")
        rng = make_rng(self.random_state)
        rows = canonical_rows(data, None, check_weights(sample_weight, data))
        rows = subsample(rows, self.max_samples, rng)
        points, target_rows, target_columns = self._read_target(len(rows.rows), rng)
        refuse_large_plan(len(rows.rows), len(target_rows.rows), WAY_OUT)

        with progress_bar(label="TransportMap", verbose=self.verbose) as bar:
            source, target, plan, reg, self.n_iter_ = optimal_plan(
                Measure.of(data, rows),
                Measure.of(points, target_rows),
                exact=self.solver == "exact",
                reg=None if isinstance(self.reg, str) else float(self.reg),
                max_iter=self.max_iter,
                tol=self.tol,
                bar=bar,
            )

        # The solvers see rows in a canonical order, and the user in the order given.
        order, target_order = np.argsort(rows.rows), np.argsort(target_rows.rows)
        self._state: dict[str, Any] = {
            "source": source._asdict(),
            "target": target._asdict(),
            "reg": reg,
            "order": order,
            "target_order": target_order,
            "target_columns": target_columns,
        }
        if not reg:  # an exact plan is sparse, and cannot be rebuilt from the potentials
            edges = np.nonzero(plan)
            self._state |= {"edges": np.array(edges), "masses": plan[edges]}
        self.cost_ = float(np.vdot(plan, cdist(source.points, target.points, "sqeuclidean")))
        self.reg_ = reg * (source.radius * target.radius)
        self.source_, self.source_weights_ = source.points[order], source.shares[order]
        self.target_, self.target_weights_ = (
            target.points[target_order],
            target.shares[target_order],
        )
        self.source_potential_ = source.original_potential(target)[order]
        self.target_potential_ = target.original_potential(source)[target_order]
        return self

    def _read_target(
        self, n_source: int, rng: np.random.Generator
    ) -> tuple[Floats, WeightedRows, list[Any] | None]:
        """Return the target's points, its distinct rows, and the labels of its columns if any."""
        table, labels = self.target, fitted_columns(self)
        refuse_lazy(self, table)
        target_labels = labels_of(table) if is_into_dataframe(table) else fitted_columns(table)
        if is_distribution(table):
            n_draws = min(max(n_source, MIN_DRAWS), self.max_samples or np.inf)
            refuse_large_plan(n_source, int(n_draws), WAY_OUT)
            table = draw_target(table, int(n_draws), self.n_features_in_, rng)
        points = read_points(table, "target", "TransportMap")
        check_width(points, self.n_features_in_, "target")
        units, order = time_units(table), np.arange(self.n_features_in_)
        # Labels 0, 1, 2, ... are only positions, unless X has them too.
        if (
            labels
            and target_labels
            and (
                target_labels != list(range(len(target_labels)))
                or set(target_labels) == set(labels)
            )
        ):
            order = by_label({key: j for j, key in enumerate(target_labels)}, labels, "target")
        points = points[:, order]
        if units is not None and self._time_units is not None:
            points *= unit_factors(units[order], self._time_units)
        return points, subsample(canonical_rows(points), self.max_samples, rng), target_labels

    @property
    def _time_units(self) -> Floats | None:
        return getattr(self, "_time_units_", None)

    @property
    def plan_(self) -> Floats:
        """The mass sent from each row of ``source_`` to each row of ``target_``. It sums to 1."""
        check_is_fitted(self)
        given = np.ix_(self._state["order"], self._state["target_order"])
        return self._cached("plan", lambda: self._coupling("source", "target").plan()[given])

    def transform(self, X: ArrayLike) -> Floats:
        """Move rows, fitted or new, onto the target: into the convex hull of ``target_``."""
        return self._push(X)

    def inverse_transform(self, X: ArrayLike) -> Floats:
        """Move rows of the target into the convex hull of ``source_``, by the plan read backwards.

        It undoes ``transform`` exactly only where the plan pairs rows one to one.
        """
        check_is_fitted(self)
        refuse_lazy(self, X)
        labels = fitted_columns(self) or self._state["target_columns"]
        X = match_columns(X, labels, "X")
        points = in_units(read_points(X, "X", "TransportMap"), X, self._time_units)
        check_width(points, self.n_features_in_, "X", "The target")
        return self._coupling("target", "source").push(points)

    def score(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """Return minus the sliced 2-Wasserstein distance from the images of X to the target.

        It is zero if the images, weighted by ``sample_weight``, are distributed exactly as
        ``target_``, and otherwise negative. The rows are best held out. y is ignored.
        """
        return -wasserstein_distance(
            self._push(X),
            self.target_,
            p=2,
            method="sliced",
            X_weight=sample_weight,
            Y_weight=self.target_weights_,
        )

    def _push(self, X: ArrayLike) -> Floats:
        data = check_query(self, X)
        check_magnitude(data, "X")
        return self._coupling("source", "target").push(data)

    def _coupling(self, start: str, end: str) -> Coupling:
        """Return the map from one of "source" and "target" to the other."""

        def build() -> Coupling:
            state = self._state
            sides = Marginal(**state[start]), Marginal(**state[end])
            if state["reg"]:
                return EntropicCoupling(*sides, state["reg"])
            edges = state["edges"] if start == "source" else state["edges"][::-1]
            return ExactCoupling(*sides, edges, state["masses"])

        return self._cached(start, build)
