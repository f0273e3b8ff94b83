"""The plot of an additive model's effects."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .._base.estimator import public
from .._base.plotting import pyplot
from .._base.types import Floats
from .._data.columns import column_positions
from ._boost import DPBoostClassifier

MAX_PANELS, PANELS_PER_ROW, MAX_LABELS, LONGEST_LABEL = 12, 3, 12, 22


@public
class EffectsDisplay:
    """What each column adds to the scores of a :class:`DPBoostClassifier`, on one scale.

    It draws the fitted model and reads no rows, so it is as private as the model and costs
    nothing. A category shows its commonest labels. A gap's effect is shown where gaps are common.
    Build one with :meth:`from_estimator`. Plotting needs matplotlib.

    Parameters
    ----------
    estimator : DPBoostClassifier
        A fitted model.
    features : sequence of int or str, default=None
        The columns, by name or position. None takes up to 12, the most important first.

    Attributes
    ----------
    axes_ : ndarray of matplotlib Axes
        One for each column.
    figure_ : matplotlib Figure
        The figure.

    See Also
    --------
    DPBoostClassifier : Holds the values, as ``effects_``.

    Examples
    --------
    >>> from sklearn_ml480 import DPBoostClassifier, EffectsDisplay
    >>> model = DPBoostClassifier(bounds=(0, 9), classes=[0, 1]).fit([[2], [7]] * 500, [0, 1] * 500)
    >>> EffectsDisplay.from_estimator(model).axes_[0].get_title()
    'x0'
    """

    def __init__(
        self, estimator: DPBoostClassifier, *, features: Sequence[Any] | None = None
    ) -> None:
        self.estimator = estimator
        self.features = features

    @classmethod
    def from_estimator(
        cls, estimator: DPBoostClassifier, *, features: Sequence[Any] | None = None, ax: Any = None
    ) -> Self:
        """Plot a fitted model's effects, and return the display.

        ``estimator`` and ``features`` are the class's parameters, and ``ax`` is that of
        :meth:`plot`.
        """
        return cls(estimator, features=features).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on ``ax``, which holds one Axes for each column, or in a new figure."""
        model = self.estimator
        if not isinstance(model, DPBoostClassifier):
            raise TypeError(f"EffectsDisplay plots a DPBoostClassifier. Got {model!r}.")
        check_is_fitted(model)
        names = [feature.name for feature in model._features]
        if self.features is None:
            importances = model.feature_importances_
            shown = np.clip(np.count_nonzero(importances), 1, MAX_PANELS)
            columns = np.argsort(-importances, kind="stable")[:shown].tolist()
        elif not (columns := column_positions(self.features, names, "features")):
            raise ValueError("features must name at least one column.")
        self.axes_ = _new_axes(len(columns)) if ax is None else np.ravel(ax)
        if len(self.axes_) != len(columns):
            raise ValueError(f"ax has {len(self.axes_)} Axes, for {len(columns)} columns.")
        self.figure_ = self.axes_[0].figure
        is_binary = len(model.classes_) == 2
        reach = 1.1 * max(np.abs(model.effects_[j]).max() for j in columns) or 1
        for panel, j in zip(self.axes_, columns, strict=True):
            effects, counts, edges = model.effects_[j], model.bin_counts_[j], model.bin_edges_[j]
            has_gaps = counts[-1] > 0.02 * counts.sum()
            if edges is None:
                _draw_labels(panel, effects, counts, model._features[j].levels, has_gaps)
            else:
                _draw_steps(panel, effects, edges, model._features[j].kind, has_gaps)
            panel.axhline(0, color="grey", linewidth=0.7, zorder=0)
            panel.set_ylim(-reach, reach)
            title = names[j] if isinstance(names[j], str) else f"x{names[j]}"
            panel.set_title(title, parse_math=False)
        quantity = f"Log-odds of {model.classes_[1]}" if is_binary else "Score"
        for panel in self.axes_[::PANELS_PER_ROW]:
            panel.set_ylabel(quantity, parse_math=False)
        if not is_binary:
            lines = self.axes_[0].lines[: len(model.classes_)]
            self.figure_.legend(lines, map(str, model.classes_), loc="outside right upper")
        return self


def _new_axes(n_panels: int) -> Any:
    width, height = min(n_panels, PANELS_PER_ROW), math.ceil(n_panels / PANELS_PER_ROW)
    figure = pyplot().figure(figsize=(1 + 3.4 * width, 3 * height), layout="constrained")
    return np.array([figure.add_subplot(height, width, k + 1) for k in range(n_panels)])


def _draw_steps(ax: Any, effects: Floats, edges: Floats, kind: str, has_gaps: bool) -> None:
    is_date = kind.endswith("time") and not np.isnan(edges).any()
    lines = ax.step(edges.astype("M8[s]") if is_date else edges, np.r_[effects[:1], effects[:-1]])
    if is_date:
        ax.tick_params("x", labelrotation=40)
    else:
        ax.locator_params("x", nbins=5)
    if has_gaps:
        for line, effect in zip(lines, effects[-1], strict=True):
            ax.axhline(effect, color=line.get_color(), linestyle=":")
        ax.set_xlabel("dotted: missing")


def _draw_labels(
    ax: Any, effects: Floats, counts: Floats, levels: list[Any], has_gaps: bool
) -> None:
    rows = np.sort(np.argsort(-counts[:-1], kind="stable")[:MAX_LABELS]).tolist()
    labels = [str(levels[row])[:LONGEST_LABEL] for row in rows]
    if has_gaps:
        rows, labels = [*rows, -1], [*labels, "missing or other"]
    ax.plot(effects[rows], "o")
    ax.set_xticks(range(len(labels)), labels, rotation=40, ha="right", size=8, parse_math=False)
    ax.set_xlim(-0.5, max(len(labels), 1) - 0.5)
