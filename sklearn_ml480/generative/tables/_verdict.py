"""A report's figures as a verdict in plain words, and as a plot."""

import textwrap
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.utils import Bunch

from ..._base.plotting import pyplot

# A difference is a problem if it is this many standard errors, and also large enough to matter.
STANDARD_ERRORS = 3
MAX_AUC, MAX_EXTRA_DISTANCE, MAX_LOST_SCORE = 0.65, 0.03, 0.05
# With fewer rows to compare than this, only gross faults show, and then hardly any.
FEW_ROWS, TOO_FEW_ROWS = 200, 30
N_LISTED, N_PLOTTED, LINE_WIDTH = 3, 8, 88

QUESTIONS = {
    "valid": "Are the rows possible?",
    "private": "Do they give anyone away?",
    "realistic": "Do they look real?",
    "useful": "Can a model learn from them?",
}


class Report(Bunch):
    """The result of a sampler's ``report``: a dictionary that prints as a verdict, and plots."""

    def __init__(self, **fields: Any) -> None:
        super().__init__(**fields)
        if fields:  # unpickling starts from an empty one
            self["problems"] = [text for texts in self._faults().values() for text in texts]

    def __repr__(self) -> str:
        n_problems, faults = len(self.problems), self._faults()
        lines = [f"Verdict: {n_problems or 'no'} problem{'s' * (n_problems > 1)} found."]
        if self.n_compared < FEW_ROWS:
            lines += [f"Only {self.n_compared} rows could be compared, so only gross faults show."]
        for topic, facts in self._facts().items():
            is_good = not faults[topic]
            answer = "Yes." if is_good else "No."
            if topic == "private":
                answer = "No sign of it." if is_good else "Yes."
            if is_good and topic != "valid" and self.n_compared < TOO_FEW_ROWS:
                answer = "Too few rows to tell."
            lines += ["", f"{QUESTIONS[topic]} {answer}"]
            shown = faults[topic][: 3 * N_LISTED]
            if hidden := len(faults[topic]) - len(shown):
                shown.append(f"And {hidden} more, which are listed in 'problems'.")
            for mark, texts in [("  ! ", shown), ("  - ", facts)]:
                for text in texts:
                    lines += textwrap.wrap(
                        text, LINE_WIDTH, initial_indent=mark, subsequent_indent="    "
                    )
        return "\n".join(lines)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))

    def plot(self) -> Any:
        """Draw the faults and the worst columns and pairs beside real rows' figures.

        Returns
        -------
        matplotlib.figure.Figure
            Four panels, in each of which the draws' bars should be about as long as real rows'.
        """
        unseen = sorted(self.unseen_pairs.items(), key=lambda item: item[1][1] - item[1][0])
        impossible = [
            *self.broken_rules.items(),
            *((f"{name}: off its grid", shares) for name, shares in self.off_grid.items()),
            *((f"{name}: out of range", shares) for name, shares in self.out_of_range.items()),
            *((f"{_name(pair)}: unseen pair", shares) for pair, shares in unseen[:N_LISTED]),
        ]
        copies = [
            ("copies", (self.synthetic_copies, self.test_copies)),
            ("near copies", (self.synthetic_near_copies, self.test_near_copies)),
            *((f"real {name}", (share, 0)) for name, share in self.leaked_identifiers.items()),
        ]
        panels = [
            (
                "Broken rules and unseen pairs",
                "share of rows",
                sorted(impossible, key=lambda item: item[1][1] - item[1][0]),
            ),
            ("Likeness to training rows", "share of rows", copies),
            ("Worst columns", "distance from held-out rows", self._worst(self.column_distances)),
            (
                "Worst pairs of columns",
                "distance from held-out rows",
                self._worst(self.pair_distances),
            ),
        ]
        figure, axes = pyplot().subplots(2, 2, figsize=(12, 7), layout="constrained")
        for ax, (title, unit, bars) in zip(axes.flat, panels, strict=True):
            names = [textwrap.fill(_name(name), 42, max_lines=2) for name, _ in bars[:N_PLOTTED]]
            values = np.reshape([pair for _, pair in bars[:N_PLOTTED]], (-1, 2))
            at = np.arange(len(names))
            for shift, column, label, colour in [
                (-0.2, 0, "draws", "tab:blue"),
                (0.2, 1, "real rows", "silver"),
            ]:
                drawn = ax.barh(at + shift, values[:, column], 0.4, label=label, color=colour)
                ax.bar_label(drawn, [_percent(x) for x in values[:, column]], padding=2, fontsize=7)
            ax.set(title=title, xlabel=unit, yticks=at, yticklabels=names)
            ax.set(
                xlim=(0, max(0.05, 1.15 * values.max(initial=0))),
                ylim=(max(len(at), 3) - 0.5, -0.5),
            )
            ax.xaxis.set_major_formatter(lambda x, _: f"{100 * x:g}%")
            ax.tick_params(axis="y", labelsize=8)
            if not names:
                ax.text(0.5, 0.5, "none", ha="center", transform=ax.transAxes)
        figure.legend(*axes[0, 1].get_legend_handles_labels(), loc="outside lower center", ncols=2)
        auc = max(self.detector_aucs.values())
        figure.suptitle(f"{repr(self).splitlines()[0]} Two-sample AUC {auc:.2f} (0.50 is perfect).")
        return figure

    def _worst(self, distances: dict[Any, float]) -> list[tuple[Any, tuple[float, float]]]:
        """Return each distance beside that of real rows, with the largest excess first."""
        pairs = [(key, (drawn, self.real_distances[key])) for key, drawn in distances.items()]
        return sorted(pairs, key=lambda item: item[1][1] - item[1][0])

    def _exceeds(self, drawn: float, real: float, factor: float = 1) -> bool:
        """Tell whether a share of the draws is surely more than a multiple of the real share."""
        error = np.sqrt((drawn * (1 - drawn) + factor**2 * real * (1 - real)) / self.n_compared)
        return bool(drawn - factor * real > STANDARD_ERRORS * error)

    def _faults(self) -> dict[str, list[str]]:
        sources = self._invalid(), self._leaks(), self._unrealistic(), self._useless()
        return dict(zip(QUESTIONS, map(list, sources), strict=True))

    def _invalid(self) -> Iterator[str]:
        for rule, (drawn, real) in self.broken_rules.items():
            if not real or self._exceeds(drawn, real):
                yield f"{_percent(drawn)} of draws break the rule: {rule}."
        for name, (drawn, real) in self.off_grid.items():
            if not real or self._exceeds(drawn, real):
                yield f"{_percent(drawn)} of draws have {name} off its grid or calendar."
        for name, (drawn, real) in self.out_of_range.items():
            if self._exceeds(drawn, real):  # a few fresh real rows lie outside it too
                yield (
                    f"{_percent(drawn)} of draws have {name} outside the training range; "
                    f"{_percent(real)} of held-out rows do."
                )
        for pair, (drawn, real) in self.unseen_pairs.items():
            if self._exceeds(drawn, real, 2):
                yield (
                    f"{_percent(drawn)} of draws pair {_name(pair)} as no training row does; "
                    f"{_percent(real)} of held-out rows do."
                )

    def _leaks(self) -> Iterator[str]:
        for name, share in self.leaked_identifiers.items():
            if share:
                yield f"{_percent(share)} of draws have a real {name}."
        is_copier = self._exceeds(self.synthetic_copies, self.test_copies)
        if self.exposed_copies > 0.001:
            yield f"{_percent(self.exposed_copies)} of draws are the whole row of one real person."
        elif is_copier:
            yield "Draws equal training rows more often than held-out rows do."
        if not is_copier and self._exceeds(self.synthetic_near_copies, self.test_near_copies, 1.5):
            yield "Draws come very near to training rows more often than held-out rows do."

    def _unrealistic(self) -> Iterator[str]:
        error = (6 * self.n_compared) ** -0.5  # of an AUC of 0.5
        if (auc := max(self.detector_aucs.values())) > max(MAX_AUC, 0.5 + STANDARD_ERRORS * error):
            yield f"A classifier can tell draws from real rows: its AUC is {auc:.2f}."
        limit = MAX_EXTRA_DISTANCE + 2 / np.sqrt(self.n_compared)
        wrong = [name for name, (a, b) in self._worst(self.column_distances) if a - b > limit]
        for name in wrong:
            yield f"The values of {name} are not distributed as the real ones are."
        for pair, (drawn, real) in self._worst(self.pair_distances):
            if drawn - real > limit and set(pair).isdisjoint(wrong):
                yield f"{_name(pair)} do not vary together as in real rows."

    def _useless(self) -> Iterator[str]:
        limit = MAX_LOST_SCORE + 1 / np.sqrt(self.n_compared)
        if "metric" in self and self.real_score - self.synthetic_score > limit:
            yield "A model trained on draws predicts clearly worse than one trained on real rows."

    def _facts(self) -> dict[str, list[str]]:
        def worst(what: str, shares: list[tuple[Any, tuple[float, float]]]) -> list[str]:
            parts = [
                f"{_name(key)} {_percent(drawn)} ({_percent(real)})"
                for key, (drawn, real) in shares[:N_LISTED]
            ]
            return [f"{what}: {'; '.join(parts)}."] if parts else []

        kept = f"Of the {self.n_rules} exact rules of the training rows, every draw keeps "
        clean = [str(name) for name, share in self.leaked_identifiers.items() if not share]
        facts = {
            "valid": [
                f"{kept}{self.n_rules - len(self.broken_rules)}."
                if self.n_rules
                else "The training rows have no exact rule between columns.",
                *worst(
                    "Draws outside the training range (and held-out rows)",
                    sorted(self.out_of_range.items(), key=lambda item: item[1][1] - item[1][0]),
                ),
            ],
            "private": [
                *[f"No draw has a real {' or '.join(clean)}."] * bool(clean),
                f"{_percent(self.synthetic_copies)} of draws equal a training row and "
                f"{_percent(self.synthetic_near_copies)} are very near one. For held-out real rows "
                f"it is {_percent(self.test_copies)} and {_percent(self.test_near_copies)}.",
                "These checks can find a leak, but cannot prove that there is none.",
            ],
            "realistic": [
                "Shown one real row and one draw, a classifier picks the draw "
                f"{max(self.detector_aucs.values()):.0%} of the time. 50% is a pure guess.",
                *worst(
                    "Worst columns, by share of rows out of place (and by chance)",
                    self._worst(self.column_distances),
                ),
                *worst("Worst pairs", self._worst(self.pair_distances)),
            ],
        }
        if "metric" in self:
            facts["useful"] = [
                f"On real rows its {self.metric.replace('r2', 'R²')} is {self.synthetic_score:.3f} "
                f"after training on draws, and {self.real_score:.3f} after training on real rows."
            ]
        return facts


def _name(key: Any) -> str:
    return " and ".join(map(str, key)) if isinstance(key, tuple) else str(key)


def _percent(share: float) -> str:
    return f"{100 * share:.{3 if share >= 0.1 else 2}g}%"
