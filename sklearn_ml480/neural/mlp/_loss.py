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
        network, n = self.network, self.network.n_networks
        x = self.noise.on_inputs(x, self.regularization.input_noise(), len(network.raw.coefs[0]))
        weights = network.weights()
        vectors = network.look_up(weights, x)
        scores = weights.forward(x, vectors, self.noise)
        losses = self.losses(step, scores, target)
        derivatives = None
        if step in self.regularization.monitored_steps and losses.requires_grad:
            parts = [scores] if vectors is None or not vectors.requires_grad else [scores, vectors]
            gradients = torch.autograd.grad(losses.sum(), parts, retain_graph=True)
            derivatives = self.scale_derivatives(gradients, scores, vectors)
        weight = self.row_weights(step, losses, withheld, weight, derivatives)
        loss = self.add_penalties(losses.dot(weight), weights.coefs)
        return loss if n == 1 else loss - (1 - 1 / n) * loss.detach()

    def losses(self, step: int, scores: Tensor, target: Tensor) -> Tensor:
        """Return each row's loss, one network's rows after another's."""
        target = torch.cat([target] * self.network.n_networks)
        return self.output_layer.losses(scores, target, self.regularization.label_smoothing(step))

    def row_weights(
        self,
        step: int,
        losses: Tensor,
        withheld: Tensor,
        weight: Tensor,
        derivatives: Tensor | None,
    ) -> Tensor:
        """Return the weight of each loss. A withheld row has none, and tunes the regularisation."""
        n_rows, weight = len(weight), torch.cat([weight] * self.network.n_networks)
        if step < self.regularization.monitored_steps.stop:
            withheld = withheld.T.flatten()
            if derivatives is not None:
                batch = losses.detach(), weight, withheld, derivatives
                self.regularization.observe(batch, self.network.table_gains)
            weight = weight * (1 - withheld) / self.trained_share
        return weight / n_rows

    def scale_derivatives(
        self, gradients: Sequence[Tensor], scores: Tensor, vectors: Tensor | None
    ) -> Tensor:
        """Return each loss's derivative in the log of a factor on the scores, and on vectors."""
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
