"""Measure synthetic rows against real ones: validity, fidelity, usefulness and memorisation.

Most measures are also taken of real rows in the draws' place, which shows what chance alone gives.
"""

from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import rankdata
from sklearn.ensemble import (
    ExtraTreesClassifier,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)

from ..._base.errors import refuse_oversized
from ..._base.seeds import make_rng
from ..._base.types import Array, Floats, Indices, Mask
from ..._data.frames import Column, Frame, as_category, level_codes
from ..._data.placeholders import placeholder_range
from ..._data.weights import distinct_rows
from ..._kernels.search import build_index
from ...metrics import energy_distance, two_sample_auc
from . import _identifiers, _marginals, _rare_labels, _text
from ._codec import CodedRows, TableCodec
from ._table import TableMap

# Gradient boosting takes no more categories than this, so wider columns are passed as ordered.
MAX_BOOSTED_CATEGORIES = 254
# Samples are compared on this many rows and models fitted on that many. Every training row is
# searched for near copies.
MAX_COMPARED_ROWS, MAX_FITTED_ROWS, MAX_SEARCH_BYTES = 10_000, 100_000, 2**31
# Pairs are formed among this many columns, each in this many bins.
MAX_PAIRED_COLUMNS, N_BINS = 64, 6
# A number with no more values than this counts as a label in the search for unseen pairs.
MAX_LABEL_VALUES = 32
NEAR_COPY_LEVEL = 0.05


class ReportTable(NamedTuple):
    """A table as the report reads it."""

    cells: Floats
    identifiers: list[Column]
    off_grid: dict[Any, float]  # by column, the share of the rows


def read_table(table: TableMap, frame: Frame, labels: Indices | None) -> ReportTable:
    columns = table.columns(frame)
    cells = table.read(columns, labels)
    off_grid = {
        marginal["name"]: float(_marginals.is_off_grid(column, marginal).mean())
        for column, marginal in zip(columns, table.marginals, strict=False)
        if "knots" in marginal
    }
    identifiers = [_text.blanks_as_gaps(frame.column(j)) for j, _ in table.stand_ins] + [
        _rare_labels.rare_cells(frame.column(j), marginal["labels"])
        for j, marginal in zip(table.positions, table.marginals, strict=False)
        if "pool" in marginal
    ]
    return ReportTable(cells, identifiers, off_grid)


def from_own_draws(table: TableMap, cells: Floats, rng: np.random.Generator) -> ReportTable:
    identifiers = [
        _identifiers.write_stand_ins(
            each, _identifiers.draw_numbers(each, len(cells), 1, rng), None
        )
        for _, each in table.stand_ins
    ]
    identifiers += [
        _marginals.write_codes(cells[:, j].astype(int), marginal)
        for j, marginal in enumerate(table.marginals)
        if "pool" in marginal
    ]
    return ReportTable(cells, identifiers, {})


def n_draws_needed(n_train: int, n_test: int) -> int:
    return max(min(n_test, MAX_COMPARED_ROWS), min(n_train, MAX_FITTED_ROWS))


def measure(
    table: TableMap,
    train: ReportTable,
    test: ReportTable,
    draws: ReportTable,
    labelled: bool,
    target: int | None,
    seed: int,
) -> dict[str, Any]:
    """Return the report's fields. The class counts as a column if the rows are ``labelled``."""
    codec = TableCodec(table.marginals) if labelled else table.codec
    if target is not None and len(codec.marginals) < 2:
        raise ValueError("The target is the only column, so there is nothing to predict from.")
    refuse_oversized(
        "The search for each draw's nearest training row",
        8 * len(train.cells) * codec.width,
        MAX_SEARCH_BYTES,
        "Pass a subset of the training rows.",
    )
    n_rows = min(len(test.cells), len(draws.cells), MAX_COMPARED_ROWS)

    def subset(rows: ReportTable, limit: int) -> Floats:
        cells = rows.cells[:, : len(codec.marginals)]
        if len(cells) <= limit:
            return cells
        # Sorted first, so that the subset does not depend on the rows' order.
        return cells[make_rng(0).choice(distinct_rows(cells)[1].argsort(), limit, replace=False)]

    known, real, synthetic = (
        subset(train, len(train.cells)),
        subset(test, n_rows),
        subset(draws, n_rows),
    )
    coded_real, coded_synthetic = codec.from_cells(real), codec.from_cells(synthetic)
    result = {"n_compared": n_rows, **validity(table, train, test, draws)}
    result |= fidelity(codec, coded_real, coded_synthetic, seed)
    result |= distances(codec, real, synthetic, subset(train, n_rows))
    result["unseen_pairs"] = unseen_pairs(codec, known, real, synthetic)
    if target is not None:
        fitted = (codec.from_cells(subset(rows, MAX_FITTED_ROWS)) for rows in (train, draws))
        held_out = codec.from_cells(subset(test, MAX_COMPARED_ROWS))
        result |= usefulness(codec, next(fitted), next(fitted), held_out, target, seed)
    result |= memorisation(codec, codec.from_cells(known), coded_synthetic, coded_real)
    result["exposed_copies"] = float(table.is_exposed(draws.cells, train.cells).mean())
    result["leaked_identifiers"] = {
        real.name: float(
            np.mean(level_codes(drawn, _marginals.labels_in_use(as_category(real))) >= 0)
        )
        for real, drawn in zip(train.identifiers, draws.identifiers, strict=True)
    }
    return result


