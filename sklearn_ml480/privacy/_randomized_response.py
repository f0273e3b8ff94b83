"""Local privacy by randomised response."""

import math
from collections.abc import Mapping
from functools import partial
from random import Random
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike
from scipy.special import bdtr
from sklearn.utils import Tags

from .._base.blocks import row_blocks
from .._base.errors import warn
from .._base.estimator import Estimator, atomic_fit, public
from .._base.seeds import Seed
from .._base.types import Array, Floats, Indices
from .._data.columns import by_label
from .._data.validation import check_array, check_fit_input, check_query, refuse_lazy
from ._budget import RELEASE_CONSTRAINTS, PrivacyBudget, as_written, begin_release
from ._declared import column_labels, distinct, entries_for, positions_in, read_declared

# A report is decided by one uniform integer below this, so its probabilities are exact.
N_DRAWS = 2**63
# Reports this improbable under randomisation are taken to be true answers, passed by mistake.
MIN_P_VALUE = 1e-50


def draws_per_lie(epsilon: float, size: int) -> int:
    """Return how many of N_DRAWS equally likely draws go to each false answer.

    It is rounded up, so the truth is at most e^epsilon times as likely as a given lie.
    """
    odds = math.exp(-epsilon)
    lie_draws = math.floor(N_DRAWS * odds / (1 + (size - 1) * odds) * (1 + 1e-14)) + 1
    if lie_draws * size >= N_DRAWS:
        raise ValueError(f"epsilon={epsilon} for a column is too small to carry any signal.")
    return lie_draws


