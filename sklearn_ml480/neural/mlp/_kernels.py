"""The element-wise parts of a training step, each in one pass over C-ordered float32 arrays.

An activation replaces ``h`` by its value and writes its derivative; ``slope`` is leaky ReLU's.
A loss writes what its ``OutputLayer`` gives for each row, and the gradient of that in the scores.
"""

import math

import numpy as np

from ..._base.types import Array, Floats, Indices
from ..._kernels.jit import REASSOCIATE, kernel

ZERO, HALF, ONE = np.array([0, 0.5, 1], np.float32)
# For x >= 0, erfc(x) = (1 + a1 x + ... + a6 x^6)^-16 to within 3e-7. Unlike a call of erf, that
# vectorises. Here the powers of sqrt(2) turn it into the tail of the standard normal.
ERFC = np.array(
    [0.0705230784, 0.0422820123, 0.0092705272, 0.0001520143, 0.0002765672, 0.0000430638]
)
POWERS = np.arange(1, 7)
A1, A2, A3, A4, A5, A6 = np.array(ERFC / math.sqrt(2) ** POWERS, np.float32)
B2, B3, B4, B5, B6 = np.array(POWERS[1:] * [A2, A3, A4, A5, A6], np.float32)  # Of its derivative.
# Subnormal numbers are slow, so the tail stops falling, and tiny moments and gradients become 0.
TAIL_END, TINY, NEGLIGIBLE = np.array([6.5, 1e-30, 1e-15], np.float32)
# The continued fraction of tanh, cut at seven terms, is within 1e-7 of it for |x| < 2.3.
T0, T1, T2 = np.array([17325, 378, 1], np.float32) / np.float32(135135)
U0, U1, U2 = np.array([62370, 3150, 28], np.float32) / np.float32(135135)
TANH_END = np.float32(9)


@kernel(fastmath=REASSOCIATE)
def leaky_relu(h: Array, derivative: Array, slope: np.float32) -> None:
    h, derivative = h.ravel(), derivative.ravel()
    for i in range(len(h)):
        factor = ONE if h[i] > ZERO else slope
        h[i], derivative[i] = h[i] * factor, factor


@kernel(fastmath=REASSOCIATE)
def gelu(h: Array, derivative: Array, slope: np.float32) -> None:
    h, derivative = h.ravel(), derivative.ravel()
    for i in range(len(h)):
        z = h[i]
        x = abs(z) if abs(z) < TAIL_END else TAIL_END
        r = ONE / (ONE + x * (A1 + x * (A2 + x * (A3 + x * (A4 + x * (A5 + x * A6))))))
        r4 = (r * r) * (r * r)
        tail = HALF * (r4 * r4) * (r4 * r4)
        pdf = np.float32(16) * tail * r
        pdf *= A1 + x * (B2 + x * (B3 + x * (B4 + x * (B5 + x * B6))))
        cdf = ONE - tail if z > ZERO else tail
        h[i], derivative[i] = z * cdf, cdf + z * pdf


@kernel(fastmath=REASSOCIATE, inline="always")
def _tanh(z: np.float32) -> np.float32:
    """Take the tanh of a quarter of z, and double the angle twice. NaN stays NaN."""
    x = HALF * HALF * (TANH_END if z > TANH_END else -TANH_END if z < -TANH_END else z)
    s = x * x
    t = x * (ONE + s * (T0 + s * (T1 + s * T2))) / (ONE + s * (U0 + s * (U1 + s * U2)))
    t = (t + t) / (ONE + t * t)
    return (t + t) / (ONE + t * t)


@kernel(fastmath=REASSOCIATE)
def tanh(h: Array, derivative: Array, slope: np.float32) -> None:
    h, derivative = h.ravel(), derivative.ravel()
    for i in range(len(h)):
        t = _tanh(h[i])
        h[i], derivative[i] = t, ONE - t * t


