"""Shapley values of a network's hidden units."""

from collections.abc import Callable
from numbers import Integral
from typing import Any

import torch
from numpy.typing import ArrayLike
from sklearn.base import is_classifier
from sklearn.utils import gen_batches
from torch import Tensor
from torch.nn import functional

from .._base.blocks import BLOCK_CELLS
from .._base.errors import refuse_oversized
from .._base.progress import progress_bar
from .._base.seeds import Seed, make_rng
from .._base.sklearn_private import HasMethods, StrOptions, validate_params
from .._base.types import Array
from ._allocation import EVALUATIONS_CONSTRAINT
from ._networks import module_and_rows, rows_per_block, split_at
from ._outputs import encode_targets
from ._shapley_values import auto_permutations_cost, solve_game

MAX_ACTIVATION_BYTES = 2**30
# By default a layer of up to 10 units is enumerated.
FEWEST_AUTOMATIC = 2**10


def _log_likelihood(logits: Tensor, y: Tensor) -> Tensor:
    if y.is_floating_point():  # several labels
        return (y * logits - functional.softplus(logits)).sum(dim=-1)
    return logits.log_softmax(dim=-1)[:, torch.arange(len(y)), y]


def _is_correct(logits: Tensor, y: Tensor) -> Tensor:
    if y.is_floating_point():
        return ((logits > 0) == y).all(dim=-1)
    return logits.argmax(dim=-1) == y


# Each maps outputs of shape (coalitions, rows, outputs) to a score for each coalition and row.
SCORES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "neg_log_loss": _log_likelihood,
    "accuracy": _is_correct,
    "neg_mean_squared_error": lambda outputs, y: -(outputs - y).square().mean(dim=-1),
}


@validate_params(
    {
        "estimator": [HasMethods(["predict"])],
        "layer": [Integral],
        "scoring": [StrOptions(set(SCORES)), None],
        "ablation": [StrOptions({"mean", "zero"})],
        "max_evaluations": EVALUATIONS_CONSTRAINT,
        "return_std": ["boolean"],
        "random_state": ["random_state"],
        "verbose": ["verbose"],
    },
    prefer_skip_nested_validation=True,
)
def neuron_shapley(
    estimator: Any,
    X: Any,
    y: ArrayLike,
    *,
    layer: int = -1,
    scoring: str | None = None,
    ablation: str = "mean",
    max_evaluations: int | str = "auto",
    return_std: bool = False,
    random_state: Seed = None,
    verbose: bool = False,
) -> Any:
    r"""Share a network's score among the units of one hidden layer, by their Shapley values.

    .. math::

        \phi_j = \mathbb{E}_\pi \left[ v(P_j^\pi \cup \{j\}) - v(P_j^\pi) \right]

    where :math:`v(S)` is the ``scoring`` on X with the layer's units outside S ablated, and
    :math:`P_j^\pi` holds the units before j in a random permutation :math:`\pi`. Nothing is
    refitted. The values add up to the score of the whole network less that with the whole layer
    ablated. A convolution's units are its filters.

    Parameters
    ----------
    estimator : fitted estimator
        A perceptron or convolutional network of ours, alone or after a pipeline's affine steps.
    X : array-like of shape (n_samples, ...)
        The rows to score on, preferably not those of the fit.
    y : array-like of shape (n_samples,) or (n_samples, n_targets)
        Their targets.
    layer : int, default=-1
        The hidden layer, counted from 0, or back from the last.
    scoring : {"neg_log_loss", "accuracy", "neg_mean_squared_error"}, default=None
        None is "neg_log_loss" for a classifier. A regressor takes only the last.
    ablation : {"mean", "zero"}, default="mean"
        What an ablated unit gives: its mean over X, or zero.
    max_evaluations : int or "auto", default="auto"
        The most sets to score, each by a pass of X through the later layers. 2^n are exact for n
        units. "auto" pays for 16 permutations of the units, and is at least 1,024.
    return_std : bool, default=False
        Return the standard errors too.
    random_state : int, RandomState or None, default=None
        Seeds the permutations.
    verbose : bool, default=False
        Show progress.

    Returns
    -------
    values : ndarray of shape (n_units,)
        Negative for a unit that does harm.
    standard_errors : ndarray of shape (n_units,)
        Only with ``return_std``. Zero if the values are exact.

    See Also
    --------
    maximize_activation : Finds what a unit responds to.

    References
    ----------
    * Ghorbani and Zou (2020), *Neuron Shapley: Discovering the Responsible Neurons*, Advances in
      Neural Information Processing Systems 33.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_ml480 import MLPClassifier
    >>> from sklearn_ml480.explain import neuron_shapley
    >>> X, y = load_iris(return_X_y=True)
    >>> model = MLPClassifier((6,), random_state=0).fit(X, y)
    >>> neuron_shapley(model, X, y).shape
    (6,)
    """
    module, rows, _ = module_and_rows("neuron_shapley", estimator, X)
    head, tail = split_at(module, layer)
    classifies = is_classifier(estimator)
    scoring = scoring or ("neg_log_loss" if classifies else "neg_mean_squared_error")
    if classifies == (scoring == "neg_mean_squared_error"):
        raise ValueError(f"scoring={scoring!r} does not suit {type(estimator).__name__}.")
    score, first = SCORES[scoring], head(torch.tensor(rows[:1]))
    targets = torch.tensor(encode_targets(estimator, rows, y, tail(first).shape[1]))
    n_bytes = 8 * len(rows) * first.numel()
    refuse_oversized("The layer's activations", n_bytes, MAX_ACTIVATION_BYTES, "Pass fewer rows.")
    size = rows_per_block(head + tail, rows.shape[1])
    blocks = [
        (head(torch.tensor(rows[part])), targets[part]) for part in gen_batches(len(rows), size)
    ]
    n_units = first.shape[1]
    per_unit = (n_units, *[1] * (first.ndim - 2))
    ablated = first.new_zeros(per_unit)
    if ablation == "mean":
        for units, _ in blocks:
            ablated += units.reshape(len(units), n_units, -1).mean(2).sum(0).view(per_unit)
        ablated /= len(rows)
    if max_evaluations == "auto":
        max_evaluations = max(FEWEST_AUTOMATIC, auto_permutations_cost(n_units))

    def value(coalitions: Array) -> Array:
        kept = torch.tensor(coalitions).view(-1, 1, *per_unit)
        total = first.new_zeros(len(kept))
        for units, truth in blocks:
            outputs = tail(torch.where(kept, units, ablated).flatten(0, 1))
            total += score(outputs.view(len(kept), len(units), -1), truth).sum(dim=1)
        bar.update(len(kept))
        return total.numpy() / len(rows)

    budget, batch_size = int(max_evaluations), max(1, BLOCK_CELLS // blocks[0][0].numel())
    total = min(budget, 2**n_units)
    with progress_bar(label="neuron_shapley", verbose=verbose, total=total, unit="set") as bar:
        estimate = solve_game(value, n_units, budget, make_rng(random_state), batch_size)
    return (estimate.values, estimate.standard_errors) if return_std else estimate.values
