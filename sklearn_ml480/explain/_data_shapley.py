"""DataShapley."""

from collections.abc import Iterator
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone, is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import check_scoring, get_scorer_names
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, gen_batches, indexable
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_consistent_length

from .._base.blocks import BLOCK_CELLS
from .._base.estimator import atomic_fit, public
from .._base.seeds import Seed, draw_seed, make_rng
from .._base.sklearn_private import StrOptions, num_samples
from .._base.types import Array, Indices
from .._base.wrappers import clone_for_subsets, flatten, is_search
from .._data.coder import blank_columns, unread_text
from .._data.features import inherit_columns
from .._data.labels import label_codes
from .._data.near_copies import near_copy_groups
from .._data.validation import refuse_lazy
from .._kernels.threads import N_JOBS_CONSTRAINT
from ..neighbors import KNN
from ._allocation import EVALUATIONS_CONSTRAINT, check_evaluations, fewest_evaluations
from ._explainer import BaseExplainer
from ._knn_shapley import add_knn_shapley
from ._pipelines import apply_steps, defensive_copy
from ._refits import Refits, RidgeRefits
from ._shapley_values import auto_permutations_cost, solve_game
from ._standard_errors import allow_for_unseen

# Work that would take more than minutes is refused before it starts.
MOST_PAIRS = 2**32
MOST_AUTOMATIC_FITS = 2**16
# Enough to keep the workers busy, and few enough for the progress bar to move.
FITS_PER_BATCH = 256