@kernel(fastmath=REASSOCIATE)
def logistic(h: Array, derivative: Array, slope: np.float32) -> None:
    h, derivative = h.ravel(), derivative.ravel()
    for i in range(len(h)):
        p = HALF + HALF * _tanh(HALF * h[i])
        h[i], derivative[i] = p, p * (ONE - p)


@kernel(fastmath=REASSOCIATE)
def softmax_loss(
    scores: Array, target: Array, prior: Floats, smoothing: float, losses: Array, gradient: Array
) -> None:
    for i in range(scores.shape[0]):
        label, top, total, smoothed = int(target[i, 0]), scores[i, 0], ZERO, 0.0
        for j in range(scores.shape[1]):
            top = scores[i, j] if scores[i, j] > top else top
        for j in range(scores.shape[1]):
            gradient[i, j] = np.exp(scores[i, j] - top)
            total += gradient[i, j]
        share = ONE / total
        for j in range(scores.shape[1]):
            gradient[i, j] = gradient[i, j] * share - smoothing * prior[j]
            smoothed += prior[j] * scores[i, j]
        gradient[i, label] -= 1 - smoothing
        losses[i] = top - (1 - smoothing) * scores[i, label] - smoothing * smoothed + np.log(total)


@kernel(fastmath=REASSOCIATE)
def logistic_loss(
    scores: Array, target: Array, prior: Floats, smoothing: float, losses: Array, gradient: Array
) -> None:
    for i in range(scores.shape[0]):
        losses[i] = 0
        for j in range(scores.shape[1]):
            z, y = scores[i, j], (1 - smoothing) * target[i, j] + smoothing * prior[j]
            odds = np.exp(-abs(z))
            losses[i] += (z if z > 0 else ZERO) - y * z + np.log(ONE + odds)
            gradient[i, j] = (ONE if z > 0 else odds) / (ONE + odds) - y


@kernel(fastmath=REASSOCIATE)
def squared_loss(
    scores: Array, target: Array, prior: Floats, smoothing: float, losses: Array, gradient: Array
) -> None:
    share = np.float32(1 / scores.shape[1])
    for i in range(scores.shape[0]):
        losses[i] = 0
        for j in range(scores.shape[1]):
            error = scores[i, j] - target[i, j]
            losses[i] += HALF * share * error * error
            gradient[i, j] = share * error


@kernel(fastmath=REASSOCIATE)
def poisson_loss(
    scores: Array, target: Array, prior: Floats, smoothing: float, losses: Array, gradient: Array
) -> None:
    share = np.float32(1 / scores.shape[1])
    for i in range(scores.shape[0]):
        losses[i] = 0
        for j in range(scores.shape[1]):
            z, y = scores[i, j], target[i, j]
            mean = np.exp(z)
            losses[i] += share * (mean - y * (z + ONE) + (y * np.log(y) if y > 0 else ZERO))
            gradient[i, j] = share * (mean - y)


@kernel(fastmath=REASSOCIATE)
def scale_derivatives(gradient: Array, scores: Array, null_scores: Floats, out: Array) -> None:
    """Write ``(gradient * (scores - null_scores)).sum(axis=1)``."""
    for i in range(scores.shape[0]):
        total = 0.0
        for j in range(scores.shape[1]):
            total += gradient[i, j] * (scores[i, j] - null_scores[j])
        out[i] = total


@kernel(fastmath=REASSOCIATE)
def weigh_rows(
    losses: Array, gradient: Array, weight: Array, withheld: Array, k: int, trained_share: float
) -> float:
    """Return network k's weighted mean loss, and make ``gradient`` that of it.

    A ``trained_share`` of 0 stands for a step at which no rows are withheld.
    """
    total = 0.0
    for i in range(len(losses)):
        share = weight[i] / len(losses)
        if trained_share:
            share *= (1 - withheld[i, k]) / trained_share
        total += share * losses[i]
        for j in range(gradient.shape[1]):
            gradient[i, j] = ZERO if abs(gradient[i, j]) < NEGLIGIBLE else share * gradient[i, j]
    return total


