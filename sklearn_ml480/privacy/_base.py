"""What the private estimators share: input checks, the charge and the warnings."""

import re
from collections.abc import Mapping
from numbers import Real
from random import Random
from typing import Any

import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._base.errors import warn
from .._base.estimator import Estimator
from .._base.seeds import Seed
from .._base.sklearn_private import Interval, StrOptions
from .._base.types import Floats, Mask
from .._data.missing import time_units
from .._data.partitions import check_table
from .._data.validation import (
    FLOATS,
    check_array,
    check_fit_input,
    check_query,
    is_lazy,
    refuse_lazy,
)
from ._budget import RELEASE_CONSTRAINTS, PrivacyBudget, as_written, begin_release
from ._declared import column_labels, not_numbers, read_bounds
from ._mechanisms import Mechanism, calibrate_zcdp
from ._moments import ColumnRelease, private_column_moments

# These are read as they are, and converted block by block.
NATIVE_DTYPES = [*FLOATS, np.float16, np.bool_, *map(np.dtype, np.typecodes["AllInteger"])]
ADVICE = (
    "Pass bounds that you know without looking at the data, raise epsilon, or with many columns "
    "set delta above 0."
)


class PrivateEstimator(Estimator):
    """An estimator whose whole fitted state is (epsilon, delta)-private."""

    _parameter_constraints: dict[str, list[Any]] = {
        **RELEASE_CONSTRAINTS,
        "delta": [Interval(Real, 0, 1, closed="left")],
        "bounds": ["array-like", Mapping, None],
    }

    epsilon: float
    delta: float
    bounds: Any
    budget: PrivacyBudget | None
    random_state: Seed

    def _begin_release(self) -> Random:
        """Pay for the fit. Call it after every check, since a charge is never refunded."""
        # For audit_pipeline, which a later set_params must not mislead.
        self._spent_ = [self.epsilon, self.delta]
        self._was_seeded_ = self.random_state is not None
        name = type(self).__name__
        return begin_release(name, self.epsilon, self.delta, self.budget, self.random_state)

    def _warn_of(self, problem: str, mask: Mask, labels: list[Any], advice: str = ADVICE) -> None:
        """Warn of the columns in ``mask``, which must come from private figures only."""
        if names := [labels[column] for column in np.flatnonzero(mask)]:
            which = f"{len(names)} of {len(labels)} columns, starting with {names[:5]}"
            warn(f"{type(self).__name__} {problem.format(which)} {advice}")


class BoundedSumsEstimator(PrivateEstimator):
    """An estimator that is fitted from noisy sums of clipped columns."""

    _parameter_constraints = {
        **PrivateEstimator._parameter_constraints,
        "missing": [StrOptions({"error", "skip"})],
    }

    missing: str
    bounds_: tuple[Floats, Floats]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "skip"
        return tags

    def _check_fit_input(self, X: Any, y: Any = "no_validation") -> Any:
        try:
            # The check adds the values up, and a warning of overflow would give some of them away.
            with np.errstate(all="ignore"):
                return check_fit_input(
                    self, X, y, dtype=NATIVE_DTYPES, ensure_all_finite=self._finite_policy()
                )
        except ValueError as error:
            if "convert string" not in str(error):
                raise
            column = re.match(r"Column .*?(?= holds)", str(error))
        # Raised out here, so that the error that quotes the cell is not chained.
        raise not_numbers(column[0] if column else "X", "numbers")

    def _check_query(self, X: Any) -> Any:
        return check_query(self, X, ensure_all_finite=self._finite_policy())

    def _finite_policy(self) -> bool | str:
        return "allow-nan" if self.missing == "skip" else True

    def _charge_budget(self) -> tuple[Mechanism, Random]:
        mechanism = calibrate_zcdp(as_written(self.epsilon), as_written(self.delta))
        return mechanism, self._begin_release()

    def _warn_of_poor_bounds(
        self, used: Mask, found: Mask, too_wide: Mask, labels: list[Any]
    ) -> None:
        self._warn_of(
            "saw too few rows through the noise to find bounds for {}. It clipped them to a fixed "
            "range (see bounds_), so the result may be far off.",
            used & ~found,
            labels,
        )
        self._warn_of(
            "could not centre its bounds on {}. They may be far wider than the data (see "
            "bounds_), and the noise grows with them.",
            used & found & too_wide,
            labels,
        )


class MomentTransformer(OneToOneFeatureMixin, TransformerMixin, BoundedSumsEstimator):
    """A transformer that is fitted from each column's private mean and variance."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _release(self, X: Any, *, with_variance: bool) -> ColumnRelease:
        """Read X, charge the budget, release the moments, and warn of poor bounds."""
        if is_lazy(X):
            data: Any = check_table(
                self, X, dtype=NATIVE_DTYPES, ensure_all_finite=self._finite_policy()
            )
            data.reduce(lambda _: 0)  # bad rows must fail before the budget is charged
        else:
            data = self._check_fit_input(X)
        labels = column_labels(X, data.shape[1])
        bounds = read_bounds(self.bounds, labels, range(len(labels)), time_units(X))

        mechanism, rng = self._charge_budget()
        skip = self.missing == "skip"
        release = private_column_moments(
            data, bounds, mechanism, rng, skip_missing=skip, with_variance=with_variance
        )
        self.bounds_ = release.bounds

        if bounds is None:
            found, located = release.found, release.located
            self._warn_of(
                "saw too few rows through the noise to locate {}. Their mean_ is NaN, and "
                "transform leaves them as they are.",
                ~located,
                labels,
            )
            self._warn_of(
                "clipped some rows of {}. Their means may be far off.",
                located & found & release.truncated,
                labels,
            )
            self._warn_of_poor_bounds(located, found, release.too_wide, labels)
        return release

    def _check_scored(self, X: Any) -> Any:
        if not is_lazy(X):
            return self._check_query(X)
        check_is_fitted(self)
        return check_table(self, X, reset=False, ensure_all_finite=self._finite_policy())

    def _check_transformed(self, X: Any) -> Any:
        """Return the output of ``transform`` checked, whether or not it kept the column names."""
        check_is_fitted(self)
        refuse_lazy(self, X)
        X = check_array(X, dtype=FLOATS, ensure_all_finite=self._finite_policy(), input_name="X")
        if X.shape[1] != self.n_features_in_:
            raise ValueError(f"X has {X.shape[1]} columns, but {self.n_features_in_} were fitted.")
        return X
