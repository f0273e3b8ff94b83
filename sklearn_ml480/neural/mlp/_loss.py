"""The perceptron's loss on one batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ..._torch import to_tensor
from .._output_layers import OutputLayer
from ._adaptive import Regularization
from ._network import Perceptron
from ._noise import Noise


@dataclass
class PerceptronLoss:
    """The function whose gradient, found by back-propagation, each step follows."""

    network: Perceptron
    output_layer: OutputLayer
    noise: Noise
    regularization: Regularization
    trained_share: float  # Of the rows' weight, while folds are withheld.

    def __call__(
        self, step: int, x: Tensor, target: Tensor, withheld: Tensor, weight: Tensor
    ) -> Tensor:
        """Return ``mean(weight * loss(network(x + noise), target)) + penalties`` on one batch.

        The value is the mean over the networks, and the gradient is each network's own.
        """
        network, regularization, n = self.network, self.regularization, self.network.n_networks
        n_rows, n_columns = len(weight), len(network.raw.coefs[0])
        x = self.noise.on_inputs(x, regularization.input_noise(), n_columns)
        weights = network.weights()
        vectors = network.look_up(weights, x)
        scores = weights.forward(x, vectors, self.noise)  # One network's rows after another's.
        target, weight = torch.cat([target] * n), torch.cat([weight] * n)
        losses = self.output_layer.losses(scores, target, regularization.label_smoothing(step))
        if step < regularization.monitored_steps.stop:
            # A withheld row sends back no gradient. It tunes the regularisation instead.
            withheld = withheld.T.flatten()
            if step in regularization.monitored_steps and losses.requires_grad:
                derivatives = self._scale_derivatives(losses, scores, vectors)
                batch = losses.detach(), weight, withheld, derivatives
                regularization.observe(batch, network.table_gains)
            weight = weight * (1 - withheld) / self.trained_share
        loss = self.add_penalties(losses.dot(weight / n_rows), weights.coefs)
        return loss if n == 1 else loss - (1 - 1 / n) * loss.detach()

    def _scale_derivatives(self, losses: Tensor, scores: Tensor, vectors: Tensor | None) -> Tensor:
        """Return each loss's derivative in the log of a factor on the scores, and on vectors."""
        parts = [scores] if vectors is None or not vectors.requires_grad else [scores, vectors]
        gradients = torch.autograd.grad(losses.sum(), parts, retain_graph=True)
        derivatives = (gradients[0] * (scores.detach() - self.null_scores)).sum(1)[None]
        if vectors is None:
            return derivatives
        by_column = (gradients[1] * vectors if gradients[1:] else 0 * vectors).detach().sum(3)
        return torch.cat([derivatives, by_column.permute(1, 2, 0).flatten(1)])

    @cached_property
    def null_scores(self) -> Tensor:
        return to_tensor(self.output_layer.null_scores(), self.output_layer.prior_tensor.device)

    def add_penalties(self, loss: Tensor, coefs: Sequence[Tensor]) -> Tensor:
        """Return ``loss + l2 / 2 * sum(W^2) + l1 * sum(|W|)``, over the weights of all layers."""
        l2, l1 = self.regularization.l2, self.regularization.l1
        if l2:
            loss = loss + l2 / 2 * sum(coef.square().sum() for coef in coefs)
        if l1:
            loss = loss + l1 * sum(coef.abs().sum() for coef in coefs)
        return loss