def randomise(codes: Indices, size: int, lie_draws: int, rng: Random) -> Indices:
    """Return each code, or with ``lie_draws`` chances in N_DRAWS each, one of the other codes."""
    reports = np.empty_like(codes)
    for rows in row_blocks(len(codes), 1):
        draws = np.frombuffer(rng.randbytes(8 * len(codes[rows])), dtype="<u8") >> np.uint64(1)
        lie = (draws // np.uint64(lie_draws)).astype(np.int64)
        # Draws past the size - 1 lies go once round the categories, back to the true answer.
        reports[rows] = (codes[rows] + 1 + np.minimum(lie, size - 1)) % size
    return reports


def estimate_shares(reported: Floats, q: float, n_rows: int) -> tuple[Floats, Floats]:
    """Invert ``E[reported] = q + (p - q) share``. Return the shares and their standard errors."""
    p_minus_q = 1 - len(reported) * q
    return (reported - q) / p_minus_q, np.sqrt(reported * (1 - reported) / n_rows) / p_minus_q


@public
class RandomizedResponse(Estimator):
    r"""Locally private answers, and unbiased estimates of their true shares.

    For a column with :math:`k` ``categories`` and a share :math:`\varepsilon` of ``epsilon``,
    ``privatize`` keeps an answer with probability :math:`p` and reports each other one with
    probability :math:`q`. ``fit`` turns the reported shares :math:`r` into estimates of the true
    ones:

    .. math::
        p = \frac{e^\varepsilon}{e^\varepsilon + k - 1}, \qquad
        q = \frac{1}{e^\varepsilon + k - 1}, \qquad
        \hat\pi = \frac{r - q}{p - q}.

    Each respondent can randomise before anyone sees the answer. The survey with two fair coins is
    ``epsilon = ln 3``.

    Parameters
    ----------
    epsilon : float, default=1.0
        The privacy loss of one row's report, split equally between the columns.
    categories : list or dict, default=None
        The public list of possible answers, one such list for each column, or ``{column: list}``;
        a Series of lists or a frame is matched by label. None means 0 and 1 (or False and True).
        Given other reports, ``fit`` then takes the categories to be those reported, and warns, or
        refuses if one is too rare to have been randomised. ``privatize`` refuses, since it must
        not read them from true answers.
    budget : PrivacyBudget, default=None
        The ledger that each call of ``privatize`` charges. Fitting costs nothing.
    random_state : int or RandomState, default=None
        For tests only, and warns: seeded reports can be undone.

    Attributes
    ----------
    categories_ : list of ndarray
        The categories of each column.
    shares_ : list of ndarray
        The estimated true share of each. They sum to 1; being unbiased, some may be negative.
    standard_errors_ : list of ndarray
        The standard errors, from both the randomisation and the sampling of respondents.
    lie_probability_ : ndarray of shape (n_features,)
        The probability q of each particular false report.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names, if X had string names.

    See Also
    --------
    DPMean : Adds less noise, but needs a trusted holder of the data.

    References
    ----------
    - Warner (1965), *Randomized Response: A Survey Technique for Eliminating Evasive Answer Bias*.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_ml480 import RandomizedResponse
    >>> answers = np.repeat([["no"], ["yes"]], [80_000, 20_000], axis=0)
    >>> survey = RandomizedResponse(epsilon=np.log(3), categories=["no", "yes"])
    >>> survey.fit(survey.privatize(answers)).shares_[0].round(1)
    array([0.8, 0.2])
    """

    _parameter_constraints = {**RELEASE_CONSTRAINTS, "categories": ["array-like", Mapping, None]}

    def __init__(
        self,
        epsilon: float = 1.0,
        *,
        categories: Any = None,
        budget: PrivacyBudget | None = None,
        random_state: Seed = None,
    ) -> None:
        self.epsilon = epsilon
        self.categories = categories
        self.budget = budget
        self.random_state = random_state

    def privatize(self, X: Any) -> Any:
        """Return randomised reports of true answers, at a cost of ``epsilon``. No fit is needed.

        Parameters
        ----------
        X : array-like of shape (n_samples,) or (n_samples, n_features)
            The true answers.

        Returns
        -------
        ndarray or frame
            The reports, in the shape of X. A frame gives a frame.
        """
        self._validate_params()
        refuse_lazy(self, X)
        answers = check_array(X, dtype=None, ensure_2d=False, ensure_all_finite=False)
        columns = answers.reshape(len(answers), -1).T
        categories = self._declared(column_labels(X, len(columns)))
        if answers.dtype == bool and self.categories is None:
            categories = [values.astype(bool) for values in categories]
        codes = [_encode(*pair) for pair in zip(categories, columns, strict=True)]
        lie_draws = self._lie_draws(categories)

        rng = begin_release("RandomizedResponse", self.epsilon, 0, self.budget, self.random_state)
        # Reports come from the declared values, so that a true one cannot be told by its type.
        reports = [
            values[randomise(column, len(values), per_lie, rng)]
            for values, column, per_lie in zip(categories, codes, lie_draws, strict=True)
        ]
        if nw.dependencies.is_into_dataframe(X):
            frame = nw.from_native(X, eager_only=True)
            new_series = partial(nw.new_series, backend=frame.implementation)
            return frame.with_columns(list(map(new_series, frame.columns, reports))).to_native()
        mixed = len({report.dtype.kind for report in reports}) > 1
        return np.stack(reports, axis=1, dtype=object if mixed else None).reshape(answers.shape)

    @atomic_fit
    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Estimate the true shares from reports that are already randomised.

        They must have been made with the same ``epsilon`` and ``categories``.
        """
        columns = check_fit_input(self, X, dtype=None).T
        self.categories_ = self._declared(column_labels(X, len(columns)))
        if self.categories is None:
            self.categories_ = list(map(_binary_or_reported, self.categories_, columns))
        self.lie_probability_ = np.array([t / N_DRAWS for t in self._lie_draws(self.categories_)])
        self.shares_, self.standard_errors_ = [], []
        for values, column, q in zip(self.categories_, columns, self.lie_probability_, strict=True):
            reported = np.bincount(_encode(values, column), minlength=len(values)) / len(column)
            if self.categories is None and values.tolist() != [0, 1]:
                _refuse_true_answers(round(reported.min() * len(column)), len(column), q)
            shares, errors = estimate_shares(reported, q, len(column))
            self.shares_.append(shares)
            self.standard_errors_.append(errors)
        return self

    def score(self, X: ArrayLike, y: Any = None) -> float:
        """Return the mean log-likelihood of randomised reports.

        A negative share counts as zero, and so does that of a report not in ``categories_``.
        """
        columns = check_query(self, X, dtype=None).T
        fitted = zip(self.categories_, self.shares_, self.lie_probability_, columns, strict=True)
        score = 0.0
        for values, shares, q, column in fitted:
            shares = np.append(np.maximum(shares, 0), 0)
            likelihood = q + (1 - len(values) * q) * shares / shares.sum()
            score += np.log(likelihood[positions_in(values, "X", column)]).mean()
        return float(score)

    def _declared(self, labels: list[Any]) -> list[Array]:
        n_columns = len(labels)
        declared: Any = [0, 1] if self.categories is None else self.categories
        if isinstance(declared, Mapping):
            entries = entries_for(declared, labels)[0]
            if absent := [label for j, label in enumerate(labels) if j not in entries]:
                raise ValueError(f"categories has no entry for the columns {absent}.")
            declared = [entries[j] for j in range(n_columns)]
        elif nw.dependencies.is_into_dataframe(declared):
            frame = nw.from_native(by_label(declared, labels, "categories"), eager_only=True)
            declared = [column.to_list() for column in frame.iter_columns()]
        elif any(map(np.ndim, declared)):
            declared = by_label(declared, labels, "categories")
        lists = list(declared)
        if not any(np.ndim(entry) for entry in lists):
            lists = [lists] * n_columns
        if len(lists) != n_columns:
            raise ValueError(f"categories has {len(lists)} lists, but X has {n_columns} columns.")
        categories = [read_declared("categories", values) for values in lists]
        if min(map(len, categories)) < 2:
            raise ValueError("categories must hold at least two answers for each column.")
        return categories

    def _lie_draws(self, categories: list[Array]) -> list[int]:
        epsilon = float(as_written(self.epsilon) / len(categories))
        return [draws_per_lie(epsilon, len(values)) for values in categories]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = True
        return tags


def _encode(categories: Array, column: Array) -> Indices:
    codes = positions_in(categories, "X", column)
    if (codes < 0).any():
        raise ValueError(
            f"X holds answers that are not among {categories.tolist()}. Declare every possible "
            "answer with categories=[...], and give a missing answer a value other than NaN."
        )
    return codes


def _refuse_true_answers(fewest: int, n_rows: int, lie_probability: float) -> None:
    """Refuse a category that is rarer than the lies alone would make it."""
    if bdtr(fewest, n_rows, lie_probability) < MIN_P_VALUE:
        raise ValueError(
            "X holds a category too rare to be a report made with this epsilon, and categories_ "
            "would publish it. Pass what privatize returns, and declare categories=[...]."
        )


def _binary_or_reported(binary: Array, column: Array) -> Array:
    if (positions_in(binary, "X", column) >= 0).all():
        return binary
    warn(
        "RandomizedResponse took its categories from the reports. The shares are wrong if a "
        "possible answer was never reported: declare them with categories=[...].",
    )
    return distinct("X", column)[0]
