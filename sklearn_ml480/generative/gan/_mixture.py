"""The mixture that supplies a generator's noise.

A network fed by one Gaussian is slow to learn separate clusters, so the generator starts from a
``GMMEM``. Component k draws each choice from a multinomial, and then, given their indicators c, the
normal scores from N(mean_k + c B, covariance_k). The category effects B are shared by the
components. With one component and no categories this is the Gaussian copula.

A tied or missing number has no one score, only an interval of them. So fitting alternates between
EM, a ridge regression for B, and a Gibbs sweep that redraws each such score within its interval.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.special import ndtr, ndtri

from ..._base.seeds import draw_seed
from ..._base.types import Array, Floats, Indices
from ...mixture import GMMEM
from ..tables._codec import Ranks


class Settings:
    """The length and the priors of the fit."""

    n_sweeps = 12
    tol = 0.02  # of the EM between two sweeps
    # n_components="auto" takes at most this many, and at most this many multiply-adds an E step.
    max_components, max_work = 200, 4e9
    variance_floor = 1e-4
    # The strengths, in rows, of the priors that shrink a category's effect to zero, and a class's
    # covariance to that of all the classes.
    effect_prior_rows, class_prior_rows = 2.0, 2.0


class MixtureParameters(NamedTuple):
    """The parameters of k components, over d scores and c indicators."""

    weights: Floats  # (k,)
    means: Floats  # (k, d)
    factors: Array  # (k, d, d), the Cholesky factors of the covariances
    logits: Floats  # (k, c), the log-probabilities of the categories
    effects: Floats  # (c, d), what each indicator adds to the mean of every component


def fit_class_mixtures(
    ranks: Ranks,
    n_labels: list[int],
    classes: Indices,
    n_components: int | None,
    rng: np.random.Generator,
    on_progress: Callable[[int], object],
) -> tuple[list[MixtureParameters], Floats]:
    """Return a mixture for each class, and the rows' scores.

    ``n_labels`` is the size of each choice. Without ``n_components``, each class gets a number
    that suits it. ``on_progress`` is told of progress, ``n_sweeps`` in all for each class.
    """
    low, high = (ndtri(levels.astype(np.float64)) for levels in (ranks.low, ranks.high))
    scores = _truncated_normal(low, high, rng)
    members = [np.flatnonzero(classes == label) for label in range(classes.max() + 1)]
    centred = np.vstack([scores[rows] - scores[rows].mean(axis=0) for rows in members])
    within_class = (centred.T @ centred + np.eye(scores.shape[1])) / (len(scores) + 1)
    mixtures = []
    for rows in members:
        size = n_components or _auto_components(
            len(rows), len(scores), scores.shape[1], sum(n_labels)
        )
        table = _Table(scores[rows], low[rows], high[rows], ranks.choices[rows], n_labels)
        mixtures.append(fit_mixture(table, size, within_class, rng, on_progress))
        scores[rows] = table.scores
    return mixtures, scores


def _auto_components(n_members: int, n_rows: int, d: int, c: int) -> int:
    """Return as many components as a class's rows can support and a few seconds can fit."""
    rows_per_component = 20 + 2 * d + c / 2
    affordable = Settings.max_work / (n_rows * (d * d + c))
    return max(1, int(min(n_members / rows_per_component, affordable, Settings.max_components)))


class _Table(NamedTuple):
    """The rows of one class. Each score lies between ``low`` and ``high``."""

    scores: Floats
    low: Floats
    high: Floats
    choices: Array
    n_labels: list[int]

    @property
    def starts(self) -> Indices:
        return np.cumsum([0, *self.n_labels])[:-1]

    def indicators(self) -> sparse.csr_array:
        n, m = self.choices.shape
        cells = np.ones(n * m), (self.choices + self.starts).ravel(), m * np.arange(n + 1)
        return sparse.csr_array(cells, shape=(n, sum(self.n_labels)))


