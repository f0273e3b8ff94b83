"""The ``FlowNoveltyDetector`` estimator."""

from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OutlierMixin, clone

from .._base.estimator import atomic_fit, public
from .._base.seeds import Seed
from .._base.sklearn_private import Interval, StrOptions
from .._base.types import Array, Floats, Indices
from .._data.frames import Frame
from .._data.outliers import inlier_range
from .._data.weights import WeightedRows
from .._torch.limits import density_rows
from .._torch.options import COUNT, NON_NEGATIVE
from ._base import TableFlow, mean_score
from ._baseline import KernelDetector
from ._context import no_context
from ._criteria import CRITERIA, ENOUGH_FLAGGED, fit_offset, folds, log_det_cap
from ._fitted import FittedDensity, make_flow
from ._options import read_layout
from ._states import FIRST_ATOM, GAP, UNSEEN_PROBABILITY, States, find_atoms, fit_states
from ._training import TrainingSet, make_training_set, marginal_bins, short_auto_epochs, subsample


def _inlier_deviations(training: TrainingSet) -> Floats:
    """Return each standardised column's deviation without its placeholders or far outliers."""
    columns, (X, weight) = training.columns, training.subsample()
    deviations = np.ones(X.shape[1])
    with_outliers = [j for j, knots in enumerate(columns.outliers.knots) if knots.size]
    standard = columns.forward(X)[0] if with_outliers else X
    for j in with_outliers:
        low, high = inlier_range(X[:, j])
        kept = weight * ((low <= X[:, j]) & (X[:, j] <= high))
        deviations[j] = np.sqrt(np.cov(np.nan_to_num(standard[:, j]), aweights=kept, bias=True))
    return deviations


