"""The result of ``compare``: its statistics, table and plot."""

import textwrap
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np
from scipy import stats

from .._base.estimator import public
from .._base.plotting import pyplot
from .._base.types import Floats

PerFold = dict[str, Floats]

# Times on shared cores differ by this much from run to run.
SAME_SPEED = 1.1
LINE_WIDTH = 100


def corrected_t_margin(differences: Floats, test_train_ratio: float, confidence: float) -> float:
    """Return half the width of Nadeau and Bengio's interval for a mean difference over folds."""
    k = len(differences)
    if k < 2:
        return np.nan
    standard_error = np.sqrt((1 / k + test_train_ratio) * differences.var(ddof=1))
    return stats.t.ppf((1 + confidence) / 2, k - 1) * standard_error


@public
@dataclass(repr=False, eq=False)
class Comparison:
    r"""What :func:`~sklearn_ml480.compare` measured. Print it, or show it in a notebook.

    Over :math:`k` folds, differences in score with mean :math:`\bar d` and variance :math:`s^2`
    give the corrected Student interval

    .. math:: \bar d \pm t_{k-1} \sqrt{(1 / k + r) \, s^2},

    where :math:`r` is ``test_train_ratio``, and allows for the overlap of training sets. Times are
    medians over the folds. The speed-up is the baseline's fit and score time over the model's.

    Parameters
    ----------
    scores : dict of ndarray
        Each model's test score on each fold, by name: of the first metric, if there are several.
        It is NaN if it cannot be compared. Every parameter is also an attribute.
    fit_times : dict of ndarray
        Seconds to fit, likewise, without compilation.
    score_times : dict of ndarray
        Seconds to score, likewise.
    pairs : list of (str, str)
        The names of each model and of a baseline that it is measured against.
    test_train_ratio : float
        Mean size of a test fold over that of its training set.
    confidence : float
        Level of the intervals.
    metrics : dict of dict, default=None
        The like of ``scores`` for each metric, by its name.
    notes : tuple of str, default=()
        What was done so that a baseline could take the data, and why a score is withheld.
    train_metrics : dict of dict, default=None
        With ``return_train_score``, the like of ``metrics`` on the training rows.
    estimators : dict of list, default=None
        With ``return_estimator``, each model as fitted on each fold.
    indices : dict of tuple, default=None
        With ``return_indices``, the rows of each fold under ``"train"`` and ``"test"``.

    See Also
    --------
    compare : Returns this object.

    References
    ----------
    - Nadeau and Bengio (2003), *Inference for the Generalization Error*.
    """

    scores: PerFold
    fit_times: PerFold
    score_times: PerFold
    pairs: list[tuple[str, str]]
    test_train_ratio: float
    confidence: float
    metrics: dict[str, PerFold] | None = None
    notes: tuple[str, ...] = ()
    train_metrics: dict[str, PerFold] | None = None
    estimators: dict[str, list[Any]] | None = None
    indices: dict[str, tuple[Any, ...]] | None = None

    def to_frame(self) -> Any:
        """Return a pandas frame with a row for each pair, and for each baseline or unpaired model.

        It is indexed by model. Its columns are ``score``, ``score_std``, ``fit_time``,
        ``score_time``, ``baseline``, ``difference``, ``ci_low``, ``ci_high`` and ``speed_up``. With
        several metrics the rows are repeated for each, and a last column names the ``metric``.
        """
        import pandas as pd

        is_one = len(self._metrics) == 1
        records = [
            self._record(scores, *row) | ({} if is_one else {"metric": metric})
            for metric, scores in self._metrics.items()
            for row in self._rows()
        ]
        return pd.DataFrame(records).set_index("model")

    def plot(self, axes: Any = None) -> Any:
        """Draw on Matplotlib axes, one for each metric and one for times. Return the figure.

        By default the figure is new, and has the verdicts and notes as its caption.
        """
        names = self._names()
        if axes is None:
            width = 5.5 + 3.5 * len(self._metrics)
            lines = _wrapped([*self._verdicts(), *self.notes], round(13 * width))
            size = width, 1.4 + 0.5 * len(names) + 0.18 * len(lines)
            figure, axes = pyplot().subplots(
                1, len(self._metrics) + 1, figsize=size, layout="constrained"
            )
            figure.supxlabel("\n".join(lines), x=0.01, ha="left", fontsize=9, parse_math=False)
        *panels, times = axes
        if len(panels) != len(self._metrics):
            raise ValueError(f"plot needs {len(self._metrics) + 1} axes; got {len(axes)}.")
        baselines = {baseline for _, baseline in self.pairs}
        colors = ["tab:gray" if name in baselines else "tab:blue" for name in names]
        for panel, (metric, scores) in zip(panels, self._metrics.items(), strict=True):
            for row, (name, color) in enumerate(zip(names, colors, strict=True)):
                _draw_scores(panel, row, scores[name], color)
            panel.set_xlabel(
                f"{metric} (higher is better)\ndots: folds; bar: mean", parse_math=False
            )
            panel.margins(x=0.12)
        bars = times.barh(range(len(names)), list(map(self._seconds, names)), 0.6, color=colors)
        times.bar_label(bars, fmt="%.3g s", padding=3)
        times.set(xlabel="seconds to fit and score one fold\n(lower is better)", xmargin=0.3)
        for each in axes:
            each.set(ylim=(len(names) - 0.5, -0.7), yticks=[])
            each.locator_params(axis="x", nbins=5)
        panels[0].set_yticks(range(len(names)), names, parse_math=False)
        return times.figure

    def __repr__(self) -> str:
        cells = self._cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        cells.insert(1, ["-" * width for width in widths])
        table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
        return "\n".join([*table, "", *_wrapped(self._remarks(), LINE_WIDTH)])

    def _repr_html_(self) -> str:
        def line(row: list[str], tag: str) -> str:
            return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) + "</tr>"

        head, *body = self._cells()
        rows = "".join(line(row, "td") for row in body)
        remarks = "<br>".join(
            escape(remark).replace("\n", "<br>&emsp;") for remark in self._remarks()
        )
        return (
            f"<table><thead>{line(head, 'th')}</thead><tbody>{rows}</tbody></table><p>{remarks}</p>"
        )

    @property
    def _metrics(self) -> dict[str, PerFold]:
        return self.metrics or {"score": self.scores}

    def _seconds(self, name: str) -> float:
        return np.nanmedian(self.fit_times[name]) + np.nanmedian(self.score_times[name])

    def _record(self, scores: PerFold, name: str, baseline: str | None) -> dict[str, Any]:
        difference = margin = speed_up = np.nan
        if baseline is not None:
            paired = scores[name] - scores[baseline]
            difference, speed_up = paired.mean(), self._seconds(baseline) / self._seconds(name)
            margin = corrected_t_margin(paired, self.test_train_ratio, self.confidence)
        return {
            "model": name,
            "score": scores[name].mean(),
            "score_std": scores[name].std(),
            "fit_time": np.nanmedian(self.fit_times[name]),
            "score_time": np.nanmedian(self.score_times[name]),
            "baseline": baseline,
            "difference": difference,
            "ci_low": difference - margin,
            "ci_high": difference + margin,
            "speed_up": speed_up,
        }

    def _rows(self) -> list[tuple[str, str | None]]:
        """Return (model, baseline) in reading order: each baseline follows its last pair."""
        rows: list[tuple[str, str | None]] = []
        for name, baseline in self.pairs:
            rows = [row for row in rows if row != (baseline, None)]
            rows += [(name, baseline), (baseline, None)]
        listed = {name for name, _ in rows}
        return rows + [(name, None) for name in self.scores if name not in listed]

    def _names(self) -> list[str]:
        return list(dict.fromkeys(name for name, _ in self._rows()))

    def _cells(self) -> list[list[str]]:
        training = {f"training {key}": each for key, each in (self.train_metrics or {}).items()}
        columns = self._metrics | training
        cells = [["model", *columns, "fit (s)", "score (s)"]]
        for name in self._names():
            scores = [_mean_and_spread(each[name]) for each in columns.values()]
            times = [
                f"{np.nanmedian(each[name]):.3g}" for each in (self.fit_times, self.score_times)
            ]
            cells.append([name, *scores, *times])
        return cells

    def _remarks(self) -> list[str]:
        n_folds = len(next(iter(self.scores.values())))
        key = f"Scores are mean ± deviation over {n_folds} folds" if n_folds > 1 else "One fold"
        return [*self._verdicts(), *self.notes, f"{key}; higher is better. Times are for a fold."]

    def _verdicts(self) -> list[str]:
        """Return for each pair a heading, and under it a line for each metric and for the time."""
        verdicts = []
        for name, baseline in self.pairs:
            lines = [f"{name} against {baseline}:"]
            for metric, scores in self._metrics.items():
                lines.append(f"{metric}: {self._difference_in_words(scores, name, baseline)}")
            lines.append(f"time: {_speed_in_words(self._seconds(name), self._seconds(baseline))}")
            verdicts.append("\n".join(lines))
        return verdicts

    def _difference_in_words(self, scores: PerFold, name: str, baseline: str) -> str:
        record = self._record(scores, name, baseline)
        difference, low, high = (record[key] for key in ("difference", "ci_low", "ci_high"))
        if np.isnan(difference):
            return "not comparable"
        if np.allclose(scores[name], scores[baseline], rtol=1e-12, atol=0):
            return "the same on every fold"
        if np.isnan(low):
            return f"{difference:+.3g} on one fold, which cannot rule out chance"
        verdict = "better" if low > 0 else "worse" if high < 0 else "no clear difference"
        interval = f"{100 * self.confidence:g}% interval {low:+.3g} to {high:+.3g}"
        return f"{verdict}, {difference:+.3g} ({interval})"


