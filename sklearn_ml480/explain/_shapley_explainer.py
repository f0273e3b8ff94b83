"""ShapleyExplainer."""

from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OneToOneFeatureMixin, TransformerMixin, is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Bunch, Tags, _safe_indexing, gen_batches, get_tags
from sklearn.utils.validation import check_is_fitted

from .._base.estimator import atomic_fit, public
from .._base.seeds import Seed, draw_seed, make_rng
from .._base.sklearn_private import Interval, StrOptions
from .._base.types import Array
from .._data.coder import blank_columns, coded_rows, first_step, is_reader, unread_text
from .._data.schema import trusting_labels
from .._data.stacking import in_container_of
from .._data.weights import canonical_rows, check_weights
from .._kernels.threads import N_JOBS_CONSTRAINT, map_chunks
from ._allocation import EVALUATIONS_CONSTRAINT, Budget, check_evaluations, fewest_evaluations
from ._batches import default_batch_size, solve_games
from ._closed_forms import LinearForm, TreeForm, additive_terms, closed_form, is_additive
from ._explainer import MOST_WHOLE_NUMBER_CLASSES, BaseExplainer
from ._game import Background, Game
from ._hybrid_rows import (
    EncodedRows,
    check_rows,
    encode_rows,
    restore_table,
    sort_keys,
    store_table,
)
from ._outputs import CLASS_OUTPUTS, OUTPUTS, choose_column, choose_output, read_output

# max_evaluations="auto" is enough to enumerate 16 columns against one background row. To reach
# every row of a large background it rises, up to numbers of rows and of cells that take seconds.
USUAL_EVALUATIONS = 2**16
MOST_EVALUATIONS = 2**20
MOST_CELLS = 2**28