@kernel(fastmath=REASSOCIATE)
def add_noise(x: Array, noise: Array, n_columns: int, sd: np.float32) -> None:
    """Add ``sd * noise``, row by row, to the first columns of x."""
    for i in range(x.shape[0]):
        for j in range(n_columns):
            x[i, j] += sd * noise[np.uintp(i * n_columns + j)]


@kernel(fastmath=REASSOCIATE)
def transpose(matrix: Array, out: Array) -> None:
    """Write ``matrix.T``, from eight rows at a time, which stay in the cache."""
    n_rows, n_columns = matrix.shape
    whole = n_rows - n_rows % 8
    for top in range(0, whole, 8):
        for j in range(n_columns):
            for i in range(8):
                out[j, np.uintp(top + i)] = matrix[np.uintp(top + i), j]
    for i in range(whole, n_rows):
        for j in range(n_columns):
            out[j, i] = matrix[i, j]


@kernel(fastmath=REASSOCIATE)
def penalize(w: Array, gradient: Array, l2: np.float32, l1: np.float32) -> np.float32:
    """Return ``l2 / 2 * sum(w^2) + l1 * sum(|w|)``, and add its gradient."""
    total = ZERO
    for i in range(len(w)):
        total += HALF * l2 * w[i] * w[i] + l1 * abs(w[i])
        gradient[i] += l2 * w[i] + (l1 if w[i] > 0 else -l1 if w[i] < 0 else ZERO)
    return total


@kernel(fastmath=REASSOCIATE)
def fold_factors(
    coef: Array, columns: Indices, by_column: Array, by_input: Array, k: int, out: Array
) -> None:
    """Write ``coef[:, k] * (by_column[columns, k] * by_input[:, k])[:, None]``."""
    for i in range(out.shape[0]):
        factor = by_column[columns[i], k] * by_input[i, k]
        source, result = coef[i, k], out[i]
        for j in range(len(result)):
            result[j] = source[j] * factor


@kernel(fastmath=REASSOCIATE)
def unfold_factors(
    coef: Array,
    columns: Indices,
    by_column: Array,
    by_input: Array,
    k: int,
    gradient: Array,
    d_coef: Array,
    d_column: Array,
    d_input: Array,
) -> None:
    """Turn the gradient in the result of ``fold_factors`` into those in its arguments."""
    for column in range(len(d_column)):
        d_column[column, k] = 0
    for i in range(gradient.shape[0]):
        total, factor = ZERO, by_column[columns[i], k] * by_input[i, k]
        source, above, result = coef[i, k], gradient[i], d_coef[i, k]
        for j in range(len(result)):
            total += above[j] * source[j]
            result[j] = above[j] * factor
        d_column[columns[i], k] += total * by_input[i, k]
        d_input[i, k] = total * by_column[columns[i], k]


@kernel(fastmath=REASSOCIATE)
def adamw(flat: Array, spans: Indices, settings: Array) -> None:
    """Take a step of AdamW on rows of weights, gradients and moments, in spans of one group each.

    A group has five settings. Its rate and epsilon come with the bias corrections folded in.
    """
    for span in range(len(spans)):
        start, stop, at = spans[span, 0], spans[span, 1], 5 * spans[span, 2]
        kept, rate, epsilon = settings[at], settings[at + 1], settings[at + 2]
        share_1, share_2 = settings[at + 3], settings[at + 4]  # One minus each beta.
        w, gradient = flat[0, start:stop], flat[1, start:stop]
        mean, square = flat[2, start:stop], flat[3, start:stop]
        for i in range(len(w)):
            g = gradient[i]
            m, v = mean[i] + share_1 * (g - mean[i]), square[i] + share_2 * (g * g - square[i])
            moved = kept * w[i] - rate * m / (np.sqrt(v) + epsilon)
            mean[i] = ZERO if abs(m) < TINY else m
            square[i] = ZERO if v < TINY else v
            w[i] = ZERO if abs(moved) < TINY else moved
