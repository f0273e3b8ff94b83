"""How a bag reads, randomises and predicts classes, and numbers."""

from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import column_or_1d

from ..._base.sklearn_private import Interval, StrOptions
from ..._base.types import Array
from ..._data.labels import encode_labels, label_codes
from ..._data.statistics import column_moments
from ..._data.validation import check_array
from .._members import class_votes, finite
from ._base import Bagger
from ._sampling import flip_labels
from ._trees import tree_class_votes, vote_for_majority


def _keep_outputs(bag: Any, n_outputs: int) -> None:
    if bag.estimators_ and n_outputs != bag.n_outputs_:
        raise ValueError(f"warm_start needs y of {bag.n_outputs_} columns, not {n_outputs}.")
    bag.n_outputs_ = n_outputs


class BaggedClassifier(ClassifierMixin, Bagger):
    """Averages probabilities or counts votes, and randomises by flipping labels."""

    _parameter_constraints = {
        **Bagger._parameter_constraints,
        "flip_probability": [Interval(Real, 0, 0.5, closed="left")],
        "voting": [StrOptions({"soft", "hard"})],
    }

    flip_probability: float
    voting: str
    _is_soft: bool

    def predict_proba(self, X: Any, **params: Any) -> Any:
        """Return the mean of the members' probabilities, or each class's share of their votes.

        Parameters
        ----------
        X : frame, array-like or sparse matrix of shape (n_samples, n_features)
            The queries.
        **params : dict
            For the members, if they are copies of your own ``estimator``.

        Returns
        -------
        proba : ndarray of shape (n_samples, n_classes), or a list of them
            In the order of ``classes_``, for each output if there are several.
        """
        return self._unwrap(self._by_output(self._average(X, "predict_proba", params)))

    def predict_log_proba(self, X: Any, **params: Any) -> Any:
        """Return the logarithm of :meth:`predict_proba`.

        Parameters
        ----------
        X : frame, array-like or sparse matrix of shape (n_samples, n_features)
            The queries.
        **params : dict
            For the members, if they are copies of your own ``estimator``.

        Returns
        -------
        log_proba : ndarray of shape (n_samples, n_classes), or a list of them
            Minus infinity for a class with no vote.
        """
        means = self._average(X, "predict_log_proba", params)
        with np.errstate(divide="ignore"):
            return self._unwrap(self._by_output(np.log(means)))

    def predict(self, X: Any, **params: Any) -> Array:
        """Return the most probable class.

        Parameters
        ----------
        X : frame, array-like or sparse matrix of shape (n_samples, n_features)
            The queries.
        **params : dict
            For the members, if they are copies of your own ``estimator``.

        Returns
        -------
        y : ndarray of shape (n_samples,) or (n_samples, n_outputs)
            The labels.
        """
        return self._decide(self._average(X, "predict", params))

    def _unwrap(self, outputs: list[Any]) -> Any:
        return outputs if self.n_outputs_ > 1 else outputs[0]

    def _classes(self) -> list[Array]:
        return self.classes_ if self.n_outputs_ > 1 else [self.classes_]

    def _sizes(self) -> list[int]:
        return [len(classes) for classes in self._classes()]

    def _by_output(self, means: Array) -> list[Array]:
        return np.hsplit(means, np.cumsum(self._sizes())[:-1])

    def _encode_targets(self, y: Array, weight: Array) -> Array:
        columns = y.T if y.ndim == 2 and y.shape[1] > 1 else [column_or_1d(y, warn=True)]
        _keep_outputs(self, len(columns))
        if self.estimators_ and self._is_soft != (self.voting == "soft"):
            raise ValueError("warm_start cannot change the kind of voting.")
        self._is_soft, kept = self.voting == "soft", weight > 0
        codes, classes = np.zeros((len(y), len(columns)), np.intp), []
        for i, column in enumerate(columns):
            found, codes[kept, i] = encode_labels(column[kept])
            if self.estimators_:  # a warm start's rows may lack a class, but cannot add one
                codes[kept, i] = label_codes(found, self._classes()[i])[codes[kept, i]]
                found = self._classes()[i]
            classes.append(found)
        self.classes_ = self._unwrap(classes)
        self.n_classes_ = self._unwrap(self._sizes())
        return codes

    def _decode_targets(self, targets: Array) -> Array:
        labels = [names[codes] for names, codes in zip(self._classes(), targets.T, strict=True)]
        return np.column_stack(labels) if self.n_outputs_ > 1 else labels[0]

    def _noise(self) -> float:
        return self.flip_probability

    def _randomise(self, targets: Array, weight: Array, rng: np.random.Generator) -> Array:
        return flip_labels(targets, self._sizes(), self.flip_probability, rng)

    def _random_response(self, targets: Array, rng: np.random.Generator) -> Array:
        outputs = zip(self._sizes(), targets.T, strict=True)
        return np.sum([rng.standard_normal(size)[codes] for size, codes in outputs], axis=0)

    def _vote_width(self) -> int:
        return sum(self._sizes())

    def _votes(self, member: Any, X: Any, /, **params: Any) -> Array:
        if self._own_trees:
            return tree_class_votes(member, X, self._sizes())
        return class_votes(member, X, self.classes_, self._is_soft, **params)

    @property
    def _vote_method(self) -> str:
        is_soft = getattr(self, "_is_soft", self.voting == "soft")  # routing asks before the fit
        has_probabilities = hasattr(getattr(self, "estimator", None), "predict_proba")
        return "predict_proba" if is_soft and has_probabilities else "predict"

    def _fit_tree(self, *args: Any) -> Any:
        tree = super()._fit_tree(*args)
        if not self._is_soft:
            vote_for_majority(tree)
        return tree

    def _decide(self, means: Array) -> Array:
        return self._decode_targets(
            np.column_stack([p.argmax(axis=1) for p in self._by_output(means)])
        )

    def _keep_out_of_bag(self, means: Array) -> None:
        self.oob_decision_function_ = self._unwrap(self._by_output(means))

    def _metric(self, y: Array, predicted: Array, **params: Any) -> float:
        right = (y.reshape(len(y), -1) == predicted.reshape(len(y), -1)).all(axis=1)
        return float(np.average(right, weights=params.get("sample_weight")))