@public
class ShapleyExplainer(OneToOneFeatureMixin, TransformerMixin, BaseExplainer):
    r"""Shares a model's output for a row among the row's columns, by their Shapley values.

    Column j gets its mean marginal contribution over all permutations of the columns:

    .. math::

        v(S) = \sum_b w_b \, f(x_S, b_{\bar S}), \quad
        \phi_j = \mathbb{E}_\pi \left[ v(P_j^\pi \cup \{j\}) - v(P_j^\pi) \right]

    where :math:`f` is the model's ``output``, :math:`b` runs over the background rows that ``fit``
    is given, :math:`w` is their share of ``sample_weight``, and :math:`P_j^\pi` holds the columns
    before j in the permutation :math:`\pi`. The values add up to ``f(x)`` less the base value,
    which is the mean of f over the whole background.

    The model sees its raw columns, so it can be any pipeline, with text and missing cells, and the
    values are by those columns. An identifier that the model ignores is not stored. The values are
    exact, and quick, for a linear score and for an output of our ensembles that is a sum of trees:
    a forest's or a bag's probabilities and predictions, and a booster's decision values and
    predictions. A booster's probability is no such sum. There, and for any other model, each
    background row's coalitions are enumerated if the evaluations allow, or else it gets
    permutations of its own, each paired with its reverse.

    Parameters
    ----------
    estimator : estimator, default=None
        The model. ``fit`` fits a clone, unless it is a ``FrozenEstimator``. None is
        ``LinearClassifier()`` if y holds text or at most 20 whole numbers, and otherwise
        ``LinearRegressor()``.
    output : str, default="auto"
        The method to explain: "predict_proba", "predict_log_proba", "decision_function",
        "predict" or "score_samples". A classifier's "predict" is 1 where it names the target
        class, and 0 elsewhere. "auto" is a classifier's probabilities, or failing that its
        decision values, a regressor's prediction, and any other model's score. For the default
        classifier it is the decision values, which have a closed form. So have a booster's.
    target : label or int, default=None
        The class to explain, or the position of one of several outputs. None is the second of
        two classes, and with more classes each row's highest.
    max_evaluations : int or "auto", default="auto"
        The most rows that the model is given for each explained row. "auto" is 65,536, or up to
        1,048,576 where that is needed to reach every background row. If they cannot all be
        reached, a stratified sample is, and the standard errors include that.
    batch_size : int or "auto", default="auto"
        The most rows in one call of the model, which bounds the memory. "auto" is about half a
        million cells, and at most 32,768 rows.
    n_jobs : int, default=None
        The threads that call the model or solve its trees. None is one, and -1 is all cores.
    random_state : int, RandomState or None, default=None
        Seeds the permutations. The seed is fixed by ``fit`` and shared by all rows, so
        ``transform`` is never random, and a row's values do not depend on the other rows.
    verbose : bool, default=False
        Show progress.

    Attributes
    ----------
    estimator_ : estimator
        The fitted model.
    output_ : str
        The method that is explained.
    base_value_ : float or ndarray of shape (n_classes,)
        The mean output over the background; one for each class if the class depends on the row.
    n_background_ : int
        The distinct rows of the background.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had any.

    See Also
    --------
    ShapleyDisplay : Plots one row's values.
    DataShapley : Shapley values of the training rows.

    References
    ----------
    * Lundberg and Lee (2017), *A Unified Approach to Interpreting Model Predictions*,
      arXiv:1705.07874.
    * Mitchell, Cooper, Frank and Holmes (2022), *Sampling Permutations for Shapley Value
      Estimation*, Journal of Machine Learning Research 23(43).

    Examples
    --------
    >>> from sklearn.linear_model import LinearRegression
    >>> from sklearn_ml480 import ShapleyExplainer
    >>> X, y = [[0, 0], [0, 2], [2, 0], [2, 2]], [0, 2, 6, 8]
    >>> explainer = ShapleyExplainer(LinearRegression()).fit(X, y)
    >>> explainer.base_value_
    4.0
    >>> explainer.transform([[2, 0]])
    array([[ 3., -1.]])
    """

    _parameter_constraints: dict[str, list[Any]] = {
        **BaseExplainer._parameter_constraints,
        "output": [StrOptions({"auto", *OUTPUTS})],
        "target": [str, Interval(Real, None, None, closed="neither"), "boolean", None],
        "max_evaluations": EVALUATIONS_CONSTRAINT,
        "batch_size": [StrOptions({"auto"}), Interval(Integral, 1, None, closed="left")],
        "n_jobs": N_JOBS_CONSTRAINT,
        "random_state": ["random_state"],
    }
    _advice_without_y = " To explain a model that is already fitted, wrap it in FrozenEstimator."

    def __init__(
        self,
        estimator: Any = None,
        *,
        output: str = "auto",
        target: Any = None,
        max_evaluations: int | str = "auto",
        batch_size: int | str = "auto",
        n_jobs: int | None = None,
        random_state: Seed = None,
        verbose: bool = False,
    ) -> None:
        self.estimator = estimator
        self.output = output
        self.target = target
        self.max_evaluations = max_evaluations
        self.batch_size = batch_size
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @atomic_fit
    def fit(
        self, X: Any, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Keep the background, and fit the model on it unless it is frozen.

        Parameters
        ----------
        X : array-like or dataframe of shape (n_samples, n_features)
            The background: the rows that an explained row is compared with.
        y : array-like of shape (n_samples,), default=None
            The targets, if the model is to be fitted.
        sample_weight : array-like of shape (n_samples,), default=None
            Frequencies, in the background and in the model's fit.
        """
        model = self._choose_model(X, y)
        if self.estimator is None and self.output in CLASS_OUTPUTS and not is_classifier(model):
            raise ValueError(
                f"output={self.output!r} needs a classifier, and y is read as a quantity unless it "
                f"holds text or at most {MOST_WHOLE_NUMBER_CLASSES} whole numbers. Pass a "
                "classifier as estimator."
            )
        X = check_rows(self, X, reset=True)
        weight = check_weights(sample_weight, X)
        rows = self._choose_background(X, weight)
        self._seed = draw_seed(make_rng(self.random_state))
        self._batch_size = (
            default_batch_size(X.shape[1]) if self.batch_size == "auto" else int(self.batch_size)
        )

        self._fit_model(model, X, y, None if sample_weight is None else weight)
        self._unread = unread_text(self.estimator_, X)
        X = blank_columns(X, self._unread)
        if (coded := coded_rows(first_step(self.estimator_), X)) is not None or self._unread:
            rows = self._choose_background(X if coded is None else coded, weight)
        self._background = store_table(_safe_indexing(X, rows))
        by_default = self.estimator is None and self.output == "auto" and is_classifier(model)
        self.output_ = choose_output(
            self.estimator_, "decision_function" if by_default else self.output
        )
        self._outputs = self._read_all(self._background_table(), self.verbose)
        self._column = choose_column(self._classes(), self._outputs.shape[1], self.target)
        means = self._base_values()
        self.base_value_ = means if self._column is None else float(means[self._column])
        return self

    def transform(self, X: Any) -> Array:
        """Return each row's Shapley values: what each column adds to the base value."""
        return self.explain(X).shapley_values

    def explain(self, X: Any) -> Bunch:
        """Return the values of ``transform``, with their standard errors and what they explain.

        Parameters
        ----------
        X : array-like or dataframe of shape (n_samples, n_features)
            The rows to explain.

        Returns
        -------
        explanation : Bunch
            ``shapley_values`` and ``standard_errors`` have X's shape; an exact value has an error
            of zero. The rest have an entry for each row: ``outputs``, which equals
            ``base_values`` plus the row's values; ``targets``, the class or position explained;
            and ``n_evaluations``, the rows that the model was given.
        """
        check_is_fitted(self)
        background, classes = self._background_table(), self._classes()
        X = in_container_of(check_rows(self, X, reset=False), background)
        X = blank_columns(X, self._unread)
        game = self.estimator_, self.output_, background, self._weight, Budget(*self._budget).most
        form = self._cached("closed form", lambda: closed_form(*game))
        if form is not None and (coded := form.read(X)) is not None:
            with trusting_labels():  # ``read`` has checked their spelling
                outputs, columns = self._explained(self._read_all(X))
            values = self._closed_values(form, coded, columns)
            errors, spent = np.zeros(X.shape), np.ones(len(X), dtype=int)
        else:
            first = first_step(self.estimator_)
            read = first._read_query if is_reader(first) else None
            encoded = encode_rows(background, X, read)
            # ``read`` has checked the labels' spelling. It codes unseen labels and gaps alike, so
            # one unseen label may now fill every gap, and must not be refused.
            with trusting_labels() if read else nullcontext():
                answers = self._read_all(encoded.rows, decode=encoded.decode)
            outputs, columns = self._explained(answers)
            if is_additive(self.estimator_, self.output_):
                values, errors, spent = self._add_terms(encoded, columns)
            else:
                values, errors, spent = self._solve_games(encoded, outputs, columns)
        return Bunch(
            shapley_values=values,
            standard_errors=errors,
            base_values=self._base_values()[columns],
            outputs=outputs,
            targets=columns if classes is None else classes[columns],
            n_evaluations=spent,
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = False
        if self.estimator is not None:
            is_frozen = isinstance(self.estimator, FrozenEstimator)
            needs_y = get_tags(self.estimator).target_tags.required
            tags.target_tags.required = needs_y and not is_frozen
        return tags

    def _choose_background(self, X: Any, weight: Array) -> Array:
        """Return the distinct rows that have weight. Keep their shares, and the budget for them."""
        rows, totals = canonical_rows(sort_keys(X), None, weight)
        self._weight = totals / totals.max()
        self._weight /= self._weight.sum()
        self.n_background_ = len(rows)
        self._budget = list(self._choose_budget())
        return rows

    def _choose_budget(self) -> Budget:
        """Return what is left for a row's game after the row itself is evaluated."""
        fewest = fewest_evaluations(self.n_features_in_, self.n_background_)
        if self.max_evaluations == "auto":
            most = max(fewest, min(MOST_EVALUATIONS, MOST_CELLS // self.n_features_in_) - 1)
            return Budget(min(USUAL_EVALUATIONS - 1, most), most)
        check_evaluations(int(self.max_evaluations), fewest + 1, "columns")
        left = int(self.max_evaluations) - 1
        return Budget(left, left)

    def _explained(self, outputs: Array) -> tuple[Array, Array]:
        """Return the output that is explained for each row, and its column."""
        n_rows = len(outputs)
        columns = outputs.argmax(axis=1) if self._column is None else np.full(n_rows, self._column)
        return outputs[np.arange(n_rows), columns], columns

    def _closed_values(self, form: LinearForm | TreeForm, X: Array, columns: Array) -> Array:
        """Return each row's values for its column of the outputs."""
        is_shared = form.n_scores < self._outputs.shape[1]  # two classes share one, with both signs
        score, sign = (0 * columns, 2 * columns - 1) if is_shared else (columns, np.ones(len(X)))
        values = np.empty(X.shape)

        def solve(start: int, stop: int) -> int:
            rows = slice(start, stop)
            values[rows] = sign[rows, None] * form.values(X[rows], score[rows])
            return stop - start

        with self._progress(total=len(X), unit="row") as bar:
            for n_rows in map_chunks(solve, len(X), form.rows_per_call, self.n_jobs or 1):
                bar.update(n_rows)
        return values

    def _add_terms(self, encoded: EncodedRows, columns: Array) -> tuple[Array, Array, Array]:
        """Return what ``_solve_games`` does, for a model that is a sum of column terms."""

        def terms_of(rows: Array) -> Iterator[Array]:
            evaluate = partial(self._read_all, decode=encoded.decode)
            return additive_terms(evaluate, encoded.background[0], rows)

        values, each_row = np.empty(encoded.rows.shape), np.arange(len(columns))
        with trusting_labels():
            means = self._cached(
                "means", lambda: [self._weight @ term for term in terms_of(encoded.background)]
            )
            for j, term in enumerate(terms_of(encoded.rows)):
                values[:, j] = (term - means[j])[each_row, columns]
        values[:, self._unread] = 0
        return values, np.zeros(values.shape), np.full(len(values), len(means) + 1)

    def _solve_games(
        self, encoded: EncodedRows, outputs: Array, columns: Array
    ) -> tuple[Array, Array, Array]:
        """Return each row's values, standard errors and number of evaluations."""
        rows, background = encoded.rows, Background(encoded.background, self._weight, self._outputs)
        games = (
            Game(x, output, column, background, Budget(*self._budget), self._seed)
            for x, output, column in zip(rows, outputs, columns, strict=True)
        )

        def evaluate(cells: Array) -> Array:
            with trusting_labels():  # one row's new label can fill a whole batch
                return read_output(self.estimator_, self.output_, encoded.decode(cells))

        values, errors, spent = np.empty(rows.shape), np.empty(rows.shape), np.empty(len(rows), int)
        estimates = solve_games(games, evaluate, rows, self._batch_size, self.n_jobs)
        with self._progress(estimates, total=len(rows), unit="row") as bar:
            for row, estimate in enumerate(bar):
                values[row], errors[row], spent[row] = estimate
        return values, errors, spent + 1

    def _read_all(self, X: Any, verbose: bool = False, decode: Any = None) -> Array:
        """Return the outputs for X, from copies of its rows, which a model may overwrite."""
        parts = []
        with self._progress(verbose=verbose, total=len(X), unit="row") as bar:
            for batch in gen_batches(len(X), self._batch_size):
                rows = _safe_indexing(X, np.arange(batch.start, batch.stop))
                rows = rows if decode is None else decode(rows)
                parts.append(read_output(self.estimator_, self.output_, rows))
                bar.update(len(rows))
        return np.vstack(parts)

    def _background_table(self) -> Any:
        return self._cached("table", lambda: restore_table(self._background))

    def _classes(self) -> Array | None:
        classes = getattr(self.estimator_, "classes_", None)
        return None if self.output_ == "score_samples" else classes

    def _base_values(self) -> Array:
        # Measured from the first row, so that an offset in the outputs costs no digits.
        return self._outputs[0] + self._weight @ (self._outputs - self._outputs[0])
