"""The nearest point across a linear classifier's decision boundary. It needs no torch."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._base.affine import is_affine_at, make_probes, one_per_class, read_weight, takes_best_score
from .._base.blocks import row_blocks
from .._base.errors import warn
from .._base.sklearn_private import validate_params
from .._base.types import Array, Floats, Indices
from .._data.schema import trusting_labels
from ._projection import project_onto_halfspace, project_onto_polyhedron
from ._samples import ClassifiedRows
from ._threat import THREAT_CONSTRAINTS, ThreatModel

# How far past the boundary to go, in roundings of the score. The next is tried if one falls short.
OVERSHOOTS = (8, 2**8, 2**14)


@validate_params(THREAT_CONSTRAINTS, prefer_skip_nested_validation=True)
def minimal_linear_attack(
    estimator: Any,
    X: Any,
    y: ArrayLike | None = None,
    *,
    norm: float = 2,
    bounds: Any = None,
    frozen: Any = None,
    target: Any = None,
) -> Any:
    """Return for each row the nearest point that a linear classifier labels differently.

    With two classes and no limits, that is ``x - (w.x + b) w / norm(w)^2`` in L2 and
    ``x - (w.x + b) sign(w) / sum(abs(w))`` in L-infinity. The point returned lies just past the
    boundary, so that ``predict`` changes in spite of rounding.

    Parameters
    ----------
    estimator : fitted classifier
        Any whose ``decision_function`` is affine in X, such as a pipeline of scalers, PCA and a
        linear model. That is checked on X and on probes.
    X : array-like or dataframe of shape (n_samples, n_features)
        The rows.
    y : array-like of shape (n_samples,), default=None
        The labels to move away from. None means the model's own predictions. A row that is
        wrong already is returned as it is.
    norm : {2, numpy.inf}, default=2
        How a move is measured.
    bounds, frozen, target
        As in ``pgd``.

    Returns
    -------
    array or dataframe
        The perturbed rows, as ``pgd`` returns them.

    Warns
    -----
    UserWarning
        If no allowed move changes some row's label. Such a row is returned as it is.

    See Also
    --------
    pgd : An attack within a given radius, which also takes networks.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from sklearn_ml480.robust import minimal_linear_attack
    >>> model = LogisticRegression().fit([[0, 1], [1, 0]], ["no", "yes"])
    >>> moved = minimal_linear_attack(model, [[3, 1]])
    >>> moved.round(4).tolist(), model.predict(moved).tolist()
    ([[2.0, 2.0]], ['no'])
    """
    samples = ClassifiedRows(estimator, X, "minimal_linear_attack")
    weight, biases = _read_linear_model(estimator, samples)
    threat = samples.threat(1.0, norm, bounds, frozen)
    # Only the bounds and the frozen columns limit a move.
    threat = threat._replace(radius=np.where(threat.radius > 0, np.inf, 0))
    codes, targeted = samples.class_codes(y, target), target is not None
    find = _into_class if targeted else _out_of_class

    result = samples.rows.copy()
    left = np.flatnonzero((samples.predicted == codes) != targeted)
    n_unmoved = len(left)
    for overshoot in OVERSHOOTS:
        for block in row_blocks(len(left), max(weight.shape)):
            at = left[block]
            rows, bias = samples.rows[at], biases[at]
            present = np.nan_to_num(rows)
            size = (np.abs(present) @ np.abs(weight.T) + np.abs(bias)).max(axis=1)
            slack = overshoot * np.finfo(rows.dtype).eps * size + np.finfo(np.float32).tiny
            move = find(rows, present @ weight.T + bias, slack, codes[at], weight, threat)
            is_found = ~np.isnan(move).any(axis=1)
            moved = threat.apply(rows, np.nan_to_num(move))
            labels = samples.predict(moved, at)
            worked = (labels == samples.classes[codes[at]]) == targeted
            result[at[worked]] = moved[worked]
            n_unmoved -= int(worked.sum())
            # Only the rows that rounding pulled back over the boundary are tried again.
            left[block] = np.where(worked | ~is_found, -1, at)
        left = left[left >= 0]
    if n_unmoved:
        warn(
            f"No allowed move gives {n_unmoved} of the {len(result)} rows the label sought, so "
            "they are returned as they are.",
        )
    return samples.like_input(result)


def _out_of_class(
    X: Array, scores: Floats, slack: Floats, codes: Indices, weight: Floats, threat: ThreatModel
) -> Floats:
    """Return the shortest of the moves that put some rival level with the row's class."""
    gaps = np.take_along_axis(scores, codes[:, None], axis=1) - scores
    best, shortest = np.full(X.shape, np.nan), np.full(len(X), np.inf)
    low, high = threat.move_limits(X)
    for rival, rival_weight in enumerate(weight):
        gain = _with_slack(gaps[:, rival], slack)
        move = project_onto_halfspace(rival_weight - weight[codes], gain, low, high, threat.norm)
        length = np.linalg.norm(move, threat.norm, axis=1)
        better = length < shortest
        best[better], shortest[better] = move[better], length[better]
    return best


