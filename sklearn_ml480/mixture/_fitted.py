"""What the estimators share: a fitted mixture's queries and draws, and the reports of a fit."""

import math
import sys
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import compress
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, DensityMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from .._base.errors import warn
from .._base.progress import progress_bar
from .._base.seeds import Seed, make_rng
from .._base.types import Floats, Indices
from .._data.lazy_results import keeps_lazy
from .._data.partitions import weighted_total
from .._kernels.threads import single_threaded_blas
from ._categoricals import MixedComponents, normalised
from ._columns import MixedTableReader
from ._covariance import COVARIANCE_TYPES, CovarianceType, check_size
from ._em import UNDERFLOW, Run, likeliest_components, posterior, responsibilities
from ._placeholders import warn_of_placeholders
from ._profile import DataProfile
from ._rows import ArrayRows, Chunk


class FittedMixture(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, DensityMixin, MixedTableReader
):
    """Queries and draws, from the attributes that a subclass's ``fit`` sets."""

    n_jobs: int | None
    n_components_: int
    n_features_in_: int
    weights_: Floats
    means_: Floats
    covariance_type: str
    _covariance_type: str

    @keeps_lazy
    def predict(self, X: ArrayLike) -> Indices:
        """Return each row's likeliest component.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            The components.
        """
        return likeliest_components(*self._query(X))

    @keeps_lazy
    def predict_proba(self, X: ArrayLike) -> Floats:
        """Return each component's probability given each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        responsibilities : ndarray of shape (n_samples, n_components)
            The probabilities.
        """
        mixture, rows = self._query(X)
        k = self.n_components_
        return rows.collect(
            lambda chunk: chunk.by_row(posterior(mixture, chunk)), k, np.empty((len(rows), k))
        )

    @keeps_lazy
    def transform(self, X: ArrayLike) -> Floats:
        """Return ``predict_proba(X)``, as features for the next step of a pipeline.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        responsibilities : ndarray of shape (n_samples, n_components)
            The probabilities.
        """
        return self.predict_proba(X)

    @keeps_lazy
    def score_samples(self, X: ArrayLike) -> Floats:
        """Return the log-density of each row's observed cells.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        log_density : ndarray of shape (n_samples,)
            The log-densities.
        """
        mixture, rows = self._query(X)

        def log_density(chunk: Chunk) -> Floats:
            tiled = responsibilities(mixture.log_joint(chunk), chunk, UNDERFLOW)[1]
            return tiled.ravel()[: len(chunk.rows)]

        return rows.collect(log_density, self.n_components_, np.empty(len(rows)))

    def score(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> float:
        """Return the mean log-density of the rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts.

        Returns
        -------
        score : float
            Higher is better.
        """
        log_likelihood, n = self._log_likelihood(X, sample_weight)
        return log_likelihood / n

    def bic(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the Bayesian information criterion.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts.

        Returns
        -------
        bic : float
            Lower is better.
        """
        log_likelihood, n = self._log_likelihood(X, sample_weight)
        return self._n_parameters() * math.log(n) - 2 * log_likelihood

    def aic(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the Akaike information criterion.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts.

        Returns
        -------
        aic : float
            Lower is better.
        """
        log_likelihood, _ = self._log_likelihood(X, sample_weight)
        return 2 * self._n_parameters() - 2 * log_likelihood

    def sample(self, n_samples: int = 1, random_state: Seed = None) -> tuple[Any, Indices]:
        """Draw independent rows from the mixture.

        Parameters
        ----------
        n_samples : int, default=1
            The number of rows.
        random_state : int, RandomState instance or None, default=None
            Seeds the draws. Without it, each call gives fresh ones.

        Returns
        -------
        X : ndarray or frame of shape (n_samples, n_features)
            The rows: a table like that of ``fit`` if it had categories or times, else an array.
        y : ndarray of shape (n_samples,)
            The component that each came from.
        """
        self._check_fitted()
        check_scalar(n_samples, "n_samples", Integral, min_val=1)
        mixture, rng = self._mixture(), make_rng(random_state)
        components = rng.choice(len(mixture.weights), size=n_samples, p=mixture.weights)
        return self._draw(mixture, components, rng), components

    def _draw(self, mixture: Any, components: Indices, rng: np.random.Generator) -> Any:
        coded = self._roles.widen(
            mixture.means[components] + mixture.numeric.noise(components, rng)
        )
        if isinstance(mixture, MixedComponents):
            coded[:, self._roles.is_categorical] = mixture.draw_codes(components, rng)
        return self._write_table(coded, rng)

    @property
    def categories_(self) -> list[Any]:
        """Each categorical column's labels, and None for any other column."""
        self._check_fitted()
        return [
            np.array(feature.levels, dtype=object) if feature.n_levels else None
            for feature in self._features or []
        ] or [None] * self.n_features_in_

    @property
    def _kind(self) -> CovarianceType:
        return self._roles.kind(self._covariance_type)

    def _n_parameters(self) -> int:
        roles, k = self._roles, self.n_components_
        of_labels = k * np.sum(np.diff(roles.bounds) - 1)
        return int(self._kind.n_parameters(k, roles.is_numeric.sum()) + of_labels)

    @property
    def _n_features_out(self) -> int:
        self._check_fitted()
        return self.n_components_

    def _store_run(self, run: Run) -> None:
        """Set the attributes that do not depend on the kind of components."""
        self._covariance_type, roles = self.covariance_type, self._roles
        self.n_components_ = len(run.mixture.weights)
        self.weights_ = run.mixture.weights
        self.means_ = roles.widen(run.mixture.means)
        by_column = iter(run.mixture.by_column if roles.has_labels else [])
        self.category_probabilities_: list[Any] = [
            next(by_column).copy() if n_labels else None for n_labels in roles.n_levels
        ]
        self.converged_ = run.converged
        self.n_iter_ = len(run.log_likelihoods)
        self.lower_bounds_ = run.log_likelihoods
        self.lower_bound_ = run.log_likelihoods[-1] if run.log_likelihoods else -math.inf

    def _warn_of_placeholders(self, profile: DataProfile) -> None:
        roles = self._roles
        names = list(compress(self._column_names(), roles.is_numeric))
        warn_of_placeholders(self.weights_, roles.narrow(self.means_), profile, names)

    def _published(self, matrices: Floats) -> Floats:
        """Return the components' matrices in the form that users see, over all the columns."""
        kind = COVARIANCE_TYPES[self._covariance_type]
        if not matrices.size:
            return np.full(kind.shape(*self.means_.shape), np.nan)
        return self._roles.widen(kind.compact(matrices), kind.n_column_axes)

    def _matrices(self, name: str) -> Floats:
        """Undo ``_published`` for an attribute."""
        kind, k = COVARIANCE_TYPES[self._covariance_type], self.n_components_
        if not (d := int(self._roles.is_numeric.sum())):
            return np.empty((k, 0))
        compact = self._array(name, kind.shape(k, self.n_features_in_), kind.n_column_axes)
        return kind.expand(compact, k, d)

    def _weights_and_means(self) -> tuple[Floats, Floats]:
        weights = self._array("weights_", (self.n_components_,))
        if weights.min() < 0 or not weights.any():
            raise ValueError(f"weights_ must be non-negative and not all zero, got {weights}.")
        means = self._array("means_", (self.n_components_, self.n_features_in_), 1)
        return weights / weights.sum(), means

    def _label_probabilities(self) -> Floats:
        """Return ``category_probabilities_`` side by side, each distribution summing to one."""
        roles, parts = self._roles, self.category_probabilities_
        columns = np.flatnonzero(roles.is_categorical)
        for j in columns:
            if np.shape(parts[j]) != (shape := (self.n_components_, int(roles.n_levels[j]))):
                raise ValueError(
                    f"category_probabilities_[{j}] has shape {np.shape(parts[j])}, not {shape}."
                )
        given = np.hstack([parts[j] for j in columns], dtype=np.float64)
        with np.errstate(divide="ignore", invalid="ignore"):
            probabilities = normalised(given, roles.bounds)
        if given.min() < 0 or not np.isfinite(probabilities).all():
            raise ValueError(
                "category_probabilities_ must be finite and non-negative, with no row of zeros."
            )
        return probabilities

    def _array(self, name: str, shape: tuple[int, ...], n_column_axes: int = 0) -> Floats:
        """Copy an attribute's numeric columns. Users assign to them, and kernels check nothing."""
        array = np.array(getattr(self, name), dtype=np.float64, order="C")
        if array.shape != shape:
            raise ValueError(
                f"The parameters must keep the shapes that fit gives them: {name} has "
                f"{array.shape}, not {shape}."
            )
        if not np.isfinite(array := self._roles.narrow(array, n_column_axes)).all():
            raise ValueError(f"{name} must be finite.")
        return array

    @abstractmethod
    def _numeric_components(self) -> Any: ...

    def _mixture(self) -> Any:
        """Return the components that the attributes describe now."""
        self._adopt_assigned()
        numeric, roles = self._numeric_components(), self._roles
        if not roles.has_labels:
            return numeric
        return MixedComponents(numeric, self._label_probabilities(), roles.bounds)

    def _adopt_assigned(self) -> None:
        """Complete a model whose parameters were assigned, if the subclass allows that."""

    def _check_fitted(self) -> None:
        self._adopt_assigned()
        check_is_fitted(self, "n_components_")

    def _read_query(self, X: Any, **options: Any) -> Any:
        self._check_fitted()
        return self._read_table(X, reset=False, **options)

    def _query(self, X: ArrayLike) -> tuple[Any, ArrayRows]:
        coded = self._read_query(X)
        rows = self._roles.rows(coded, self.n_jobs)
        check_size(self._kind, self.n_components_, rows.n_columns, rows.incomplete)
        return self._mixture(), rows

    def _log_likelihood(self, X: ArrayLike, sample_weight: ArrayLike | None) -> tuple[float, float]:
        return weighted_total(self.score_samples(X), sample_weight)


@contextmanager
def fit_progress(
    label: str, verbose: bool | int, interval: int = 0
) -> Iterator[Callable[[float], None]]:
    """Hold BLAS at one thread, and yield a function that shows each iteration's progress.

    Above the bar, it writes a line after every ``interval`` iterations.
    """
    bar = progress_bar(label=label, verbose=verbose)

    def report(log_likelihood: float) -> None:
        if verbose:
            bar.set_postfix_str(text := f"log-likelihood {log_likelihood:.4f}", refresh=False)
            bar.update()
            if interval and not bar.n % interval:
                bar.write(f"Iteration {bar.n}: {text}", file=sys.stderr)

    with bar, single_threaded_blas():
        yield report


def warn_unless_converged(converged: bool, max_iter: int) -> None:
    """Warn if EM ran out of iterations."""
    if max_iter and not converged:
        warn(
            f"EM did not converge in max_iter={max_iter} steps. Raise max_iter or tol.",
            ConvergenceWarning,
        )
