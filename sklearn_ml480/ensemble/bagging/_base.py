"""Bagging: fit each member on its own random version of the data, and average their votes."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, repeat
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
from joblib import effective_n_jobs
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn import get_config
from sklearn.base import clone
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from ..._base.errors import warn
from ..._base.estimator import atomic_fit
from ..._base.progress import progress_bar
from ..._base.saved_trees import pack_trees
from ..._base.seeds import Seed, make_rng, seeded_clone
from ..._base.sklearn_private import Interval, RealNotInt, check_method_params
from ..._base.types import Array, Mask
from ..._data.copies import group_duplicates
from ..._data.encoding import MANY_LEVELS
from ..._data.features import CATEGORICAL_FEATURES, TableReader, refuse_listed_categories
from ..._data.schema import known_identifiers
from ..._data.validation import FLOATS
from ..._data.weights import check_weights
from ..._kernels.threads import N_JOBS_CONSTRAINT
from .._members import (
    MemberSequence,
    check_member_input,
    check_targets,
    comparable_rows,
    fit_member,
    identifier_columns,
    take,
)
from ._categories import Categories
from ._member_trees import TreeInput, converting_tree, plain_tree
from ._sampling import (
    ORDER,
    OUT_OF_BAG,
    Draws,
    SamplingPool,
    State,
    bootstrap,
    make_pool,
    out_of_bag_rows,
    refuse_copies,
    resolve_count,
    shuffled_bag,
    stream,
    subsample,
    without_heavy_groups,
)
from ._trees import fit_column_scaling, grow, to_tree_input


class BaggingData(NamedTuple):
    """What every member's fit shares. X, y and ``weight`` have a row for each entry of the pool."""

    member: Any  # unfitted
    takes_weights: bool
    pool: SamplingPool
    X: Any
    y: Array
    weight: Array
    n_draws: int
    has_nan: bool
    queries: Any  # every training row, if the out-of-bag ones are to be predicted
    identifiers: list[Any]  # columns that a member could not tell once a draw repeats their cells
    informative: Mask | None  # the cells that say anything, if members draw columns and some do not
    params: dict[str, Any]  # further arguments of the member's fit


class FittedMember(NamedTuple):
    """A member, what it drew, and its votes on the rows that it did not see."""

    member: Any
    columns: Array | None
    state: State
    oob_rows: Array
    oob_votes: Any


