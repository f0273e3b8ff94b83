"""Random graphs, and data whose causes are known."""

from itertools import combinations

import networkx as nx
import numpy as np
import pandas as pd


def subsets(items):
    return [held for k in range(len(items) + 1) for held in combinations(sorted(items), k)]


def random_dag(n_nodes, density, seed):
    rng = np.random.default_rng(seed)
    dag = nx.empty_graph(n_nodes, nx.DiGraph)
    pairs = combinations(rng.permutation(n_nodes).tolist(), 2)
    dag.add_edges_from(pair for pair in pairs if rng.random() < density)
    return dag


def linear_covariance(dag, seed):
    """Return the covariance under random slopes and unit noise, and all the total effects."""
    slopes = nx.to_numpy_array(dag, nodelist=sorted(dag))
    slopes *= np.random.default_rng(seed).uniform(0.5, 1.5, slopes.shape)
    total = np.linalg.inv(np.eye(len(dag)) - slopes)
    return total.T @ total, total


def linear_rows(dag, n_rows, seed):
    noise = np.random.default_rng(seed).normal(size=(n_rows, len(dag)))
    return noise @ linear_covariance(dag, seed)[1]


CHAIN = [("A", "B"), ("B", "C")]


def chain_rows(n_rows=2000):
    noise = np.random.default_rng(0).normal(size=(n_rows, 3))
    return pd.DataFrame(noise.cumsum(axis=1), columns=list("ABC"))


MIXED_DAG = [("season", "heat"), ("open", "sales"), ("heat", "sales"), ("sales", "busy")]


def mixed_rows(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    season, is_open = rng.integers(3, size=n_rows), rng.random(n_rows) < 0.5
    heat = np.array([0.0, 2.0, 1.0])[season] + rng.normal(size=n_rows)
    sales = heat + 2 * is_open + rng.normal(size=n_rows)
    return pd.DataFrame(
        {
            "season": np.array(["cold", "hot", "mild"])[season],
            "open": is_open,
            "heat": heat,
            "sales": sales,
            "busy": sales + 2 * rng.logistic(size=n_rows) > 2,
        }
    )


def kidney_stones():
    """Charig and others (1986): the treatment, the size, whether it worked, and how many."""
    rows = []
    for treatment, size, cured, total in [
        ("open", "small", 81, 87),
        ("open", "large", 192, 263),
        ("puncture", "small", 234, 270),
        ("puncture", "large", 55, 80),
    ]:
        rows += [(treatment, size, True, cured), (treatment, size, False, total - cured)]
    table = pd.DataFrame(rows, columns=["treatment", "size", "cured", "count"])
    return table, table.pop("count")


KIDNEY_DAG = [("size", "treatment"), ("size", "cured"), ("treatment", "cured")]
KIDNEY_EFFECTS = np.array([234 / 270 - 81 / 87, 55 / 80 - 192 / 263])