@public
class DataShapley(BaseExplainer):
    r"""Values each training row by its Shapley share of the model's score on other rows.

    The players are the rows. Row i gets its mean marginal contribution over their permutations:

    .. math::

        \phi_i = \mathbb{E}_\pi \left[ U(P_i^\pi \cup \{i\}) - U(P_i^\pi) \right]

    where the utility :math:`U(S)` is the ``scoring``, on ``X_val``, of the model fitted on the rows
    S, and :math:`P_i^\pi` holds the rows before i in the permutation :math:`\pi`. Rows with a wrong
    label, or from the wrong source, tend to get negative values.

    A nearest-neighbour classifier with equal votes has a closed form, used if ``scoring`` is None.
    There the utility is the share of the k votes that goes to the true class. A pipeline's earlier
    steps, and the ranges and weights in Gower's distance on a mixed frame, are fitted once, on all
    rows. Any other model is refitted along sampled
    permutations. A set that is too small to fit predicts its commonest class or its mean, and the
    empty set predicts that of all rows.

    Parameters
    ----------
    estimator : estimator, default=None
        The supervised model, which cannot be frozen. None is ``KNN()`` if y holds text or at most
        20 whole numbers, and otherwise ``LinearRegressor()``.
    scoring : str or callable, default=None
        A scikit-learn scorer. None is the model's ``score``, or the closed form's share of votes.
    max_evaluations : int or "auto", default="auto"
        The most fits. A permutation of n rows and its reverse take about 2 n, and 2^n give
        exact values. "auto" pays for 16 permutations, and refuses more than 2,048 rows.
    n_jobs : int, default=None
        The fits that run at once. None is one, and -1 is one for each core.
    random_state : int, RandomState or None, default=None
        Seeds the permutations, and any ``random_state`` of the model that is None.
    verbose : bool, default=False
        Show progress.

    Attributes
    ----------
    values_ : ndarray of shape (n_samples,)
        Each row's value. They add up to the score with all rows less that with none.
    standard_errors_ : ndarray of shape (n_samples,)
        The error from sampling the permutations. Zero if the values are exact.
    n_evaluations_ : int
        The sets of rows that were scored: zero for the closed form.
    estimator_ : estimator
        The model, fitted on all rows.
    n_features_in_ : int
        The number of columns, if X is a table.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had any.

    See Also
    --------
    InfluenceExplainer : The effect of each training row, from one fit.
    ShapleyExplainer : Shapley values of a row's columns.

    References
    ----------
    * Ghorbani and Zou (2019), *Data Shapley: Equitable Valuation of Data for Machine Learning*,
      arXiv:1904.02868.
    * Jia et al. (2019), *Efficient Task-Specific Data Valuation for Nearest Neighbor Algorithms*,
      Proceedings of the VLDB Endowment.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_ml480 import DataShapley
    >>> X, y = load_iris(return_X_y=True)
    >>> y[7] = 2
    >>> int(DataShapley().fit(X, y).values_.argmin())
    7
    """

    _parameter_constraints: dict[str, list[Any]] = {
        **BaseExplainer._parameter_constraints,
        "scoring": [StrOptions(set(get_scorer_names())), callable, None],
        "max_evaluations": EVALUATIONS_CONSTRAINT,
        "n_jobs": N_JOBS_CONSTRAINT,
        "random_state": ["random_state"],
    }
    _default_classifier = KNN

    def __init__(
        self,
        estimator: Any = None,
        *,
        scoring: Any = None,
        max_evaluations: int | str = "auto",
        n_jobs: int | None = None,
        random_state: Seed = None,
        verbose: bool = False,
    ) -> None:
        self.estimator = estimator
        self.scoring = scoring
        self.max_evaluations = max_evaluations
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @atomic_fit
    def fit(
        self, X: Any, y: ArrayLike, *, X_val: Any = None, y_val: ArrayLike | None = None
    ) -> Self:
        """Value the rows.

        Parameters
        ----------
        X : any input of the model
            The training rows.
        y : array-like of shape (n_samples,)
            Their targets.
        X_val : any input of the model, default=None
            The rows on which sets are scored. Without them, the closed form scores on each
            training row in turn, left out. Refits split the rows in two, and each half is
            valued on the other. Either way ``values_`` is the mean over those games, and no
            row is scored on its own copies or near-copies.
        y_val : array-like of shape (n_validation,), default=None
            Their targets.
        """
        model = self._choose_model(X, y)
        refuse_lazy(self, X_val, y_val)
        if _ends_frozen(model):
            raise ValueError("DataShapley refits the model, so it cannot be a FrozenEstimator.")
        if (X_val is None) != (y_val is None):
            raise ValueError("A validation set needs both X_val and y_val.")
        check_consistent_length(X_val, y_val)
        rng = make_rng(self.random_state)
        self._fit_model(_seeded(model, rng), X, y)
        inherit_columns(self, X)
        self._check_columns(X_val)
        # In a small set of rows, an identifier would pass for a category.
        X = blank_columns(X, unread_text(self.estimator_, X))
        targets = np.asarray(y)
        if X_val is None and len(targets) < 2:
            raise ValueError("1 sample cannot be valued on other rows. Pass X_val and y_val.")
        if self.scoring is None and _votes_equally(flatten(self.estimator_)[-1], targets):
            self._by_closed_form(X, targets, X_val, y_val)
        else:
            self._by_refits(indexable(X)[0], targets, X_val, y_val, rng)
        return self

    def _by_closed_form(self, X: Any, y: Array, X_val: Any, y_val: Any) -> None:
        *steps, model = flatten(self.estimator_)
        labels = label_codes(y, model.classes_)
        y_query = labels if X_val is None else label_codes(y_val, model.classes_, "y_val")
        if len(labels) * len(y_query) > MOST_PAIRS:
            raise ValueError(
                f"Ranking {len(labels):,} rows for each of {len(y_query):,} is over the "
                f"limit of {MOST_PAIRS:,} pairs. Pass a smaller X_val and y_val."
            )
        (queries,) = indexable(apply_steps(steps, X if X_val is None else X_val))
        k, totals = getattr(model, "n_neighbors_", model.n_neighbors), np.zeros(len(labels))
        # A query leaves out the training rows that copy it. A validation row has none.
        groups = _copy_groups(X, labels) if X_val is None else np.zeros(len(labels), np.intp)
        query_groups = groups if X_val is None else np.ones(len(y_query), np.intp)
        with self._progress(total=len(y_query), unit="row") as bar:
            for block, distances, rows in _rankings(model, queries, are_own=X_val is None):
                in_block = y_query[block], query_groups[block]
                add_knn_shapley(distances, rows, labels, groups, *in_block, k, totals)
                bar.update(len(rows))
        self.values_, self.standard_errors_ = totals / len(y_query), np.zeros(len(labels))
        self.n_evaluations_ = 0

    def _by_refits(
        self, X: Any, y: Array, X_val: Any, y_val: Any, rng: np.random.Generator
    ) -> None:
        if X_val is None:
            halves = _split_in_two(X, y, rng, classify=is_classifier(self.estimator_))
            games = [
                (rows, _safe_indexing(X, held), y[held]) for rows, held in (halves, halves[::-1])
            ]
        else:
            self.estimator_.predict(defensive_copy(X_val))  # checks labels, which the refits do not
            games = [(np.arange(len(y)), X_val, y_val)]
        budget = self._fits_per_game(max(len(game[0]) for game in games), len(games))
        self.values_, self.standard_errors_ = np.zeros(len(y)), np.zeros(len(y))
        self.n_evaluations_ = 0
        model = clone_for_subsets(self.estimator_, y)
        scorer = check_scoring(model, _own_scoring(model) if self.scoring is None else self.scoring)
        by_default = self.estimator is None and self.scoring is None
        refits_type = (
            RidgeRefits if by_default and RidgeRefits.suits(self.estimator_, X, X_val) else Refits
        )
        n_fits = budget * len(games)
        with self._progress(total=n_fits, unit="fit") as bar, Parallel(self.n_jobs) as parallel:

            def utility(refits: Refits, coalitions: Array) -> Array:
                scores = parallel(delayed(refits)(part) for part in np.array_split(coalitions, 8))
                bar.update(len(coalitions))
                return np.concatenate(scores)

            for rows, *held in games:
                refits = refits_type(model, scorer, _safe_indexing(X, rows), y[rows], *held)
                game = partial(utility, refits)
                estimate = solve_game(game, len(rows), budget, rng, FITS_PER_BATCH)
                self.values_[rows] = estimate.values / len(games)
                # A row's largest contributions come when it is first, which a sample may never see.
                n_permutations = estimate.n_evaluations / (2 * len(rows))
                variance = allow_for_unseen(estimate.standard_errors**2, n_permutations)
                self.standard_errors_[rows] = np.sqrt(variance) / len(games)
                self.n_evaluations_ += estimate.n_evaluations

    def _fits_per_game(self, n_rows: int, n_games: int) -> int:
        if self.max_evaluations != "auto":
            fewest = n_games * (fewest_evaluations(n_rows, 1) + 2)
            check_evaluations(int(self.max_evaluations), fewest, "rows")
            return int(self.max_evaluations) // n_games
        n_fits = auto_permutations_cost(n_rows)
        if n_games * n_fits > MOST_AUTOMATIC_FITS:
            raise ValueError(
                f"Valuing these rows would take {n_games * n_fits:,} fits, over the "
                f"limit of {MOST_AUTOMATIC_FITS:,}. Set max_evaluations to allow it, or use KNN, "
                "which has a closed form. InfluenceExplainer needs one fit."
            )
        return n_fits


