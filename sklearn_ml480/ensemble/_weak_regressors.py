"""The weak regressors of gradient boosting and AdaBoost.R2: our own trees, or any estimator.

A *member* is what a fitted booster stores of one weak regressor.
"""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from numbers import Integral, Real
from typing import Any, NamedTuple, Protocol

import numpy as np
from numba import uintp
from sklearn.base import is_classifier
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from .._base.seeds import seeded_clone
from .._base.sklearn_private import Interval
from .._base.types import Array, Floats, Indices
from .._base.wrappers import flatten
from .._data.schema import known_identifiers
from .._kernels.jit import kernel
from .._kernels.stumps import (
    BinnedColumns,
    Limits,
    TreeGrower,
    Trees,
    bin_columns,
    make_monotonic,
)
from ._boosted_members import BoostedTree, ScaledRegressor, snapshot
from ._boosting import Booster
from ._members import finite, identifier_columns
from ._sample import WeightedSample

# scikit-learn's trees take a variance under 2e-16 for none, so narrower targets are scaled up.
NARROW_TARGET = 2.0**-10


class Direction(NamedTuple):
    """A way to move the scores, with a step size for each group of rows.

    Row i moves by ``steps[group[i]] * along[i]``. A tree has a group for each leaf. Any other
    regressor has one group, and moves the rows along its predictions.
    """

    group: Array
    n_groups: int
    along: Floats | None = None  # None is all ones

    def times(self, amount: Floats) -> Floats:
        """Return ``amount * along``."""
        return amount if self.along is None else amount * self.along

    def move(self, scores: Floats, steps: Floats) -> Floats:
        """Add the steps to ``scores``, and return them."""
        if self.along is None:
            _add_steps(scores, steps, self.group)
        else:
            scores += steps[self.group] * self.along
        return scores

    def within(self, bag: Floats) -> "Direction":
        """Return the direction with the rows outside a bag in a last group of their own."""
        return Direction(np.where(bag, self.group, self.n_groups), self.n_groups + 1, self.along)

    def sums(self, amount: Floats) -> Any:
        """Return each group's inner product with ``amount``."""
        return _sum_by_group(self.group, self.times(amount), self.n_groups)


@kernel()
def _sum_by_group(group: Array, amount: Floats, n_groups: int) -> Floats:
    """Return ``np.bincount(group, amount)``, from four sums that need not wait for each other."""
    parts, sums = np.zeros((n_groups, 4)), np.zeros(n_groups)
    for i in range(len(group)):
        parts[uintp(group[i]), uintp(i & 3)] += amount[i]
    for k in range(n_groups):
        sums[k] = parts[k, 0] + parts[k, 1] + parts[k, 2] + parts[k, 3]
    return sums


@kernel()
def _add_steps(scores: Floats, steps: Floats, group: Array) -> None:
    for i in range(len(scores)):
        scores[i] += steps[group[i]]


def single_step(n_rows: int, along: Floats | None = None) -> Direction:
    """Return the direction in which all rows share a step."""
    return Direction(np.zeros(n_rows, dtype=np.uint8), 1, along)


class WeakFit(NamedTuple):
    """A fitted model, whose predictions on the training rows are ``steps`` along ``direction``."""

    model: Any
    direction: Direction
    steps: Floats


class WeakRegressor(Protocol):
    """Fits models to one sample."""

    def fit(self, weight: Floats, weighted_target: Floats) -> WeakFit:
        """Fit ``weighted_target / weight`` by weighted least squares."""

    def fit_drawn(self, counts: Indices, target: Floats) -> WeakFit:
        """Fit to ``counts[i]`` copies of each row i."""

    def with_steps(self, fit: WeakFit, steps: Floats) -> WeakFit:
        """Return a fit with other steps, as near to these as its constraints allow."""

    def member(self, fit: WeakFit, factor: float) -> Any:
        """Return what is stored of a fit, scaled by ``factor``."""


class TreeSettings(NamedTuple):
    """What restrains the built-in trees, by the names of the estimators' parameters."""

    max_depth: int | None
    max_leaf_nodes: int | None = None
    min_samples_leaf: float = 1
    max_features: float = 1.0  # a share of the columns
    l2_regularization: float = 0.0
    max_thresholds: int | None = None
    min_samples_split: float = 2
    min_weight_fraction_leaf: float = 0.0
    min_impurity_decrease: float = 0.0
    ccp_alpha: float = 0.0
    unordered: Sequence[int] = ()  # the columns that are split into sets
    monotonic_cst: Array | None = None  # for each column of the user's