def fit_mixture(
    table: _Table,
    n_components: int,
    prior_covariance: Floats,
    rng: np.random.Generator,
    on_progress: Callable[[int], object],
) -> MixtureParameters:
    """Return the mixture, and redraw the table's tied and missing scores in place."""
    scores, choices, indicators = table.scores, table.choices, table.indicators()
    (n, d), c = scores.shape, indicators.shape[1]
    n_distinct = n if d else len(np.unique(choices, axis=0))
    model = GMMEM(
        min(n_components, n_distinct),
        tol=Settings.tol,
        reg_covar=Settings.variance_floor,
        max_iter=1000,
        init_params="kmeans",
        categorical_features=np.arange(d + choices.shape[1]) >= d,
        random_state=draw_seed(rng),
        warm_start=True,
    )
    gram = (indicators.T @ indicators).toarray() + Settings.effect_prior_rows * np.eye(c)
    gram_factor = linalg.cho_factor(gram)
    n_sweeps = int(np.clip(Settings.max_work / (n * d * d + 1), 1, Settings.n_sweeps)) if d else 1
    means = scores.mean(axis=0)
    for _ in range(n_sweeps):
        effects = linalg.cho_solve(gram_factor, indicators.T @ (scores - means))
        shift = indicators @ effects
        rows = np.hstack([scores - shift, choices])
        model.fit(rows if n > 1 else rows.repeat(2, axis=0))
        covariances = _shrunk_covariances(model, n, prior_covariance)
        cumulative = model.predict_proba(rows).cumsum(axis=1)
        component = (cumulative[:, :-1] < rng.random((n, 1))).sum(axis=1)
        means = model.means_[component, :d]
        gibbs_sweep(table, means + shift, np.linalg.inv(covariances), component, rng)
        on_progress(Settings.n_sweeps // n_sweeps)

    probabilities = np.full((model.n_components_, c), 1e-7)  # for the labels that a class lacks
    for start, labels, given in zip(
        table.starts, model.categories_[d:], model.category_probabilities_[d:], strict=True
    ):
        probabilities[:, start + labels.astype(np.intp)] = given
    factors = np.linalg.cholesky(covariances)
    return MixtureParameters(
        model.weights_, model.means_[:, :d], factors, np.log(probabilities), effects
    )


def _shrunk_covariances(model: GMMEM, n_rows: int, prior_covariance: Floats) -> Floats:
    """Return covariances shrunk towards the pooled one, so that none collapses onto a few rows."""
    d = len(prior_covariance)
    counts = n_rows * model.weights_[:, None, None]
    scatter = counts * model.covariances_[:, :d, :d]
    pooled = scatter.sum(axis=0) + Settings.class_prior_rows * prior_covariance
    pooled /= n_rows + Settings.class_prior_rows
    # Small tables need a strong prior. On large ones it would only blur thin components.
    prior_rows = 1 + d * np.clip(1000 / n_rows, 0.25, 2)
    return (scatter + prior_rows * pooled) / (counts + prior_rows)


def gibbs_sweep(
    table: _Table, means: Floats, precisions: Array, component: Indices, rng: np.random.Generator
) -> None:
    """Redraw, in place, each score that has an interval, given the rest of its row."""
    deviations = table.scores - means
    for j in range(deviations.shape[1]):
        rows = np.flatnonzero(table.low[:, j] < table.high[:, j])
        precision = precisions[component[rows], j]
        # The conditional variance is 1 / P_jj, and the mean is x_j - (P (x - mean))_j / P_jj.
        gradient = np.einsum("ij,ij->i", precision, deviations[rows])
        centre, scale = table.scores[rows, j] - gradient / precision[:, j], precision[:, j] ** -0.5
        low, high = ((bound[rows, j] - centre) / scale for bound in (table.low, table.high))
        table.scores[rows, j] = centre + scale * _truncated_normal(low, high, rng)
        deviations[rows, j] = table.scores[rows, j] - means[rows, j]


def _truncated_normal(low: Floats, high: Floats, rng: np.random.Generator) -> Floats:
    """Return standard normal draws between the bounds."""
    sign = np.where(low > 0, -1.0, 1.0)  # the distribution function is accurate in its lower tail
    first, last = ndtr(sign * low), ndtr(sign * high)
    return np.clip(sign * ndtri(first + (last - first) * rng.random(low.shape)), low, high)