def _speed_in_words(seconds: float, baseline_seconds: float) -> str:
    less, more = sorted([seconds, baseline_seconds])
    if more <= SAME_SPEED * less:
        return "about the same"
    ratio = more / max(less, 1e-9)
    times = f"{ratio:.1f}" if ratio < 10 else f"{ratio:,.0f}"
    return f"{times} times {'faster' if seconds == less else 'slower'}"


def _mean_and_spread(scores: Floats) -> str:
    if np.isnan(scores).any():
        return "not comparable"
    return f"{scores.mean():.4g}" + f" ± {scores.std():.2g}" * (len(scores) > 1)


def _wrapped(remarks: list[str], width: int) -> list[str]:
    """Return lines of a width. All of a remark's lines but its first are indented."""
    return [
        line
        for remark in remarks
        for at, part in enumerate(remark.split("\n"))
        for line in textwrap.wrap(
            part, width, initial_indent="  " * (at > 0), subsequent_indent="  "
        )
    ]


def _draw_scores(ax: Any, row: int, scores: Floats, color: str) -> None:
    if np.isnan(scores).any():
        ax.text(0.5, row, "not comparable", ha="center", transform=ax.get_yaxis_transform())
        return
    mean = scores.mean()
    ax.plot(scores, np.full(len(scores), row), "o", color=color, alpha=0.35)
    ax.plot(mean, row, "|", color=color, markersize=14, markeredgewidth=2.5)
    ax.annotate(f"{mean:.4g}", (mean, row), (0, 9), textcoords="offset points", ha="center", size=9)