class TreeRegressor:
    """Trees grown from histograms. A member is an array of nodes."""

    def __init__(
        self,
        columns: BinnedColumns,
        n_columns: int,
        sample: WeightedSample,
        settings: TreeSettings,
        rng: np.random.Generator,
        n_jobs: int | None,
    ) -> None:
        limits = Limits(
            int(settings.max_depth or len(sample.rows)),
            int(settings.max_leaf_nodes or 0),
            float(settings.min_samples_leaf),
            float(settings.l2_regularization / sample.weight.sum()),  # the weights sum to one
            max(1, int(settings.max_features * n_columns + 1e-9)),
            int(settings.max_thresholds or 0),
            float(settings.min_samples_split),
            float(settings.min_weight_fraction_leaf),
            float(settings.min_impurity_decrease),
            float(settings.ccp_alpha),
        )
        self._l2 = settings.l2_regularization
        is_unordered = np.isin(np.arange(n_columns), settings.unordered)
        self._direction, self._is_constrained = (
            np.zeros(n_columns),
            settings.monotonic_cst is not None,
        )
        if settings.monotonic_cst is not None:
            self._direction[: len(settings.monotonic_cst)] = settings.monotonic_cst
        self._grower = TreeGrower(
            columns, sample.copies, limits, is_unordered, self._direction, n_jobs
        )
        self._rng = rng if settings.max_features < 1 or settings.max_thresholds else None

    def fit(self, weight: Floats, weighted_target: Floats) -> WeakFit:
        seed = 0 if self._rng is None else self._rng.bit_generator.random_raw() >> 1
        nodes, leaf = self._grower.grow(weight, weighted_target, seed)
        fit = WeakFit(nodes, Direction(leaf, len(nodes)), nodes["value"].copy())
        if self._is_constrained:
            make_monotonic(nodes, self._direction, fit.steps)
        return fit

    def with_steps(self, fit: WeakFit, steps: Floats) -> WeakFit:
        if self._l2:  # as if so many more rows had asked for no step
            steps = steps * fit.model["n_rows"] / (fit.model["n_rows"] + self._l2)
        if self._is_constrained:
            make_monotonic(fit.model, self._direction, steps)
        return fit._replace(steps=steps)

    def fit_drawn(self, counts: Indices, target: Floats) -> WeakFit:
        # Centred, so that an offset in the target cannot hide the gain of a split.
        centre = target[counts.argmax()]
        fit = self.fit(counts.astype(np.float64), counts * (target - centre))
        return fit._replace(steps=fit.steps + centre)

    def member(self, fit: WeakFit, factor: float) -> Any:
        _set_leaves(fit.model, fit.steps, factor)
        return fit.model


@kernel()
def _set_leaves(nodes: Array, steps: Floats, factor: float) -> None:
    for at in range(len(nodes)):
        nodes[at].value = 0.0 if nodes[at].left else factor * steps[at]


class ClonedRegressor:
    """Clones of a regressor. A member is a dict of the ``"estimator"`` and its ``"step"``."""

    def __init__(
        self, X: Any, sample: WeightedSample, estimator: Any, rng: np.random.Generator
    ) -> None:
        self._X, self._sample = _safe_indexing(X, sample.rows), sample
        self._estimator, self._rng = estimator, rng
        self._identifiers = identifier_columns(X)

    def fit(self, weight: Floats, weighted_target: Floats) -> WeakFit:
        weight = np.maximum(weight, 1e-300)
        target, share = weighted_target / weight, weight / weight.sum()
        if not has_fit_parameter(self._estimator, "sample_weight"):
            # Systematic resampling, so that whole weights come out as exactly that many copies.
            # The rows are shuffled, or the spacing could fall in step with a pattern in them.
            order, counts = self._rng.permutation(len(share)), np.empty(len(share), dtype=np.intp)
            ends = share[order].cumsum() * self._sample.n_draws + self._rng.uniform(0.01, 0.99)
            counts[order] = np.diff(np.floor(ends), prepend=0)
            return self.fit_drawn(counts, target)
        # Weights that sum to the row count leave the estimator's own penalty its meaning.
        weight = share * self._sample.weight.sum()
        return self._fit_clone(self._X, target, sample_weight=weight)

    def fit_drawn(self, counts: Indices, target: Floats) -> WeakFit:
        drawn = self._rng.permutation(np.repeat(np.arange(len(counts)), counts))
        return self._fit_clone(_safe_indexing(self._X, drawn), target[drawn])

    def _fit_clone(self, X: Any, target: Floats, **params: Any) -> WeakFit:
        model, unit, spread = seeded_clone(self._estimator, self._rng), 1.0, np.ptp(target)
        if 0 < spread < NARROW_TARGET and _is_unit_free_tree(flatten(model)[-1]):
            unit = np.ldexp(1.0, np.frexp(spread)[1])
        with known_identifiers(self._identifiers):
            model.fit(X, target / unit, **params)
        along = _predict(model, self._X)
        return WeakFit(model, single_step(len(along), along), np.full(1, unit))

    def with_steps(self, fit: WeakFit, steps: Floats) -> WeakFit:
        return fit._replace(steps=steps)

    def member(self, fit: WeakFit, factor: float) -> Any:
        return {"estimator": fit.model, "step": float(factor * fit.steps[0])}


