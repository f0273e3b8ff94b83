"""Private naive Bayes."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any, Self, cast

import numpy as np
from narwhals.dependencies import is_pandas_series
from numpy.typing import ArrayLike
from scipy.special import log_softmax
from sklearn.naive_bayes import GaussianNB

from .._base.blocks import row_blocks
from .._base.estimator import atomic_fit, public
from .._base.seeds import Seed
from .._base.types import Array, Floats, Indices
from .._data.columns import by_label
from .._data.missing import time_units
from ._base import BoundedSumsEstimator
from ._budget import PrivacyBudget
from ._class_conditionals import private_naive_bayes
from ._classifier import PrivateClassifier
from ._declared import by_position, column_labels, read_bounds

# Each cell needs exact draws, which take tens of microseconds.
MAX_CELLS = 500_000


@public
class DPNaiveBayes(PrivateClassifier, BoundedSumsEstimator):
    r"""Differentially private naive Bayes, for numeric and categorical columns.

    .. math::
        \hat y = \arg\max_c \; \pi_c
        \prod_{j\ \text{numeric}} \mathcal{N}(x_j \mid \theta_{cj}, \sigma^2_{cj})
        \prod_{j\ \text{categorical}} p_{cj}(x_j)

    The prior :math:`\pi` (``class_prior_``) and the tables :math:`p` (``category_log_prob_``) come
    from noisy counts. The moments :math:`\theta` and :math:`\sigma^2` (``theta_`` and ``var_``)
    come from noisy sums, as in :class:`DPScaler`.

    The privacy cost is split equally between the columns and the class counts, which get up to a
    quarter on few rows. The noisier a difference between classes, the more it is shrunk, so with
    too little epsilon the model tends to its prior. A replaced row may change its label too.
    Predictions cost nothing.

    Parameters
    ----------
    epsilon : float, default=1.0
        The privacy loss of one fit.
    delta : float, default=0.0
        Above zero, the noise is discrete Gaussian, which is smaller for many columns.
    bounds : tuple or dict, default=None
        Public bounds of the numeric columns, as in :class:`DPMean`. None finds them privately.
        With under 400 / epsilon rows for each column, it first picks the columns that best
        separate the classes, warns, and leaves out the others. Values are clipped, in fitting and
        in predicting.
    categories : dict, default=None
        ``{column: labels}``, the public labels of each categorical column of a raw frame. A gap or
        another label in such a column is left out, whatever ``missing`` says. With this given, a
        boolean column that is not named in ``bounds`` is categorical too, and times are in seconds.
    classes : array-like, default=None
        The public list of labels. None reads them from y and warns, since the set of labels is
        then published. It refuses a y with a rare label, which would point to its owners: one
        held by a single row, or by under both ``20 / min(epsilon, 1)`` and a tenth of the rows.
    n_categories : dict, default=None
        ``{column: k}`` for each column that holds the codes 0 to k - 1 and nothing else.
        Columns that are neither here nor in ``categories`` are numeric.
    priors : array-like of shape (n_classes,), default=None
        Public class probabilities, in sorted order of the labels; ``classes`` must then be in
        that order too. A Series is matched by label. None uses the noisy counts, shrunk
        towards equal shares as their noise grows.
    missing : {"error", "skip"}, default="error"
        Refuse NaN, or leave it out of both fitting and predicting.
    budget : PrivacyBudget, default=None
        The ledger that each fit charges before it draws noise.
    random_state : int or RandomState, default=None
        For tests only, and warns: seeded noise can be cancelled.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    class_count_ : ndarray of shape (n_classes,)
        The noisy number of rows in each class, at least 1.
    class_prior_ : ndarray of shape (n_classes,)
        The probability of each class.
    numeric_columns_ : ndarray of shape (n_numeric,)
        The positions of the numeric columns.
    theta_ : ndarray of shape (n_classes, n_numeric)
        The private mean of each numeric column in each class, or NaN for a column left out.
    var_ : ndarray of shape (n_classes, n_numeric)
        The private variances, or NaN likewise.
    bounds_ : tuple of two ndarrays of shape (n_numeric,)
        The low and high bounds used, or NaN likewise.
    category_log_prob_ : dict
        For the position of each categorical column, log-probabilities of shape (n_classes, k).
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names, if X had string names.

    See Also
    --------
    DPBoostClassifier : More accurate, given thousands of rows.
    DPScaler : A scaling step that keeps a pipeline private.
    sklearn.naive_bayes.GaussianNB : The exact counterpart, for numeric columns.

    References
    ----------
    - Vaidya, Shafiq, Basu and Hong (2013), *Differentially Private Naive Bayes Classification*.
    - Canonne, Kamath and Steinke (2020), *The Discrete Gaussian for Differential Privacy*.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_ml480 import DPNaiveBayes
    >>> X = np.tile([[1.0], [3.0], [7.0], [9.0]], (5000, 1))
    >>> y = ["low", "low", "high", "high"] * 5000
    >>> model = DPNaiveBayes(epsilon=1.0, bounds=(0, 10), classes=["low", "high"]).fit(X, y)
    >>> model.predict([[2.0], [8.0]]).tolist()
    ['low', 'high']
    """

    _parameter_constraints = {
        **BoundedSumsEstimator._parameter_constraints,
        **PrivateClassifier._parameter_constraints,
        "n_categories": [Mapping, None],
        "priors": ["array-like", None],
    }

    def __init__(
        self,
        epsilon: float = 1.0,
        *,
        delta: float = 0.0,
        bounds: Any = None,
        categories: Mapping[Any, Any] | None = None,
        classes: ArrayLike | None = None,
        n_categories: Mapping[Any, int] | None = None,
        priors: ArrayLike | None = None,
        missing: str = "error",
        budget: PrivacyBudget | None = None,
        random_state: Seed = None,
    ) -> None:
        self.epsilon = epsilon
        self.delta = delta
        self.bounds = bounds
        self.categories = categories
        self.classes = classes
        self.n_categories = n_categories
        self.priors = priors
        self.missing = missing
        self.budget = budget
        self.random_state = random_state

    @atomic_fit
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Release the model, at a cost of ``epsilon`` and ``delta``. Each row of X is a person."""
        if self.categories is None:
            data, y = self._check_fit_input(X, y)
        else:
            _, data, y = self._read_table(X, y, find_labels=False)
            self._check_gaps(data)
        labels = column_labels(X, data.shape[1])
        self.classes_, codes = self._read_classes(y)
        n_classes = len(self.classes_)
        priors = self._read_priors(n_classes)
        sizes = self._read_categories(data, labels)
        numeric = np.setdiff1d(np.arange(len(labels)), list(sizes))
        if (cells := n_classes * (len(numeric) + sum(sizes.values()))) > MAX_CELLS:
            raise ValueError(
                f"Classes x (numeric columns + categories) is {cells}, over the limit of "
                f"{MAX_CELLS}. Noise would swamp so many figures: merge classes or drop columns."
            )
        if self.categories is None:
            bounds = read_bounds(self.bounds, labels, numeric.tolist(), time_units(X))
        else:
            bounds = self._coded_bounds(X, numeric)

        mechanism, rng = self._charge_budget()
        skip = self.missing == "skip"
        release = private_naive_bayes(
            data, codes, n_classes, sizes, numeric, bounds, mechanism, rng, skip_missing=skip
        )
        self.class_count_ = release.class_counts
        self.class_prior_ = release.class_shares if priors is None else priors
        self.category_log_prob_ = release.category_log_prob
        self.numeric_columns_, self.bounds_ = numeric, release.bounds
        self.theta_, self.var_ = release.mean, release.variance

        if bounds is None:
            names, used = [labels[column] for column in numeric], release.used
            self._warn_of("had too few rows to bound every column, and left out {}.", ~used, names)
            self._warn_of_poor_bounds(used, release.found, release.too_wide, names)
        return self

    def predict_joint_log_proba(self, X: ArrayLike) -> Floats:
        """Return log p(x, c) for each row and class."""
        has_schema = hasattr(self, "_schema_")
        data = self._check_gaps(self._read_query(X)) if has_schema else self._check_query(X)
        with np.errstate(divide="ignore"):  # a prior may be zero
            joint = np.tile(np.log(self.class_prior_), (len(data), 1))
        log_normaliser = np.log(2 * np.pi * self.var_)
        for rows in row_blocks(len(data), self.theta_.size):
            values = np.clip(data[rows][:, None, self.numeric_columns_], *self.bounds_)
            terms = (values - self.theta_) ** 2 / self.var_ + log_normaliser
            joint[rows] -= np.nansum(terms, axis=2) / 2
        for column, table in self.category_log_prob_.items():
            observed, codes = _observed_codes(data[:, column], table.shape[1], column)
            joint[observed] += table.T[codes]
        return joint

    def predict_log_proba(self, X: ArrayLike) -> Floats:
        """Return the log-probability of each class, in the order of ``classes_``."""
        return log_softmax(self.predict_joint_log_proba(X), axis=1)

    def _check_gaps(self, coded: Floats) -> Floats:
        for feature, values in zip(self._features, coded.T, strict=True):
            if self.missing == "error" and feature.kind != "category" and np.isnan(values).any():
                raise ValueError(f'Column {feature.name!r} contains NaN. Pass missing="skip".')
        return coded

    def _read_priors(self, n_classes: int) -> Floats | None:
        if self.priors is None:
            return None
        declared = self.classes_ if self.classes is None else np.array(self.classes)
        if not _is_labelled(self.priors) and (declared != self.classes_).any():
            raise ValueError(
                f"priors could follow classes={declared.tolist()} or their sorted order. Give "
                f"both in the sorted order, {self.classes_.tolist()}."
            )
        priors = np.array(by_label(self.priors, self.classes_.tolist(), "priors"), dtype=np.float64)
        if priors.shape != (n_classes,) or priors.min() < 0 or not np.isclose(priors.sum(), 1):
            raise ValueError(
                f"priors must be {n_classes} probabilities that sum to 1. Got {self.priors!r}."
            )
        return priors

    def _read_categories(self, X: Array, labels: list[Any]) -> dict[int, int]:
        sizes = by_position("n_categories", self.n_categories or {}, labels)
        for column, size in sizes.items():
            if not isinstance(size, Integral) or size < 1:
                raise ValueError(f"n_categories must hold positive integers. Got {size!r}.")
            _observed_codes(X[:, column], int(size), labels[column])
        if self.categories is not None:
            sizes |= {j: each.n_levels for j, each in enumerate(self._features) if each.n_levels}
        return {column: int(sizes[column]) for column in sorted(sizes)}

    def _baseline(self) -> GaussianNB:
        is_labelled = _is_labelled(self.priors)
        return GaussianNB(
            priors=cast(Any, self.priors).sort_index() if is_labelled else self.priors
        )


def _observed_codes(values: Array, size: int, label: Any) -> tuple[Array, Indices]:
    """Return the mask of a categorical column's observed rows, and their codes."""
    observed = ~np.isnan(values)
    codes = values[observed].astype(np.float64)
    if ((codes < 0) | (codes >= size) | (codes != np.floor(codes))).any():
        raise ValueError(
            f"Column {label!r} is in n_categories, so it must hold the codes 0 to {size - 1}. "
            'Give an unknown category as NaN, with missing="skip".'
        )
    return observed, codes.astype(np.intp)


def _is_labelled(priors: Any) -> bool:
    return is_pandas_series(priors) and list(priors.keys()) != list(range(len(priors)))
