"""What the estimators that run gradient boosting share: fitting, early stopping and scoring."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, _safe_indexing, get_tags
from sklearn.utils.validation import check_is_fitted

from ..._base.errors import refuse_oversized, warn
from ..._base.seeds import draw_seed, make_rng, seeded_clone
from ..._base.types import Array, Floats, Indices
from ..._base.wrappers import weight_arguments
from ..._data.near_copies import near_copies_among
from ..._data.weights import check_weights
from ..._kernels.stumps import draw_bag
from .._boosting import MAX_BYTES, limit_rounds, stop_early
from .._members import check_targets, finite
from .._sample import WeightedSample, validation_split
from .._target_statistics import with_statistics
from .._weak_regressors import MemberSum, RegressorBooster, TreeSettings
from ._algorithm import Round, gradient_boosting, members_of
from ._losses import Loss
from ._settings import (
    CLASSIC,
    TUNED,
    UNLIMITED,
    Schedule,
    feature_share,
    monotonic_directions,
    tuned_params,
)

# Is given the round's number, the model so far and the training data. True ends the fit.
Monitor = Callable[[int, Any, dict[str, Any]], bool]


class Data(NamedTuple):
    """Some rows of X, as the weak learner takes it, and of y."""

    X: Any
    y: Any
    sample: WeightedSample
    start: Floats | None = None  # the scores that an initial estimator gives each row of X
    as_predicted: Any = None  # X as the fitted members read it, if a warm start changed the data


class HeldOut(NamedTuple):
    """A model, as its constant and its members, and some rows that it was not fitted to."""

    data: Data
    constant: Floats
    members: list[Any]


class GradientBooster(RegressorBooster):
    """Scores that are a constant plus a sum of members. A subclass says what the loss is."""

    # The values of the parameters that only some subclasses have.
    loss: Any = None
    early_stopping: bool | str = False
    n_iter_no_change: int | None = None
    max_features: Any = None
    monotonic_cst: Any = None
    init: Any = None
    warm_start = False

    validation_fraction: float
    tol: float
    validation_scores_: Floats | None
    params_: dict[str, Any]
    train_score_: Floats
    _fitted_loss: Any
    _init: Any = None  # the fitted initial estimator
    _constant: Floats  # init_score_, before any calibration
    _settings: list[dict[str, Any]]  # each fit's params_, and the round at which it ended
    _random: dict[str, Any]  # where the last fit's draws ended, for a warm start

    @abstractmethod
    def _make_loss(self, sample: WeightedSample, y: Any) -> Loss: ...

    @property
    def _is_warm(self) -> bool:
        return self.warm_start and hasattr(self, "init_score_")

    @property
    def _is_tuned(self) -> bool:
        """Whether "auto" means our own settings, and not scikit-learn's."""
        return isinstance(self.n_estimators, str) and self.estimator is None

    def _keep_loss(self, loss: Any) -> None:
        """Remember the loss, which says what the scores mean, where ``set_params`` cannot reach."""
        if self._is_warm and loss != self._fitted_loss:
            raise ValueError(f"warm_start cannot change the loss from {self._fitted_loss!r}.")
        self._fitted_loss = loss

    def _given_params(self) -> dict[str, Any]:
        """Return the parameters that can be "auto" and are not."""
        values = {name: getattr(self, name, "auto") for name in CLASSIC}
        return {name: value for name, value in values.items() if not isinstance(value, str)}

    def _first_constant(self, loss: Loss) -> Floats:
        return loss.best_constant() if self.init is None else np.zeros(len(loss.negative_gradient))

    def _boost(
        self,
        data: Data,
        held: Data | None = None,
        monitor: Monitor | None = None,
    ) -> None:
        """Fit the members, or under ``warm_start`` add to them."""
        is_warm, stops = self._is_warm, self._stops_early(held is not None)
        rng = self._make_rng(stops)
        if stops and held is None:
            parts = validation_split(data.sample, self.validation_fraction, self._random["split"])
            data, held = (data._replace(sample=part) for part in parts)
        n_rounds, held_out = self._settle_params(data, stops, rng)
        loss = self._make_loss(data.sample, data.y)
        if not is_warm:
            self._constant, self._settings = self._first_constant(loss), []
            self.train_score_ = np.empty(0)
        members, n_new = self._members() if is_warm else [], n_rounds - len(self.train_score_)
        self.init_score_ = self._constant
        scores = self._scores_at(data, self._constant, members)
        is_bagged = self._given_params().get("subsample", 1) < 1
        rounds = self._rounds(data, loss, scores, self.params_["learning_rate"], rng, is_bagged)
        rounds = limit_rounds(rounds, n_new, type(self).__name__, self.verbose)
        keep = partial(self._keep, vars(self).copy(), members, loss.deviance_factor, is_bagged)
        if monitor is not None:
            rounds = self._monitored(rounds, monitor, keep, data, scores)
        if held is None or not n_new:
            kept = list(rounds)
            self.n_iter_, self.validation_scores_ = len(kept), None
        else:
            kept = self._stop_early(rounds, held, members)
        keep(kept)
        if held is not None:
            held_out = [HeldOut(held, self._constant, members + members_of(kept))]
        self._calibrate(data, held_out)
        self._random = self._random | {"state": rng.bit_generator.state}
        if not (is_warm or kept[0].shrinkage or self.params_["subsample"] < 1):
            warn(
                "Any step along the first weak learner raises the training loss. Check that the "
                "estimator can fit these rows, and that a custom loss agrees with its gradient.",
                ConvergenceWarning,
            )

    def _prepare(self, data: Data) -> Data:
        """Check the options against the training data, and add its target statistics."""
        self._check_options(data.sample)
        earlier = self.target_statistics_ if self._is_warm else None
        X, y, sample = self._add_statistics(data.X, data.y, data.sample)
        if not self.target_statistics_:
            return data
        rows, as_predicted = data.sample.unmerged().rows, None  # X now has only these rows
        if earlier:
            pairs = zip(earlier, self.target_statistics_, strict=True)
            if not all(np.allclose(old["values"], new["values"]) for old, new in pairs):
                as_predicted = with_statistics(data.X[rows], earlier)
            self.target_statistics_ = earlier
        return Data(X, y, sample, None if data.start is None else data.start[rows], as_predicted)

    def _keep(
        self,
        before: dict[str, Any],
        members: list[Any],
        deviance_factor: float,
        is_bagged: bool,
        rounds: list[Round],
    ) -> None:
        """Store the earlier ``members`` and the new ``rounds``. ``before`` is the earlier state."""
        self._store(members + members_of(rounds))
        deviances = deviance_factor * np.array([each.loss for each in rounds])
        self.train_score_ = np.append(before["train_score_"], deviances)
        settings = self.params_ | self._fixed_limits() | {"n_estimators": self.n_estimators_}
        del settings["monotonic_cst"]
        self._settings = [*before["_settings"], settings]
        if is_bagged or "oob_scores_" in before:
            new = deviance_factor * np.reshape([each.out_of_bag for each in rounds], (-1, 2))
            for name, values in zip(("oob_scores_", "oob_improvement_"), new.T, strict=True):
                earlier = before.get(name, np.zeros(len(before["train_score_"])))
                setattr(self, name, np.append(earlier, values))
            self.oob_score_ = float(vars(self)["oob_scores_"][-1])

    def _monitored(
        self,
        rounds: Iterator[Round],
        monitor: Monitor,
        keep: Callable[[list[Round]], None],
        data: Data,
        scores: Floats,
    ) -> Iterator[Round]:
        """Yield rounds until the user's function, which is shown the model so far, says to stop."""
        rows, played = data.sample.rows, []
        shown = {"X": _safe_indexing(data.X, rows), "y": data.y[rows]}
        shown["sample_weight"] = data.sample.weight.copy()
        for latest in rounds:
            played.append(latest)
            keep(played)
            shown["raw_predictions"] = scores.T.copy()
            stops = monitor(self.n_estimators_ - 1, self, shown.copy())
            yield latest
            if stops:
                return

    def _fixed_limits(self) -> dict[str, Any]:
        """Return the limits of the trees that cannot be "auto"."""
        return {name: getattr(self, name, value) for name, value in UNLIMITED.items()}

    def _check_options(self, sample: WeightedSample) -> None:
        refuse_oversized(
            f"Scores for {len(sample.rows)} rows and {sample.n_classes} classes",
            16.0 * len(sample.rows) * sample.n_classes,
            MAX_BYTES,
            "Fit on fewer rows or merge rare classes. If y is a quantity, use a regressor.",
        )
        given = self._given_params()
        options = given | self._fixed_limits()
        for name in TreeSettings._fields[1:] if self.estimator is not None else ():
            value = options.get(name)
            if value is not None and (UNLIMITED.get(name) is None or value != UNLIMITED[name]):
                raise ValueError(f"{name} is for the built-in trees. Set it on the estimator.")
        if self.monotonic_cst is not None and sample.n_classes > 2:
            raise ValueError("monotonic_cst is not supported for more than two classes.")
        if self._is_warm and given.get("n_estimators", 0) < self.n_estimators_:
            raise ValueError(
                f"With warm_start=True, n_estimators must be a number, and at least the "
                f"{self.n_estimators_} rounds already fitted. It is {self.n_estimators!r}."
            )
        if self._is_warm and not hasattr(self, "params_"):
            raise ValueError("warm_start cannot continue a model that an earlier release fitted.")
        if self._is_warm and (self.estimator is None) == (self.nodes_ is None):
            raise ValueError("warm_start cannot mix the built-in trees with an estimator.")

    def _stops_early(self, has_validation: bool) -> bool:
        if isinstance(self.early_stopping, str):
            return has_validation or self.n_iter_no_change is not None
        return bool(self.early_stopping)

    def _make_rng(self, stops: bool) -> np.random.Generator:
        """Return a generator. With no seed, it is random only if the user asked for any draws."""
        draws = self._given_params().keys() & {"subsample", "max_thresholds"} or self.max_features
        is_fixed = self.random_state is None and self.estimator is None and not (stops or draws)
        rng = make_rng(0 if is_fixed else self.random_state)
        if self._is_warm:
            rng.bit_generator.state = self._random["state"]
        else:
            self._random = {"split": draw_seed(rng)}
        return rng

    def _settle_params(
        self, data: Data, stops: bool, rng: np.random.Generator
    ) -> tuple[int, list[HeldOut]]:
        """Set ``params_``. Return the number of rounds, and the models that were tried for it."""
        given, n_copies = self._given_params(), data.sample.copies.sum()
        if not self._is_tuned:
            self.params_ = (self.params_ if self._is_warm else CLASSIC) | given
            return self.params_["n_estimators"], []
        self.params_ = TUNED | given  # the loss depends on the penalty
        loss = self._make_loss(data.sample, data.y)
        self.params_ = tuned_params(given, n_copies, loss)
        schedule = Schedule(data.sample, len(loss.negative_gradient))
        rate, tried = given.get("learning_rate"), list[HeldOut]()
        if stops:
            n_rounds, rate = 2 * schedule.most_rounds, rate or Schedule.TRIAL_RATE / 2
        elif n_copies < Schedule.MIN_ROWS:
            n_rounds, rate = CLASSIC["n_estimators"], rate or CLASSIC["learning_rate"]
        else:
            trial = partial(self._trial, data, rng, tried)
            groups, seed = near_copies_among(data.X, data.y, data.sample.rows), draw_seed(rng)
            n_rounds, rate, n_tried = schedule.choose(trial, rate, groups, seed, self.verbose)
            n_members = n_tried * len(loss.negative_gradient)
            tried = [each._replace(members=each.members[:n_members]) for each in tried]
        self.params_ |= {"n_estimators": n_rounds, "learning_rate": rate}
        return n_rounds, tried

    def _trial(
        self,
        data: Data,
        rng: np.random.Generator,
        tried: list[HeldOut],
        train: WeightedSample,
        held: WeightedSample,
        rate: float,
    ) -> Iterator[float]:
        """Boost on some of the rows, and yield the loss of the others after each round.

        The model is added to ``tried``.
        """
        constant, rounds = self._fit_fold(data._replace(sample=train), rate, rng)
        tried.append(model := HeldOut(data._replace(sample=held), constant, []))
        held_out_loss = self._held_out_loss(model.data, constant, [])[0]
        for latest in rounds:
            model.members.extend(latest.members)
            yield held_out_loss(latest)

    def _fit_fold(
        self, data: Data, rate: float, rng: np.random.Generator
    ) -> tuple[Floats, Iterator[Round]]:
        """Return the constant and the endless rounds of a new model."""
        loss = self._make_loss(data.sample, data.y)
        constant = self._first_constant(loss)
        return constant, self._rounds(data, loss, self._scores_at(data, constant, []), rate, rng)

    def _calibrate(self, data: Data, models: list[HeldOut]) -> None:
        """Correct the fitted model by the errors that models like it make on rows new to them."""

    def _rounds(
        self,
        data: Data,
        loss: Loss,
        scores: Floats,
        rate: float,
        rng: np.random.Generator,
        out_of_bag: bool = False,
    ) -> Iterator[Round]:
        params, copies = self.params_ | self._fixed_limits(), data.sample.copies
        params["max_features"] = feature_share(self.max_features, self.n_features_in_)
        for name in ("min_samples_leaf", "min_samples_split"):
            if not isinstance(params[name], Integral):
                params[name] = np.ceil(params[name] * copies.sum())
        settings = TreeSettings(**{k: params[k] for k in TreeSettings._fields if k in params})
        if self.monotonic_cst is not None:
            features = enumerate(self._features or [])
            categories = [j for j, each in features if each.n_levels and not each.ordered]
            directions = monotonic_directions(self.monotonic_cst, self._column_names(), categories)
            settings = settings._replace(monotonic_cst=directions)
        share, raw = float(params["subsample"]), rng.bit_generator.random_raw
        bags = (draw_bag(copies, share, raw() >> 1) for _ in count()) if share < 1 else None
        learner = self._learner(data.X, data.sample, settings, rng)
        boost = partial(gradient_boosting, loss, learner, scores, float(rate))
        if bags is None or not out_of_bag:
            return boost(bags)
        return self._score_out_of_bag(boost, bags, data, scores)

    def _score_out_of_bag(
        self,
        boost: Callable[..., Iterator[Round]],
        bags: Iterator[Floats],
        data: Data,
        scores: Floats,
    ) -> Iterator[Round]:
        """Yield each round with the loss of the rows outside its bag, if there are any."""
        waiting: list[Floats] = []  # hands each bag to the booster once its other rows are scored
        rounds = boost(waiting.pop() for _ in count())
        for bag in bags:
            waiting.append(bag)
            copies = np.round(data.sample.copies * (1 - bag))
            if not len(rows := np.flatnonzero(copies)):
                yield next(rounds)._replace(out_of_bag=(np.nan, 0.0))
                continue
            loss = self._make_loss(data.sample.with_copies(copies), data.y)
            before, latest = loss.evaluate(scores.take(rows, axis=1)), next(rounds)
            after = loss.evaluate(scores.take(rows, axis=1))
            yield latest._replace(out_of_bag=(after, before - after))

    def _scores_at(self, data: Data, constant: Floats, members: list[Any]) -> Floats:
        """Return a model's scores for a sample, with a row for each output."""
        scores = np.tile(constant, (len(data.sample.rows), 1))
        if data.start is not None:
            scores += data.start[data.sample.rows]
        if members:
            X = data.X if data.as_predicted is None else data.as_predicted
            MemberSum.of(members).add_to(scores, _safe_indexing(X, data.sample.rows), self.n_jobs)
        return np.ascontiguousarray(scores.T)

    def _held_out_loss(
        self, held: Data, constant: Floats, members: list[Any]
    ) -> tuple[Callable[[Round], float], float]:
        """Return a function that adds a round and gives the loss, and the constant's loss."""
        X, loss = _safe_indexing(held.X, held.sample.rows), self._make_loss(held.sample, held.y)
        if self.estimator is None and isinstance(X, np.ndarray):
            X = np.asfortranarray(X)  # the trees read it by column
        scores = np.ascontiguousarray(self._scores_at(held, constant, members).T)

        def held_out_loss(latest: Round) -> float:
            MemberSum.of(latest.members).add_to(scores, X, self.n_jobs)
            return loss.evaluate(np.ascontiguousarray(scores.T))

        return held_out_loss, loss.evaluate(self._scores_at(held, constant, []))

    def _stop_early(self, rounds: Iterator[Round], held: Data, members: list[Any]) -> list[Round]:
        held_out_loss, initial = self._held_out_loss(held, self.init_score_, members)

        def min_fall(value: float) -> float:
            # Relative, so that the unit of the loss does not matter. A user's loss may also hold a
            # constant, which the fall so far does not.
            fall = abs(initial - value)
            return self.tol * (fall if callable(self.loss) else min(fall, abs(value)))

        usual = 2 * Schedule.PATIENCE if isinstance(self.n_estimators, str) else 10
        kept, losses = stop_early(rounds, held_out_loss, self.n_iter_no_change or usual, min_fall)
        self.n_iter_, self.validation_scores_ = len(losses), -losses
        return kept

    def _baseline_params(self) -> dict[str, Any]:
        """Return the parameters of scikit-learn's gradient boosting at the same size."""
        params = CLASSIC | self._given_params()
        del params["max_thresholds"], params["l2_regularization"]
        params["max_depth"] = getattr(self.estimator, "max_depth", params["max_depth"])
        params |= self._fixed_limits() | {"init": self.init, "random_state": self.random_state}
        del params["monotonic_cst"]
        return params

    @property
    def n_estimators_(self) -> int:
        """The number of rounds kept."""
        return len(self.train_score_)

    @property
    def estimators_(self) -> Array:
        """For each round, a regressor for each score."""
        check_is_fitted(self)
        return self._cached("estimators", self._make_estimators)

    def _make_estimators(self) -> Array:
        members, k, regressors = self._members(), len(self.init_score_), list[Any]()
        for settings in self._settings:
            limits = {name: settings[name] for name in TreeSettings._fields if name in settings}
            added = members[len(regressors) : k * settings["n_estimators"]]
            regressors += self._as_regressors(added, settings["learning_rate"], limits)
        return np.fromiter(regressors, dtype=object, count=len(regressors)).reshape(-1, k)

    def _start(self, X: Any) -> Floats | None:
        """Return the scores that an initial estimator gives to the user's X, if there is one."""
        return None

    def _first_scores(self, X: Any) -> tuple[Any, Floats]:
        """Return X as the members take it, and its scores before the first round."""
        rows, start = self._check_query(X), self._start(X)
        scores = np.tile(self.init_score_, (rows.shape[0], 1))
        return rows, scores if start is None else scores + start

    def _scores(self, X: Any) -> Floats:
        X, scores = self._first_scores(X)
        self._sum.add_to(scores, X, self.n_jobs)
        return scores

    def _staged_scores(self, X: Any) -> Iterator[Floats]:
        X, scores = self._first_scores(X)
        members, k = self._members(), len(self.init_score_)
        for start in range(0, len(members), k):
            MemberSum.of(members[start : start + k]).add_to(scores, X, self.n_jobs)
            yield scores.copy()

    def _leaves(self, X: Any) -> Indices:
        X = self._check_query(X)
        if self._sum.trees is None:
            raise ValueError("apply needs the built-in trees, and this model has an estimator.")
        return self._sum.trees.leaves(X, self.n_jobs).reshape(X.shape[0], self.n_estimators_, -1)

    @property
    def feature_importances_(self) -> Floats:
        """Each column's share of the model. All are zero if no split helped."""
        check_is_fitted(self)
        return self._importances(np.ones(self.n_estimators_ * len(self.init_score_)))


