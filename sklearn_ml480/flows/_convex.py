"""The gradient of an input-convex network, as a flow. Rows come first.

With ``R`` the inverse fourth root of the covariance, the potential is ``g(R (x - mean))``, where
``g`` is a quadratic plus the network. ``g(v) = |v|^2 / 2`` then gives the Monge map of the best
normal fit, and the Hessian of ``g`` starts as the identity however correlated the columns are.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from ._layers import shrunk_covariance
from ._maps import normal_log_density
from ._network import InvertibleNetwork

# The least curvature of g. It makes the gradient a bijection, and the tails normal.
MIN_CURVATURE = 1e-3
# Each layer's output weights sum to this at the start, which is then close to the normal fit.
FIRST_SHARE = 0.05
# Steep units resolve fine structure within a short run.
FIRST_GAIN = 2.0
# Log-parametrised weights must move far, so this factor raises their effective learning rate.
LOG_GAIN = 3.0
MAX_NEWTON_STEPS = 200
MAX_HALVINGS = 50
TOLERANCE = 1e-10


def _positive(raw: Tensor) -> Tensor:
    return (LOG_GAIN * raw).exp()


class LayerWeights(NamedTuple):
    """One layer: ``h = softplus(direct v + carry h_before + bias)``, and ``g += output . h``."""

    direct: Tensor
    carry: Tensor
    bias: Tensor
    output: Tensor


class ConvexLayer(nn.Module):
    """Units that are convex in the input, since ``carry`` and ``output`` are positive."""

    def __init__(self, n_columns: int, n_before: int, n_units: int) -> None:
        super().__init__()
        self.direct = nn.Parameter(torch.zeros(n_units, n_columns))
        self.carry = nn.Parameter(torch.zeros(n_units, n_before))
        self.bias = nn.Parameter(torch.zeros(n_units))
        self.sharpness = nn.Parameter(torch.zeros(n_units))
        self.output = nn.Parameter(torch.zeros(n_units))

    def weights(self) -> LayerWeights:
        # Dividing the output by the sharpness lets a unit steepen without moving the map.
        sharpness = FIRST_GAIN * _positive(self.sharpness)
        carry = _positive(self.carry) / max(1, self.carry.shape[1])
        return LayerWeights(
            sharpness[:, None] * self.direct,
            sharpness[:, None] * carry,
            sharpness * self.bias,
            FIRST_SHARE / len(self.output) * _positive(self.output) / sharpness,
        )

    @torch.no_grad()
    def initialise(self, v: Tensor, before: Tensor, generator: torch.Generator) -> Tensor:
        """Put each unit's kink on a random row, and return the units' values."""
        self.direct.normal_(generator=generator).div_(self.direct.norm(dim=1, keepdim=True))
        self.carry.normal_(-1 / LOG_GAIN, 1 / LOG_GAIN, generator=generator)
        weights = self.weights()
        preactivations = v @ weights.direct.T + before @ weights.carry.T
        rows = torch.randint(len(v), (1, len(self.bias)), generator=generator, device=v.device)
        kinks = preactivations.gather(0, rows)[0]
        self.bias.copy_(-kinks / FIRST_GAIN)
        return _softplus(preactivations - kinks)


def _softplus(x: Tensor) -> Tensor:
    # torch's default switches to the identity at 20, which shows in float64.
    return functional.softplus(x, threshold=40)


class ConvexFlow(InvertibleNetwork):
    """``z = grad f(x)`` for a strongly convex ``f``. It takes no context."""

    mean: Tensor
    root: Tensor  # R

    def __init__(self, *, n_columns: int, hidden: Sequence[int]) -> None:
        super().__init__()
        self.n_columns = n_columns
        self.width = self.inverse_width = n_columns * max(n_columns, *hidden)
        self.register_buffer("mean", torch.zeros(n_columns))
        self.register_buffer("root", torch.eye(n_columns))
        self.shear = nn.Parameter(torch.zeros(n_columns, n_columns))
        self.stretch = nn.Parameter(torch.zeros(n_columns))
        self.shift = nn.Parameter(torch.zeros(n_columns))
        sizes = zip([0, *hidden], hidden, strict=False)
        self.layers = nn.ModuleList(ConvexLayer(n_columns, *pair) for pair in sizes)

    def initialise(
        self, x: Tensor, context: Tensor, weight: Tensor, generator: torch.Generator, dropout: float
    ) -> None:
        share = weight.double() / weight.double().sum()
        mean = share @ x.double()
        # The ridge is chosen on columns of equal size, or it would swamp the small ones.
        size = (share @ (x - mean).square()).sqrt().clamp(min=1e-6)
        covariance = shrunk_covariance(((x - mean) / size).T, share) * size.outer(size)
        eigenvalues, axes = torch.linalg.eigh(covariance)
        self.mean.copy_(mean)
        self.root.copy_(axes * eigenvalues.clamp(min=1e-14) ** -0.25 @ axes.T)
        v = self._precondition(x)
        units = v[:, :0]
        for layer in self.layers:
            units = cast(ConvexLayer, layer).initialise(v, units, generator)

    def forward(self, x: Tensor, context: Tensor) -> Tensor:
        """Return ``log N(grad f(x); 0, I) + log det hess f(x)`` for each row."""
        gradient, hessian = self._derivatives(self._precondition(x))
        log_determinant = hessian.slogdet()[1] + 2 * self.root.slogdet()[1]
        return normal_log_density(gradient @ self.root).sum(1) + log_determinant

    def potential(self, x: Tensor, context: Tensor) -> Tensor:
        v = self._precondition(x)
        weights, preactivations = self._activations(v)
        value = (v @ self._quadratic_term() * v).sum(1) / 2 + v @ self._linear_term(weights)
        return value + sum(
            _softplus(a) @ w.output for w, a in zip(weights, preactivations, strict=True)
        )

    def to_normal(self, x: Tensor, context: Tensor) -> Tensor:
        return self._gradient(self._precondition(x)) @ self.root

    def from_normal(self, z: Tensor, context: Tensor) -> Tensor:
        """Minimise the convex ``g(v) - target . v`` by damped Newton steps, each row by itself."""
        target = torch.linalg.solve(self.root, z, left=False)
        v, active = target.clone(), torch.arange(len(z))
        for _ in range(MAX_NEWTON_STEPS):
            point, wanted = v[active], target[active]
            gradient, hessian = self._derivatives(point)
            step = torch.linalg.solve(hessian, wanted - gradient)
            unconverged = step.abs().amax(1) > TOLERANCE * (1 + point.abs().amax(1))
            v[active] = point + step
            active, point, wanted = active[unconverged], point[unconverged], wanted[unconverged]
            if not len(active):
                return self.mean + torch.linalg.solve(self.root, v, left=False)
            v[active] = point + self._backtrack(
                point, step[unconverged], wanted, gradient[unconverged]
            )
        raise ValueError(f"The map could not be inverted at {len(active)} row(s).")

    def _backtrack(self, v: Tensor, step: Tensor, target: Tensor, gradient: Tensor) -> Tensor:
        """Halve each step until it ends before, or barely past, the minimum along its line."""
        tolerance = 0.01 * ((target - gradient) * step).sum(1)
        length, rows = torch.ones_like(tolerance), torch.arange(len(v))
        for _ in range(MAX_HALVINGS):
            excess = self._gradient(v[rows] + length[rows, None] * step[rows]) - target[rows]
            rows = rows[(excess * step[rows]).sum(1) > tolerance[rows]]
            if not len(rows):
                break
            length[rows] /= 2
        return length[:, None] * step

    def _precondition(self, x: Tensor) -> Tensor:
        return (x - self.mean) @ self.root

    def _quadratic_term(self) -> Tensor:
        """Return the positive definite matrix of the quadratic term."""
        eye = torch.eye(self.n_columns, dtype=self.shear.dtype, device=self.shear.device)
        factor = (eye + self.shear.tril(-1) / math.sqrt(self.n_columns)) * self.stretch.exp()
        return factor @ factor.T + MIN_CURVATURE * eye

    def _linear_term(self, weights: list[LayerWeights]) -> Tensor:
        """Return the coefficients that cancel the network's gradient at the mean."""
        _, preactivations = self._activations(self.shift.new_zeros(1, self.n_columns), weights)
        return self.shift - _backpropagate(weights, [a.sigmoid() for a in preactivations])[0][0]

    def _activations(
        self, v: Tensor, weights: list[LayerWeights] | None = None
    ) -> tuple[list[LayerWeights], list[Tensor]]:
        """Return each layer's weights, and its units before the softplus."""
        weights = weights or [cast(ConvexLayer, layer).weights() for layer in self.layers]
        preactivations: list[Tensor] = []
        for w in weights:
            a = torch.addmm(w.bias, v, w.direct.T)
            preactivations.append(
                torch.addmm(a, _softplus(preactivations[-1]), w.carry.T) if preactivations else a
            )
        return weights, preactivations

    def _gradient(self, v: Tensor) -> Tensor:
        weights, preactivations = self._activations(v)
        gradient, _ = _backpropagate(weights, [a.sigmoid() for a in preactivations])
        return gradient + v @ self._quadratic_term() + self._linear_term(weights)

    def _derivatives(self, v: Tensor) -> tuple[Tensor, Tensor]:
        """Return the gradient and the Hessian of ``g``, in one pass and not one for each column.

        The network's Hessian is the sum over units of ``(dg/dh) softplus''(a) grad a grad a^T``.
        """
        weights, preactivations = self._activations(v)
        slopes = [a.sigmoid() for a in preactivations]
        gradient, unit_gradients = _backpropagate(weights, slopes)
        quadratic = self._quadratic_term()
        hessian, carried = quadratic, None
        for w, slope, unit_gradient in zip(weights, slopes, unit_gradients, strict=True):
            jacobian = w.direct.T if carried is None else w.direct.T + carried @ w.carry.T
            carried = jacobian * slope[:, None]
            hessian = hessian + (carried * (unit_gradient * (1 - slope))[:, None]) @ jacobian.mT
        return gradient + v @ quadratic + self._linear_term(weights), hessian


def _backpropagate(
    weights: list[LayerWeights], slopes: list[Tensor]
) -> tuple[Tensor, list[Tensor]]:
    """Return the network's gradient in its input, and in each layer's units."""
    unit_gradients, terms = [weights[-1].output], []
    for depth in reversed(range(len(weights))):
        delta = unit_gradients[0] * slopes[depth]
        terms.append(delta @ weights[depth].direct)
        if depth:
            unit_gradients.insert(0, weights[depth - 1].output + delta @ weights[depth].carry)
    return torch.stack(terms).sum(0), unit_gradients
