"""The mixture-of-experts regressor."""

from collections.abc import Iterator
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax, logsumexp
from sklearn.base import RegressorMixin
from sklearn.utils import check_consistent_length, check_scalar, column_or_1d

from ..._base.blocks import row_blocks
from ..._base.errors import refuse_oversized
from ..._base.estimator import atomic_fit, public
from ..._base.seeds import Seed, make_rng
from ..._base.sklearn_private import Interval
from ..._base.types import Array, Floats
from ..._data.encoding import TableEncoder
from ..._data.features import CATEGORICAL_FEATURES
from ..._data.validation import check_array
from ..._data.weights import canonical_rows, check_weights
from .._covariance import COVARIANCE_BYTES, COVARIANCE_TYPES
from .._em import Run
from .._fitted import fit_progress, warn_unless_converged
from .._floor import automatic_floor, make_floor, on_grid, refine_floor
from .._profile import DataProfile, standardise, units_of
from .._rows import ArrayRows, check_row_count, count_rows
from ..gaussian._estimator import GMMEM
from ._em import ExpertsEM, ExpertsFitter

_SHARED = ["tol", "n_init", "random_state", "n_jobs", "verbose"]


@public
class MixtureOfExperts(RegressorMixin, TableEncoder):
    r"""Linear regressions with their own noise levels, among which a softmax gate chooses.

    .. math::

        p(y \mid x) = \sum_k \operatorname{softmax}_k(V x + c) \,
        N(y \mid \beta_k^T x + b_k, \sigma_k^2)

    where :math:`V` and :math:`c` are ``gate_coef_`` and ``gate_intercept_``, :math:`\beta` and
    :math:`b` are ``coef_`` and ``intercept_``, and :math:`\sigma^2` is ``noise_variances_``.

    The E-step computes each expert's responsibility for each row. The M-step fits each expert by
    weighted ridge regression, and takes a Newton step on the gate. The penalised likelihood never
    falls.

    Parameters
    ----------
    n_components : int, default=2
        The number of experts.
    alpha : float, default=1.0
        The precision of a normal prior on the experts' slopes, with X and y standardised. Its
        pull fades with the noise.
    gate_alpha : float, default=0.01
        The same for the gate's coefficients. Lower values allow sharper borders between experts.
    tol : float, default=1e-3
        EM stops when the mean penalised log-likelihood changes by less than this.
    max_iter : int, default=200
        The most iterations over all rows, for each start.
    n_init : int, default=1
        The number of starts. The likeliest result is kept.
    categorical_features : "from_dtype", array-like or None, default="from_dtype"
        The columns that are categories, by name, position or mask. By default, text and
        categorical dtypes. See :doc:`/guide/tables`.
    random_state : int, RandomState instance or None, default=None
        Seeds the starts.
    n_jobs : int, default=None
        The number of threads; ``None`` follows OpenMP's setting. Results do not depend on it.
    verbose : bool or int, default=False
        Whether to show a progress bar.

    Attributes
    ----------
    coef_ : ndarray of shape (n_components, n_encoded_features)
        The experts' slopes, in the data's units.
    intercept_ : ndarray of shape (n_components,)
        Their intercepts.
    noise_variances_ : ndarray of shape (n_components,)
        Their noise variances.
    gate_coef_ : ndarray of shape (n_components, n_encoded_features)
        The slopes of the gate's logits.
    gate_intercept_ : ndarray of shape (n_components,)
        Their intercepts.
    encoded_feature_names_ : ndarray of shape (n_encoded_features,)
        What each slope multiplies: a number, or an indicator of a label or of a gap.
    weights_ : ndarray of shape (n_components,)
        Each expert's share of the training rows.
    converged_ : bool
        Whether the fit met ``tol``.
    n_iter_ : int
        The iterations over all rows in the run that was kept.
    lower_bounds_ : list of float
        The mean penalised log-likelihood before each iteration's update.
    n_features_in_ : int
        The number of columns seen in ``fit``.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if they were all strings.

    See Also
    --------
    MixtureDensityNetwork : A conditional mixture whose parameters come from a neural network.
    GMMEM : A joint mixture, whose ``condition`` also gives a distribution of some columns.

    References
    ----------
    - Jacobs, Jordan, Nowlan and Hinton (1991), *Adaptive Mixtures of Local Experts*, Neural
      Computation 3.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_ml480 import MixtureOfExperts
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(-1, 1, size=(500, 1))
    >>> y = np.where(X[:, 0] < 0, -2, 3) * X[:, 0] + rng.normal(0, 0.02, 500)
    >>> model = MixtureOfExperts(2, random_state=0).fit(X, y)
    >>> np.sort(model.coef_.ravel()).round(1)
    array([-2.,  3.])
    """

    _parameter_constraints = {
        "n_components": [Interval(Integral, 1, None, closed="left")],
        "alpha": [Interval(Real, 0, None, closed="left")],
        "gate_alpha": [Interval(Real, 0, None, closed="neither")],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        **CATEGORICAL_FEATURES,
        **{name: GMMEM._parameter_constraints[name] for name in _SHARED},
    }

    def __init__(
        self,
        n_components: int = 2,
        *,
        alpha: float = 1.0,
        gate_alpha: float = 0.01,
        tol: float = 1e-3,
        max_iter: int = 200,
        n_init: int = 1,
        categorical_features: ArrayLike | str | None = "from_dtype",
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.n_components = n_components
        self.alpha = alpha
        self.gate_alpha = gate_alpha
        self.tol = tol
        self.max_iter = max_iter
        self.n_init = n_init
        self.categorical_features = categorical_features
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    @atomic_fit
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the experts and the gate.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,)
            The targets.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts. Small weights strengthen both priors.

        Returns
        -------
        self : MixtureOfExperts
            The fitted model.
        """
        checked, y = self._encode_table(X, y, sample_weight=sample_weight, y_numeric=True)
        target = _check_target(y)
        table, dtype = np.column_stack([checked, target]), checked.dtype
        del checked  # may be a copy of X
        weight = None if sample_weight is None else check_weights(sample_weight, table)
        k, width = self.n_components, table.shape[1]
        check_row_count(k, count_rows(table, weight))
        refuse_oversized(
            f"The curvature of a gate over {k} experts and {width - 1} columns",
            8 * (k * width) ** 2,
            COVARIANCE_BYTES,
            "Use fewer components, or fewer columns (PCA).",
        )
        rows = ArrayRows(table, *canonical_rows(table, weight=weight), self.n_jobs)
        with fit_progress(type(self).__name__, self.verbose) as report:
            rows, origin, deviations = standardise(rows, dtype)
            profile, rng = DataProfile(rows), make_rng(self.random_state)
            penalties = self.alpha / rows.total_weight, self.gate_alpha / rows.total_weight
            floor = make_floor("auto", automatic_floor(profile.scales, profile.steps))
            em = ExpertsEM(COVARIANCE_TYPES["full"], floor, self.tol, self.max_iter, *penalties)
            run = ExpertsFitter(em, profile, "auto", self.n_init, rng, report).best_run(k)
            if not on_grid(profile)[-1]:  # or a value of y could get a probability above 1
                _, run = refine_floor(em, run, profile)
        self._store(run, origin, units_of(deviations))
        warn_unless_converged(self.converged_, self.max_iter)
        return self

    @property
    def intercept_(self) -> Floats:
        """The experts' intercepts."""
        return self._levels - self.coef_ @ self._origin

    @property
    def gate_intercept_(self) -> Floats:
        """The intercepts of the gate's logits."""
        return self._gate_levels - self.gate_coef_ @ self._origin

    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        """Return the mean of y given each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.
        return_std : bool, default=False
            Whether to return the standard deviation of y too.

        Returns
        -------
        mean : ndarray of shape (n_samples,)
            The experts' predictions, averaged by the gate.
        std : ndarray of shape (n_samples,)
            From the experts' noise and their disagreement. Only with ``return_std``.
        """
        checked = self._encode_query(X)
        mean, variance = np.empty((2, len(checked)))
        for rows, log_gate, predictions in self._blocks(checked):
            gate = np.exp(log_gate)
            mean[rows] = np.sum(gate * predictions, axis=1)
            if return_std:
                spread = self.noise_variances_ + (predictions - mean[rows, None]) ** 2
                variance[rows] = np.sum(gate * spread, axis=1)
        return (mean, np.sqrt(variance)) if return_std else mean

    def predict_gate(self, X: ArrayLike) -> Floats:
        """Return each expert's probability given each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        gate : ndarray of shape (n_samples, n_components)
            The probabilities.
        """
        blocks = self._blocks(self._encode_query(X))
        return np.concatenate([np.exp(log_gate) for _, log_gate, _ in blocks])

    def log_density(self, X: ArrayLike, y: ArrayLike) -> Floats:
        """Return the log-density of each target given its row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,)
            The targets.

        Returns
        -------
        log_density : ndarray of shape (n_samples,)
            The log-densities.
        """
        checked, target = self._encode_query(X), _check_target(y)
        check_consistent_length(checked, target)
        out, variances = np.empty(len(target)), self.noise_variances_
        for rows, log_gate, predictions in self._blocks(checked):
            cost = (target[rows, None] - predictions) ** 2 / variances + np.log(
                2 * np.pi * variances
            )
            out[rows] = logsumexp(log_gate - cost / 2, axis=1)
        return out

    def sample_y(self, X: ArrayLike, n_samples: int = 1, random_state: Seed = None) -> Floats:
        """Draw targets given each row.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The rows.
        n_samples : int, default=1
            The number of draws for each row.
        random_state : int, RandomState instance or None, default=None
            Seeds the draws. Without it, each call gives fresh ones.

        Returns
        -------
        y : ndarray of shape (n_rows, n_samples)
            The draws.
        """
        checked, rng = self._encode_query(X), make_rng(random_state)
        check_scalar(n_samples, "n_samples", Integral, min_val=1)
        out = np.empty((len(checked), n_samples))
        for rows, log_gate, predictions in self._blocks(checked, n_samples):
            noise = rng.gumbel(size=(len(predictions), n_samples, predictions.shape[1]))
            chosen = (log_gate[:, None] + noise).argmax(axis=2)
            centres = np.take_along_axis(predictions, chosen, axis=1)
            out[rows] = rng.normal(centres, np.sqrt(self.noise_variances_)[chosen])
        return out

    def _baseline(self) -> Any:
        from sklearn.linear_model import LinearRegression

        return LinearRegression()

    def _store(self, run: Run, origin: Floats, units: Floats) -> None:
        """Store a fit to standardised rows in the units of the data."""
        experts = run.mixture
        # Values at the columns' means are stored, since intercepts lose digits to an offset.
        self._origin = origin[:-1]
        self._levels = experts.coefs[:, 0] * units[-1] + origin[-1]
        self._gate_levels = experts.gate[:, 0].copy()
        self.coef_ = experts.coefs[:, 1:] * units[-1] / units[:-1]
        self.gate_coef_ = experts.gate[:, 1:] / units[:-1]
        self.noise_variances_ = experts.variances * units[-1] ** 2
        self.weights_ = experts.weights
        self.converged_ = run.converged
        self.n_iter_ = len(run.log_likelihoods)
        self.lower_bounds_ = (run.log_likelihoods - np.log(units[-1])).tolist()

    def _blocks(self, X: Array, copies: int = 1) -> Iterator[tuple[slice, Floats, Floats]]:
        """Yield blocks of rows with their log gate probabilities and each expert's prediction."""
        for rows in row_blocks(len(X), X.shape[1] + copies * len(self.coef_)):
            centred = X[rows] - self._origin
            logits = centred @ self.gate_coef_.T + self._gate_levels
            yield rows, log_softmax(logits, axis=1), centred @ self.coef_.T + self._levels


def _check_target(y: Any) -> Floats:
    """None and text become NaN only in this conversion to floats."""
    return column_or_1d(check_array(y, dtype=np.float64, ensure_2d=False, input_name="y"))