def _into_class(
    X: Array, scores: Floats, slack: Floats, codes: Indices, weight: Floats, threat: ThreatModel
) -> Floats:
    """Return the shortest moves that put the wanted class level with all the others."""
    if len(weight) == 2:
        return _out_of_class(X, scores, slack, 1 - codes, weight, threat)
    moves = []
    for code, score, extra, low, high in zip(
        codes, scores, slack, *threat.move_limits(X), strict=True
    ):
        others = np.arange(len(weight)) != code
        gaps = score[others] - score[code]
        # Constraints that the row already meets are kept, since the move could break them.
        gain = gaps + _with_slack(gaps.max(), extra) - gaps.max()
        normals = weight[code] - weight[others]
        moves.append(project_onto_polyhedron(normals, gain, low, high, threat.norm))
    return np.array(moves)


def _with_slack(gap: Floats, slack: Floats) -> Floats:
    return gap.clip(0) * (1 + 1e-9) + slack


def _read_linear_model(estimator: Any, samples: ClassifiedRows) -> tuple[Floats, Floats]:
    """Return each class's weights, and its bias in each row, read from ``decision_function``.

    In a raw table, a row's bias holds what its categories, dates and gaps add.
    """
    refusal = TypeError(
        "minimal_linear_attack needs a decision_function that is affine in X, with one score per "
        f"class of which the best is predicted, and {type(estimator).__name__} has none. For a "
        "network, use pgd."
    )
    if not hasattr(estimator, "decision_function"):
        raise refusal

    def scores_at(rows: Array, at: Indices | None = None) -> Floats:
        """Probes borrow the cells that cannot move from the first row."""
        table = samples.like_input(rows.astype(np.float64), _first(rows) if at is None else at)
        try:
            with np.errstate(all="ignore"), trusting_labels():
                return one_per_class(estimator.decision_function(table))
        except ValueError as error:
            raise refusal from error

    rows = samples.rows
    bias = scores_at(np.zeros((1, rows.shape[1])))[0]
    weight = read_weight(scores_at, bias, rows.shape[1])
    tried = [
        make_probes(rows.shape[1]),
        *(np.nan_to_num(rows[at]) for at in row_blocks(*rows.shape)),
    ]
    if not (
        all(is_affine_at(part, scores_at(part), weight, bias) for part in tried)
        and takes_best_score(
            scores_at,
            lambda part: samples.predict(part, _first(part)),
            samples.classes,
            weight,
            bias,
        )
    ):
        raise refusal
    if not samples.is_coded:
        return weight, np.broadcast_to(bias, (len(rows), len(bias)))
    zeros = np.where(np.isnan(rows), np.nan, 0.0)
    return weight, scores_at(zeros, np.arange(len(rows)))


def _first(rows: Array) -> Indices:
    return np.zeros(len(rows), dtype=np.intp)
