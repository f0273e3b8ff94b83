"""AdaBoost's two weak learners: the compiled stump search, and clones of any estimator."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import has_fit_parameter

from ..._base.errors import refuse_oversized
from ..._base.seeds import seeded_clone
from ..._base.types import Array, Floats, Indices, Mask
from ..._data.schema import known_identifiers
from ..._kernels.jit import kernel
from ..._kernels.stumps import RowStatistics, Stumps, StumpSearch, bin_columns
from .._boosting import MAX_BYTES, n_outputs
from .._label_parameters import against_the_rest
from .._members import identifier_columns
from .._sample import WeightedSample
from ._algorithm import Hypothesis, Round, Rule, initial_shares, min_error
from ._decision_trees import TreeFitter

# A weight that reached zero could never grow again. Raising one keeps the error bound true.
MIN_WEIGHT = 1e-150


class StumpLearner:
    """Fits stumps that make one split, and vote on every label on each side of it.

    Hedge's weights live in the search, which sums them by *channel*. With k labels, channel l
    holds the pairs of label l with y = 0, and channel k + l those with y = 1.
    """

    # Rows' worth of weight added to y = 0 and y = 1 on each side. It keeps the vote of a pure
    # side finite, and that of a small side modest.
    SMOOTHING_ROWS = 8.0
    # Beside two or more others, a class is rare if it has fewer rows than RARE_ROWS and than
    # RARE_SHARE of the average class. The usual smoothing would swamp it, so it gets almost none.
    RARE_ROWS, RARE_SHARE, RARE_SMOOTHING_ROWS = 2 * SMOOTHING_ROWS, 0.2, 1e-4
    # A side with fewer rows' worth of weight is no evidence, and both sides then vote alike.
    MIN_SIDE_ROWS = 0.01

    def __init__(
        self, X: Any, sample: WeightedSample, rule: Rule, unordered: list[int], n_jobs: int | None
    ) -> None:
        self.n_rows, self._rule = len(sample.rows), rule
        self._n_labels = n_outputs(sample.n_classes)
        columns = bin_columns(X, sample.rows, n_jobs)
        refuse_oversized(
            f"Sums for {columns.offsets[-1]} bins and {sample.n_classes} classes",
            16.0 * columns.offsets[-1] * self._n_labels,  # two float64 channels for each label
            MAX_BYTES,
            "Select fewer columns, or merge rare classes.",
        )
        self._row_weight = 1 / sample.weight.sum()
        sizes = sample.by_class(sample.weight)[-self._n_labels :]  # of two classes, the second
        self._rare = sizes < min(self.RARE_ROWS, self.RARE_SHARE * sizes.mean())
        smoothing_rows = np.where(self._rare, self.RARE_SMOOTHING_ROWS, self.SMOOTHING_ROWS)
        # The floor is well above the rounding error of the sums.
        self._smoothing = np.maximum(smoothing_rows * self._row_weight / self._n_labels, 1e-10)
        # A chi-squared statistic of 1 lowers the exponential loss by about half a row's weight.
        variance = float(np.sum(sample.share**2 / sample.copies)) / 2
        self._search = StumpSearch(
            columns,
            _initial_weights(sample),
            rule.criterion,
            self._smoothing.min(),
            n_jobs,
            unordered,
            variance,
        )

    def fit(self) -> Hypothesis:
        self._split = split = self._search.best_split()
        p, k = split.sums, self._n_labels  # p is the total weight by side and channel
        sums, gain = p, split.gain
        if min(p.sum(axis=1)) < self.MIN_SIDE_ROWS * self._row_weight:
            sums, gain = p + p[::-1], 0.0  # each side gets the sums of both
        votes = self._rule.stump_votes(sums[:, :k], sums[:, k:], self._smoothing, self._rare)
        stump = {
            "feature": split.feature,
            "threshold": split.threshold,
            "missing_right": split.missing_right,
            "categories": split.categories,
            "votes": votes.tolist(),
            "gain": gain,
        }
        margin = np.concatenate([-votes, votes], axis=1)
        error = float(np.where(votes > 0, p[:, :k], p[:, k:]).sum())
        return Hypothesis(stump, p, margin, error, has_optimal_votes=True)

    def reweight(self, factors: Floats) -> None:
        other_labels, own_label, channel, _ = self._search.statistics
        _scale_rows(other_labels, own_label, channel, self._split.side, factors)
        self._search.rescale(self._split, factors)

    def is_finished(self, h: Hypothesis, full_alpha: float, mean_vote: float) -> bool:
        return h.error == 0 or mean_vote < 1e-12  # perfect, or its votes are mere rounding


def _initial_weights(sample: WeightedSample) -> RowStatistics:
    """Return each row's first weights on the other labels and on its own, and its own channel."""
    share = np.maximum(sample.share, MIN_WEIGHT)
    labels = sample.labels.astype(np.uint32)
    if sample.n_classes == 2:
        return RowStatistics(np.empty((len(share), 0)), share, labels, 2)
    own, other = initial_shares(sample.n_classes)
    other_labels = np.outer(share, np.full(sample.n_classes, other))
    other_labels[np.arange(len(share)), labels] = 0
    return RowStatistics(other_labels, own * share, labels + sample.n_classes, 2 * sample.n_classes)


