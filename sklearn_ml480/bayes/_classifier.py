"""The BayesClassifier estimator."""

import copy
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, _safe_indexing, indexable
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from .._base.errors import refuse_oversized, warn
from .._base.estimator import atomic_fit, public
from .._base.progress import progress_bar
from .._base.sklearn_private import HasMethods
from .._base.types import Array, Floats, Indices, Mask
from .._data.columns import by_label
from .._data.encoding import MANY_LEVELS
from .._data.features import (
    CATEGORICAL_FEATURES,
    TableReader,
    inherit_input_tags,
    refuse_listed_categories,
)
from .._data.labels import encode_labels
from .._data.validation import check_array, check_query, exact_labels, refuse_lazy, validate_data
from .._data.weights import check_weights
from ._categorical import label_probabilities, log_likelihoods
from ._gaussian import GaussianDensity, fit_quietly, fit_with_gaps, log_densities, regularise
from ._moments import MEMORY_LIMIT
from ._normal import present_moments


@public
class BayesClassifier(ClassifierMixin, MetaEstimatorMixin, TableReader):
    r"""Bayes' rule over one density for each class.

    With :math:`p_c` the ``estimator`` fitted to the rows of class :math:`c`, and :math:`\pi_c` its
    entry in ``priors``, it predicts the class with the highest

    .. math::

        P(c \mid x) = \frac{\pi_c \, p_c(x)}{\sum_k \pi_k \, p_k(x)}.

    Parameters
    ----------
    estimator : density estimator, default=None
        Anything whose ``score_samples`` is a log-density, such as ``GMMEM``, ``FlowDensity`` or
        ``KernelDensity``, or a search over one. It gets X untouched. The default is a normal for
        the numbers and times, which gives quadratic discriminant analysis, times a probability for
        each category's label. Missing cells are integrated out. If a class's covariance is
        singular, all are shrunk toward the pooled one, as far as leave-one-out accuracy asks.
    priors : array-like of shape (n_classes,) or dict, default=None
        The probability of each class: by label in a dict or a Series, and otherwise in sorted
        order. By default, its share of the rows.
    categorical_features : array-like, "from_dtype" or None, default="from_dtype"
        Columns that are categories, by name, position or mask. See :doc:`/guide/tables`.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels. A class whose rows all have zero weight is left out.
    priors_ : ndarray of shape (n_classes,)
        Their probabilities.
    estimators_ : list of estimators
        Their fitted densities. The default's are of the numbers and times alone, if there are any.
    label_probabilities_ : dict
        With the default density, ``[column][label]`` is that label's probability in each class.
    n_features_in_ : int
        Columns seen in ``fit``.
    feature_names_in_ : ndarray of str
        Their names, if X had string names.

    See Also
    --------
    GaussianDensity : The default density.
    GMMEM : A mixture, for classes with several modes.

    References
    ----------
    - Friedman (1989), *Regularized discriminant analysis*, Journal of the American Statistical
      Association 84(405).

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_ml480 import BayesClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> BayesClassifier().fit(X, y).score(X, y)
    0.98
    """

    _parameter_constraints = {
        "estimator": [HasMethods(["fit", "score_samples"]), None],
        "priors": ["array-like", dict, None],
        "verbose": ["verbose"],
        **CATEGORICAL_FEATURES,
    }
    _max_levels = MANY_LEVELS

    def __init__(
        self,
        estimator: Any = None,
        *,
        priors: Any = None,
        categorical_features: Any = "from_dtype",
        verbose: bool = False,
    ) -> None:
        self.estimator = estimator
        self.priors = priors
        self.categorical_features = categorical_features
        self.verbose = verbose

    @atomic_fit
    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit a density to each class. Weights count rows, and the density must take them."""
        refuse_lazy(self, X, y)
        self._check_density(weighted=sample_weight is not None)
        X, labels = indexable(X, validate_data(self, y=exact_labels(y)))
        validate_data(self, X, skip_check_array=True)
        classes, codes = encode_labels(labels)
        weight = check_weights(sample_weight, labels)
        totals = np.bincount(codes, weight).astype(np.float64)
        self.classes_ = classes[totals > 0]
        self.priors_ = self._check_priors(totals[totals > 0])
        codes = np.searchsorted(np.flatnonzero(totals), codes)
        self._constant = np.empty(0, dtype=np.intp)
        self._tables: list[Floats] | None = None
        if self.estimator is None:
            self._fit_default(X, codes, weight)
        elif type(self.estimator) is GaussianDensity:
            self._fit_normals(X, codes, weight)
        else:
            self._fit_given(X, codes, weight, is_weighted=sample_weight is not None)
        return self

    @property
    def label_probabilities_(self) -> dict[Any, dict[Any, Floats]]:
        """Each label's probability in each class, by column. Pooled labels have their pool's."""
        check_is_fitted(self)
        categories = [feature for feature in self._features or [] if feature.n_levels]
        return {
            feature.name: {label: table[code] for label, code in feature.codes.items()}
            for feature, table in zip(categories, self._tables or [], strict=True)
        }

    def predict_joint_log_proba(self, X: Any) -> Floats:
        """Return the log of each class's prior times its density."""
        check_is_fitted(self)
        refuse_lazy(self, X)
        if self._tables is not None:
            densities = self._default_log_densities(self._read_query(X), self._tables)
        elif len(self._constant):
            X = check_query(self.estimators_[0], X)
            densities = log_densities(self.estimators_, X, self._constant)
        else:
            densities = np.column_stack([each.score_samples(X) for each in self.estimators_])
        return densities + self._log_priors

    def predict_log_proba(self, X: Any) -> Floats:
        """Return the log of ``predict_proba``."""
        joint = self.predict_joint_log_proba(X)
        if (outside := np.isneginf(joint).all(axis=1)).any():
            warn(f"{outside.sum()} row(s) have zero density in every class, and get the priors.")
            joint[outside] = self._log_priors
        return log_softmax(joint, axis=1)

    def predict_proba(self, X: Any) -> Floats:
        """Return the posterior probability of each class."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> Array:
        """Return the most probable class."""
        best = self.predict_log_proba(X).argmax(axis=1)
        return self.classes_[best]

    def _for_each_class(
        self, fit: Callable[[Indices], Any], codes: Indices, weight: Floats
    ) -> list[Any]:
        """Return what ``fit`` makes of the rows of each class."""
        results, name = [], type(self).__name__
        with progress_bar(self.classes_, label=name, verbose=self.verbose, unit="class") as bar:
            for code, label in enumerate(bar):
                rows = np.flatnonzero((codes == code) & (weight > 0))
                try:
                    results.append(fit(rows))
                except ValueError as error:
                    error.add_note(f"While fitting class {label}, of {len(rows)} rows.")
                    raise
        return results

    def _fit_given(self, X: Any, codes: Indices, weight: Floats, is_weighted: bool) -> None:
        def fit(rows: Indices) -> Any:
            params = {"sample_weight": weight[rows]} if is_weighted else {}
            return clone(self.estimator).fit(_safe_indexing(X, rows), **params)

        with ExitStack() as stack:
            for part in self._parts:
                if isinstance(part, TableReader):
                    template = clone(part)
                    coded = stack.enter_context(template._as_template(X, codes, weight))
                    self._refuse_empty_columns(np.isnan(coded), codes, weight)
            self.estimators_ = self._for_each_class(fit, codes, weight)

    def _refuse_empty_columns(self, missing: Mask, codes: Indices, weight: Floats) -> None:
        for code, label in enumerate(self.classes_):
            if (empty := missing[(codes == code) & (weight > 0)].all(axis=0)).any():
                raise ValueError(
                    f"Column {self._column_names()[empty.argmax()]!r} has no value in class "
                    f"{label}, so that class has no density for it. Drop or fill the column."
                )

    def _fit_normals(self, X: Any, codes: Indices, weight: Floats) -> None:
        blank = clone(self._density)
        blank._validate_params()

        def fit(rows: Indices) -> GaussianDensity:
            own = X.take(rows, axis=0) if type(X) is np.ndarray else _safe_indexing(X, rows)
            return fit_quietly(copy.copy(blank), own, weight[rows])

        self.estimators_ = self._for_each_class(fit, codes, weight)
        self._constant = regularise(self.estimators_, X, codes, weight)

    def _fit_default(self, X: Any, codes: Indices, weight: Floats) -> None:
        coded, n_levels = self._read_table(X, sample_weight=weight), self._n_levels
        n_bytes = 8 * int(n_levels.sum()) * len(self.classes_)
        refuse_oversized("The labels' probabilities", n_bytes, MEMORY_LIMIT, "Merge rare classes.")
        kept = weight > 0
        self._tables = [
            label_probabilities(coded[kept, j], n_levels[j], codes[kept], weight[kept])
            for j in np.flatnonzero(n_levels)
        ]
        numbers = self._numbers(coded)
        if not numbers.size:
            self.estimators_ = []
        elif not np.isnan(numbers.min()):
            # Given the frame itself, the normals keep its column names.
            self._fit_normals(numbers if self._features else X, codes, weight)
        else:
            numbers, codes, weight = numbers[kept].astype(np.float64), codes[kept], weight[kept]
            overall = np.nan_to_num(present_moments(numbers, weight))

            def fit(rows: Indices) -> GaussianDensity:
                density, numbers[rows] = fit_with_gaps(numbers[rows], weight[rows], overall)
                return density

            self.estimators_ = self._for_each_class(fit, codes, weight)
            self._constant = regularise(self.estimators_, numbers, codes, weight)

    def _numbers(self, coded: Array) -> Array:
        return coded[:, self._is_used & (self._n_levels == 0)] if self._features else coded

    def _default_log_densities(self, coded: Array, tables: list[Floats]) -> Floats:
        columns = zip(np.flatnonzero(self._n_levels), tables, strict=True)
        total: Any = sum(log_likelihoods(coded[:, j], table) for j, table in columns)
        if self.estimators_:
            total += log_densities(self.estimators_, self._numbers(coded), self._constant)
        return total

    @property
    def _density(self) -> Any:
        return GaussianDensity() if self.estimator is None else self.estimator

    @property
    def _parts(self) -> list[Any]:
        """The density and its parameters, among which is any density that it wraps."""
        return [self._density, *self._density.get_params().values()]

    @property
    def _log_priors(self) -> Floats:
        with np.errstate(divide="ignore"):
            return np.log(self.priors_)

    def _check_density(self, weighted: bool) -> None:
        if self.estimator is not None:
            refuse_listed_categories(self)
        if any(isinstance(part, Pipeline) and len(part) > 1 for part in self._parts):
            raise ValueError(
                "A pipeline fitted to each class would put each density in different units. "
                "Put the transformers in front of BayesClassifier."
            )
        if weighted and not has_fit_parameter(self._density, "sample_weight"):
            raise ValueError(f"{type(self._density).__name__}.fit takes no sample_weight.")

    def _check_priors(self, totals: Floats) -> Floats:
        if self.priors is None:
            return totals / totals.sum()
        given = by_label(self.priors, self.classes_.tolist(), "priors")
        priors = check_array(given, ensure_2d=False, dtype=np.float64, input_name="priors")
        if priors.shape != totals.shape or priors.min() < 0 or not np.isclose(priors.sum(), 1):
            raise ValueError(
                f"priors must be {len(totals)} probabilities that sum to 1, one for each class."
            )
        return priors / priors.sum()

    def _baseline(self) -> BaseEstimator:
        labels = sorted(self.priors.keys()) if hasattr(self.priors, "keys") else None
        return QuadraticDiscriminantAnalysis(priors=by_label(self.priors, labels, "priors"))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if self.estimator is not None:
            inherit_input_tags(tags, [self.estimator])
        return tags
