"""What every sampler of tables offers, whatever model draws the rows."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import fields
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags, check_consistent_length, check_scalar
from sklearn.utils.validation import check_is_fitted

from ... import transport
from ..._base.errors import warn
from ..._base.estimator import Estimator
from ..._base.seeds import Seed, draw_seed, make_rng
from ..._base.types import Floats, Indices
from ..._data.columns import column_positions
from ..._data.frames import Frame, is_missing
from ..._data.labels import encode_labels, label_codes, label_column
from ..._data.validation import refuse_lazy, validate_data
from ..._data.weights import canonical_rows
from ...metrics import energy_distance
from . import _report
from ._codec import CodedRows, TableCodec
from ._divergence import N_NEIGHBOURS, neighbour_divergence
from ._marginals import Marginal
from ._requests import Request, draw_valid
from ._table import TableMap, fit_table
from ._verdict import Report

# Scores compare real rows with one fixed set of draws, so that they are repeatable.
REFERENCE_DRAWS = 4000
# Nearest neighbours are noisier, so they get this many draws for each row, within a limit.
DRAWS_PER_ROW, MAX_NEIGHBOUR_DRAWS = 4, 12_000
# The energy distance is quadratic in the rows, and exact transport is slower still.
MAX_SCORED_ROWS, MAX_EXACT_ROWS = 10_000, 2000
N_SLICES = 500
MAX_CLASSES = 1000


class TableSampler(Estimator):
    """A subclass fits with ``_read_fit_input``, sets ``_reference_seed`` and defines ``_draw``.

    An unconditional model is treated as one with a single class. A subclass sees only the columns
    that it has to learn, which ``_codec`` describes: ``TableMap`` takes care of the others.
    """

    conditional: bool
    categorical_features: Any
    identifiers: Any
    _reference_seed: int
    _n_neighbours = N_NEIGHBOURS  # of each row in ``score``

    @abstractmethod
    def _draw(self, labels: Indices, rng: np.random.Generator) -> CodedRows:
        """Return one new row for each class position in ``labels``."""

    def sample(
        self,
        n_samples: int = 1,
        random_state: Seed = None,
        *,
        y: Any = None,
        return_y: bool = False,
        conditions: Mapping[Any, Any] | None = None,
        where: Callable[[Any], ArrayLike] | None = None,
    ) -> Any:
        """Draw new rows, each of which keeps all of ``rules_``.

        Parameters
        ----------
        n_samples : int, default=1
            The number of rows.
        random_state : int, RandomState instance or None, default=None
            Makes the draws repeatable. Without it each call gives fresh ones.
        y : label or array-like of shape (n_samples,), default=None
            For a conditional model, the class of all the rows or of each one. By default
            classes are drawn as often as they occurred in fit.
        return_y : bool, default=False
            For a conditional model, whether to return the classes too.
        conditions : dict, default=None
            A value for some columns, by name or position. Every row has those values, and its
            other columns are drawn given them. None asks for a missing cell.
        where : callable, default=None
            Takes a table of draws, and returns a boolean for each row: whether to keep it.

        Returns
        -------
        X : array or frame of shape (n_samples, n_features)
            Rows of the same kind, columns and dtypes as were given to fit.
        y : ndarray of shape (n_samples,)
            Their classes, if ``return_y``.

        Raises
        ------
        ValueError
            If no row can meet the request, or too few of 20,000 draws do. It gives the cause.
        """
        check_is_fitted(self)
        check_scalar(n_samples, "n_samples", Integral, min_val=1)
        if (y is not None or return_y) and not hasattr(self, "classes_"):
            raise ValueError("y and return_y need a model fitted with conditional=True.")
        rng = make_rng(random_state)
        request = Request(self._table, n_samples, conditions, where)
        if y is not None:
            y = self._read_labels([y] * n_samples if np.ndim(y) == 0 else y, n_samples)
        cells, labels = self._draw_cells(request, y, rng)
        X = request.write(cells, rng)
        return (X, self.classes_[labels]) if return_y else X

    def score(self, X: Any, y: ArrayLike | None = None) -> float:
        """Return minus a distance between the rows and a fixed set of draws.

        It has two parts. The energy distance, on standardised numbers and 0/1 indicators of the
        categories and missing cells, sees coarse differences. A divergence estimated from each
        row's five nearest neighbours in both samples sees fine ones, and punishes draws that
        repeat. Of more than 10,000 rows, a fixed random 10,000 are used.

        Parameters
        ----------
        X : array-like or frame of shape (n_samples, n_features)
            Real rows, best ones that fit has not seen.
        y : array-like of shape (n_samples,), default=None
            Their classes, which a conditional model counts as one more column if given.

        Returns
        -------
        float
            At most zero; higher is better.
        """
        rows, labelled = self._rows_to_score(X, y)
        codec, draws = self._codec_for(labelled), self._fixed_draws(REFERENCE_DRAWS, labelled)
        coarse = energy_distance(*codec.to_vectors(rows, draws))
        if (n_draws := min(DRAWS_PER_ROW * rows.n_rows, MAX_NEIGHBOUR_DRAWS)) > draws.n_rows:
            draws = self._fixed_draws(n_draws, labelled)
        return -coarse - max(neighbour_divergence(codec, rows, draws, self._n_neighbours), 0.0)

    def wasserstein(self, X: Any, y: ArrayLike | None = None, *, method: str = "auto") -> float:
        """Return the 1-Wasserstein distance between the rows and a fixed set of draws.

        It is measured on standardised numbers and indicators. Between finite samples it is well
        above zero even for a perfect model, and favours draws with too little spread: do not tune
        on it.

        Parameters
        ----------
        X : array-like or frame of shape (n_samples, n_features)
            Real rows.
        y : array-like of shape (n_samples,), default=None
            Their classes, which a conditional model counts as one more column if given.
        method : {"auto", "exact", "sliced"}, default="auto"
            "exact" solves the transport problem against 2,000 draws. "sliced" averages the
            distance over 500 fixed directions, and is on a smaller scale: the two do not compare.
            "auto" is exact up to 2,000 rows, and above that is sliced and warns.

        Returns
        -------
        float
            The distance.
        """
        import ot

        if method not in ("auto", "exact", "sliced"):
            raise ValueError(f"method must be 'auto', 'exact' or 'sliced'; got {method!r}.")
        rows, labelled = self._rows_to_score(X, y)
        fixed = self._fixed_draws(REFERENCE_DRAWS, labelled)
        real, draws = self._codec_for(labelled).to_vectors(rows, fixed)
        if method == "auto" and len(real) > MAX_EXACT_ROWS:
            method = "sliced"
            warn(
                f"Above {MAX_EXACT_ROWS} rows the distance is sliced, and smaller than the exact "
                "one. Pass method='sliced' or method='exact' to choose.",
            )
        if method == "sliced":
            directions = make_rng(0).normal(size=(real.shape[1], N_SLICES))
            directions /= np.linalg.norm(directions, axis=0)
            return float(ot.wasserstein_1d(real @ directions, draws @ directions).mean())
        return transport.wasserstein_distance(real, draws[:MAX_EXACT_ROWS])

    def report(
        self,
        X_train: Any,
        X_test: Any,
        target: Any = None,
        *,
        y_train: ArrayLike | None = None,
        y_test: ArrayLike | None = None,
        draws: Any = None,
        y_draws: ArrayLike | None = None,
    ) -> Report:
        """Judge whether draws are valid, realistic, useful and free of real people.

        Print the result for a verdict in words, or call its ``plot()``. Its classifiers are
        fitted afresh, and share nothing with the critic. Fixed random subsets stand in for more
        than 10,000 test rows, and for more than 100,000 training rows when a model is fitted.

        Parameters
        ----------
        X_train : array-like or frame of shape (n_train, n_features)
            The rows that were given to fit.
        X_test : array-like or frame of shape (n_test, n_features)
            Real rows that fit has not seen.
        target : str or int, default=None
            The name or position of a column to predict from the others. It is classified if it
            is categorical (see ``categorical_features``). The default is ``y`` if that is given.
        y_train : array-like of shape (n_train,), default=None
            For a conditional model, the classes of ``X_train``.
        y_test : array-like of shape (n_test,), default=None
            For a conditional model, the classes of ``X_test``.
        draws : array-like or frame of shape (n_draws, n_features), default=None
            The synthetic rows to judge, from any source. The default is a fixed set of draws.
        y_draws : array-like of shape (n_draws,), default=None
            The classes of ``draws``, if ``y_train`` is given.

        Returns
        -------
        Bunch
            problems : list of str
                Each fault that is beyond chance, in a sentence. Empty if none was found.
            broken_rules, off_grid : dict
                For each of ``rules_``, and each column with a grid or calendar, that some draws
                break: the share of the draws that do, and the share of the test rows.
            out_of_range : dict
                The same two shares, for each column of numbers or times in which some draws lie
                outside the training rows' range. A placeholder such as -999 does not widen it.
            unseen_pairs : dict
                The same two shares, for pairs of columns whose labels combine as in no training
                row.
            two_sample_auc, energy_distance : float
                Between the test rows and as many draws. 0.5 and 0 are perfect.
            detector_aucs : dict
                That AUC, which is of gradient boosting, and the one of extra trees.
            column_distances : dict
                For each column, the Kolmogorov-Smirnov or, for categories, the total variation
                distance. They run from 0 to 1.
            pair_distances : dict
                For pairs of columns, the total variation distance of their joint histograms.
            real_distances : dict
                What each of those two kinds of distance is for training rows in place of draws.
            metric, synthetic_score, real_score : str, float, float
                With a target: "accuracy" or "r2" on the test rows, of gradient boosting fitted
                on as many draws as there are training rows, and on the training rows.
            synthetic_nearest, test_nearest : float
                The median distance to the nearest training row, of draws and of test rows. The
                first being clearly the smaller is a sign of memorisation.
            synthetic_copies, test_copies : float
                The share of draws, and of test rows, that equal a training row.
            synthetic_near_copies, test_near_copies : float
                The share that are as near to a training row as the nearest 5% of test rows are.
            exposed_copies : float
                The share of draws that equal a training row which is only one person's.
            leaked_identifiers : dict
                For each of ``identifiers_``, the share of draws with a real value, and the same
                for the rare labels of each column in which they were pooled.
        """
        check_is_fitted(self)
        labelled, table = y_train is not None, self._table
        if labelled != (y_test is not None):
            raise ValueError("Give both y_train and y_test, or neither.")
        if (labelled and draws is not None) != (y_draws is not None):
            raise ValueError("Give y_draws if, and only if, draws and y_train are given.")
        if labelled and not hasattr(self, "classes_"):
            raise ValueError("y_train and y_test need a model fitted with conditional=True.")
        column = len(table.positions) if labelled else None
        if target is not None:
            [position] = column_positions([target], table.layout["names"], "target")
            if position in dict(table.stand_ins):
                raise ValueError(f"The target {target!r} is an identifier, which nothing predicts.")
            column = table.positions.index(position)

        def read(X: Any, y: Any) -> _report.ReportTable:
            return _report.read_table(table, *self._read_frame(X, y))

        train, test = read(X_train, y_train), read(X_test, y_test)
        rng = make_rng(self._reference_seed)
        if draws is None:
            n_draws = _report.n_draws_needed(len(train.cells), len(test.cells))
            cells, _ = self._draw_cells(Request(table, n_draws, None, None), None, rng)
            synthetic = _report.from_own_draws(table, cells, rng)
        else:
            synthetic = read(draws, y_draws)
        seed = draw_seed(make_rng(self._reference_seed))
        return Report(**_report.measure(table, train, test, synthetic, labelled, column, seed))

    def _read_fit_input(self, X: Any, y: Any) -> tuple[CodedRows, Indices]:
        """Map the table, and return the rows to learn and each one's position among the classes."""
        refuse_lazy(self, X, y)
        frame = Frame(X)
        validate_data(self, X, y if self.conditional else "no_validation", skip_check_array=True)
        labels = np.zeros(frame.n_rows, dtype=np.intp)
        if self.conditional:
            check_consistent_length(labels, y)
            y = label_column(y, warn=True)
            if y.dtype == object and any(map(is_missing, y)):
                raise ValueError("y has missing labels. Drop those rows, or give them a class.")
            self.classes_, labels = encode_labels(y)
            if len(self.classes_) > MAX_CLASSES:
                raise ValueError(
                    f"y has {len(self.classes_)} classes, over the limit of {MAX_CLASSES}. "
                    "Merge rare classes, or make y a numeric column of X."
                )
        self._class_shares = np.bincount(labels) / len(labels)
        classes = self._class_marginal(frame.names) if self.conditional else None
        table, cells, rows = fit_table(
            frame, self.categorical_features, self.identifiers, classes, labels
        )
        # Like every column's shares, the classes' count a person's copies once.
        self._class_shares = np.bincount(labels[rows]) / len(rows)
        self._table_fields = {field.name: getattr(table, field.name) for field in fields(table)}
        self.rules_ = [rule.describe(table.marginals) for rule in table.rules]
        self.identifiers_ = [stand_in["name"] for _, stand_in in table.stand_ins]
        self.is_categorical_ = np.zeros(len(frame.names), dtype=bool)
        self.is_categorical_[table.positions] = ["labels" in m for m in table.codec.marginals]
        self.is_categorical_[list(dict(table.stand_ins))] = False
        return table.reduce(cells[rows]), labels[rows]

    @property
    def _table(self) -> TableMap:
        return self._cached("table", lambda: TableMap(**self._table_fields))

    @property
    def _codec(self) -> TableCodec:
        return TableCodec(self._table.model_marginals)

    def _codec_for(self, labelled: bool) -> TableCodec:
        """Return the codec, with the class as a last column if ``labelled``."""
        return TableCodec([*self._table.model_marginals, *self._table.marginals[-1:] * labelled])

    def _class_marginal(self, names: list[Any]) -> Marginal:
        name = "y"
        while name in names:
            name += "_"
        return {"name": name, "labels": self.classes_.tolist(), "shares": self._class_shares}

    def _read_frame(self, X: Any, y: Any) -> tuple[Frame, Indices | None]:
        """Return a checked table, and its rows' classes if the model has any and they are given."""
        check_is_fitted(self)
        refuse_lazy(self, X, y)
        frame = Frame(X)
        validate_data(self, X, reset=False, skip_check_array=True)
        frame.check_order(self._table.layout["names"])
        is_labelled = y is not None and hasattr(self, "classes_")
        return frame, self._read_labels(y, frame.n_rows) if is_labelled else None

    def _read_rows(self, X: Any, y: Any = None) -> CodedRows:
        """Return checked rows as the model sees them, with any class as a last code."""
        frame, labels = self._read_frame(X, y)
        rows = self._table.reduce(self._table.read(self._table.columns(frame)))
        return rows if labels is None else rows.with_code(labels)

    def _read_labels(self, y: Any, n_rows: int) -> Indices:
        given = label_column(y, warn=True)
        if len(given) != n_rows:
            raise ValueError(f"y has {len(given)} labels for {n_rows} rows.")
        return label_codes(given, self.classes_)

    def _draw_labels(self, n_rows: int, rng: np.random.Generator) -> Indices:
        return rng.choice(len(self._class_shares), size=n_rows, p=self._class_shares)

    def _draw_cells(
        self, request: Request, labels: Indices | None, rng: np.random.Generator
    ) -> tuple[Floats, Indices]:
        """Return accepted rows and their classes, which only a user's request may shift."""
        is_free = labels is None and request.is_selective
        return draw_valid(
            lambda asked: self._table.complete(self._draw(asked, rng), asked, rng),
            self._draw_labels(request.n_rows, rng) if labels is None else labels,
            (lambda n_rows: self._draw_labels(n_rows, rng)) if is_free else None,
            request,
            rng,
        )

    def _fixed_draws(self, n_rows: int, labelled: bool) -> CodedRows:
        request = Request(self._table, n_rows, None, None)
        cells, labels = self._draw_cells(request, None, make_rng(self._reference_seed))
        rows = self._table.reduce(cells)
        return rows.with_code(labels) if labelled else rows

    def _rows_to_score(self, X: Any, y: Any) -> tuple[CodedRows, bool]:
        """Return the rows, within a limit, and whether their class is a last code."""
        rows = _subsample(self._read_rows(X, y), MAX_SCORED_ROWS)
        return rows, y is not None and hasattr(self, "classes_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        tags.target_tags.required = bool(self.conditional)
        return tags


def _subsample(rows: CodedRows, limit: int) -> CodedRows:
    """Return a fixed random subset of the rows, which does not depend on their order."""
    if rows.n_rows <= limit:
        return rows
    distinct = canonical_rows(rows.numbers, rows.codes)
    ordered = np.repeat(distinct.rows, distinct.weight.astype(np.intp))
    return rows.take(make_rng(0).choice(ordered, limit, replace=False))
