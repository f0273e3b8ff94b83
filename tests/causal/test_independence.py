"""The tests of independence, against SciPy's."""

import networkx as nx
import numpy as np
import pytest
from scipy import stats

from sklearn_ml480.causal import check_causal_model
from sklearn_ml480.causal._independence import ChiSquaredTest
from sklearn_ml480.causal._table import RawTable


def only_p_value(X, n_given, **options):
    """Return the p-value of the columns n_given and n_given + 1, given those before them."""
    dag = [(a, b) for b in range(n_given + 2) for a in range(min(b, n_given))]
    graph = nx.compose(nx.empty_graph(n_given + 2, nx.DiGraph), nx.DiGraph(dag))
    (result,) = check_causal_model(graph, X, **options).tests
    return result["p_value"]


@pytest.mark.parametrize("n_labels", [3, 45], ids=["dense table", "sparse table"])
def test_chi_squared_agrees_with_scipy(n_labels):
    X = np.random.default_rng(0).integers(n_labels, size=(900, 3))
    tables = [stats.contingency.crosstab(*X[X[:, 0] == z, 1:].T).count for z in range(n_labels)]
    expected = []
    for kind in ("pearson", "log-likelihood"):
        results = [stats.chi2_contingency(table, False, kind) for table in tables]
        totals = np.sum([(result.statistic, result.dof) for result in results], axis=0)
        expected.append(stats.chi2.sf(*totals))
    table = RawTable("test", X).read(categorical_features="all")
    assert ChiSquaredTest(table, conservative=False).p_values(
        np.array([[1, 2, 0]])
    ) == pytest.approx(expected[:1])
    assert only_p_value(X, 1, categorical_features="all") == pytest.approx(max(expected))


def test_the_linear_test_is_the_t_test_and_the_analysis_of_variance():
    rng = np.random.default_rng(0)
    x, y, group = *rng.normal(size=(2, 30)), rng.integers(4, size=30)
    assert only_p_value(np.c_[x, y], 0) == pytest.approx(stats.pearsonr(x, y).pvalue)
    anova = stats.f_oneway(*(y[group == k] for k in range(4))).pvalue
    for X, column in [(np.c_[group, y], 0), (np.c_[y, group], 1)]:
        assert only_p_value(X, 0, categorical_features=[column]) == pytest.approx(anova)
    r = np.corrcoef(*(v - np.polyval(np.polyfit(group, v, 1), group) for v in (x, y)))[0, 1]
    partial = 2 * stats.t.sf(abs(r) * np.sqrt(27 / (1 - r**2)), 27)
    assert only_p_value(np.c_[group, x, y], 1) == pytest.approx(partial)


def test_two_columns_of_labels_given_a_number_have_uniform_p_values():
    rng = np.random.default_rng(0)
    tables = [np.c_[rng.normal(size=80), rng.integers(4, size=(80, 2))] for _ in range(150)]
    p_values = [only_p_value(X, 1, categorical_features=[1, 2]) for X in tables]
    assert stats.kstest(p_values, "uniform").pvalue > 0.01