@public
class FlowNoveltyDetector(OutlierMixin, TableFlow):
    r"""Flag the rows that a normalising flow, fitted to normal rows, finds unlikely.

    The flow :math:`z = T(x)` is that of ``FlowDensity``, fitted by maximum likelihood to rows
    blurred by a little ``noise``. A row is novel if its score is below ``offset_``. By default,

    .. math::

        s(x) = \log \mathcal{N}(z; 0, I) + \min\big(\log \det T'(x),\, c\big),

    where the cap :math:`c` is the lower quartile of the log-determinant on the training rows.
    Labels, gaps and point masses add their log-probabilities, which are not capped. A table of
    plain numbers has no point masses unless ``noise=0``, since the blur spreads them.

    With ``n_components``, an encoder first reduces each row to a code. Its two objectives, the
    likelihood of the code and the reconstruction of the row, are balanced by multiple-gradient
    descent: each step follows the shortest convex combination of their gradients.

    Parameters
    ----------
    criterion : {"capped_density", "density", "quantile"}, default="capped_density"
        What ``score_samples`` is. "density" is the log-density in the units of X,
        ``log N(z) + log det``. "capped_density" caps ``log det`` at its lower quartile on the
        training rows, so that a spike on repeated values cannot excuse an extreme value.
        "quantile" maps the row into the unit cube, where the model is uniform, and gives the log
        of the share of the cube that is farther from the centre in the maximum norm.
    contamination : float, default=0.05
        The share of normal rows that ``predict`` flags, in (0, 0.5]. It is checked on rows
        that the flow was not fitted to, which on a small table takes up to five more fits.
    categorical_features : array-like, "from_dtype" or None, default="from_dtype"
        The columns that are categories, as :doc:`/guide/tables` describes.
    n_components : int or None, default=None
        The length of the code that is learnt for the numbers and times. ``None``, or the number of
        those columns, is no reduction. Labels are never reduced.
    noise : float, default=0.2
        The standard deviation of the normal noise added while fitting, in standardised columns.
        Departures much smaller than this are not novel.
    flow : {"spline", "maf", "realnvp", "naf", "sos", "mixture"}, default="mixture"
        The kind of flow, as in ``FlowDensity``.
    n_layers, hidden_layer_sizes
        The shape of the flow, as in ``FlowDensity``, with the same defaults.
    warp : bool, default=False
        First draw in each column's tails, as ``FlowDensity`` does. Use it if a column spans orders
        of magnitude. It makes extreme values less novel.
    dropout, max_iter, batch_size, learning_rate_init
        How to train, as in ``FlowDensity``, with the same defaults. Below 800 rows, "auto" is an
        epoch for every 10 rows, and at least 15.
    early_stopping, validation_fraction, n_iter_no_change, tol, device, verbose
        As in ``FlowDensity``, with the same defaults.
    random_state : int, RandomState or None, default=None
        Seeds the fit.

    Attributes
    ----------
    offset_ : float
        The value of ``score_samples`` below which a row is flagged.
    n_iter_ : int
        The number of epochs run.
    loss_curve_ : list of float
        The mean negative log-density of the blurred training rows in each epoch, up to a constant.
    validation_scores_ : list of float or None
        The mean log-density of the blurred held-out rows after each epoch, up to a constant.
    point_masses_, is_categorical_, n_features_in_, feature_names_in_
        As in ``FlowDensity``.

    See Also
    --------
    FlowDensity : The density alone, with draws and quantiles.
    sklearn.ensemble.IsolationForest : A faster detector, which has no likelihood.

    References
    ----------
    - Wang, Sun and Yu (2019), *Multivariate Triangular Quantile Maps for Novelty Detection*,
      NeurIPS.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_ml480 import FlowNoveltyDetector
    >>> X = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], size=200)
    >>> detector = FlowNoveltyDetector(random_state=0).fit(X)
    >>> detector.predict([[1.0, 1.0], [1.0, -1.0]])
    array([ 1, -1])
    """

    _parameter_constraints = {
        "criterion": [StrOptions(set(CRITERIA))],
        "contamination": [Interval(Real, 0, 0.5, closed="right")],
        "n_components": [COUNT, None],
        "noise": [NON_NEGATIVE],
        **TableFlow._parameter_constraints,
    }

    def __init__(
        self,
        criterion: str = "capped_density",
        *,
        contamination: float = 0.05,
        categorical_features: Any = "from_dtype",
        n_components: int | None = None,
        noise: float = 0.2,
        flow: str = "mixture",
        n_layers: int | str = "auto",
        hidden_layer_sizes: Any = "auto",
        warp: bool = False,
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
        self.criterion = criterion
        self.contamination = contamination
        self.categorical_features = categorical_features
        self.n_components = n_components
        self.noise = noise
        self.flow = flow
        self.n_layers = n_layers
        self.hidden_layer_sizes = hidden_layer_sizes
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
        """Fit the flow to rows that are all, or nearly all, normal, and set the threshold.

        A weight counts as that many copies of its row, and y is ignored.
        """
        data = self._read_table(X, sample_weight=sample_weight, ensure_min_samples=2)
        rows = density_rows(data, sample_weight)
        n_numbers = int(np.count_nonzero(~self._is_label))
        is_whole = self.n_components is None or self.n_components >= n_numbers
        # On plain numbers, blurring a point mass detects extremes better than modelling it does.
        find_masses = is_whole and (self._features is not None or not self.noise)
        sought, atoms = self._is_label | find_masses, [np.empty(0)] * data.shape[1]
        found = find_atoms(data[:, sought], [rows], self._is_label[sought])
        for j, own in zip(np.flatnonzero(sought), found, strict=True):
            atoms[j] = own
        states = fit_states(data, rows, self._is_label, atoms)
        layout = self._layout(len(rows.rows), None if is_whole else n_numbers, states)

        rng, generator = self._generators()
        training = make_training_set(data, rows, states, warp=self.warp)
        if self.warp and "n_inputs" not in layout:
            training = training.with_linear_relations(rng)
        training = training._replace(noise=self.noise * _inlier_deviations(training))
        held = self._fit_flow(layout, training, rng, generator)
        scores = self._scores(data)
        if held is not None and len(held.rows) * self.contamination >= ENOUGH_FLAGGED:
            fresh = scores[held.rows], held.weight
        else:
            fresh = self._out_of_fold_scores(layout, training, rng, generator)
        self.offset_ = fit_offset(scores[rows.rows], rows.weight, *fresh, self.contamination)
        return self

    def _fit_flow(
        self, layout: dict[str, Any], training: TrainingSet, *generators: Any
    ) -> WeightedRows | None:
        """Train the flow and set up the criterion. Return any rows that were held out."""
        epochs, cap = short_auto_epochs(len(training.rows.rows)), 0.0
        held = self._train(make_flow, layout, training, *generators, auto_epochs=epochs)
        if self.criterion == "capped_density":
            rows, weight = subsample(training.rows, training.X.shape[1])
            cap = log_det_cap(self._fitted(), training.X[rows], weight)
        self._state.update(criterion=str(self.criterion), setting=cap)
        return held

    def _out_of_fold_scores(
        self, layout: dict[str, Any], training: TrainingSet, *generators: Any
    ) -> tuple[Floats, Floats]:
        """Return the scores and weights of enough rows, each under a flow fitted to the others."""
        scores, weight = np.empty((2, 0))
        for outside, inside in folds(training.rows, generators[0]):
            if len(scores) * self.contamination >= ENOUGH_FLAGGED:
                break
            if len(inside.rows) and len(outside.rows) > 1:
                other = clone(self)
                other._cache = {}
                other._fit_flow(layout, training._replace(rows=outside), *generators)
                scores = np.append(scores, other._scores(training.X[inside.rows]))
                weight = np.append(weight, inside.weight)
        return scores, weight

    def _layout(self, n_rows: int, n_reduced: int | None, states: States) -> dict[str, Any]:
        n_columns, n_kept = self.n_features_in_, int(self.n_components or 0)
        if n_kept > n_columns:
            raise ValueError(f"n_components={n_kept} is more than n_features={n_columns}.")
        if n_reduced:
            n_columns = n_kept + int(states.is_mixed.sum())
        params = {**self.get_params(), "n_components": "auto", "order": None}
        layout = read_layout(params, n_columns, 0, states, "Reduce the columns with n_components")
        layout["n_marginal_bins"] = marginal_bins(self.flow, n_rows)
        return layout | {"n_inputs": n_reduced, "n_columns": n_kept} if n_reduced else layout

    def score_samples(self, X: ArrayLike) -> Floats:
        """Return how normal each row is by ``criterion``. Lower is more novel."""
        data = self._read_query(X)
        return self._scores(data) + self._log_odds_of_new_labels(X, data)

    def decision_function(self, X: ArrayLike) -> Floats:
        """Return ``score_samples(X) - offset_``, which is negative for a novel row."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: ArrayLike) -> Indices:
        """Return -1 for a novel row and 1 for a normal one."""
        return np.where(self.decision_function(X) >= 0, 1, -1)

    def score(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """Return the weighted mean log-density in the units of X, whatever the criterion.

        It takes normal rows, ignores y, and compares across ``n_components`` and ``noise``. Some of
        those settings blur a point mass, so in the others it counts as spread over about one
        standard deviation of its column.
        """
        data = self._read_query(X)
        fitted = self._fitted()
        is_mass = (fitted.states.encode(data)[1] >= FIRST_ATOM) & ~self._is_label
        scores = fitted.log_density(data, no_context(data))
        return mean_score(scores + is_mass @ fitted.columns.central_log_dets(), sample_weight)

    def _log_odds_of_new_labels(self, X: Any, data: Array) -> Floats:
        """Return what to add for unseen labels, which the flow scores as gaps, however common."""
        total, columns = np.zeros(len(data)), self._fitted().states.columns
        for j, feature in enumerate(self._features or []):
            gap_share, as_gap = columns[j].frequencies[GAP], np.isnan(data[:, j])
            if feature.n_levels and gap_share and as_gap.any():
                odds = max(feature.unseen_share * (1 - gap_share), UNSEEN_PROBABILITY) / gap_share
                total += (as_gap & ~Frame(X).column(j).missing) * np.log(odds)
        return total

    def _scores(self, data: Array) -> Floats:
        criterion, cap = CRITERIA[self._state["criterion"]], self._state["setting"]
        return criterion(self._fitted(), data, cap)

    def _fitted(self) -> FittedDensity:
        return self._cached("flow", lambda: FittedDensity(self._state))

    def _baseline(self) -> KernelDetector:
        return KernelDetector(self.contamination)