@kernel()
def _scale_rows(
    other_labels: Floats,
    own_label: Floats,
    channel: NDArray[np.uint32],
    side: NDArray[np.uint8],
    factors: Floats,
) -> None:
    """Multiply each weight of row i by ``factors[side[i], its channel]``, down to MIN_WEIGHT."""
    n_labels = other_labels.shape[1]
    for i in range(len(own_label)):
        own_label[i] = max(own_label[i] * factors[side[i], channel[i]], MIN_WEIGHT)
    if n_labels:
        for i in range(len(own_label)):
            row_side = side[i]
            for k in range(n_labels):
                other_labels[i, k] = max(other_labels[i, k] * factors[row_side, k], MIN_WEIGHT)
            other_labels[i, channel[i] - n_labels] = 0.0  # its own label is not another


def unit_votes(played: Round) -> tuple[dict[str, Any], float]:
    """Return a round's stump with votes of mean size 1/2, and the weight that restores them."""
    weight = 2 * played.mean_vote
    votes = np.multiply(played.model["votes"], played.alpha / weight if weight else 0.0)
    return played.model | {"votes": votes.tolist()}, weight


def weighted_stumps(stumps: Sequence[dict[str, Any]], alphas: Sequence[float]) -> Stumps:
    """Return stored stumps as arrays that the kernel can evaluate."""
    feature, threshold, missing_right, votes = (
        np.array([stump[key] for stump in stumps])
        for key in ("feature", "threshold", "missing_right", "votes")
    )
    categories = np.array([stump["categories"] for stump in stumps], dtype=np.uint64)
    return Stumps(
        feature, threshold, missing_right, categories, votes * np.asarray(alphas)[:, None, None]
    )


def clones_of(model: Any) -> list[Any]:
    """Return the fitted estimators of one round: one for two classes, else one for each class."""
    return model if isinstance(model, list) else [model]


class VoteReader(NamedTuple):
    """Says how to read a hypothesis h in [0, 1] from fitted estimators."""

    method: str
    positive: Any  # the prediction that stands for h = 1, or None if predictions are h itself

    @classmethod
    def of(cls, estimator: Any, classes: Array, rule: Rule) -> "VoteReader":
        """Return the reader for clones of this estimator."""
        is_soft = rule.uses_probabilities and hasattr(estimator, "predict_proba")
        # On two classes, a classifier learns the user's labels, which its parameters may name.
        positive = classes[1] if len(classes) == 2 and is_classifier(estimator) else None
        return cls("predict_proba" if is_soft else "predict", positive)

    def votes(self, model: Any, X: Any, table: Array | None) -> Floats:
        """Return h - 1/2, with a column for each label. ``table`` is the ``tree_table`` of X."""
        clones = clones_of(model)
        if table is not None:
            shares = np.stack([clone.tree_.predict(table) for clone in clones], axis=1)
            return (shares.argmax(axis=2) if self.method == "predict" else shares[..., 1]) - 0.5
        answers = [np.asarray(getattr(clone, self.method)(X)) for clone in clones]
        h = np.column_stack([answer.reshape(len(answer), -1)[:, -1] for answer in answers])
        if self.method == "predict" and self.positive is not None:
            h = h == self.positive
        if not np.isfinite(h).all():
            raise ValueError(f"{type(clones[0]).__name__}.{self.method} gave NaN or infinity.")
        return np.clip(h.astype(np.float64), 0, 1) - 0.5


