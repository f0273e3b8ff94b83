"""The PC estimator."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from numbers import Integral, Real
from typing import Any, Self

import networkx as nx
import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from .._base.estimator import atomic_fit, public
from .._base.progress import progress_bar
from .._base.sklearn_private import Interval
from .._base.types import Mask
from .._data.columns import column_positions
from ._graphs import DAG_CONSTRAINT, as_dag, as_graph, graph_of, node_list, parent_lists
from ._independence import TEST_CONSTRAINT, MixedTest, make_test, normal_scores, refuse_wide
from ._pc_search import PCSearch
from ._table import CATEGORICAL_CONSTRAINT, CausalEstimator, RawTable, cardinalities


@public
class PC(CausalEstimator):
    r"""Discover a causal graph, as far as independences can tell it, with the PC algorithm.

    Starting from the complete graph, an edge goes if ``test`` finds its ends independent given
    some set :math:`S` of the neighbours of either, for :math:`|S| = 0, 1, \dots` up to
    ``max_depth``:

    .. math::

        \text{drop } a - b \quad \text{if} \quad \max_S \; p(a \perp b \mid S) > \alpha

    Here :math:`p` is the test's p-value, and :math:`\alpha` is ``alpha``. Then a - m - b, with a
    and b not joined, becomes the collider a -> m <- b if the set that separates a and b with the
    highest p-value lacks m, and so do all the smallest sets that separate them. Meek's rules direct
    what follows from that. No step depends on the order of the columns.

    If the tests are right and no common cause is left out of the table, the result is exactly
    the Markov equivalence class of the true graph.

    Parameters
    ----------
    alpha : float, default=0.01
        The level of each test. A lower one gives fewer edges.
    test : {"auto", "rank"} or callable, default="auto"
        ``"auto"`` is Pearson's chi-squared test among labels, and a test of partial correlation
        if a number is involved, with labels as indicators. ``"rank"`` first replaces numbers by
        their normal scores, for skewed columns. A function ``test(X, a, b, given)`` gets X as it
        was passed, two column names and a list of them, and returns a p-value.
    max_depth : int, default=None
        The most columns that a test is given. By default there is no bound.
    required_edges : networkx.DiGraph or list of (cause, effect) pairs, default=None
        Arrows that are known to be there.
    forbidden_edges : networkx.DiGraph or list of (cause, effect) pairs, default=None
        Arrows that are known to be absent. To forbid an edge altogether, list both directions.
    tiers : list of lists of columns, default=None
        Groups in order of time. Nothing causes a column of an earlier group.
    categorical_features : "all" or array-like of str, int or bool, default=None
        Names, positions or a mask of numeric columns that are really labels. Text, boolean and
        categorical columns always are.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    edges_ : list of tuple
        The (cause, effect) pairs whose direction was found.
    undirected_edges_ : list of tuple
        The other edges, each once.
    n_tests_ : int
        The tests that were run.
    n_features_in_ : int
        Columns seen in ``fit``.
    feature_names_in_ : ndarray of str
        Their names, if X had string names.

    See Also
    --------
    BayesianNetwork : Fit a distribution on the graph.
    BackdoorEffect : Estimate an effect, adjusted for what the graph says confounds it.

    References
    ----------
    * Colombo and Maathuis (2014), *Order-independent constraint-based causal structure learning*,
      JMLR 15.
    * Meek, *Causal inference and causal explanation with background knowledge*, Uncertainty in
      Artificial Intelligence.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_ml480 import PC
    >>> a, b, noise = np.random.default_rng(0).normal(size=(3, 500))
    >>> PC().fit(np.column_stack([a, b, a + b + noise])).edges_
    [(0, 2), (1, 2)]
    """

    _parameter_constraints = {
        "alpha": [Interval(Real, 0, 1, closed="neither")],
        "test": TEST_CONSTRAINT,
        "max_depth": [Interval(Integral, 0, None, closed="left"), None],
        "required_edges": DAG_CONSTRAINT,
        "forbidden_edges": DAG_CONSTRAINT,
        "tiers": ["array-like", None],
        "categorical_features": CATEGORICAL_CONSTRAINT,
        "verbose": ["verbose"],
    }

    def __init__(
        self,
        alpha: float = 0.01,
        *,
        test: Any = "auto",
        max_depth: int | None = None,
        required_edges: Any = None,
        forbidden_edges: Any = None,
        tiers: Any = None,
        categorical_features: Any = None,
        verbose: bool = False,
    ) -> None:
        self.alpha = alpha
        self.test = test
        self.max_depth = max_depth
        self.required_edges = required_edges
        self.forbidden_edges = forbidden_edges
        self.tiers = tiers
        self.categorical_features = categorical_features
        self.verbose = verbose

    @atomic_fit
    def fit(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Search for the graph. Weights count rows, and ``y`` is ignored."""
        raw = RawTable(self, X)
        names = raw.names
        refuse_wide(len(names), "PC")
        required, forbidden = self._prior_knowledge(names)
        table = raw.read(sample_weight, self.categorical_features).merged()
        test = make_test(self.test, X, table, sample_weight is not None)
        with progress_bar(label="PC", verbose=self.verbose) as bar:

            def track(steps: list[Any]) -> Iterator[Any]:
                bar.reset(len(steps))
                for step in steps:
                    yield step
                    bar.update()

            search = PCSearch(test, self.alpha, self.max_depth, required, forbidden, track)
            pdag = search.orient(search.skeleton())
        name_of: dict[Hashable, Hashable] = dict(enumerate(names))
        self.edges_, self.undirected_edges_, self._dag_edges = (
            [(name_of[a], name_of[b]) for a, b in sorted(edges)]
            for edges in (pdag.arrows.edges, pdag.undirected_edges(), pdag.dag_extension())
        )
        self.n_tests_, self._schema = search.n_tests, table.schema
        self._ranked = self.test == "rank"
        return self

    @property
    def graph_(self) -> nx.DiGraph:
        """The equivalence class as a networkx graph, with undirected edges in both directions."""
        check_is_fitted(self)
        back = [(b, a) for a, b in self.undirected_edges_]
        return graph_of(self._schema["names"], self.edges_ + self.undirected_edges_ + back)

    @property
    def dag_(self) -> nx.DiGraph:
        """One DAG of the class. The directions that it gives to undirected edges are arbitrary."""
        check_is_fitted(self)
        return graph_of(self._schema["names"], self._dag_edges)

    def score(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """Return the graph's BIC on these rows, in nats a row above that of the empty graph."""
        raw = RawTable.for_query(self, X)
        is_label = np.array(cardinalities(self._schema)) > 0
        table = raw.read(sample_weight, is_label).merged()
        test = MixedTest(normal_scores(table) if self._ranked else table)
        # By the chain rule, a column gains from its parents what each adds to those before it.
        by_length = defaultdict(list)
        for child, parents in enumerate(parent_lists(self.dag_, self._schema["names"])):
            parents.sort(key=lambda j: not is_label[j])
            for k, parent in enumerate(parents):
                by_length[k].append([child, parent, *parents[:k]])
        gain = sum(test.bic_gains(np.array(tests)).sum() for tests in by_length.values())
        return float(gain / test.n_rows)

    def _prior_knowledge(self, names: list[Hashable]) -> tuple[Mask, Mask]:
        """Return the required and the forbidden arrows, as adjacency matrices."""

        def mask(graph: nx.DiGraph, argument: str) -> Mask:
            position = dict(zip(graph, column_positions(graph, names, argument), strict=True))
            arrows = np.zeros((len(names), len(names)), dtype=bool)
            for cause, effect in graph.edges:
                arrows[position[cause], position[effect]] = True
            return arrows

        required = mask(as_dag(self.required_edges, "required_edges"), "required_edges")
        forbidden = mask(as_graph(self.forbidden_edges, "forbidden_edges"), "forbidden_edges")
        earlier: list[int] = []
        for tier in () if self.tiers is None else self.tiers:
            members = column_positions(node_list(tier), names, "tiers")
            if repeated := set(members) & set(earlier):
                raise ValueError(f"Column {names[min(repeated)]!r} is in two tiers.")
            forbidden[np.ix_(members, earlier)] = True
            earlier += members
        if (required & forbidden).any():
            cause, effect = np.argwhere(required & forbidden)[0]
            raise ValueError(
                f"The edge {names[cause]!r} -> {names[effect]!r} is required, but "
                "forbidden_edges or tiers rule it out."
            )
        return required, forbidden
