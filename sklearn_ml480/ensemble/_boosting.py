"""What the boosters share: input checks, early stopping, and classes from scores."""

from collections.abc import Callable, Iterator
from itertools import islice
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags, get_tags

from .._base.affine import one_per_class
from .._base.progress import progress_bar
from .._base.seeds import Seed
from .._base.sklearn_private import HasMethods, Interval
from .._base.types import Array, Floats
from .._data.features import CATEGORICAL_FEATURES, TableReader
from .._data.frames import holds_only_numbers
from .._data.validation import FLOATS, check_array, refuse_lazy
from .._kernels.stumps import MAX_SET_LEVELS
from .._kernels.threads import N_JOBS_CONSTRAINT
from ._members import MemberSequence, check_member_input, check_targets
from ._sample import WeightedSample
from ._target_statistics import (
    Statistic,
    class_targets,
    ordered_statistics,
    unexplained,
    with_statistics,
)

Round = TypeVar("Round")

# The most memory that a booster's weights, scores or histograms may each take.
MAX_BYTES = 4 * 2**30
# Stumps convert one column at a time, so integers such as pixels need no copy as floats.
NATIVE_DTYPES = [*FLOATS, np.int64, np.int32, np.int16, np.int8, np.uint16, np.uint8, np.bool_]
TREE_INPUT: dict[str, Any] = {"accept_sparse": "csr", "dtype": NATIVE_DTYPES}

STOPPING_CONSTRAINTS: dict[str, list[Any]] = {
    "early_stopping": ["boolean"],
    "validation_fraction": [Interval(Real, 0, 1, closed="neither")],
    "n_iter_no_change": [Interval(Integral, 1, None, closed="left")],
    "tol": [Interval(Real, 0, None, closed="left")],
}


class Booster(MemberSequence, TableReader):
    """Reads a table for the built-in stumps and trees, or hands it to the user's ``estimator``."""

    _parameter_constraints: dict[str, list[Any]] = {
        "estimator": [HasMethods(["fit", "predict"]), None],
        "n_estimators": [Interval(Integral, 1, None, closed="left")],
        **CATEGORICAL_FEATURES,
        "n_jobs": N_JOBS_CONSTRAINT,
        "random_state": ["random_state"],
        "verbose": ["verbose"],
    }
    _max_levels = 2**24  # a target statistic takes one number for each level

    estimator: Any
    n_jobs: int | None
    random_state: Seed
    verbose: bool
    target_statistics_: list[Statistic]

    def _read_fit(self, X: Any, y: Any, sample_weight: Any, reset: bool = True) -> tuple[Any, Any]:
        """Return X as the weak learner takes it, and y."""
        refuse_lazy(self, X, y)
        if self.estimator is None:
            # No tree splits on an empty column, so a table of numbers needs no schema for one.
            options = {"reset": reset, "streaming": holds_only_numbers(X), **TREE_INPUT}
            return self._read_table(X, y, sample_weight=sample_weight, **options)
        if get_tags(self.estimator).input_tags.pairwise:
            raise ValueError(
                "Boosting reorders and selects the rows of X, so the estimator cannot take a "
                "precomputed kernel or distance matrix. Give it the features instead."
            )
        if self.categorical_features is not None and not isinstance(self.categorical_features, str):
            raise ValueError(
                "categorical_features is for the built-in trees. An estimator gets X as it is, "
                "so tell the estimator which columns are categories."
            )
        X = check_member_input(self, X, reset=reset)
        return X, check_targets(self, X, y)

    def _read_rows(self, X: Any, for_trees: bool) -> Any:
        """Return X as the fitted members take it."""
        if for_trees:
            return with_statistics(self._read_query(X, **TREE_INPUT), self.target_statistics_)
        return check_member_input(self, X, reset=False)

    @property
    def _unordered_levels(self) -> dict[int, int]:
        """The number of levels in each column that is a category without an order."""
        features = enumerate(self._features or [])
        return {j: each.n_levels for j, each in features if each.n_levels > 2 and not each.ordered}

    @property
    def _set_columns(self) -> list[int]:
        """The categories that have few enough levels for a search over their sets."""
        return [j for j, k in self._unordered_levels.items() if k <= MAX_SET_LEVELS]

    def _add_statistics(
        self, X: Any, y: Array, sample: WeightedSample
    ) -> tuple[Any, Array, WeightedSample]:
        """Return the training data, with target statistics for the categories of many levels."""
        self.target_statistics_ = []
        n_levels = {j: k for j, k in self._unordered_levels.items() if k > MAX_SET_LEVELS}
        if not n_levels:
            return X, y, sample
        sample, rng = sample.unmerged(), np.random.default_rng(0)
        X, y = X[sample.rows], y[sample.rows]
        # RankBoost's y holds a query before each row's relevance.
        is_real = sample.n_classes == 1
        targets = y.reshape(len(y), -1)[:, -1:] if is_real else class_targets(sample, rng)
        others = X.copy()
        others[:, list(n_levels)] = 0
        targets = np.column_stack(
            [targets, unexplained(others, targets, sample, self._set_columns)]
        )
        self.target_statistics_, columns = ordered_statistics(X, n_levels, targets, sample, rng)
        return np.column_stack([others, *columns]), y, sample._replace(rows=np.arange(len(y)))

    def _by_column(self, gains: Array) -> Floats:
        """Return the shares of the user's columns, each with its statistics' gains added."""
        columns = [*range(self.n_features_in_), *(s["column"] for s in self.target_statistics_)]
        return np.bincount(columns, gains) / (gains.sum() or 1.0)

    def _shares_of_gain(self, features: Array, gains: Floats) -> Floats:
        """Return each of the user's columns' share of the gains of some splits."""
        n_columns = self.n_features_in_ + len(self.target_statistics_)
        return self._by_column(np.bincount(features, gains, n_columns))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inner = None if self.estimator is None else get_tags(self.estimator).input_tags
        for name in ("allow_nan", "sparse", "string", "categorical"):
            setattr(tags.input_tags, name, inner is None or getattr(inner, name))
        return tags


