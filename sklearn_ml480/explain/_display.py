"""The waterfall plot of one row's Shapley values."""

import datetime
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import _safe_indexing, check_scalar

from .._base.estimator import public
from .._base.plotting import pyplot
from .._data.frames import is_missing
from .._data.stacking import container_of
from ._hybrid_rows import check_rows

RAISES, LOWERS = "#d55e00", "#0072b2"
LONGEST_LABEL = 48
OUTPUT_NAMES = {
    "predict_proba": "Probability",
    "predict_log_proba": "Log-probability",
    "decision_function": "Decision value",
    "predict": "Prediction",
    "score_samples": "Score",
}


@public
class ShapleyDisplay:
    """A waterfall from the base value to one row's output, with a bar for each column.

    Build one with :meth:`from_estimator`. Plotting needs matplotlib.

    Parameters
    ----------
    values : array-like of shape (n_features,)
        The row's Shapley values.
    base_value : float
        The mean output over the background.
    labels : sequence of str
        A label for each column.
    standard_errors : array-like of shape (n_features,), default=None
        Two of these are drawn on each side of a bar's end.
    output_name : str, default="Output"
        The label of the horizontal axis.

    Attributes
    ----------
    bars_ : matplotlib BarContainer
        The bars, from the smallest to the largest.
    ax_ : matplotlib Axes
        The axes.
    figure_ : matplotlib Figure
        The figure.

    See Also
    --------
    ShapleyExplainer : Computes the values.

    Examples
    --------
    >>> from sklearn_ml480 import ShapleyDisplay, ShapleyExplainer
    >>> explainer = ShapleyExplainer().fit([[0, 0], [0, 1], [3, 0], [3, 1]], ["a", "a", "b", "b"])
    >>> ShapleyDisplay.from_estimator(explainer, [[3, 1]]).labels
    ['x0 = 3', 'x1 = 1']
    """

    def __init__(
        self,
        *,
        values: ArrayLike,
        base_value: float,
        labels: Sequence[str],
        standard_errors: ArrayLike | None = None,
        output_name: str = "Output",
    ) -> None:
        self.values = values
        self.base_value = base_value
        self.labels = labels
        self.standard_errors = standard_errors
        self.output_name = output_name

    @classmethod
    def from_estimator(
        cls, explainer: Any, X: Any, *, row: int = 0, max_bars: int = 12, ax: Any = None
    ) -> Self:
        """Explain one row of X, and plot it.

        Parameters
        ----------
        explainer : ShapleyExplainer
            A fitted explainer.
        X : array-like or dataframe of shape (n_samples, n_features)
            The table that holds the row.
        row : int, default=0
            The row's position in X.
        max_bars : int, default=12
            The smallest values share one bar, if there would be more than this.
        ax : matplotlib Axes, default=None
            Where to draw; by default in a new figure.

        Returns
        -------
        display : ShapleyDisplay
            The values and their artists.
        """
        names = explainer.get_feature_names_out()
        X = check_rows(explainer, X, reset=False)
        check_scalar(row, "row", Integral, min_val=-len(X), max_val=len(X) - 1)
        one = _safe_indexing(X, [row % len(X)])
        cells = one.row(0) if container_of(X) == "polars" else np.asarray(one.astype(object))[0]
        explanation = explainer.explain(one)
        name = OUTPUT_NAMES[explainer.output_]
        if hasattr(explainer.estimator_, "classes_"):
            name += f" of {explanation.targets[0]}"
        return cls(
            values=explanation.shapley_values[0],
            base_value=float(explanation.base_values[0]),
            labels=[
                f"{name} = {_format_cell(cell)}" for name, cell in zip(names, cells, strict=True)
            ],
            standard_errors=explanation.standard_errors[0],
            output_name=name,
        ).plot(ax, max_bars=max_bars)

    def plot(self, ax: Any = None, *, max_bars: int = 12) -> Self:
        """Draw on ``ax``, or in a new figure, with at most ``max_bars`` bars."""
        check_scalar(max_bars, "max_bars", Integral, min_val=1)
        values, errors, labels = self._bars(max_bars)
        ends, places = self.base_value + np.cumsum(values), np.arange(len(values))
        if ax is None:
            size = 7.5, 1.4 + 0.33 * len(values)
            ax = pyplot().subplots(figsize=size, layout="constrained")[1]
        self.ax_, self.figure_ = ax, ax.figure
        ax.use_sticky_edges = False
        colors = np.where(values > 0, RAISES, LOWERS).tolist()
        self.bars_ = ax.barh(places, values, left=ends - values, height=0.7, color=colors)
        if errors.any():
            ax.errorbar(ends, places, xerr=2 * errors, fmt="none", color="black", linewidth=1)
        for place, value, end, error in zip(places, values, ends, errors, strict=True):
            tip = max(end + 2 * error, end - value), place
            ax.annotate(f"{value:+.3g}", tip, (4, 0), textcoords="offset points", va="center")
        ax.axvline(self.base_value, color="grey", linestyle=":", zorder=0)
        ax.axvline(ends[-1], color="grey", linestyle="--", zorder=0)
        ax.margins(x=0.15)
        ax.set_yticks(places, labels, parse_math=False)
        ax.set_xlabel(self.output_name, parse_math=False)
        ax.set_title(f"From a base value of {self.base_value:.4g} to {ends[-1]:.4g}")
        return self

    def _bars(self, max_bars: int) -> tuple[Any, Any, list[str]]:
        """Return the bars' values, errors and labels, the largest last."""
        values = np.asarray(self.values, dtype=np.float64)
        errors = 0 * values if self.standard_errors is None else np.asarray(self.standard_errors)
        order = np.argsort(np.abs(values), kind="stable")
        n_merged = 0 if len(order) <= max_bars else len(order) - max_bars + 1
        merged, shown = np.split(order, [n_merged])
        labels = [_shorten(self.labels[j]) for j in shown]
        if not n_merged:
            return values[shown], errors[shown], labels
        return (
            np.r_[values[merged].sum(), values[shown]],
            np.r_[0, errors[shown]],
            [f"{n_merged} other columns", *labels],
        )


def _format_cell(cell: Any) -> str:
    if is_missing(cell):
        return "missing"
    if isinstance(cell, datetime.datetime):
        return str(cell).removesuffix(" 00:00:00")
    return f"{cell:.6g}" if isinstance(cell, Real) and not isinstance(cell, Integral) else str(cell)


def _shorten(label: str) -> str:
    label = " ".join(label.split())
    return label if len(label) <= LONGEST_LABEL else label[: LONGEST_LABEL - 3] + "..."
