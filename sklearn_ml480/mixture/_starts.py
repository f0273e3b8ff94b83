"""Starting points for EM. Each begins as a partition of a sample of the rows."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from .._base.types import Floats, Indices
from .._kernels.gaussian.covariances import precision_factor
from .._kernels.gaussian.kmeans import TiledKMeans
from ._categoricals import Components, label_counts
from ._covariance import COVARIANCE_TYPES
from ._em import EM, Run, SufficientStatistics, gaussian_m_step, mean_log_likelihood
from ._point_masses import PointMasses
from ._profile import SAMPLE_ROWS, DataProfile
from ._rows import AnyRows, ArrayRows, Chunk, one_hot

# The sample grows with the model, up to this many cells.
SAMPLE_CELLS = 2**21
# k-means sees an indicator for each of the commonest labels, up to this many.
MAX_INDICATORS = 128
# EM iterations on the sample after which the candidate starts are compared.
TRIAL_ITERATIONS = 15
# A start must beat the earlier ones by this much total log-likelihood. Less is no evidence, and
# the first start, in the user's units, is preferred.
MIN_GAIN = 2


class LocalMetric:
    """Settings of ``_in_local_metric``, which keep its cost below that of a trial of EM."""

    max_columns = 32  # in more, nearest neighbours say little about a cluster's shape
    candidates = 512  # rows among which neighbours are sought
    anchors = 64  # rows whose neighbours are sought
    neighbours = 8
    rounds = 4


class StartSample(NamedTuple):
    """Rows from which a start is made."""

    centred: Floats  # the numeric columns and then some indicators, less their means
    points: Floats  # what k-means sees of them: zeros in any columns that components share
    weight: Floats
    profile: DataProfile
    indicators: Any  # of all the labels, or None


class Partition(NamedTuple):
    """Rows with no missing cell, each given to one component."""

    centred: Floats
    weight: Floats
    labels: Indices
    indicators: Any = None


def _start_sample(rows: ArrayRows, profile: DataProfile, shared: tuple[int, ...]) -> StartSample:
    centred, indicators = rows.X[rows.index] - profile.means, rows.indicators_of(rows.index)
    if indicators is not None:
        shares = rows.share @ indicators
        common = np.argsort(-shares.round(12), kind="stable")[:MAX_INDICATORS]
        centred = np.hstack([centred, indicators[:, common].toarray() - shares[common]])
    points = centred * ~np.isin(np.arange(centred.shape[1]), shared) if shared else centred
    return StartSample(centred, points, rows.share, profile, indicators)


def _partition(sample: StartSample, labels: Indices, centres: Floats) -> Partition:
    """Return the partition in which each missing cell is filled from its row's centre."""
    missing = np.isnan(sample.centred)
    filled = np.where(missing, centres[labels], sample.centred) if missing.any() else sample.centred
    return Partition(
        filled[:, : len(sample.profile.means)], sample.weight, labels, sample.indicators
    )


def _kmeans(sample: StartSample, k: int, rng: np.random.Generator) -> Iterator[Partition]:
    clustering = TiledKMeans(sample.points, sample.weight).cluster(k, rng)
    yield _partition(sample, clustering.labels, clustering.centres)


def _nearest(sample: StartSample, centres: Floats) -> Partition:
    labels = TiledKMeans(sample.points, sample.weight).nearest(centres)
    return _partition(sample, labels, centres)


def _seeds_only(sample: StartSample, k: int, rng: np.random.Generator) -> Iterator[Partition]:
    yield _nearest(sample, TiledKMeans(sample.points, sample.weight).seeds(k, rng))


def _random_rows(sample: StartSample, k: int, rng: np.random.Generator) -> Iterator[Partition]:
    m = len(sample.weight)
    picked = rng.choice(m, size=k, replace=m < k, p=sample.weight)
    yield _nearest(sample, np.nan_to_num(sample.points[picked]))


def _random_labels(sample: StartSample, k: int, rng: np.random.Generator) -> Iterator[Partition]:
    labels = rng.permutation(len(sample.weight)) % k
    yield _partition(sample, labels, np.zeros((k, sample.centred.shape[1])))