class EstimatorLearner:
    """Fits one clone of an estimator for each label, to the weights of that label's pairs."""

    def __init__(
        self,
        X: Any,
        sample: WeightedSample,
        rule: Rule,
        estimator: Any,
        classes: Array,
        rng: np.random.Generator,
    ) -> None:
        self.n_rows, self._sample = len(sample.rows), sample
        self._X, self._identifiers = _safe_indexing(X, sample.rows), identifier_columns(X)
        self._estimator, self._classes, self._rng = estimator, classes, rng
        self._reader = VoteReader.of(estimator, classes, rule)
        self._trees = TreeFitter.of(estimator, self._X)
        labels = [1] if len(classes) == 2 else np.arange(len(classes))
        self._y = sample.labels[:, None] == labels
        shares = np.where(self._y, *initial_shares(len(classes)))
        self._p = np.maximum(shares * sample.share[:, None], MIN_WEIGHT)

    def fit(self) -> Hypothesis:
        with known_identifiers(self._identifiers):
            clones = [self._fit_clone(k) for k in range(self._y.shape[1])]
        model = clones if len(clones) > 1 else clones[0]
        votes = self._reader.votes(model, self._X, self._trees.table if self._trees else None)
        margin = np.where(self._y, votes, -votes)
        error = min(float(np.sum(self._p * (0.5 - margin))), 1.0)  # sum p |h - y|
        return Hypothesis(model, self._p, margin, error, has_optimal_votes=False)

    def reweight(self, factors: Floats) -> None:
        self._p = np.maximum(self._p * factors, MIN_WEIGHT)

    def is_finished(self, h: Hypothesis, full_alpha: float, mean_vote: float) -> bool:
        # An error of 1/2 - g lowers the loss by about 2 g^2, so this stops at an edge under a row.
        is_perfect = (np.sign(full_alpha) * h.margin > 0).all()
        fall_in_loss = 1 - float(np.sum(h.p * np.exp(-full_alpha * h.margin)))
        return is_perfect or fall_in_loss < min_error(self.n_rows) ** 2

    def _fit_clone(self, k: int) -> Any:
        sample, y, p = self._sample, self._y[:, k], self._p[:, k]
        p = np.maximum(p / p.sum(), np.finfo(np.float64).eps)
        # Weights that sum to the row count leave the estimator's own penalty its meaning.
        weight, learns_labels = p * sample.weight.sum(), self._reader.positive is not None
        target = self._classes[sample.labels] if learns_labels else y.astype(np.intp)
        if self._trees:
            return self._trees.fit(target, y, weight, self._rng)
        clone = seeded_clone(self._estimator, self._rng)
        if is_classifier(clone) and not learns_labels:
            clone = against_the_rest(clone, self._classes, k, sample.by_class(p))
        if has_fit_parameter(clone, "sample_weight"):
            return clone.fit(self._X, target, sample_weight=weight)
        drawn = np.concatenate([self._draw(p, y), self._draw(p, ~y)])
        self._rng.shuffle(drawn)
        return clone.fit(_safe_indexing(self._X, drawn), target[drawn])

    def _draw(self, p: Floats, part: Mask) -> Indices:
        """Draw one target's share of the rows by weight, and never none of them."""
        mass = p[part].sum()
        size = math.ceil(self._sample.n_draws * mass)
        return self._rng.choice(np.flatnonzero(part), size, p=p[part] / mass)
