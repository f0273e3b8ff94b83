"""The private boosting classifier."""

from dataclasses import replace
from fractions import Fraction
from random import Random
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax
from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from .._base.estimator import atomic_fit, public
from .._base.seeds import Seed
from .._base.types import Floats, Indices
from .._data.frames import Column
from ._additive import boost
from ._binning import (
    Bins,
    bunched_off_centre,
    cells_of,
    label_threshold,
    private_bins,
    private_labels,
    public_grid,
)
from ._bounds_search import search_bounds
from ._budget import PrivacyBudget, as_written
from ._classifier import PrivateClassifier
from ._column_selection import select_columns
from ._counts import noise_deviation, private_class_counts, shrunk_shares
from ._mechanisms import Mechanism, calibrate_gdp

# Shares of the privacy cost: for the class counts, for finding undeclared bounds and labels, and of
# what remains, for the bins.
CLASS_SHARE, SEARCH_SHARE, BIN_SHARE = Fraction(1, 40), Fraction(2, 5), Fraction(1, 8)
# The search needs this many rows, divided by its epsilon, to bound a column.
ROWS_TO_BOUND = 100
# A step takes time in proportion to classes x bins^3.
MAX_BINS, MAX_CLASS_BINS = 255, 4096
SEARCH_ADVICE = "Pass bounds that you know without looking at the data, or raise epsilon."


class Limits(NamedTuple):
    """A column's bounds, NaN if it is left out, and the centre from which a search found them."""

    low: float
    high: float
    centre: float = np.nan