def real_targets(y: Array) -> Floats:
    """Return a regressor's y as finite floats whose squares can be summed."""
    y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
    largest = np.abs(y).max()
    if largest and not 1e-100 < largest < 1e100:
        raise ValueError(f"The largest |y| is {largest:.3g}. Rescale y to within 1e-100 to 1e100.")
    return y


def limit_rounds(
    rounds: Iterator[Round], n_rounds: int, label: str, verbose: bool | int
) -> Iterator[Round]:
    """Yield at most ``n_rounds`` rounds, showing progress."""
    with progress_bar(
        islice(rounds, n_rounds), label=label, verbose=verbose, total=n_rounds
    ) as bar:
        yield from bar


def stop_early(
    rounds: Iterator[Round],
    held_out_loss: Callable[[Round], float],
    patience: int,
    min_fall: Callable[[float], float],
) -> tuple[list[Round], Floats]:
    """Return the rounds up to the one of least held-out loss, and the loss after every round run.

    ``held_out_loss`` is given each round in turn. Boosting stops after ``patience`` rounds with no
    progress, which is a fall of more than ``min_fall(loss)`` from the loss at the last progress.
    """
    played, losses = [], []
    to_beat, n_stalled = np.inf, 0
    for latest in rounds:
        loss = held_out_loss(latest)
        played.append(latest)
        losses.append(np.inf if np.isnan(loss) else loss)  # argmin would pick a NaN
        n_stalled += 1
        if loss < to_beat:
            to_beat, n_stalled = loss - min_fall(loss), 0
        if n_stalled == patience:
            break
    return played[: int(np.argmin(losses)) + 1], np.array(losses)


def n_outputs(n_classes: int) -> int:
    """Return the number of scores for a row. Two classes share one."""
    return 1 if n_classes == 2 else n_classes


def _decision(scores: Floats) -> Floats:
    """Return scores in the shape of ``decision_function``: flat, where two classes share one."""
    return scores[:, 0] if scores.shape[1] == 1 else scores


class ScoreClassifier(ClassifierMixin):
    """Predicts the class with the highest score."""

    classes_: Array
    _scores: Callable[[Any], Floats]  # of shape (n_rows, n_outputs)
    _staged_scores: Callable[[Any], Iterator[Floats]]

    def _labels(self, scores: Floats) -> Array:
        return self.classes_[one_per_class(scores).argmax(axis=1)]

    def decision_function(self, X: Any) -> Floats:
        """Return the scores F, to which every round has added.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        scores : ndarray of shape (n_samples,) or (n_samples, n_classes)
            For two classes, one score that is positive where ``classes_[1]`` wins.
        """
        return _decision(self._scores(X))

    def predict(self, X: Any) -> Array:
        """Return the class with the highest score.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        y : ndarray of shape (n_samples,)
            Labels from ``classes_``.
        """
        return self._labels(self._scores(X))

    def staged_decision_function(self, X: Any) -> Iterator[Floats]:
        """Yield ``decision_function`` after each round.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        Yields
        ------
        scores : ndarray of shape (n_samples,) or (n_samples, n_classes)
            The scores so far.
        """
        yield from map(_decision, self._staged_scores(X))

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """Yield ``predict`` after each round.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        Yields
        ------
        y : ndarray of shape (n_samples,)
            The labels so far.
        """
        yield from map(self._labels, self._staged_scores(X))
