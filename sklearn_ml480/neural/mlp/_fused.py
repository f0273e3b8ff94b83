"""A step of training with back-propagation written out, on one thread.

It does what autograd and torch's Adam do with ``PerceptronLoss``. For networks this small, those
spend several times as long on bookkeeping and on passes over memory as on matrix products.
"""

import math
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from ..._base.types import Array
from ..._kernels.simd.matmul import multiply
from ..._torch import Recipe
from .._output_layers import Logistic, Poisson, Softmax, Squared
from . import _kernels as kernels
from ._loss import PerceptronLoss

ACTIVATIONS = {
    nn.ReLU: kernels.leaky_relu,
    nn.LeakyReLU: kernels.leaky_relu,
    nn.GELU: kernels.gelu,
    nn.Tanh: kernels.tanh,
    nn.Sigmoid: kernels.logistic,
}
LOSSES = {
    Softmax: kernels.softmax_loss,
    Logistic: kernels.logistic_loss,
    Squared: kernels.squared_loss,
    Poisson: kernels.poisson_loss,
}
# Above this many weights times rows in a batch, torch's threads are quicker than this step.
MAX_WORK = 2**27


def can_fuse(loss: PerceptronLoss, recipe: Recipe, batch_size: int) -> bool:
    """Tell whether a run on dense rows uses nothing that ``FusedStep`` lacks."""
    network, noise = loss.network, loss.noise
    extras: list[Any] = [recipe.callbacks, recipe.clip_norm, len(network.norms)]
    extras += [network.table is not None, noise.weight_masks, *noise.unit_masks]
    return (
        not any(extras)
        and network.columns.is_cpu
        and len(network.coefs) > 1
        and type(network.activation) in ACTIVATIONS
        and batch_size * sum(p.numel() for p in network.parameters()) <= MAX_WORK
    )


def aligned_zeros(*shape: int) -> Array:
    """Return float32 zeros that start on a cache line, as torch's do and NumPy's may not."""
    array = torch.empty(shape, dtype=torch.float32, device="cpu").numpy()
    array.fill(0)
    return array


class Layer(NamedTuple):
    """One network's layer, ``x @ W + b``, and the gradient in each part."""

    W: Array
    b: Array
    dW: Array
    db: Array