@public
class DPBoostClassifier(PrivateClassifier):
    r"""Differentially private additive boosting, for a raw table with a public schema.

    .. math::
        p(c \mid x) \propto \exp\Big(b_c + \sum_j f_{jc}(x_j)\Big)

    :math:`b` is ``intercept_``, and each :math:`f_j` (``effects_``) is a step function of one
    column. A round adds up, in each of one column's bins, the residuals

    .. math::
        r_i = \frac{e_{y_i} - p(x_i)}{\max_c \lVert e_c - p(x_i) \rVert},

    whose norm is at most 1. It adds noise to the sums and takes a Newton step, which is smoothed
    and shrunk as far as the noise calls for. The bins and the number of rounds follow from
    ``epsilon`` and the table's size, so there is nothing to tune. Predictions cost nothing.

    Parameters
    ----------
    epsilon : float, default=1.0
        The privacy loss of one fit.
    delta : float, default=1e-6
        Keep it well below 1 / rows. Zero gives pure privacy, with Laplace noise, and needs several
        times the rows for the same accuracy.
    bounds : tuple or dict, default=None
        Public bounds of the numeric and time columns, as in :class:`DPMean`. Values beyond them
        fall in the outermost bins. None finds them privately. If the rows are too few for that, it
        first picks the columns that best separate the classes, warns, and leaves out the others.
    categories : dict, default=None
        ``{column: labels}``, the public labels of the categorical columns. Any other label counts
        as missing. A frame's text or categorical column that is in neither dict gets the labels
        that a private count shows to be common, which needs ``delta`` above 0.
    classes : array-like, default=None
        The public list of labels. None reads them from y and warns, and refuses a rare one, as
        :class:`DPNaiveBayes` does.
    budget : PrivacyBudget, default=None
        The ledger that each fit charges before it draws noise. It needs a ``delta`` too.
    random_state : int or RandomState, default=None
        For tests only, and warns: seeded noise can be cancelled.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    intercept_ : ndarray of shape (n_scores,)
        The score of each class. With two classes there is one score, the second's log-odds.
    effects_ : list of ndarray of shape (n_bins + 1, n_scores)
        For each column, what each bin or category adds to the scores, and last what a missing
        value adds. They average to zero over the rows, and over the classes if there are several
        scores.
    bin_edges_ : list of ndarray of shape (n_bins + 1,)
        The edges of each numeric column's bins, with times in seconds. A bin includes its upper
        edge. None for a categorical column, and NaN for one left out.
    categories_ : list of list
        The labels of each categorical column, declared or found. None for a numeric one.
    bin_counts_ : list of ndarray of shape (n_bins + 1,)
        The noisy number of rows behind each row of ``effects_``, at least 0.
    feature_importances_ : ndarray of shape (n_features,)
        Each column's mean absolute effect, as a share of their sum.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names, if X had string names.

    See Also
    --------
    EffectsDisplay : Plots each column's effect.
    DPNaiveBayes : Needs fewer rows, and stops at a lower accuracy.
    sklearn.ensemble.HistGradientBoostingClassifier : Boosting with no privacy.

    References
    ----------
    - Nori et al. (2021), *Accuracy, Interpretability, and Differential Privacy via Explainable
      Boosting*.
    - Dong, Roth and Su (2019), *Gaussian Differential Privacy*.
    - Canonne, Kamath and Steinke (2020), *The Discrete Gaussian for Differential Privacy*.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn_ml480 import DPBoostClassifier
    >>> X = pd.DataFrame({"age": [25, 60, 25, 60], "job": ["cook", "cook", "pilot", None]})
    >>> y = pd.Series(["no", "yes", "yes", "yes"])
    >>> model = DPBoostClassifier(
    ...     bounds={"age": (18, 90)}, categories={"job": ["cook", "pilot"]}, classes=["no", "yes"]
    ... ).fit(pd.concat([X] * 2000), pd.concat([y] * 2000))
    >>> model.predict(X).tolist()
    ['no', 'yes', 'yes', 'yes']
    """

    def __init__(
        self,
        epsilon: float = 1.0,
        *,
        delta: float = 1e-6,
        bounds: Any = None,
        categories: dict[Any, Any] | None = None,
        classes: ArrayLike | None = None,
        budget: PrivacyBudget | None = None,
        random_state: Seed = None,
    ) -> None:
        self.epsilon = epsilon
        self.delta = delta
        self.bounds = bounds
        self.categories = categories
        self.classes = classes
        self.budget = budget
        self.random_state = random_state

    @atomic_fit
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Release the model, at a cost of ``epsilon`` and ``delta``.

        X has one row for each person, and any cell may be missing.
        """
        table, coded, y = self._read_table(X, y, find_labels=self.delta > 0)
        self.classes_, y = self._read_classes(y)
        if len(self.classes_) < 2:
            raise ValueError("There is only one class. Declare at least two with classes=[...].")
        numeric = np.flatnonzero([feature.kind != "category" for feature in self._features])
        bounds = self._coded_bounds(X, numeric)
        undeclared = {
            j: table.labels(j)
            for j, feature in enumerate(self._features)
            if feature.kind == "category" and not feature.levels
        }
        # Finding labels takes half of delta.
        delta = as_written(self.delta) / (2 if undeclared else 1)
        whole = calibrate_gdp(as_written(self.epsilon), delta)
        rng = self._begin_release()

        for_classes = whole.share(CLASS_SHARE)
        counts = private_class_counts(y, len(self.classes_), for_classes, rng)
        priors = shrunk_shares(counts, for_classes)

        # A column that needs no search passes its share on to the boosting.
        per_search = whole.share(SEARCH_SHARE / coded.shape[1])
        rest = whole.share(1 - CLASS_SHARE - SEARCH_SHARE)
        rest += per_search.share(Fraction(coded.shape[1] - len(numeric) - len(undeclared)))
        if undeclared:
            self._find_labels(undeclared, per_search, delta / len(undeclared), rng)
            coded = table.encode(self._features)
        for_bounds = per_search.share(Fraction(len(numeric)))
        limits = {} if bounds is None else _by_column(numeric, *bounds)
        if bounds is None and len(numeric):
            limits, for_bounds = self._find_bounds(coded, numeric, y, priors, for_bounds, rng)
        self._fit_effects(coded, y, limits, priors, rest + for_bounds, rng)
        return self

    def decision_function(self, X: ArrayLike) -> Floats:
        """Return the intercept plus each column's effect.

        That is the log-odds of the second of two classes, or else a column of scores for each.
        """
        coded = self._read_query(X)
        scores = np.tile(self.intercept_, (len(coded), 1))
        for values, edges, effects in zip(coded.T, self.bin_edges_, self.effects_, strict=True):
            scores += effects[
                cells_of(values, None if edges is None else edges[1:-1], len(effects))
            ]
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def predict_log_proba(self, X: ArrayLike) -> Floats:
        """Return the log-probability of each class, in the order of ``classes_``."""
        scores = self.decision_function(X)
        return log_softmax(np.c_[0 * scores, scores] if scores.ndim == 1 else scores, axis=1)

    @property
    def categories_(self) -> list[list[Any] | None]:
        """The labels of each categorical column, and None for a numeric one."""
        pairs = zip(self._features, self.bin_edges_, strict=True)
        return [list(feature.levels) if edges is None else None for feature, edges in pairs]

    @property
    def feature_importances_(self) -> Floats:
        """Each column's mean absolute effect, as a share of their sum."""
        pairs = zip(self.effects_, self.bin_counts_, strict=True)
        sizes = np.array([_row_mean(np.abs(effects), counts).mean() for effects, counts in pairs])
        return sizes / (sizes.sum() or 1)

    def _find_labels(
        self, columns: dict[int, Column], mechanism: Mechanism, delta: Fraction, rng: Random
    ) -> None:
        """Put each column's common labels in the schema, at this cost and delta for each."""
        features, is_empty = self._features.copy(), np.zeros(self.n_features_in_, dtype=bool)
        threshold = label_threshold(mechanism, self.epsilon, delta)
        for j, column in columns.items():
            levels = private_labels(column, threshold, mechanism, rng)
            features[j] = replace(
                features[j], levels=levels, kind="category" if levels else "empty"
            )
            is_empty[j] = not levels
        self._keep_schema(features)
        self._warn_of(
            f"found no label in over about {threshold:.0f} rows, and left out {{}}.",
            is_empty,
            [feature.name for feature in features],
            advice="Declare their labels in categories, or if they are numbers, their bounds.",
        )

    def _find_bounds(
        self,
        coded: Floats,
        numeric: Indices,
        y: Indices,
        priors: Floats,
        mechanism: Mechanism,
        rng: Random,
    ) -> tuple[dict[int, Limits], Mechanism]:
        """Return each numeric column's limits, and the cost left unspent."""
        used, each = select_columns(coded, numeric, y, priors, mechanism, rng, ROWS_TO_BOUND)
        search = search_bounds(coded, numeric[used], each, rng)
        ends, unfound = np.full((3, len(numeric)), np.nan), np.zeros_like(used)
        ends[:, used] = [*search.bounds, np.where(search.found, search.centres, np.nan)]
        unfound[used] = ~search.found
        names = [self._features[j].name for j in numeric]
        self._warn_of(
            "had too few rows to bound every column, and left out {}.", ~used, names, SEARCH_ADVICE
        )
        self._warn_of(
            "could not find the spread of {}, and took it as 1.", unfound, names, SEARCH_ADVICE
        )
        return _by_column(numeric, *ends), search.unspent.share(Fraction(int(used.sum())))

    def _fit_effects(
        self,
        coded: Floats,
        y: Indices,
        limits: dict[int, Limits],
        priors: Floats,
        mechanism: Mechanism,
        rng: Random,
    ) -> None:
        """Bin the columns that are in use, boost them, and store the centred effects."""
        log_priors = np.log(priors)
        self.intercept_ = (
            np.diff(log_priors) if len(priors) == 2 else log_priors - log_priors.mean()
        )
        # A column that is left out keeps these.
        is_numeric = [j in limits for j in range(coded.shape[1])]
        self.bin_edges_ = [np.full(2, np.nan) if numeric else None for numeric in is_numeric]
        self.effects_ = [np.zeros((1 + numeric, len(self.intercept_))) for numeric in is_numeric]
        self.bin_counts_ = [np.zeros(1 + numeric) for numeric in is_numeric]
        used = [
            j
            for j, feature in enumerate(self._features)
            if feature.levels or (j in limits and not np.isnan(limits[j].low))
        ]
        if not used:
            return
        per_column = mechanism.share(BIN_SHARE / len(used))
        binned = [self._bin(j, coded[:, j], limits.get(j), per_column, rng) for j in used]
        codes, bins = map(list, zip(*binned, strict=True))
        effects = boost(codes, bins, y, self.intercept_, mechanism.share(1 - BIN_SHARE), rng)
        for j, each, values in zip(used, bins, effects, strict=True):
            values = values.T if each.is_ordered else values.T[each.of_cell]
            if len(priors) > 2:  # what all classes share is noise, and changes no probability
                values = values - values.mean(axis=1, keepdims=True)
            level = _row_mean(values, self.bin_counts_[j])
            self.effects_[j], self.intercept_ = values - level, self.intercept_ + level
        by_column = dict(zip(used, bins, strict=True))
        self._check_schema(by_column, limits, len(y), noise_deviation(per_column))

    def _bin(
        self, j: int, values: Floats, limits: Limits | None, mechanism: Mechanism, rng: Random
    ) -> tuple[Any, Bins]:
        """Store a column's edges and counts. Return each row's bin, and the bins."""
        max_bins = int(np.clip(MAX_CLASS_BINS // len(self.classes_), 4, MAX_BINS))
        grid, n_cells = None, self._features[j].n_levels + 1
        if limits is not None:
            signal_to_noise = len(values) / noise_deviation(mechanism)
            grid = public_grid(limits.low, limits.high, signal_to_noise, limits.centre)
            n_cells = len(grid) + 2
        cells = cells_of(values, grid, n_cells)
        bins = private_bins(cells, n_cells, grid is not None, max_bins, mechanism, rng)
        self.bin_counts_[j] = np.maximum(bins.counts, 0)
        if limits is not None and grid is not None:
            self.bin_edges_[j] = np.r_[grid[0], grid[np.diff(bins.of_cell[:-1]) > 0], grid[-1]]
            self.bin_counts_[j] = np.maximum(np.bincount(bins.of_cell, bins.counts), 0)
        return bins.of_cell.astype(np.uint16)[cells], bins

    def _check_schema(
        self, bins: dict[int, Bins], limits: dict[int, Limits], n_rows: int, noise: float
    ) -> None:
        """Warn, by the noisy counts, of a schema that misses the data. Note the unknown labels."""
        features, (outside, unknown) = self._features, np.zeros((2, self.n_features_in_))
        bunched = np.zeros(self.n_features_in_, dtype=bool)
        for j, each in bins.items():
            if each.is_ordered:
                outside[j] = each.counts[0] + each.counts[-2]
                low, high, centre = limits[j]
                if not np.isnan(centre):
                    grid = public_grid(low, high, n_rows / noise, centre)
                    bunched[j] = bunched_off_centre(each.counts, grid, centre, noise)
            else:
                unknown[j] = each.counts[-1]
        names, surely_most = [feature.name for feature in features], n_rows / 2 + 5 * noise
        self._warn_of(
            "could not centre its bounds on {}. Their bins may be too wide to part the rows.",
            bunched,
            names,
            SEARCH_ADVICE,
        )
        self._warn_of(
            "found most rows beyond the bounds of {}.",
            outside > surely_most,
            names,
            advice="Give bounds in the column's own unit.",
        )
        self._warn_of(
            "found a known label in hardly any row of {}.",
            unknown > max(0.9 * n_rows, surely_most),
            names,
            advice="Check the spelling and the type of the labels in categories.",
        )
        # A later table is refused as misspelt only if it has far more unknown labels than this.
        shares = np.minimum((unknown + 3 * noise) / n_rows, 1).tolist()
        self._keep_schema(
            [replace(f, unseen_share=s) for f, s in zip(features, shares, strict=True)]
        )

    def _baseline(self) -> BaseEstimator:
        from sklearn.ensemble import HistGradientBoostingClassifier

        return HistGradientBoostingClassifier(random_state=self.random_state)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


def _row_mean(effects: Floats, counts: Floats) -> Floats:
    return np.average(effects, axis=0, weights=counts + 1e-9)


def _by_column(columns: Indices, *fields: Floats) -> dict[int, Limits]:
    return dict(zip(columns.tolist(), map(Limits, *fields), strict=True))