class Bagger(MemberSequence, TableReader):
    """Members fitted on random versions of the data, and averaged.

    A subclass says what a member is, and how targets are read, randomised and predicted.
    """

    _parameter_constraints: dict[str, list[Any]] = {
        "n_estimators": [Interval(Integral, 1, None, closed="left")],
        "max_samples": [
            Interval(Integral, 1, None, closed="left"),
            Interval(RealNotInt, 0, None, closed="neither"),
            None,
        ],
        "bootstrap": ["boolean"],
        "oob_score": ["boolean", callable],
        "warm_start": ["boolean"],
        "n_jobs": N_JOBS_CONSTRAINT,
        "verbose": ["verbose"],
        "random_state": ["random_state"],
        **CATEGORICAL_FEATURES,
    }
    _max_levels = MANY_LEVELS

    n_estimators: int
    max_samples: float | None
    bootstrap: bool
    oob_score: bool | Callable[..., float]
    warm_start: bool
    n_jobs: int | None
    verbose: bool
    random_state: Seed
    estimators_: list[Any]
    _columns: list[Array | None]
    estimator: Any  # which a forest lacks
    _draws: list[dict[str, Any]]  # the fields of each fit's Draws

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @atomic_fit
    def fit(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None, **params: Any
    ) -> Self:
        """Fit each member on its own draw of the rows.

        Parameters
        ----------
        X : frame, array-like or sparse matrix of shape (n_samples, n_features)
            Training rows.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            Targets.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row counts. A factor common to all rows changes nothing.
        **params : dict
            For the ``fit`` of your own ``estimator``. Those with a value for each row are drawn
            with the rows.

        Returns
        -------
        self : object
            The fitted model.
        """
        if self.oob_score and not self.bootstrap:
            raise ValueError("oob_score needs bootstrap=True.")
        if not (self.warm_start and hasattr(self, "estimators_")):
            self._own_trees = getattr(self, "estimator", None) is None
            self.estimators_, self._columns, self._draws = [], [], []
        elif not self._has_work_left():
            return self
        if not self._own_trees:
            refuse_listed_categories(self)
        n_old = len(self.estimators_)
        X = self._check_input(X, reset=not n_old, sample_weight=sample_weight)
        y = check_targets(self, X, y)
        weight = check_weights(sample_weight, y)
        targets = self._encode_targets(y, weight)
        data = self._prepare(X, targets, weight, self._route(params, "fit", "fit"))
        draws = Draws.of(
            data.pool, data.weight, data.n_draws, bool(self.bootstrap), data.takes_weights, []
        )
        rng = make_rng(self.random_state)
        rng.spawn(n_old)  # a warm start goes on with the members that one fit would have had
        members, columns = list[Any](), list[Any]()
        shape = len(y) if self.oob_score else 0, self._vote_width()
        sums, n_voters = np.zeros(shape), np.zeros(shape[0])
        running = chain(
            self._earlier_members(data, draws),
            self._fit_members([data] * (self.n_estimators - n_old), rng),
        )
        with progress_bar(
            running, label=type(self).__name__, verbose=self.verbose, total=self.n_estimators
        ) as bar:
            for fitted in bar:
                if len(members) >= n_old:
                    draws.states.append(fitted.state)
                members.append(fitted.member)
                columns.append(fitted.columns)
                if len(fitted.oob_rows):
                    sums[fitted.oob_rows] += fitted.oob_votes
                    n_voters[fitted.oob_rows] += 1
        self.estimator_, self.estimators_, self._columns = clone(data.member), members, columns
        self._draws = [*self._draws, draws._asdict()]
        self._let_trees_read()
        for name in ("oob_score_", "oob_prediction_", "oob_decision_function_"):
            self.__dict__.pop(name, None)
        if self.oob_score:
            self._vote_on_heavy_rows(data, sums, n_voters, rng)
            self._score_out_of_bag(sums, n_voters, y, weight, sample_weight is not None)
        return self

    def _has_work_left(self) -> bool:
        """Check a warm start, and say whether it has members to add or a score to compute."""
        if self._own_trees != (getattr(self, "estimator", None) is None):
            raise ValueError("warm_start cannot mix the default trees with an estimator.")
        if self.n_estimators < len(self):
            raise ValueError(
                f"With warm_start=True, n_estimators must be at least the {len(self)} members "
                f"already fitted. It is {self.n_estimators}."
            )
        if self.n_estimators == len(self):
            warn("Warm-start fitting without increasing n_estimators does not fit new members.")
            return bool(self.oob_score) and not hasattr(self, "oob_score_")
        return True

    def _earlier_members(self, data: BaggingData, draws: Draws) -> Iterator[FittedMember]:
        """Yield the members that a warm start keeps, with their votes if they are to be scored."""
        members = zip(self.estimators_, self._columns, strict=False)
        if not self.oob_score:
            yield from (FittedMember(*each, {}, np.empty(0, np.intp), None) for each in members)
            return
        fits = self._all_draws
        if fits is None or not all(
            np.array_equal(f.group_of_row, draws.group_of_row) for f in fits
        ):
            raise ValueError(
                "With warm_start=True, oob_score needs the rows that the earlier members drew from."
            )
        for fit in fits:
            pool = data.pool._replace(group=fit.group)
            for counts, state in zip(fit.counts(), fit.states, strict=True):
                yield self._with_votes(*next(members), state, counts, data._replace(pool=pool))

    @property
    def _all_draws(self) -> list[Draws] | None:
        """Each fit's draws, or None if the members came from an earlier release or by hand."""
        fits = [Draws(**fields) for fields in self._draws]
        return fits if sum(len(fit.states) for fit in fits) == len(self) else None

    @property
    def estimators_samples_(self) -> list[Array]:
        """The rows that each member drew, with repeats. They are drawn again on each use."""
        check_is_fitted(self)
        if (fits := self._all_draws) is None:
            raise AttributeError("This model has no record of its members' rows. Fit it again.")
        return [rows for fit in fits for rows in fit.samples()]

    def _route(self, params: dict[str, Any], caller: str, callee: str) -> dict[str, Any]:
        """Return a method's further arguments, by the names that the members take."""
        if params and self._own_trees:
            raise TypeError(f"{type(self).__name__}.{caller} got unexpected {list(params)}.")
        if not (params and get_config()["enable_metadata_routing"]):
            return params
        mapping = MethodMapping().add(caller=caller, callee=callee)
        router = MetadataRouter(owner=self).add(member=self.estimator, method_mapping=mapping)
        return process_routing(router, caller, **params).member[callee]

    def _let_trees_read(self) -> None:
        if self._own_trees:
            scaling = self.feature_offsets_, self.feature_scales_
            reader = TreeInput(self._features, self._categories, *scaling)
            columns = chain(self._columns, repeat(None))
            self.estimators_ = list(map(converting_tree, self.estimators_, repeat(reader), columns))

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if state.get("_own_trees") and "estimators_" in state:
            state["estimators_"] = pack_trees(list(map(plain_tree, self.estimators_)))
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "estimators_" in state:
            self._let_trees_read()

    def _fit_members(self, datasets: list[BaggingData], rng: np.random.Generator) -> Any:
        jobs = map(delayed(self._fit_member), datasets, rng.spawn(len(datasets)))
        prefer = "threads" if self._own_trees else None
        return Parallel(self.n_jobs, return_as="generator", prefer=prefer)(jobs)

    def _vote_on_heavy_rows(
        self, data: BaggingData, sums: Array, n_voters: Array, rng: np.random.Generator
    ) -> None:
        """Give out-of-bag votes to rows so heavy that every bag drew them, from extra members."""
        unscored = n_voters == 0
        weights = without_heavy_groups(data.pool, data.weight, unscored, rng)
        datasets = [data._replace(weight=weight) for weight in weights[: self.n_estimators]]
        for *_, oob_rows, votes in self._fit_members(datasets, rng):
            if (wanted := unscored[oob_rows]).any():
                sums[oob_rows[wanted]] += votes[wanted]
                n_voters[oob_rows[wanted]] += 1

    def _check_input(self, X: Any, *, reset: bool, sample_weight: Any = None) -> Any:
        if not self._own_trees:
            return check_member_input(self, X, reset=reset)
        finite = True if sparse.issparse(X) else "allow-nan"
        X = self._read_table(
            X,
            sample_weight=sample_weight,
            reset=reset,
            dtype=[*FLOATS, np.uint8],
            accept_sparse="csr",
            ensure_all_finite=finite,
        )
        if self._categories:
            self._categories.number_cells(X)
        return X

    @property
    def _categories(self) -> Categories | None:
        """The columns whose labels each tree puts in an order of its own, if there are any."""

        def find() -> Categories | None:
            is_unordered = [each.n_levels > 0 and not each.ordered for each in self._features or []]
            columns = np.flatnonzero(is_unordered)
            return Categories(columns, self._n_levels[columns]) if len(columns) else None

        return self._cached("categories", find)

    def _member_input(self, X: Any) -> Any:
        """Return checked rows as the members read them."""
        return (
            to_tree_input(X, self.feature_offsets_, self.feature_scales_) if self._own_trees else X
        )

    def _prepare(
        self, X: Any, targets: Array, weight: Array, params: dict[str, Any]
    ) -> BaggingData:
        # Equal rows may differ in the further arguments, so with those each row stands alone.
        groups = group_duplicates(None if params else comparable_rows(X), targets, weight)
        member = self._member(groups.counts.sum() * (1 - 1e-12))
        takes_weights = has_fit_parameter(member, "sample_weight")
        pool = make_pool(X, groups, weight, self._max_copies(member))
        n_draws = resolve_count(
            self.max_samples, pool.weight.sum() if self.bootstrap else len(pool.rows)
        )
        if not self.bootstrap and n_draws > (n_rows := max(len(pool.rows), len(weight))):
            raise ValueError(
                f"max_samples={self.max_samples} is more than the {n_rows} rows there are. "
                "Lower it, or set bootstrap=True."
            )
        if n_draws > 2**62:
            raise ValueError(f"max_samples={self.max_samples} asks for over 2^62 draws. Lower it.")
        if self._own_trees and not self.estimators_:
            self.feature_offsets_, self.feature_scales_ = fit_column_scaling(X, pool.rows)
            if self._categories:
                self.feature_offsets_[self._categories.columns] = 0
                self.feature_scales_[self._categories.columns] = 1
        if self._own_trees:
            table = to_tree_input(X, self.feature_offsets_, self.feature_scales_, pool.rows)
        else:
            table = take(X, pool.rows)
            if not takes_weights:
                refuse_copies(X, n_draws)
        has_nan = self._own_trees and not sparse.issparse(X) and bool(np.isnan(table.min()))
        y, queries = targets[pool.rows], self._member_input(X) if self.oob_score else None
        identifiers = identifier_columns(X)
        return BaggingData(
            member,
            takes_weights,
            pool,
            table,
            y,
            self._draw_weights(y, pool.weight),
            n_draws,
            has_nan,
            queries,
            identifiers,
            self._informative_cells(table, identifiers),
            check_method_params(X, params, pool.rows),
        )

    def _max_copies(self, member: Any) -> float:
        """Return how many copies of a row must stay apart. A tree is quicker on merged rows."""
        subsampled = not self.bootstrap and self.max_samples is not None
        if not self._own_trees or self._noise() or subsampled:
            return np.inf
        # min_samples_leaf and min_samples_split count rows, not weight. A bootstrap draws 63% of
        # the copies, so 3 n + 10 of them are enough for a heavy row to count as n rows.
        counted = max(member.min_samples_leaf, member.min_samples_split - 1)
        return 1 if counted == 1 else 3 * counted + 10

    def _fit_member(self, data: BaggingData, rng: np.random.Generator) -> FittedMember:
        columns = self._draw_columns(rng)
        draw_rows, state = bootstrap if self.bootstrap else subsample, rng.bit_generator.state
        counts = draw_rows(data.weight, data.n_draws, rng)
        if data.informative is not None:
            # A member can learn nothing from identifiers and empty columns, and may refuse them.
            is_useful: Any = data.informative[counts > 0].any(axis=0)
            while is_useful.any() and not is_useful[columns].any():
                columns = self._draw_columns(rng)
        y = self._randomise(data.y, data.weight, rng) if self._noise() else data.y
        if self._own_trees:
            member = self._fit_tree(data, y, counts, columns, rng)
        else:
            member = self._fit_clone(data, y, counts, columns, state, rng)
        return self._with_votes(member, columns, state, counts, data)

    def _with_votes(
        self, member: Any, columns: Any, state: Any, counts: Array, data: BaggingData
    ) -> FittedMember:
        rows = np.empty(0, np.intp)
        if self.oob_score:
            rows = out_of_bag_rows(data.pool, counts, stream(state, OUT_OF_BAG))
        votes = self._votes_on(member, data.queries, rows, columns) if len(rows) else None
        return FittedMember(member, columns, state, rows, votes)

    def _fit_tree(
        self, data: BaggingData, y: Array, counts: Array, columns: Any, rng: np.random.Generator
    ) -> Any:
        X, weight = data.X, self._tree_weights(data.y, counts)
        if categories := self._categories:
            # Only the bag orders the labels, so the out-of-bag rows stay unseen.
            in_bag = data.pool.weight * (counts > 0)
            ranks = categories.draw_ranks(X, self._random_response(y, rng), in_bag, rng)
            X = categories.ranked(X, ranks)
        tree = grow(data.member, take(X, None, columns), y, weight, data.has_nan, rng)
        if categories:
            tree.category_ranks_ = ranks
        return tree

    def _fit_clone(
        self,
        data: BaggingData,
        y: Array,
        counts: Array,
        columns: Any,
        state: Any,
        rng: np.random.Generator,
    ) -> Any:
        """Fit the user's estimator to the entries drawn: weighted if it can be, else repeated."""
        member = seeded_clone(data.member, rng)
        rows = shuffled_bag(data.pool.group, counts, data.takes_weights, stream(state, ORDER))
        params = check_method_params(data.X, data.params, rows)
        if data.takes_weights:
            params["sample_weight"] = counts[rows] * params.get("sample_weight", 1)
        X, classes = take(data.X, rows, columns), getattr(self, "classes_", None)
        with known_identifiers(data.identifiers):
            return fit_member(member, X, self._decode_targets(y[rows]), classes, **params)

    def _votes_on(
        self, member: Any, X: Any, rows: Array | None, columns: Array | None, /, **params: Any
    ) -> Array:
        if self._categories:
            X, rows = self._ranked(member, take(X, rows)), None
        return self._votes(member, take(X, rows, columns), **params)

    def _ranked(self, tree: Any, X: Any) -> Any:
        """Return the result of ``_member_input`` with the labels in one tree's order."""
        return self._categories.ranked(X, tree.category_ranks_) if self._categories else X

    def _average(self, X: Any, caller: str, params: dict[str, Any]) -> Array:
        """Return the mean of the members' votes, added in order so that n_jobs changes no bit."""
        check_is_fitted(self)
        X = self._member_input(self._check_input(X, reset=False))
        total = np.zeros((X.shape[0], self._vote_width()))
        for votes in self._each_vote(X, self._route(params, caller, self._vote_method)):
            total += votes
        total /= len(self.estimators_)
        return total

    def _each_vote(self, X: Any, params: dict[str, Any]) -> Iterator[Array]:
        members, columns = self.estimators_, self._columns
        if effective_n_jobs(self.n_jobs) > 1:  # a job costs more than a tree's vote on a few rows
            parallel = Parallel(self.n_jobs, return_as="generator", require="sharedmem")
            vote = partial(delayed(self._votes_on), **params)
            return parallel(map(vote, members, repeat(X), repeat(None), columns))
        tables: Iterator[Any] = repeat(X)
        if self._categories:
            tables = self._categories.ranked_by_each(X, [tree.category_ranks_ for tree in members])
        return map(
            partial(self._votes, **params), members, map(take, tables, repeat(None), columns)
        )

    def _score_out_of_bag(
        self, sums: Array, n_voters: Array, y: Array, weight: Array, weighted: bool
    ) -> None:
        n_voters[n_voters == 0] = np.nan
        means = sums / n_voters[:, None]
        self._keep_out_of_bag(means)
        scored = (n_voters > 0) & (weight > 0)
        if n_missed := np.count_nonzero(weight) - scored.sum():
            warn(
                f"{n_missed} rows were in every bag, so they have no out-of-bag prediction and "
                "oob_score_ leaves them out. Raise n_estimators, or lower max_samples.",
            )
        self.oob_score_ = np.nan
        if scored.any():
            metric = self.oob_score if callable(self.oob_score) else self._metric
            params = {"sample_weight": weight[scored]} if weighted else {}
            self.oob_score_ = metric(y[scored], self._decide(means[scored]), **params)

    def _baseline_params(self) -> dict[str, Any]:
        params = self.get_params(deep=False)
        ours = "flip_probability", "target_noise", "voting", "categorical_features"
        return {name: value for name, value in params.items() if name not in ours}

    def _draw_columns(self, rng: np.random.Generator) -> Array | None:
        """Return the columns that one member sees, or None for all."""
        return None

    def _informative_cells(self, table: Any, identifiers: list[Any]) -> Mask | None:
        """Return the cells of which a member's columns must hold one, or None if any will do."""
        return None

    @property
    def _vote_method(self) -> str:
        """The method of a member that gives its vote."""
        return "predict"

    def _draw_weights(self, y: Array, weight: Array) -> Array:
        """Return the weights by which entries are drawn."""
        return weight

    def _tree_weights(self, y: Array, counts: Array) -> Array:
        """Return the weights that a tree gives to the entries drawn."""
        return counts

    @abstractmethod
    def _member(self, n_rows: float) -> Any:
        """Return the estimator to copy, for data that stands for ``n_rows`` rows."""

    @abstractmethod
    def _encode_targets(self, y: Array, weight: Array) -> Array:
        """Store the classes or the number of outputs, and return y as a matrix of numbers."""

    @abstractmethod
    def _decode_targets(self, targets: Array) -> Array:
        """Undo ``_encode_targets``."""

    @abstractmethod
    def _noise(self) -> float:
        """Return the strength of the output randomisation, which is zero for none."""

    @abstractmethod
    def _randomise(self, targets: Array, weight: Array, rng: np.random.Generator) -> Array:
        """Return the targets as one member sees them."""

    @abstractmethod
    def _random_response(self, targets: Array, rng: np.random.Generator) -> Array:
        """Return one number for each row: the targets, seen from a random direction."""

    @abstractmethod
    def _vote_width(self) -> int: ...

    @abstractmethod
    def _votes(self, member: Any, X: Any, /, **params: Any) -> Array:
        """Return what is averaged, of shape ``(len(X), _vote_width())``."""

    @abstractmethod
    def _decide(self, means: Array) -> Array:
        """Return the predictions that the mean votes give."""

    @abstractmethod
    def _keep_out_of_bag(self, means: Array) -> None: ...

    @abstractmethod
    def _metric(self, y: Array, predicted: Array, **params: Any) -> float: ...