def _rankings(model: Any, queries: Any, *, are_own: bool) -> Iterator[tuple[Any, Array, Array]]:
    """Yield blocks of queries, with the distances and positions of all training rows in order."""
    n_rows = model.n_samples_fit_
    size = max(1, 4 * BLOCK_CELLS // n_rows)
    if not (are_own and isinstance(model, KNN) and model._is_supervised):
        for block in gen_batches(num_samples(queries), size):
            yield block, *model.kneighbors(_safe_indexing(queries, block), n_rows)
        return
    # A distance that was fitted to a query's own label would favour the rows of that class.
    for fold, search in model._held_out_searches(np.arange(n_rows)):
        for block in gen_batches(len(fold), size):
            yield fold[block], *search.nearest(model._training_rows()[fold[block]], n_rows)


def _copy_groups(X: Any, labels: Array | None) -> Indices:
    """Return a number for each row that only its copies and near-copies share."""
    groups, alone = near_copy_groups(X), np.arange(num_samples(X))
    if groups is None:
        return alone
    if labels is None:
        return groups
    # Close rows that make up most of their class are a tight class, and not copies.
    classes = np.unique(labels.reshape(len(alone), -1)[:, 0], return_inverse=True)[1]
    is_class = 2 * np.bincount(groups)[groups] > np.bincount(classes)[classes]
    return np.where(is_class, len(alone) + alone, groups)


def _split_in_two(X: Any, y: Array, rng: np.random.Generator, *, classify: bool) -> list[Indices]:
    """Return two halves of the rows, stratified by the target, that share no copies."""
    groups = _copy_groups(X, y if classify else None)
    firsts = rng.permutation(np.unique(groups, return_index=True)[1])
    firsts = firsts[np.argsort(y.reshape(len(y), -1)[firsts, 0], kind="stable")]
    return [np.flatnonzero(np.isin(groups, groups[firsts[half::2]])) for half in (0, 1)]


def _ends_frozen(model: Any) -> bool:
    if isinstance(model, Pipeline):
        return _ends_frozen(model[-1])
    return isinstance(model, FrozenEstimator)


def _own_scoring(model: Any) -> Any:
    """Return what a search's ``score`` measures, so that tiny sets are scored in the same unit."""
    last = flatten(model)[-1]
    if not (is_search(last) or isinstance(last, LogisticRegressionCV)):
        return None
    scoring = getattr(last, "scoring", None)
    if isinstance(scoring, dict):
        return scoring[last.refit]
    if isinstance(scoring, list | tuple | set):
        return last.refit
    return scoring if callable(scoring) or scoring in get_scorer_names() else None


def _votes_equally(model: Any, y: Array) -> bool:
    return (
        type(model) in (KNN, KNeighborsClassifier)
        and model.weights in ("uniform", None)
        and getattr(model, "class_weight", None) is None
        and y.size == len(y)
    )


def _seeded(model: Any, rng: np.random.Generator) -> Any:
    """Return a clone with every ``random_state`` set, so that a set of rows has one utility."""
    parameters = model.get_params()
    seeds = [name for name in parameters if name.rpartition("__")[2] == "random_state"]
    return clone(model).set_params(**{k: draw_seed(rng) for k in seeds if parameters[k] is None})
