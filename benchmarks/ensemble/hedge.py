"""HedgeClassifier beside its best member, an equal vote and stacking."""

from functools import partial

from sklearn.ensemble import VotingClassifier

from sklearn_ml480 import HedgeClassifier

from ..harness import Row, Settings, benchmark, time_in_turn
from .bagging import fit_and_score, load


@benchmark("HedgeClassifier: tracking the best member")
def hedge_classifier(settings: Settings) -> list[Row]:
    """Test accuracy of the default members, and of three ways to combine those same members.

    The best member is picked on the test rows, which Hedge never sees. `StackingClassifier` also
    learns from held-out rows, and fits each member six times. Hedge fits it two to five times on
    these tables, and the equal soft vote of `VotingClassifier` once. The time is that of one fit
    and score.
    """
    rows = []
    for name in ["satimage", "spambase", "pendigits", "magic"]:
        X, X_test, y, y_test = data = load(settings, name, stratify=True)
        hedge = HedgeClassifier(random_state=0).fit(X, y)
        stack = hedge._baseline()
        models = {
            "Ours": hedge,
            "Stacking": stack,
            "Voting": VotingClassifier(stack.estimators, voting="soft"),
        }
        timed = time_in_turn({k: partial(fit_and_score, m, *data) for k, m in models.items()}, 1)
        rows.append(
            {
                "Data": name,
                "Best member": max(member.score(X_test, y_test) for member in hedge.estimators_),
                **{label: timing.result for label, timing in timed.items()},
                **{f"{label} (s)": timing.seconds for label, timing in timed.items()},
            }
        )
    return rows
