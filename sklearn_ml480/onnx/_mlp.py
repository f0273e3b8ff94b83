"""MLPClassifier and MLPRegressor: their inputs, and then the layers of ``to_torch``."""

from collections.abc import Callable
from itertools import dropwhile
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy.special import erfcx

from ._graph import Tensor, concatenate
from ._outputs import Classes, NotExportable, from_scores

# A polynomial of this degree gives the normal distribution function to within 1e-14.
ERFCX_DEGREE = 20


def mlp_classifier(model: Any, X: Tensor) -> Classes:
    if model._multilabel:
        raise NotExportable("it has several class targets")
    return from_scores(_forward(model.to_torch()[:-1], _inputs(model, X)), model)


def mlp_regressor(model: Any, X: Tensor) -> Tensor:
    return _forward(model.to_torch(), _inputs(model, X))


def _inputs(model: Any, X: Tensor) -> Tensor:
    """Return ``Embedding.apply`` for columns of numbers."""
    scaling, embedding, is_gap = model._scaling(), model._embedding(), X.op("IsNaN")
    values = is_gap.where(0.0, X)
    if scaling is not None:
        clipped = values.maximum(scaling.low).minimum(scaling.high)
        values = _asinh((clipped - scaling.center) / scaling.width) * scaling.gain
    means, ramp_means = np.split(embedding.means, [model.n_features_in_])
    parts = [is_gap.where(means, values)]
    if len(columns := embedding.ramp_columns):
        ramps = (values.take(columns, axis=1) - embedding.ramp_starts) / embedding.ramp_widths
        parts.append(
            is_gap.take(columns, axis=1).where(0.0, ramps.op("Clip", 0.0, 1.0) - ramp_means)
        )
    if len(embedding.gap_columns):
        parts.append(is_gap.take(embedding.gap_columns, axis=1).astype(np.float64))
    return concatenate(parts, axis=1)


def _forward(network: Any, h: Tensor) -> Tensor:
    for layer in dropwhile(lambda layer: type(layer).__name__ != "Linear", network):
        if (name := type(layer).__name__) not in LAYERS:
            raise NotExportable(f"its {name} layer has no converter")
        h = LAYERS[name](h, layer)
    return h


def _array(tensor: Any) -> Any:
    return tensor.numpy(force=True)


def _batch_norm(h: Tensor, norm: Any) -> Tensor:
    gain = _array(norm.weight / (norm.running_var + norm.eps).sqrt())
    return (h - _array(norm.running_mean)) * gain + _array(norm.bias)


# onnxruntime has these functions only in float32, so they are written out.
def _asinh(z: Tensor) -> Tensor:
    size = abs(z).minimum(1e300)
    unit = size.maximum(1.0)  # keeps the squares in range
    part, one = size / unit, unit.op("Reciprocal")
    root = (part * part + one * one).op("Sqrt")
    far, square = z.op("Sign") * (unit.op("Log") + (part + root).op("Log")), z * z
    # Near zero the logarithm loses its digits, and three terms of the series have them all.
    return (size < 1e-3).where(z * (1.0 - square * (1 / 6 - square * (3 / 40))), far)


def _normal_cdf(h: Tensor) -> Tensor:
    """Use erfc(x) = exp(-x^2) erfcx(x), where erfcx is smooth in t = (x - 3) / (x + 3)."""
    series = Chebyshev.interpolate(lambda t: erfcx(3 * (1 + t) / (1 - t)), ERFCX_DEGREE)
    x = abs(h) * np.sqrt(0.5)
    t, (*lower, scaled) = (x - 3.0) / (x + 3.0), (series / 2).convert(kind=Polynomial).coef
    for coefficient in reversed(lower):
        scaled = t * scaled + coefficient
    tail = (-(x * x)).op("Exp") * scaled
    return (h > 0.0).where(1.0 - tail, tail)


LAYERS: dict[str, Callable[[Tensor, Any], Tensor]] = {
    "Linear": lambda h, layer: h @ _array(layer.weight).T + _array(layer.bias),
    "BatchNorm1d": _batch_norm,
    "Identity": lambda h, _: h,
    "Sigmoid": lambda h, _: ((-h).op("Exp") + 1.0).op("Reciprocal"),
    "Tanh": lambda h, _: h.op("Tanh"),
    "ReLU": lambda h, _: h.maximum(0.0),
    "LeakyReLU": lambda h, layer: (h > 0.0).where(h, h * float(layer.negative_slope)),
    "ELU": lambda h, layer: (h > 0.0).where(h, (h.op("Exp") - 1.0) * float(layer.alpha)),
    "GELU": lambda h, _: h * _normal_cdf(h),
    "SiLU": lambda h, _: h / ((-h).op("Exp") + 1.0),
    "Exp": lambda h, _: h.op("Exp"),
    "OutputScaling": lambda h, layer: h * _array(layer.scale) + _array(layer.center),
}