class FusedStep:
    """Updates the network's parameters in place, at the rates of the optimiser's groups.

    It takes one network at a time through the whole batch, which keeps its layers in the cache.
    """

    def __init__(
        self, loss: PerceptronLoss, optimizer: torch.optim.Optimizer, batch_size: int
    ) -> None:
        network = self.network = loss.network
        self.loss, self.optimizer, n = loss, optimizer, network.n_networks
        self.activate = ACTIVATIONS[type(network.activation)]
        self.slope = np.float32(getattr(network.activation, "negative_slope", 0))
        self.row_losses = LOSSES[type(loss.output_layer)]
        self.prior, self.null_scores = loss.output_layer.prior, loss.output_layer.null_scores()
        self._flatten()

        # The first layer is inputs by networks by units, and its factors are folded into a copy.
        n_inputs, width = len(network.columns), network.coefs[0].shape[1] // n
        self.first = self.flat[:2, : n_inputs * n * width].reshape(2, n_inputs, n, width)
        self.columns, self.n_columns = network.columns.numpy(), len(network.coefs[0])
        self.factors = [
            np.ones((2, size, n), np.float32) if p is None else self.parts[p].reshape(4, size, n)
            for p, size in [
                (network.column_factors, self.n_columns),
                (network.input_factors, n_inputs),
            ]
        ]
        coefs: list[Any] = [
            self.parts[p].reshape(4, n, *p.shape[-2:]) for p in network.raw.coefs[1:]
        ]
        coefs.insert(0, [[aligned_zeros(n_inputs, width)] * n for _ in range(2)])
        biases = [self.parts[p].reshape(4, n, 1, -1) for p in network.raw.intercepts]
        self.networks = [
            [
                Layer(W[0][k], b[0, k, 0], W[1][k], b[1, k])
                for W, b in zip(coefs, biases, strict=True)
            ]
            for k in range(n)
        ]
        layers = self.networks[0]
        # For each layer: its output, the activation's derivative, and the gradient in the output.
        self.buffers = [
            [aligned_zeros(batch_size, len(each.b)) for _ in range(3)] for each in layers
        ]
        self.transposed = [aligned_zeros(*each.W.T.shape) for each in layers[1:]]
        self.zeros = aligned_zeros(max(len(each.b) for each in layers))
        self.ones = np.ones((1, batch_size), np.float32)

    def _flatten(self) -> None:
        """Move the parameters, their gradients and Adam's two moments into the rows of ``flat``."""
        network, optimizer = self.network, self.optimizer
        first = [network.raw.coefs[0], *network.embedded]
        groups = {p: at for at, group in enumerate(optimizer.param_groups) for p in group["params"]}
        order = list(dict.fromkeys([*first, *groups]))
        # The first layer's parts adjoin, and all others start on a cache line.
        ends = list(accumulate(p.numel() for p in first))
        for p in order[len(first) :]:
            ends.append(-(-ends[-1] // 16) * 16 + p.numel())
        self.flat = aligned_zeros(4, -(-ends[-1] // 16) * 16)
        self.spans = np.array(
            [(end - p.numel(), end, groups[p]) for p, end in zip(order, ends, strict=True)]
        )
        self.parts: dict[Any, Array] = {}
        self.is_adam = isinstance(optimizer, torch.optim.Adam)
        for p, (start, stop, _) in zip(order, self.spans, strict=True):
            part = self.parts[p] = self.flat[:, start:stop]
            value, p.grad, mean, square = (torch.from_numpy(row.reshape(p.shape)) for row in part)
            np.copyto(value.numpy(), p.detach().numpy())
            p.data = value
            if self.is_adam:
                state = optimizer.state[p]
                for name, moment in {"exp_avg": mean, "exp_avg_sq": square}.items():
                    state[name] = moment.copy_(state[name]) if name in state else moment
        earlier = optimizer.state[order[0]].get("step", 0) if self.is_adam else 0
        self.n_steps = np.array(float(earlier), np.float32)
        for p in order if self.is_adam else ():
            optimizer.state[p]["step"] = torch.from_numpy(self.n_steps)

    def __call__(self, step: int, x: Array, target: Array, withheld: Array, weight: Array) -> float:
        """Update the weights on one batch, and return its loss. Noise is added to x in place."""
        regularization, n, m = self.loss.regularization, len(self.networks), len(x)
        if sd := regularization.input_noise():
            noise = self.loss.noise.gaussian.array(m * self.n_columns)
            kernels.add_noise(x, noise, self.n_columns, np.float32(sd))
        target = target.astype(np.float32, copy=False).reshape(m, -1)
        smoothing = float(regularization.label_smoothing(step))
        trained_share = (
            self.loss.trained_share if step < regularization.monitored_steps.stop else 0.0
        )
        buffers = [[part[:m] for part in parts] for parts in self.buffers]
        scores, _, gradient = buffers[-1]
        losses, scale_derivatives = np.empty((2, n, m), np.float32)

        total = 0.0
        for k, layers in enumerate(self.networks):
            first = self.first[0], self.columns, self.factors[0][0], self.factors[1][0], k
            kernels.fold_factors(*first, layers[0].W)
            self._forward(x, layers, buffers)
            self.row_losses(scores, target, self.prior, smoothing, losses[k], gradient)
            kernels.scale_derivatives(gradient, scores, self.null_scores, scale_derivatives[k])
            total += kernels.weigh_rows(losses[k], gradient, weight, withheld, k, trained_share)
            self._backward(x, layers, buffers)
            for layer in layers if regularization.l2 or regularization.l1 else ():
                penalties = np.float32(regularization.l2), np.float32(regularization.l1)
                total += kernels.penalize(layer.W.ravel(), layer.dW.ravel(), *penalties)
            gradients = self.first[1], self.factors[0][1], self.factors[1][1]
            kernels.unfold_factors(*first, layers[0].dW, *gradients)

        if step in regularization.monitored_steps:
            weights = weight if n == 1 else np.tile(weight, n)
            batch = losses.ravel(), weights, withheld.T.ravel(), scale_derivatives.reshape(1, -1)
            regularization.observe(batch, self.network.table_gains)
        self._update()
        return total / n

    def _forward(self, h: Array, layers: list[Layer], buffers: list[list[Array]]) -> None:
        for layer, (output, derivative, _) in zip(layers, buffers, strict=True):
            multiply(h, layer.W, layer.b, output, False)
            if layer is not layers[-1]:
                self.activate(output, derivative, self.slope)
            h = output

    def _backward(self, x: Array, layers: list[Layer], buffers: list[list[Array]]) -> None:
        for at in reversed(range(len(layers))):
            layer, gradient = layers[at], buffers[at][2]
            multiply(buffers[at - 1][0] if at else x, gradient, self.zeros, layer.dW, True)
            multiply(self.ones, gradient, self.zeros, layer.db, False)
            if at:
                _, derivative, below = buffers[at - 1]
                kernels.transpose(layer.W, self.transposed[at - 1])
                multiply(gradient, self.transposed[at - 1], self.zeros, below, False)
                np.multiply(below, derivative, out=below)

    def _update(self) -> None:
        if not self.is_adam:
            self.optimizer.step()
            return
        self.n_steps[()] = n_steps = float(self.n_steps) + 1
        settings = []
        for group in self.optimizer.param_groups:
            rate, (beta_1, beta_2) = group["lr"], group["betas"]
            correction = math.sqrt(1 - beta_2**n_steps)
            settings += [
                1 - rate * group["weight_decay"],
                rate * correction / (1 - beta_1**n_steps),
            ]
            settings += [group["eps"] * correction, 1 - beta_1, 1 - beta_2]
        kernels.adamw(self.flat, self.spans, np.array(settings, np.float32))
