"""What every private release does before it draws noise, and the estimators' common shell."""

import warnings
from collections.abc import Mapping
from fractions import Fraction
from numbers import Real
from random import Random, SystemRandom
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted

from .._base.estimator import Estimator
from .._base.seeds import Seed, draw_seed, make_rng
from .._base.sklearn_private import Interval, StrOptions
from .._base.validation import FLOATS, check_fit_input, check_query, refuse_lazy
from ._bounds import read_bounds
from ._budget import PrivacyBudget, as_written
from ._noise import Noise, noise_for
from ._range_search import FALLBACK_RADIUS, search_bounds
from ._sums import Floats, Indices

RELEASE_CONSTRAINTS: dict[str, list[Any]] = {
    "epsilon": [Interval(Real, 1e-12, None, closed="left")],
    "budget": [PrivacyBudget, None],
    "random_state": ["random_state"],
}
# These are read as they are, and converted block by block.
KEPT_DTYPES = [*FLOATS, np.float16, np.bool_, *map(np.dtype, np.typecodes["AllInteger"])]
BOUNDS_SHARE = Fraction(1, 2)


def begin_release(
    label: str, epsilon: float, delta: float, budget: PrivacyBudget | None, random_state: Seed
) -> Random:
    """Charge the budget, and only then hand out the source of noise."""
    rng: Random = SystemRandom()
    if random_state is not None:
        warnings.warn(
            f"{label} was given a random_state, so its output is not private: whoever knows the "
            "seed, or sees two releases made with it, can cancel the noise. Use it in tests only.",
            stacklevel=2,
        )
        rng = Random(draw_seed(make_rng(random_state)))
    if budget is not None:
        budget.spend(epsilon, delta, label=label)
    return rng


class BoundedSumsEstimator(Estimator):
    """An estimator that is fitted from noisy sums of clipped columns."""

    _parameter_constraints: dict[str, list[Any]] = {
        **RELEASE_CONSTRAINTS,
        "delta": [Interval(Real, 0, 1, closed="left")],
        "bounds": ["array-like", Mapping, None],
        "missing": [StrOptions({"error", "skip"})],
    }

    epsilon: float
    delta: float
    bounds: Any
    missing: str
    budget: PrivacyBudget | None
    random_state: Seed

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "skip"
        return tags

    def _check_fit_input(self, X: Any, y: Any = "no_validation") -> Any:
        return check_fit_input(self, X, y, dtype=KEPT_DTYPES, ensure_all_finite=self._finite())

    def _check_query(self, X: Any) -> Any:
        return check_query(self, X, ensure_all_finite=self._finite())

    def _check_transformed(self, X: Any) -> Any:
        """Return the output of ``transform`` checked, whether or not it kept the column names."""
        check_is_fitted(self)
        refuse_lazy(self, X)
        X = check_array(X, dtype=FLOATS, ensure_all_finite=self._finite(), input_name="X")
        if X.shape[1] != self.n_features_in_:
            raise ValueError(f"X has {X.shape[1]} columns, but {self.n_features_in_} were fitted.")
        return X

    def _finite(self) -> bool | str:
        return "allow-nan" if self.missing == "skip" else True

    def _pay_and_bound(
        self, X: NDArray[Any], labels: list[Any], columns: Indices, n_parts: int
    ) -> tuple[Noise, Noise, Random]:
        """Check the bounds, charge the budget, and set ``bounds_``. Other checks come first.

        Returns the noise for one of ``n_parts`` equal parts of the cost, what is left of a
        column's part after paying for its bounds, and the source of randomness.
        """
        if self.bounds is not None:
            self.bounds_: tuple[Floats, Floats] = read_bounds(self.bounds, labels, columns.tolist())
        noise = noise_for(as_written(self.epsilon), as_written(self.delta))
        part = noise.share(Fraction(1, n_parts))
        name = type(self).__name__
        rng = begin_release(name, self.epsilon, self.delta, self.budget, self.random_state)
        if self.bounds is not None:
            return part, part, rng

        epsilon = part.share(BOUNDS_SHARE).pure_epsilon()
        self.bounds_, failed = search_bounds(X, columns, epsilon, rng)
        if failed.any():
            names = [labels[column] for column in columns[failed]]
            warnings.warn(
                f"{name} saw too few rows through the noise to find bounds for {len(names)} of "
                f"{len(columns)} columns, starting with {names[:5]}. It clipped them to a fixed "
                f"range, {FALLBACK_RADIUS:g} either side of their centre (see bounds_), so the "
                "result may be far off. Pass bounds that you know without looking at the data.",
                stacklevel=2,
            )
        return part, part.share(1 - BOUNDS_SHARE), rng
