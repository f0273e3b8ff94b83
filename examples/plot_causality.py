"""
Causality: from a table to a graph to an effect
===============================================

People take a drug because they are ill, so those who take it do worse. PC finds the graph,
given only the order of events, and the graph says what to adjust for.
"""

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pandas as pd

from sklearn_ml480 import PC, BackdoorEffect, StructuralCausalModel

rng = np.random.default_rng(0)
illness, *noise = rng.normal(size=(4, 3000))
drug = illness + rng.logistic(size=3000) > 0
fever = noise[0] - drug
health = -fever - 2 * illness + noise[1]
X = pd.DataFrame({"illness": illness, "drug": drug, "fever": fever, "health": health})
X["bill"] = 2 * drug - health + noise[2]

dag = PC(tiers=list(X)).fit(X).dag_
question = {"treatment": "drug", "outcome": "health", "random_state": 0}
adjusted = BackdoorEffect(dag, **question).fit(X)
fits = {
    "nothing": BackdoorEffect(**question).fit(X[["drug", "health"]]),
    "illness and fever": BackdoorEffect(**question).fit(X.drop(columns="bill")),
    "illness and bill": BackdoorEffect(**question).fit(X.drop(columns="fever")),
    f"{', '.join(adjusted.adjustment_set_)}, from the graph": adjusted,
}
untreated = X[~X["drug"]].head(25)
treated = StructuralCausalModel(dag).fit(X).counterfactual(untreated, {"drug": True})

figure, (left, middle, right) = plt.subplots(1, 3, figsize=(12, 3.6), layout="constrained")
places = {"illness": (1, 2), "drug": (0, 1), "fever": (1, 1), "health": (2, 1), "bill": (1, 0)}
nx.draw(dag, places, left, with_labels=True, node_size=1900, node_color="lightblue", font_size=10)
left.margins(0.12)
left.set_title("The graph that PC finds")
for name, fit in fits.items():
    middle.errorbar(fit.effect_, name, xerr=fit.interval_[1] - fit.effect_, fmt="o", color="C0")
middle.axvline(1, color="k", linestyle=":", label="true effect")
middle.set(title="The effect, adjusted for...", xlabel="change in health")
middle.legend()
right.vlines(untreated["illness"], untreated["health"], treated["health"], color="lightgray")
right.plot(untreated["illness"], untreated["health"], "o", label="as it was")
right.plot(treated["illness"], treated["health"], "^", label="had they taken the drug")
right.set(title="Counterfactuals", xlabel="illness", ylabel="health")
right.margins(y=0.25)
right.legend(loc="lower left")
plt.show()
