"""Propose sums and products by sparse regression, on the columns and on their logarithms.

Least squares finds the few terms that leave no residual. Its coefficients are then rounded to the
fewest digits with which the formula holds in every row.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, permutations, product
from typing import Any

import numpy as np

from ..._base.types import Floats, Indices
from ..._data.statistics import ROUNDING_ULPS
from ._marginals import Marginal, resolution, to_quantities
from ._rules import UNITS, Formula, count_units

# Regressions use this many rows, and blocks of this many neighbouring columns.
MAX_ROWS, MAX_BLOCK = 512, 128
# Products of two columns are terms of a sum, as in price * quantity + postage, up to this width.
MAX_PAIRED_COLUMNS = 12
MAX_FACTORS, MAX_ALTERNATIVES = 4, 3
# Rounding may hide at most this share of a target's variance. An exact fit leaves the second.
MAX_UNEXPLAINED, EXACT = 1e-2, 1e-13
# The significant digits that are tried for a coefficient.
DIGITS = 1, 2, 3, 4, 5, 6, 8, 10, 12, 17

Factors = list[list[Any]]


def propose_formulas(cells: Floats, marginals: list[Marginal], columns: list[int]) -> list[Formula]:
    """Return formulas that hold in every row. Several may state one relation."""
    rows = cells[:: -(-len(cells) // MAX_ROWS)]
    quantities = {j: to_quantities(rows[:, j], marginals[j]) for j in columns}
    gaps = {j: np.isnan(cells[:, j]) for j in columns if marginals[j]["missing_share"]}
    size = int(np.clip(len(rows) // 3, 4, MAX_BLOCK))
    found: dict[str, Formula] = {}
    for start in range(0, max(1, len(columns) - size // 2), size // 2):
        block = {j: quantities[j] for j in columns[start : start + size]}
        proposals = [
            *_products(block, marginals),
            *_sums(block, marginals),
            *_elapsed(block, marginals),
        ]
        # A sum that skips gaps may have no complete row.
        if gappy := [j for j in block if j in gaps and marginals[j]["kind"] == "number"]:
            proposals += _sums(block | {j: np.nan_to_num(block[j]) for j in gappy}, marginals)
        for formula in proposals:
            is_present = ~gaps.get(formula.target, np.False_)
            factors = {f[0] for _, each in formula.terms for f in each if f[3] > 0}
            skipped = [j for j in gappy if j in factors and (gaps[j] & is_present).any()]
            forms = [replace(formula, zero_filled=skipped), formula] if skipped else [formula]
            for form in forms:
                if (exact := _rounded(form, cells, marginals)) is not None:
                    found[exact.describe(marginals)] = exact
                    break
    return list(found.values())


def _sums(block: dict[int, Floats], marginals: list[Marginal]) -> Iterator[Formula]:
    """Propose sums of columns alone, with their products, and with their ratios."""
    terms: list[Factors] = [[[j, 0, 1, 1]] for j in block]
    features = list(block.values())
    noise = {k: np.full(len(block[j]), _error(block[j], marginals[j])) for k, j in enumerate(block)}
    numbers = [
        j
        for j in block
        if marginals[j]["kind"] == "number" and np.nanmax(np.abs(block[j]), initial=0) < 1e50
    ]
    pairs = list(combinations(numbers, 2)) if len(numbers) <= MAX_PAIRED_COLUMNS else []
    products, ratios = [(i, j, 1) for i, j in pairs], [(i, j, -1) for i, j in pairs]
    ratios += [(j, i, -1) for i, j in pairs]
    for extra in ([], products, ratios)[: 3 if pairs else 1]:
        terms[len(block) :] = [[[i, 0, 1, 1], [j, 0, 1, power]] for i, j, power in extra]
        with np.errstate(all="ignore"):
            paired = [block[i] * block[j] ** power for i, j, power in extra]
        features[len(block) :] = [np.where(np.abs(x) < 1e100, x, np.nan) for x in paired]
        for k, chosen, coefficients in _regressions(features, terms, noise):
            parts = [[c, terms[t]] for c, t in zip(coefficients.tolist(), chosen, strict=True)]
            yield _formula(terms[k][0][0], parts)


def _products(block: dict[int, Floats], marginals: list[Marginal]) -> Iterator[Formula]:
    terms: list[Factors] = []
    features, noise = [], {}
    for j, values in block.items():
        if marginals[j]["kind"] != "number" or np.isnan(values).all():
            continue
        forms: list[tuple[int, float]] = [(0, 1)]
        low, high = np.nanmin(values), np.nanmax(values)
        if len(block) <= MAX_BLOCK // 4 and low >= 0 and high <= 100:  # a rate, or a percentage
            forms += [(1, sign * (1 if high <= 1 else 0.01)) for sign in (-1, 1)]
        for offset, scale in forms:
            size = np.abs(offset + scale * values)
            size[size == 0] = np.nan
            if not offset:
                noise[len(terms)] = _error(values, marginals[j]) / size
            terms.append([[j, offset, scale, 1]])
            features.append(np.log(size))
    for k, chosen, powers in _regressions(features, terms, noise):
        whole = np.rint(powers).astype(int).tolist()
        # High powers only imitate a sum of columns that are nearly proportional.
        is_short = max(len(chosen), *map(abs, whole)) <= MAX_FACTORS
        if is_short and all(whole) and np.abs(powers - whole).max() < 0.05:
            factors = [[*terms[t][0][:3], p] for t, p in zip(chosen, whole, strict=True)]
            y = block[target := terms[k][0][0]]
            with np.errstate(all="ignore"):
                x = np.prod([(a + b * block[j]) ** p for j, a, b, p in factors], axis=0)
                # Each row allows a range of coefficients, which is tighter than least squares.
                ratio, slack = y / x, _error(y, marginals[target]) / np.abs(x)
                least, most = np.fmax.reduce(ratio - slack), np.fmin.reduce(ratio + slack)
                coefficient = float(least + most) / 2
            if np.isfinite(coefficient):
                yield _formula(target, [[coefficient, factors]])


def _elapsed(block: dict[int, Floats], marginals: list[Marginal]) -> Iterator[Formula]:
    """Propose the time between two dates. Whole units are too coarse for a regression to find."""
    times = [j for j in block if marginals[j]["kind"] in ("time", "zoned time")]
    numbers = [j for j in block if marginals[j]["kind"] == "number"]
    if not (numbers and 1 < len(times) <= MAX_PAIRED_COLUMNS):
        return
    Y = np.column_stack([block[j] for j in numbers])
    counts = {(j, unit): count_units(block[j], unit) for j, unit in product(times, UNITS)}
    for (end, start), unit in product(permutations(times, 2), UNITS):
        errors = np.abs(Y.T - counts[end, unit] + counts[start, unit])
        for j in np.array(numbers)[~(errors > 1).any(axis=1)].tolist():
            terms = [[1.0, [[end, 0, 1, 1]]], [-1.0, [[start, 0, 1, 1]]]]
            yield replace(_formula(j, terms), unit=unit)


def _formula(target: int, terms: list[Any]) -> Formula:
    inputs = sorted({factor[0] for _, factors in terms for factor in factors})
    return Formula(target, inputs, 0.0, terms, computes=True)


def _error(values: Floats, marginal: Marginal) -> float:
    """Return how far rounding, to the grid and to the dtype, can have moved a value."""
    return _rounding(marginal) + _float_error(values, marginal["epsilon"])


def _rounding(marginal: Marginal) -> float:
    """Return half a step of the grid. A continuous column may still have lost digits in a file."""
    return resolution(marginal) / 2 or 1e-8 * marginal["scale"]


def _float_error(values: Floats, epsilon: float) -> float:
    return ROUNDING_ULPS * epsilon * float(np.nanmax(np.abs(values), initial=0))


def _regressions(
    features: list[Floats], terms: list[Factors], noise: dict[int, Floats]
) -> Iterator[tuple[int, list[int], Floats]]:
    """Yield each target that a few other features explain up to its noise, with their weights."""
    if len(features) < 2:
        return
    X = np.column_stack(features)
    # A regression needs complete rows. One uses the features that have no gaps, and another as
    # many features as leave enough rows.
    by_gaps = np.isnan(X).sum(axis=0).argsort(kind="stable")
    complete = ~np.logical_or.accumulate(np.isnan(X[:, by_gaps]), axis=1)
    n_complete = complete.sum(axis=0)
    enough = n_complete >= np.arange(len(features)) + 8
    for n_used in sorted({np.sum(enough & (n_complete == len(X))), enough.sum()} - {0, 1}):
        rows = complete[:, n_used - 1]
        errors = {k: each[rows] for k, each in noise.items()}
        yield from _exact_fits(X[rows], np.sort(by_gaps[:n_used]), terms, errors)


def _exact_fits(
    X: Floats, used: Indices, terms: list[Factors], noise: dict[int, Floats]
) -> Iterator[tuple[int, list[int], Floats]]:
    X = X[:, used]
    if (varies := np.ptp(X, axis=0) > 0).sum() < 2:
        return
    used, X = used[varies], X[:, varies] - X[0, varies]
    units = np.abs(X).max(axis=0)
    X = X / units - (X / units).mean(axis=0)
    units, X = units * X.std(axis=0), X / X.std(axis=0)
    gram = X.T @ X / len(X)
    unexplained = 1 / np.linalg.inv(gram + 1e-12 * np.eye(len(gram))).diagonal()
    sources = [{factor[0] for factor in terms[k]} for k in used]
    for at, k in enumerate(used):
        if k not in noise:
            continue
        allowed = min(np.mean(np.minimum(noise[k] / units[at], 1) ** 2), MAX_UNEXPLAINED)
        if unexplained[at] <= allowed + 1e-9:
            others = [t for t, each in enumerate(sources) if each.isdisjoint(sources[at])]
            earlier = [t for t in others if max(sources[t]) < min(sources[at])]
            for chosen in _selections(gram, at, others, earlier, allowed):
                weights = np.linalg.lstsq(X[:, chosen], X[:, at])[0] * units[at] / units[chosen]
                yield k, used[chosen].tolist(), weights


def _selections(
    gram: Floats, target: int, others: list[int], earlier: list[int], allowed: float
) -> list[list[int]]:
    """Return a few ways to explain a target, since a copy or a multiple of it hides the others."""
    found: list[list[int]] = []
    # A fit that is within rounding can hide one that is exact.
    for pool, limit in product((earlier, others), (EXACT, allowed + EXACT)):
        for _ in range(MAX_ALTERNATIVES):
            if not (chosen := _select(gram, target, pool, limit)):
                break
            found += [chosen] * (chosen not in found)
            pool = [t for t in pool if t != chosen[-1]]
    return found


def _select(gram: Floats, target: int, others: list[int], allowed: float) -> list[int]:
    """Add features until the residual variance is allowed, then drop those that are not needed."""
    left, chosen = gram[np.ix_([*others, target], [*others, target])], []
    # Two features may explain what neither does alone, as in a ratio, so only all can rule it out.
    if np.linalg.cholesky(left + 1e-12 * np.eye(len(left)))[-1, -1] ** 2 > allowed + 1e-9:
        return []
    while left[-1, -1] > allowed:
        variances = left.diagonal()[:-1]
        gains = np.where(variances > 1e-11, left[-1, :-1] ** 2 / variances.clip(min=1e-11), 0)
        if not gains.any():
            return []
        best = int(np.argmax(gains >= gains.max() * (1 - 1e-9)))
        chosen.append(others[best])
        left = left - np.outer(left[best], left[best] / left[best, best])
    while len(chosen) > 1:
        inner = gram[np.ix_(chosen, chosen)]
        weights = np.linalg.solve(inner, gram[chosen, target])
        losses = weights**2 / np.linalg.inv(inner).diagonal()
        if 1 - weights @ gram[chosen, target] + losses.min() > allowed + 1e-12:
            break
        del chosen[losses.argmin()]
    return sorted(chosen)


def _rounded(formula: Formula, cells: Floats, marginals: list[Marginal]) -> Formula | None:
    """Return the formula with the shortest coefficients that hold in every row, if any do."""
    marginal, terms = marginals[formula.target], formula.terms
    half = _rounding(marginal)
    for rows in (cells[:MAX_ROWS], cells):  # most proposals fail on the first few
        actual = to_quantities(rows[:, formula.target], marginal)
        parts = [replace(formula, terms=[[1, each]]).value(rows, marginals) for _, each in terms]
        known = np.isfinite(actual + sum(parts))
        if not known.any():
            return None
        y, X = actual[known], np.column_stack(parts)[known]
        epsilon = max(marginals[j]["epsilon"] for j in [formula.target, *formula.inputs])
        noise = _float_error(np.append(y, np.abs(X) @ np.abs([c for c, _ in terms])), epsilon)
        fits = []
        for digits, power in product(DIGITS, (1, -1)):  # a twelfth is short only as a divisor
            coefficients = [c and _shorten(c**power, digits) ** power for c, _ in terms]
            residual = y - X @ coefficients
            low, high = residual.min(), residual.max()
            if not high - low <= 2 * (half + noise):
                continue
            # Rounding down or up adds half a step.
            constants = [(0, 0.0), (0, -half), (0, half)]
            constants += [(k, _shorten((low + high) / 2, k)) for k in DIGITS if not formula.unit]
            for length, constant in constants:
                if (error := max(high - constant, constant - low)) <= half + noise:
                    length += digits * len(terms)
                    fits.append((bool(error > noise), length, coefficients, constant))
        if not fits:
            return None
    is_rounded, _, coefficients, formula.constant = min(fits, key=lambda fit: fit[:2])
    # Almost anything can be fitted to a column of a few steps, and rounded.
    if is_rounded and not formula.unit and np.var((y - y[0]) / half) < 1 / (3 * MAX_UNEXPLAINED):
        return None
    formula.terms = [[c, factors] for c, (_, factors) in zip(coefficients, terms, strict=True)]
    formula.is_rounded, formula.tolerance = is_rounded, noise + is_rounded * half
    return formula


def _shorten(number: float, digits: int) -> float:
    return float(f"{number:.{digits}g}")