def validity(
    table: TableMap, train: ReportTable, test: ReportTable, draws: ReportTable
) -> dict[str, Any]:
    """Return the shares of draws, and of test rows, that break each rule, grid and range."""

    def share(rule: Any, cells: Floats) -> float:
        # A rule on the class says nothing of rows whose class is not given.
        is_class = max(rule.target, *rule.inputs) == len(table.positions)
        return float(
            np.mean(~rule.holds(cells, table.marginals) & ~(is_class & (cells[:, -1] < 0)))
        )

    outside = {
        table.marginals[j]["name"]: _shares_out_of_range(
            *(x.cells[:, j] for x in (train, draws, test))
        )
        for j in table.codec.numeric
    }
    return {
        "out_of_range": {name: shares for name, shares in outside.items() if shares[0]},
        "n_rules": len(table.rules),
        "broken_rules": {
            rule.describe(table.marginals): (broken, share(rule, test.cells))
            for rule in table.rules
            if (broken := share(rule, draws.cells))
        },
        "off_grid": {
            name: (off, test.off_grid[name]) for name, off in draws.off_grid.items() if off
        },
    }


def _shares_out_of_range(train: Floats, *others: Floats) -> tuple[float, ...]:
    """Return the share of each column beyond the training range, which no placeholder widens."""
    seen = train[~np.isnan(train)]
    values, counts = np.unique(seen, return_counts=True)
    low, high = placeholder_range(seen) if len(seen) else (0, 0)
    usual = values[((low <= values) & (values <= high)) | (counts == 1)]
    low, high = usual.min(initial=np.inf), usual.max(initial=-np.inf)
    return tuple(float(np.mean(((x < low) | (x > high)) & ~np.isin(x, values))) for x in others)


def fidelity(codec: TableCodec, real: CodedRows, synthetic: CodedRows, seed: int) -> dict[str, Any]:
    """Return how well samples of equal size agree as wholes."""
    real_features, categorical = _features(codec, real)
    synthetic_features, _ = _features(codec, synthetic)
    auc = two_sample_auc(
        real_features, synthetic_features, categorical_features=categorical, random_state=seed
    )
    ranks = rankdata(
        np.nan_to_num(np.vstack([real_features, synthetic_features]), nan=-np.inf), axis=0
    )
    trees = ExtraTreesClassifier(50, min_samples_leaf=3, random_state=seed)
    trees_auc = two_sample_auc(*np.split(ranks, 2), estimator=trees, random_state=seed)
    return {
        "two_sample_auc": auc,
        "detector_aucs": {"gradient boosting": auc, "extra trees": trees_auc},
        "energy_distance": energy_distance(*codec.to_vectors(real, synthetic)),
    }


def distances(codec: TableCodec, real: Floats, synthetic: Floats, train: Floats) -> dict[str, Any]:
    """Return how far draws, and training rows, are from the test rows in each column and pair."""
    names, tables = [marginal["name"] for marginal in codec.marginals], (real, synthetic, train)
    columns = [
        [_column_distance(real[:, j], rows[:, j], j in codec.numeric) for j in range(len(names))]
        for rows in (synthetic, train)
    ]
    paired = np.sort(np.argsort(np.subtract(columns[1], columns[0]))[:MAX_PAIRED_COLUMNS])
    bins = {
        j: [_bin(rows[:, j], train[:, j], j in codec.numeric) for rows in tables] for j in paired
    }
    pairs, real_pairs = {}, {}
    for i, j in combinations(paired, 2):
        cells = [a * (N_BINS + 1) + b for a, b in zip(bins[i], bins[j], strict=True)]
        shares = [np.bincount(each, minlength=(N_BINS + 1) ** 2) / len(each) for each in cells]
        key = names[i], names[j]
        pairs[key], real_pairs[key] = (float(np.abs(s - shares[0]).sum() / 2) for s in shares[1:])
    return {
        "column_distances": dict(zip(names, columns[0], strict=True)),
        "pair_distances": pairs,
        "real_distances": dict(zip(names, columns[1], strict=True)) | real_pairs,
    }