def _kmeans_in_several_metrics(
    sample: StartSample, k: int, rng: np.random.Generator
) -> Iterator[Partition]:
    """Yield k-means in the user's units, on standardised columns, and in the local metric.

    A discrete column can divide the rows in all three, so k-means is also run without any.
    """
    yield from _kmeans(sample, k, rng)
    point_masses, d = sample.profile.point_masses, len(sample.profile.units)
    units = np.append(sample.profile.units, np.ones(sample.centred.shape[1] - d))
    standard = sample.points / units

    def standardised_kmeans() -> Partition:
        clustering = TiledKMeans(standard, sample.weight).cluster(k, rng)
        return _partition(sample, clustering.labels, clustering.centres * units)

    yield standardised_kmeans()
    complete = ~np.isnan(standard).any(axis=1)
    if 0 < d <= LocalMetric.max_columns and complete.sum() > 2 * max(LocalMetric.neighbours, d, k):
        # Rounding to a grid hides a variance of step^2 / 12 in each of two neighbours.
        noise = sample.profile.steps**2 / 6
        for spike in point_masses.spikes:
            noise[spike.column] = max(noise[spike.column], spike.deviation**2)
        # Unevenly spaced codes would be stretched as if they were thin clusters.
        noise[point_masses.categorical_columns] = units[point_masses.categorical_columns] ** 2 / 6
        points = _in_local_metric(standard[complete, :d], noise / units[:d] ** 2, rng)
        labels = TiledKMeans(points, sample.weight[complete]).cluster(k, rng).labels
        indicators = None if sample.indicators is None else sample.indicators[complete]
        yield Partition(sample.centred[complete, :d], sample.weight[complete], labels, indicators)
    discrete = [*point_masses.categorical_columns, *range(d, len(units))]
    if 0 < len(discrete) < len(units):
        standard[:, discrete] = 0
        yield standardised_kmeans()