def _is_unit_free_tree(model: Any) -> bool:
    """Say whether a model is made of trees, none of whose settings is in the unit of y."""
    return all(getattr(model, name, None) == 0 for name in ("min_impurity_decrease", "ccp_alpha"))


def _predict(model: Any, X: Any) -> Floats:
    return finite(np.asarray(model.predict(X), dtype=np.float64).reshape(X.shape[0]), model)


class MemberSum(NamedTuple):
    """Members, ready to be evaluated. The i-th adds to output ``i % n_outputs``."""

    trees: Trees | None
    clones: Sequence[Any]

    @classmethod
    def of(cls, members: Sequence[Any]) -> "MemberSum":
        """Return the sum of a list of members."""
        return cls(None, members) if isinstance(members[0], dict) else cls(Trees.join(members), [])

    def add_to(self, totals: Floats, X: Any, n_jobs: int | None) -> None:
        """Add the predictions on X to ``totals``, of shape (n_rows, n_outputs)."""
        if self.trees:
            self.trees.add_to(totals, X, n_jobs)
            return
        for i, member in enumerate(self.clones):
            totals[:, i % totals.shape[1]] += member["step"] * _predict(member["estimator"], X)


class RegressorBooster(Booster):
    """The base of every booster of regressors: it reads the input and builds the weak learner."""

    _parameter_constraints: dict[str, list[Any]] = {
        **Booster._parameter_constraints,
        "learning_rate": [Interval(Real, 0, 1, closed="right")],
        "max_depth": [Interval(Integral, 1, None, closed="left"), None],
    }

    n_estimators: Any
    nodes_: Array | None
    roots_: Indices | None
    _clones: list[Any]

    def _read_fit(self, X: Any, y: Any, sample_weight: Any, reset: bool = True) -> tuple[Any, Any]:
        if self.estimator is not None and is_classifier(self.estimator):
            raise ValueError(
                f"{type(self).__name__} fits its estimator to real numbers, so it needs a "
                f"regressor, and {type(self.estimator).__name__} is a classifier."
            )
        return super()._read_fit(X, y, sample_weight, reset)

    def _learner(
        self, X: Any, sample: WeightedSample, settings: TreeSettings, rng: np.random.Generator
    ) -> WeakRegressor:
        if self.estimator is not None:
            return ClonedRegressor(X, sample, self.estimator, rng)
        columns = bin_columns(X, sample.rows, self.n_jobs)
        settings = settings._replace(unordered=self._set_columns)
        return TreeRegressor(columns, X.shape[1], sample, settings, rng, self.n_jobs)

    def _store(self, members: list[Any]) -> None:
        """Keep the members. Trees go into one array, which is quick to save and to read."""
        trees, clones = MemberSum.of(members)
        self.nodes_, self.roots_ = (trees.nodes.copy(), trees.roots) if trees else (None, None)
        self._clones = list(clones)
        self._cache.pop("sum", None)
        self._cache.pop("estimators", None)

    @property
    def _sum(self) -> MemberSum:
        check_is_fitted(self)
        if self.nodes_ is None or self.roots_ is None:
            return MemberSum(None, self._clones)
        return MemberSum(self._cached("sum", partial(Trees, self.nodes_, self.roots_)), [])

    def _members(self) -> list[Any]:
        """Return all members, round by round."""
        trees, clones = self._sum
        return [trees.nodes[a:b] for a, b in pairwise(trees.roots)] if trees else list(clones)

    def _as_regressors(
        self, members: list[Any], rate: float, settings: dict[str, Any]
    ) -> list[Any]:
        """Return members that can predict, given the learning rate that their values include."""
        if self.nodes_ is None:
            return [ScaledRegressor(member, rate) for member in members]
        reader = snapshot(self)
        return [BoostedTree(nodes, reader, rate, settings) for nodes in members]

    def _check_query(self, X: Any) -> Any:
        check_is_fitted(self)
        return self._read_rows(X, for_trees=self.nodes_ is not None)

    def _importances(self, weights: Floats) -> Floats:
        """Return each column's share of the trees' gains, or of the estimators' own importances."""
        trees, clones = self._sum
        if trees:
            gains = trees.nodes["gain"] * weights.repeat(np.diff(trees.roots))
            return self._shares_of_gain(trees.nodes["feature"], gains)
        each = [abs(clone["step"]) * clone["estimator"].feature_importances_ for clone in clones]
        return self._by_column(weights @ np.array(each))