def _bin(column: Floats, train: Floats, is_number: bool) -> Indices:
    """Return quantile bins with a last one for gaps, or the commonest labels and then the rest."""
    if is_number:
        seen = np.sort(train[train == train])
        edges = seen[np.arange(1, N_BINS) * len(seen) // N_BINS] if len(seen) else seen
        return np.where(np.isnan(column), N_BINS, edges.searchsorted(column))
    labels, counts = np.unique(train, return_counts=True)
    matches = column[:, None] == labels[np.argsort(-counts, kind="stable")[:N_BINS]]
    return np.where(matches.any(axis=1), matches.argmax(axis=1), N_BINS)


def unseen_pairs(
    codec: TableCodec, train: Floats, real: Floats, synthetic: Floats
) -> dict[Any, Any]:
    """Return the shares of draws and test rows with a pair of labels that training rows lack."""
    codes: dict[int, Indices] = {}
    for j in range(len(codec.marginals)):
        if len(codes) < MAX_PAIRED_COLUMNS and (
            j in codec.categorical or len(np.unique(train[:, j])) <= MAX_LABEL_VALUES
        ):
            column = np.concatenate([train[:, j], synthetic[:, j], real[:, j]])
            codes[j] = np.unique(column, return_inverse=True)[1]
    result = {}
    for i, j in combinations(codes, 2):
        pairs = codes[i] * (codes[j].max() + 1) + codes[j]
        drawn, held_out = np.split(~np.isin(pairs[len(train) :], pairs[: len(train)]), 2)
        if drawn.any():
            key = codec.marginals[i]["name"], codec.marginals[j]["name"]
            result[key] = float(drawn.mean()), float(held_out.mean())
    return result


def _features(codec: TableCodec, rows: CodedRows) -> tuple[Floats, Mask]:
    """Return numbers then codes, with NaN for unseen categories, and which are categories."""
    few = [len(codec.marginals[j]["labels"]) <= MAX_BOOSTED_CATEGORIES for j in codec.categorical]
    features = np.hstack([rows.numbers, np.where(rows.codes < 0, np.nan, rows.codes)])
    return features, np.array([False] * len(codec.numeric) + few)


def _column_distance(a: Floats, b: Floats, ordered: bool) -> float:
    """Return the Kolmogorov-Smirnov distance, or else total variation. NaN sorts last."""
    _, codes = np.unique(np.concatenate([a, b]), return_inverse=True)
    excess = np.bincount(codes, np.repeat([1 / len(a), -1 / len(b)], [len(a), len(b)]))
    return float(np.abs(np.cumsum(excess)).max() if ordered else np.abs(excess).sum() / 2)


def usefulness(
    codec: TableCodec,
    train: CodedRows,
    synthetic: CodedRows,
    test: CodedRows,
    target: int,
    seed: int,
) -> dict[str, Any]:
    """Return the test scores of models of column ``target`` fitted on synthetic and real rows."""
    position = (codec.numeric + codec.categorical).index(target)
    column = codec.marginals[target]
    classify = "labels" in column

    def split(rows: CodedRows) -> tuple[Array, Array, Array]:
        """Return X, y and which of X's columns are categorical, for the rows with a target."""
        features, categorical = _features(codec, rows)
        y: Array
        if classify:
            y = rows.codes[:, position - len(codec.numeric)]
            known = y != (len(column["labels"]) - 1 if None in column["labels"] else np.nan)
        else:
            y = rows.numbers[:, position]
            known = ~np.isnan(y)
        if not known.any():
            raise ValueError(
                f"The target {column['name']!r} is missing in all the training rows, test rows "
                "or draws."
            )
        others = np.arange(len(categorical)) != position
        return features[known][:, others], y[known], categorical[others]

    def score(rows: CodedRows) -> float:
        X, y, categorical = split(rows)
        X[:, np.isnan(X).all(axis=0)] = 0  # gradient boosting cannot bin an empty column
        model = HistGradientBoostingClassifier if classify else HistGradientBoostingRegressor
        # Early stopping splits by class, which a class of one row does not allow.
        options = {"categorical_features": categorical, "early_stopping": False}
        return float(model(**options, random_state=seed).fit(X, y).score(*split(test)[:2]))

    return {
        "metric": "accuracy" if classify else "r2",
        "synthetic_score": score(synthetic),
        "real_score": score(train),
    }


def memorisation(
    codec: TableCodec, train: CodedRows, synthetic: CodedRows, test: CodedRows
) -> dict[str, Any]:
    """Return how near to the training rows the synthetic and the held-out rows lie."""
    train_points, *queries = codec.to_vectors(train, synthetic, test)
    index = build_index(train_points)
    from_draws, from_test = (index.query(points, 1)[0][:, 0] for points in queries)
    near = np.quantile(from_test, NEAR_COPY_LEVEL)
    return {
        "synthetic_near_copies": float(np.mean(from_draws <= near)),
        "test_near_copies": float(np.mean(from_test <= near)),
        "synthetic_nearest": float(np.median(from_draws)),
        "test_nearest": float(np.median(from_test)),
        "synthetic_copies": float(np.mean(from_draws == 0)),
        "test_copies": float(np.mean(from_test == 0)),
    }