def _in_local_metric(points: Floats, noise: Floats, rng: np.random.Generator) -> Floats:
    """Return the points mapped so that differences between neighbours have unit covariance.

    Neighbours mostly share a cluster, so their differences take the clusters' shape, and long
    thin clusters become round. Neighbours are found again in each new metric. ``noise`` is added
    to each column's variance.
    """
    chosen = points[rng.permutation(len(points))[: LocalMetric.candidates]]
    n_anchors = min(LocalMetric.anchors, max(len(chosen) // 6, 2 * LocalMetric.neighbours))
    k, d = LocalMetric.neighbours, points.shape[1]

    def whitening(differences: Floats) -> Floats:
        scatter = differences.T @ differences / len(differences)
        scatter.flat[:: d + 1] += noise + 1e-8 * scatter.trace() + 1e-100  # keeps it invertible
        return np.ascontiguousarray(precision_factor(scatter))

    differences = chosen - chosen.mean(axis=0)
    for _ in range(LocalMetric.rounds):
        white = chosen @ whitening(differences)
        near = cdist(white[:n_anchors], white, "sqeuclidean").argpartition(k, axis=1)[:, : k + 1]
        differences = (chosen[near] - chosen[:n_anchors, None]).reshape(-1, d)
    return points @ whitening(differences)


STARTS: dict[str, Callable[[StartSample, int, np.random.Generator], Iterator[Partition]]] = {
    "auto": _kmeans_in_several_metrics,
    "kmeans": _kmeans,
    "k-means++": _seeds_only,
    "random_from_data": _random_rows,
    "random": _random_labels,
}


def find_start(
    em: EM,
    profile: DataProfile,
    k: int,
    method: str,
    means: Floats | None,
    rng: np.random.Generator,
) -> Any:
    """Return a start by the named method, or from the rows nearest to the given means."""
    d = profile.rows.n_columns
    # Each component gets 32 rows or, if there is room, eight times what its covariance needs.
    wanted = 8 * k * max(em.kind.rows_needed(d), 4)
    rows = profile.sample(max(SAMPLE_ROWS, 32 * k, min(wanted, SAMPLE_CELLS // max(d, 1))))
    is_subsample = len(rows) < profile.n_distinct
    diagonal = COVARIANCE_TYPES["diag"]
    if is_subsample and em.kind is not diagonal and len(rows) < 2 * k * em.kind.rows_needed(d):
        # Covariances of so small a sample would be singular. The first pass finds correlations.
        start = find_start(replace(em, kind=diagonal), profile, k, method, means, rng)
        covariances = em.kind.family.from_variances(start.gaussians.covariances)
        return start.with_numeric(em.kind.build(start.weights, start.means, covariances))

    if k == 1:
        method = "random"  # the cheapest way to the only partition
    elif method == "auto" and not (
        em.kind.is_anisotropic or rows.indicators is not None or profile.point_masses.categoricals
    ):
        method = "kmeans"
    sample = _start_sample(rows, profile, em.floor.shared)
    em = em.on_sample(len(rows)) if is_subsample else em
    if means is None:
        # Where the sample is a small part of the rows, more trials cost little beside the fit.
        # Labels bring more local maxima.
        rounds = 2 if method == "auto" and (is_subsample or rows.indicators is not None) else 1
        partitions = [p for _ in range(rounds) for p in STARTS[method](sample, k, rng)]
    else:
        spare = (0, 0), (0, sample.centred.shape[1] - d)
        partitions = [_nearest(sample, np.pad(means - profile.means, spare))]
    distinct = {_fingerprint(partition.labels): partition for partition in partitions}
    starts = (fit_partition(em, p, k, profile.means, rows.n_jobs) for p in distinct.values())
    if len(distinct) == 1 or not em.max_iter:
        return next(starts)
    start, run = _best_after_trial(em, starts, rows, profile)
    # Whoever asks for fewer iterations than a trial has wants to see just those.
    return run.mixture if em.max_iter >= TRIAL_ITERATIONS else start


def _best_after_trial(
    em: EM, starts: Iterable[Components], rows: ArrayRows, profile: DataProfile
) -> tuple[Components, Run]:
    """Run a few EM iterations on the sample from each start. Return the best, and its run."""
    trial = replace(em, max_iter=TRIAL_ITERATIONS)
    point_masses = profile.point_masses
    if rows.indicators is not None:
        pairs = [(start, trial.run(start, rows)) for start in starts]
        winner = best_of(em, [run for _, run in pairs], rows, profile)
        return next(pair for pair in pairs if pair[1] is winner)
    # Splitting on a category scores the same as splitting on noise, except that noise gains a
    # little on each other column. So a run of lower likelihood must win by more than that.
    n_continuous = rows.n_columns - len(point_masses.categorical_columns)
    noise_gain = MIN_GAIN * n_continuous * bool(point_masses.categoricals)
    needed = best_likelihood = -np.inf  # needed: the score that would displace the best so far
    for start in starts:
        # Without categories the score is at most the likelihood, so a poor run can stop early.
        to_beat = -np.inf if point_masses.categoricals else needed
        run = trial.run(start, rows, to_beat=to_beat)
        if run.log_likelihoods[-1] < to_beat:
            continue
        score = selection_score(em, run, rows, profile.rows.total_weight, point_masses)
        is_less_likely = run.log_likelihoods[-1] < best_likelihood
        if score > needed + is_less_likely * noise_gain / len(rows):
            best, best_likelihood = (start, run), run.log_likelihoods[-1]
            needed = score + MIN_GAIN / len(rows)
    return best


def best_of(em: EM, runs: Iterable[Run], rows: AnyRows, profile: DataProfile) -> Run:
    """Return the run with the highest score. With labels, the numbers can settle a near tie.

    A division that needs a category to pay for it, as one by sex does, restates what is known. A
    rival must fit the numbers better by more than a component fitted to noise would: by a nat for
    each of its parameters, as in AIC. Otherwise clusters that lie in the labels would lose.
    """

    def score(run: Run) -> float:
        return selection_score(em, run, rows, profile.rows.total_weight, profile.point_masses)

    def score_of_numbers(run: Run) -> float:
        numeric = run.mixture.numeric
        return score(Run(numeric, [mean_log_likelihood(numeric, rows)], False, 0))

    if rows.indicators is None or not rows.n_columns:
        return max(runs, key=score)
    scored = [(score(run), run) for run in runs]
    top, leader = max(scored, key=lambda pair: pair[0])
    tied = [run for value, run in scored if (top - value) * len(rows) <= MIN_GAIN * rows.n_columns]
    head_start = em.kind.n_parameters(1, rows.n_columns) / len(rows)
    return max(tied, key=lambda run: score_of_numbers(run) + head_start * (run is leader))


def selection_score(
    em: EM, run: Run, rows: AnyRows, total_weight: float, point_masses: PointMasses | None
) -> float:
    """Return a run's mean log-likelihood, less what it owes to degenerate components.

    A component on a point mass, or on very few rows, can be arbitrarily narrow, and would win every
    comparison. One of few rows is counted as no narrower than the narrowest of the others.
    """
    if not run.log_likelihoods:
        return -np.inf
    mixture, log_likelihood = run.mixture, run.log_likelihoods[-1]
    if point_masses:
        log_likelihood = point_masses.corrected_log_likelihood(mixture, rows)
    weights, peaks = mixture.weights, mixture.log_peaks
    trusted = ~em.has_few_rows(weights, total_weight) | (weights == weights.max())
    return log_likelihood - float(np.maximum(peaks - peaks[trusted].max(), 0) @ weights)


def _fingerprint(labels: Indices) -> bytes:
    """Return a key for a partition that does not depend on how its parts are numbered."""
    last_member = np.zeros(labels.max() + 1, dtype=np.intp)
    last_member[labels] = np.arange(len(labels))
    return last_member[labels].tobytes()


def fit_partition(em: EM, partition: Partition, k: int, origin: Floats, n_jobs: int | None) -> Any:
    """Return the M-step for hard assignments, with ``origin`` added back to the means."""
    X, weight, labels, indicators = partition
    centres = np.zeros((k, X.shape[1]))
    centres[labels] = X  # any member is close enough to take moments about
    unit = em.kind.identity(X.shape[1]).repeat(k, axis=0)
    # The moments of complete rows do not depend on these parameters: they only pick the kernel.
    neutral = em.kind.family(np.ones(k), centres, unit, unit)

    def statistics(chunk: Chunk) -> SufficientStatistics:
        resp = one_hot(labels[chunk.rows], k, chunk)
        counts = 0.0 if indicators is None else label_counts(chunk, resp)
        return SufficientStatistics(centres, *neutral.moments(chunk, resp, centres), labels=counts)

    rows = ArrayRows(X, np.arange(len(X)), weight, n_jobs, indicators=indicators)
    total = rows.reduce(statistics, k, neutral.min_chunk_rows)
    gaussians, _ = em.constrain(*gaussian_m_step(replace(total, centres=centres + origin)))
    return em.components(gaussians, total)