class BaggedRegressor(RegressorMixin, Bagger):
    """Averages predictions, and randomises by adding Gaussian noise."""

    _parameter_constraints = {
        **Bagger._parameter_constraints,
        "target_noise": [Interval(Real, 0, None, closed="left")],
    }

    target_noise: float

    def predict(self, X: Any, **params: Any) -> Array:
        """Return the mean of the members' predictions.

        Parameters
        ----------
        X : frame, array-like or sparse matrix of shape (n_samples, n_features)
            The queries.
        **params : dict
            For the members, if they are copies of your own ``estimator``.

        Returns
        -------
        y : ndarray of shape (n_samples,) or (n_samples, n_outputs)
            The predictions.
        """
        return self._decide(self._average(X, "predict", params))

    def _encode_targets(self, y: Array, weight: Array) -> Array:
        targets = check_array(y.reshape(len(y), -1), dtype=np.float64, input_name="y")
        _keep_outputs(self, targets.shape[1])
        return targets

    def _decode_targets(self, targets: Array) -> Array:
        return targets if self.n_outputs_ > 1 else targets[:, 0]

    def _noise(self) -> float:
        return self.target_noise

    def _randomise(self, targets: Array, weight: Array, rng: np.random.Generator) -> Array:
        unit = np.ldexp(0.5, np.frexp(abs(targets).max(axis=0))[1])  # keeps the squares in range
        spread = unit * column_moments(targets / unit, np.arange(len(targets)), weight)[1]
        return targets + self.target_noise * spread * rng.standard_normal(targets.shape)

    def _random_response(self, targets: Array, rng: np.random.Generator) -> Array:
        scaled = targets / (abs(targets).max() or 1)  # keeps the squares in range
        return scaled @ rng.standard_normal(self.n_outputs_)

    def _vote_width(self) -> int:
        return self.n_outputs_

    def _votes(self, member: Any, X: Any, /, **params: Any) -> Array:
        if self._own_trees:
            votes = member.tree_.predict(X)
        else:
            votes = finite(member.predict(X, **params), member)
        return np.reshape(votes, (X.shape[0], self.n_outputs_))

    def _decide(self, means: Array) -> Array:
        return self._decode_targets(means)

    def _keep_out_of_bag(self, means: Array) -> None:
        self.oob_prediction_ = self._decode_targets(means)

    def _metric(self, y: Array, predicted: Array, **params: Any) -> float:
        return r2_score(y, predicted, **params)