class PointwiseBooster(GradientBooster):
    """A booster of a loss on single rows, which can have a validation set and an initial model."""

    def _fit(
        self,
        X: Any,
        sample_weight: Any,
        data: Data,
        monitor: Monitor | None,
        validation: tuple[Any, Any, Any],
    ) -> None:
        """Boost on ``data``, which was read from the user's own X and weights."""
        if not self._is_warm:
            self._init = self._fit_init(X, data.y, sample_weight)
        data = self._prepare(data._replace(start=self._start(X)))
        self._boost(data, self._read_validation(*validation, data.sample.n_classes), monitor)

    def _fit_init(self, X: Any, y: Array, sample_weight: Any) -> Any:
        if isinstance(self.init, str | None):
            return None
        model = seeded_clone(self.init, make_rng(self.random_state), keep_seeds=True)
        names = [] if sample_weight is None else weight_arguments(model)
        if sample_weight is not None and not names:
            raise ValueError(
                f"The initial estimator {type(model).__name__} does not support sample weights."
            )
        model.fit(X, y, **dict.fromkeys(names, sample_weight))
        return model

    def _start(self, X: Any) -> Floats | None:
        return None if self._init is None else finite(self._scores_of(self._init, X), self._init)

    @abstractmethod
    def _scores_of(self, model: Any, X: Any) -> Floats:
        """Return the scores that stand for another model's predictions."""

    def _read_validation(self, X: Any, y: Any, weight: Any, n_classes: int) -> Data | None:
        if X is None and y is None and weight is None:
            return None
        if X is None or y is None:
            raise ValueError("A validation set needs both X_val and y_val.")
        if not self.early_stopping:
            raise ValueError("X_val is for early stopping, and early_stopping=False.")
        X, start = self._read_rows(X, for_trees=self.estimator is None), self._start(X)
        y, weight = check_targets(self, X, y), check_weights(weight, X)
        y, labels, weight = self._validation_targets(y, weight)
        rows = np.flatnonzero(weight)
        parts = rows, labels[rows], weight[rows], np.ones(len(rows)), n_classes
        return Data(X, y, WeightedSample(*parts), start)

    @abstractmethod
    def _validation_targets(self, y: Any, weight: Floats) -> tuple[Any, Indices, Floats]:
        """Return the y, the class numbers and the weights of rows that ``fit`` did not see."""

    @property
    def max_features_(self) -> int:
        """The number of columns that is drawn for each split."""
        check_is_fitted(self)
        share = feature_share(self._settings[-1].get("max_features"), self.n_features_in_)
        return int(np.clip(share * self.n_features_in_ + 1e-9, 1, self.n_features_in_))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if hasattr(self.init, "__sklearn_tags__") and not isinstance(self.init, type):
            inner = get_tags(self.init).input_tags
            for name in ("allow_nan", "sparse", "string", "categorical"):
                takes = getattr(tags.input_tags, name) and getattr(inner, name)
                setattr(tags.input_tags, name, takes)
        return tags
