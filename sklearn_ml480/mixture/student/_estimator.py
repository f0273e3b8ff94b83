"""The estimator for mixtures of t distributions."""

from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..._base.estimator import atomic_fit, public
from ..._base.seeds import Seed, make_rng
from ..._base.sklearn_private import Interval, StrOptions
from ..._data.features import CATEGORICAL_FEATURES
from .._categoricals import MixedEM
from .._covariance import COVARIANCE_TYPES, check_size
from .._em import EM
from .._fitted import FittedMixture, fit_progress, warn_unless_converged
from .._floor import automatic_floor, make_floor, refine_floor
from .._profile import profile_of
from .._rows import ArrayRows, check_row_count
from ..gaussian._estimator import GMMEM
from ._em import MixedStudentEM, StudentComponents, StudentEM
from ._start import StudentFitter, split_inliers

_SHARED = ["covariance_type", "tol", "reg_covar", "n_init", "random_state", "n_jobs", "verbose"]


@public
class StudentMixture(FittedMixture):
    r"""Mixture of Student's t distributions, whose heavy tails keep outliers off the centres.

    A t component is a Gaussian whose precision each row scales by its own gamma variable. EM
    finds that scaling's expectation with the responsibilities :math:`r`, and weights rows by both:

    .. math::

        u_{ik} = \frac{\nu_k + d}{\nu_k + (x_i - \mu_k)^T \Sigma_k^{-1} (x_i - \mu_k)}, \quad
        \mu_k = \frac{\sum_i w_i r_{ik} u_{ik} x_i}{\sum_i w_i r_{ik} u_{ik}}

    and likewise for :math:`\Sigma_k`, which is ``scales_``. Here :math:`w` is ``sample_weight``,
    and :math:`\nu_k` is ``degrees_of_freedom_``, learnt from how much :math:`u_{ik}` varies.

    Categories and missing cells are modelled as in :class:`GMMEM`. X may be a numeric Dask array
    or frame, which is read partition by partition. Methods that answer row by row are then lazy.

    Parameters
    ----------
    n_components : int, default=1
        The number of components.
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
        The form of the scale matrices, as in :class:`GMMEM`.
    degrees_of_freedom : float or "auto", default="auto"
        "auto" learns a value from 1 to 1000 for each component. A number fixes them all.
    tol : float, default=1e-3
        EM stops when the mean log-likelihood changes by less than this.
    reg_covar : float or "auto", default="auto"
        "auto" keeps each scale matrix above a floor that follows the data's scale. A number is
        added to its diagonal.
    max_iter : int, default=100
        The most iterations over all rows, for each start.
    n_init : int, default=1
        The number of starts. The likeliest result is kept.
    categorical_features : "from_dtype", array-like or None, default="from_dtype"
        The columns that are categories, by name, position or mask. By default, text and
        categorical dtypes and, beside those, columns of two values. See :doc:`/guide/tables`.
    random_state : int, RandomState instance or None, default=None
        Seeds the starts.
    n_jobs : int, default=None
        The number of threads; ``None`` follows OpenMP's setting. Results do not depend on it.
    verbose : bool or int, default=False
        Whether to show a progress bar.

    Attributes
    ----------
    n_components_ : int
        The number of components.
    weights_ : ndarray of shape (n_components,)
        The components' probabilities.
    means_ : ndarray of shape (n_components, n_features)
        The components' centres. This and ``scales_`` are NaN in categories and ignored columns.
    scales_ : ndarray
        The scale matrices, in the shape of ``GMMEM.covariances_``. With v > 2 degrees of freedom,
        a component's covariance is v / (v - 2) times its scale matrix.
    degrees_of_freedom_ : ndarray of shape (n_components,)
        Low values mean heavy tails.
    categories_ : list of length n_features
        An array of each categorical column's labels, and None for any other column.
    category_probabilities_ : list of length n_features
        For each categorical column, an array of shape (n_components, n_labels), and else None.
    is_categorical_ : ndarray of shape (n_features,) or None
        Which columns are categories, or None if none is.
    converged_ : bool
        Whether the fit met ``tol``.
    n_iter_ : int
        The iterations over all rows in the run that was kept.
    lower_bound_ : float
        The mean log-likelihood before the last update.
    lower_bounds_ : list of float
        The same, for each iteration.
    n_features_in_ : int
        The number of columns seen in ``fit``.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if they were all strings.

    See Also
    --------
    GMMEM : Gaussian components, which can also impute and condition.

    References
    ----------
    - Peel and McLachlan (2000), *Robust mixture modelling using the t distribution*, Statistics
      and Computing 10.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_ml480 import StudentMixture
    >>> rng = np.random.default_rng(0)
    >>> X = np.concatenate([rng.normal(5, 1, 300), rng.normal(20, 1, 300), rng.uniform(0, 1e4, 60)])
    >>> model = StudentMixture(2, random_state=0).fit(X[:, None])
    >>> np.sort(model.means_.ravel()).round()
    array([ 5., 20.])
    """

    _parameter_constraints = {
        "n_components": [Interval(Integral, 1, None, closed="left")],
        "degrees_of_freedom": [Interval(Real, 0.1, 1e6, closed="both"), StrOptions({"auto"})],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        **CATEGORICAL_FEATURES,
        **{name: GMMEM._parameter_constraints[name] for name in _SHARED},
    }

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        degrees_of_freedom: float | str = "auto",
        tol: float = 1e-3,
        reg_covar: float | str = "auto",
        max_iter: int = 100,
        n_init: int = 1,
        categorical_features: ArrayLike | str | None = "from_dtype",
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.degrees_of_freedom = degrees_of_freedom
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.categorical_features = categorical_features
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    @atomic_fit
    def fit(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the mixture.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows, as an array or a raw frame. Any cell may be missing.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts.

        Returns
        -------
        self : StudentMixture
            The fitted mixture.
        """
        rows, n_samples = self._read_rows(X, sample_weight)
        roles, k = self._roles, self.n_components
        check_row_count(k, n_samples)
        check_size(COVARIANCE_TYPES[self.covariance_type], k, self.n_features_in_, rows.incomplete)
        dof = None if isinstance(self.degrees_of_freedom, str) else self.degrees_of_freedom
        with fit_progress(type(self).__name__, self.verbose) as report:
            profile, rng = profile_of(rows), make_rng(self.random_state)
            inliers, isolated = split_inliers(profile)
            # Outliers that are gross enough would lift the floor above the clusters.
            scales = np.minimum(profile.scales, inliers.scales)
            floor = make_floor(self.reg_covar, automatic_floor(scales, profile.steps))
            gaussian = EM(roles.kind(self.covariance_type), floor, self.tol, self.max_iter)
            em = StudentEM(**vars(gaussian), dof=dof)
            if isinstance(rows, ArrayRows) and roles.has_labels:
                gaussian = MixedEM.beside(gaussian, rows, roles.bounds, n_samples)
                em = MixedStudentEM(**vars(gaussian), dof=dof)
            fitter = StudentFitter(
                em, profile, "auto", self.n_init, rng, report, gaussian, inliers, isolated
            )
            _, run = refine_floor(em, fitter.fit(k), profile)
        self._store_run(run)
        self.scales_ = self._published(run.mixture.gaussians.covariances)
        self.degrees_of_freedom_ = run.mixture.numeric.dof
        self._learnt_freedom = dof is None and rows.n_columns > 0
        self._warn_of_placeholders(profile)
        warn_unless_converged(self.converged_, self.max_iter)
        return self

    def _baseline(self) -> Any:
        shared = ["n_components", "covariance_type", "n_init", "random_state"]
        return GMMEM(**{name: getattr(self, name) for name in shared})._baseline()

    def _n_parameters(self) -> int:
        return super()._n_parameters() + self._learnt_freedom * self.n_components_

    def _numeric_components(self) -> StudentComponents:
        weights, means = self._weights_and_means()
        shapes = self._kind.build(np.ones(len(weights)), means, self._matrices("scales_"))
        return StudentComponents(weights, shapes, self._array("degrees_of_freedom_", weights.shape))
