"""A table's rows as the tensors that networks read and write.

Numbers become *normal scores*: the normal quantiles of their ranks. Each categorical column, and
each flag that says whether a number is missing, is a *choice*, and becomes a group of one-hot
*indicators*. Fourier features (sines and cosines) of the scores complete an encoded row.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ..tables._codec import TableCodec

# Directions in which the scores barely vary are stretched by at most one over the root of this.
WHITENING_FLOOR = 0.01
# A perceptron is slow to learn detail along a column without Fourier features. Their amplitudes
# give all the same slope. Their frequencies are low, or the critic would memorise single rows.
FREQUENCIES, FOURIER_SLOPE, MAX_FOURIER_FEATURES = (2.0, 6.0), 2.0, 256


def fourier_frequencies(n_scores: int) -> list[float]:
    """Return as many of the frequencies as a table of this width can afford."""
    return list(FREQUENCIES[: MAX_FOURIER_FEATURES // max(2 * n_scores, 1)])


class RowEncoding(nn.Module):
    """The fixed maps between ranks, scores, indicators and whitened vectors."""

    whiten: Tensor
    starts: Tensor  # the first indicator of each group
    group: Tensor  # the group of each indicator
    membership: Tensor  # the same, one-hot
    incomplete: Tensor  # the numeric columns that have missing values
    missing_flags: Tensor  # the indicator that says so, for each of them
    frequencies: Tensor

    def __init__(self, codec: TableCodec, frequencies: Sequence[float] = ()) -> None:
        super().__init__()
        self.n_scores = len(codec.numeric)
        self.n_indicators = codec.width - self.n_scores
        self.width = codec.width + 2 * len(frequencies) * self.n_scores
        self.register_buffer("whiten", torch.eye(self.n_scores))
        starts = torch.tensor([int(part.start) for part in codec.groups], dtype=torch.long)
        group = torch.searchsorted(starts, torch.arange(self.n_indicators), right=True) - 1
        derived = {
            "frequencies": torch.tensor(frequencies, dtype=torch.float32),
            "starts": starts,
            "group": group,
            "membership": (group[:, None] == torch.arange(len(starts))).float(),
            "incomplete": torch.tensor(codec.incomplete),
            "missing_flags": starts[len(codec.categorical) :] + 1,
        }
        for name, tensor in derived.items():
            self.register_buffer(name, tensor, persistent=False)

    def fit_whitening(self, scores: Tensor) -> None:
        """Set the symmetric whitening map of these scores."""
        moments = scores.double().T @ scores.double() / len(scores)
        variances, axes = torch.linalg.eigh(moments)
        deviations = (variances + WHITENING_FLOOR).sqrt()
        self.whiten.copy_(axes / deviations @ axes.T)

    def one_hot(self, choices: Tensor) -> Tensor:
        """Return choices in one-hot form. One that fit never saw sets no indicator."""
        zeros = self.whiten.new_zeros(len(choices), self.n_indicators)
        return zeros.scatter_(1, self.starts + choices.clamp(min=0), (choices >= 0).to(zeros))

    def straight_through(self, logits: Tensor) -> Tensor:
        """Return each group's one-hot argmax, with the gradient of its softmax."""
        if not self.n_indicators:
            return logits
        index = self.group.expand_as(logits)
        top = logits.new_empty(len(logits), len(self.starts))
        top.scatter_reduce_(1, index, logits.detach(), "amax", include_self=False)
        shifted = logits - top.gather(1, index)
        hard = (shifted == 0).to(logits)
        if not logits.requires_grad:
            return hard
        exponentials = shifted.clamp(min=-30).exp()
        soft = exponentials / (exponentials @ self.membership @ self.membership.T)
        return hard + soft - soft.detach()

    def missing(self, indicators: Tensor) -> Tensor:
        """Return, in the shape of the scores, 1 where a number is missing and 0 elsewhere."""
        zeros = indicators.new_zeros(len(indicators), self.n_scores)
        return zeros.index_copy_(1, self.incomplete, indicators.detach()[:, self.missing_flags])

    def forward(self, scores: Tensor, indicators: Tensor) -> Tensor:
        """Return whitened scores, indicators and Fourier features. Missing numbers become zero."""
        if len(self.incomplete):
            scores = scores * (1 - self.missing(indicators))
        parts = [scores @ self.whiten, indicators]
        if len(self.frequencies):
            frequencies = self.frequencies[:, None]
            angles, amplitudes = scores[:, None] * frequencies, FOURIER_SLOPE / frequencies
            parts += [(amplitudes * wave).flatten(1) for wave in (angles.sin(), angles.cos())]
        return torch.hstack(parts)
