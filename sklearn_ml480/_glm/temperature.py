"""Temperature scaling: the T for which softmax(scores / T) has the least log loss."""

import math

import numpy as np

from .._base.types import Floats, Indices
from .._kernels.jit import kernel

# Bounds on 1 / T, for scores whose mean distance below each row's best is 1. The lower one keeps
# useless scores in their order, so that the class with the best score is still the likeliest.
INVERSE_TEMPERATURE_RANGE = (1e-3, 1e4)
MAX_NEWTON_STEPS = 50


def fit_temperature(
    scores: Floats,
    labels: Indices,
    share: Floats,
    smoothing: float,
    start: float = 1.0,
    tol: float = 1e-3,
) -> tuple[float, float]:
    """Return the temperature of least log loss, to a relative ``tol``, and that loss.

    ``scores`` has a column for each class, and the rows' weights ``share`` sum to one. Label
    ``smoothing`` keeps the temperature above zero when every row is classified correctly.
    The loss is convex in the inverse temperature, so Newton's method runs on that, in a bracket.
    """
    logits = scores - scores.max(axis=1, keepdims=True)
    scale = -float(share @ logits.mean(axis=1))
    if scale < 1e-9:
        return start, math.log(logits.shape[1])
    logits /= scale
    odds = np.empty_like(logits)
    low, high = INVERSE_TEMPERATURE_RANGE
    inverse = min(max(scale / start, low), high)
    for _ in range(MAX_NEWTON_STEPS):
        np.exp(np.multiply(logits, inverse, out=odds), out=odds)  # NumPy's is vectorised
        loss, gradient, hessian = _log_loss(logits, odds, labels, share, smoothing, inverse)
        low, high = (low, inverse) if gradient > 0 else (inverse, high)
        step = -gradient / max(hessian, 1e-300)
        if min(abs(step), high - low) < tol * inverse:
            break
        inverse = inverse + step if low < inverse + step < high else math.sqrt(low * high)
    return scale / inverse, loss


@kernel()
def _log_loss(
    logits: Floats, odds: Floats, labels: Indices, share: Floats, smoothing: float, inverse: float
) -> tuple[float, float, float]:
    """Return the log loss of softmax(inverse * logits), and two derivatives in ``inverse``.

    ``odds`` is exp(inverse * logits). The first derivative is the mean logit under the softmax less
    that under the smoothed labels. The second is the logit's variance under the softmax.
    """
    loss = gradient = hessian = 0.0
    n_classes = logits.shape[1]
    for i in range(len(logits)):
        total = first_moment = second_moment = logit_sum = 0.0
        for k in range(n_classes):
            logit = logits[i, k]
            total += odds[i, k]
            first_moment += odds[i, k] * logit
            second_moment += odds[i, k] * logit * logit
            logit_sum += logit
        target = (1 - smoothing) * logits[i, labels[i]] + smoothing * logit_sum / n_classes
        mean = first_moment / total
        loss += share[i] * (math.log(total) - inverse * target)
        gradient += share[i] * (mean - target)
        hessian += share[i] * (second_moment / total - mean * mean)
    return loss, gradient, hessian
