"""The minimisation of the perceptron's loss over all the rows at once, by L-BFGS."""

import numpy as np
import torch
from scipy import optimize
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from ..._base.errors import warn
from ..._base.progress import progress_bar
from ..._base.types import Floats
from ..._kernels.threads import single_threaded_blas
from ..._torch import Recipe, tensor_like
from ..._torch.threads import one_thread, step_and_add_threads
from .._output_layers import OutputLayer
from ._dataset import ScaledExamples
from ._network import Perceptron

# SciPy also stops at a relative fall in the loss as small as this, which must not overrule tol.
STALLED = 2.2e-9


def minimize_lbfgs(
    network: Perceptron,
    output_layer: OutputLayer,
    data: ScaledExamples,
    l2: float,
    recipe: Recipe,
    max_fun: int,
) -> list[float]:
    """Minimise ``mean(loss) + l2 / 2 * sum(W^2)`` in place, and return it after each iteration.

    The line search compares losses that differ in their last digits, so all is in float64.
    """
    parameters, n = list(network.double().parameters()), network.n_networks
    like = parameters[0]
    blocks = [
        (
            data.inputs(block, np.float64).to(like.device),
            torch.cat([tensor_like(data.exact_targets(block), like)] * n),
            tensor_like(np.tile(data.weight[block] / data.weight.sum(), n), like),
        )
        for block in data.blocks(max(bias.numel() for bias in network.intercepts))
    ]

    def block_loss(x: Tensor, target: Tensor, weight: Tensor) -> Tensor:
        weights = network.weights()
        loss = output_layer.losses(weights.forward(x, weights.look_up(x)), target).dot(weight)
        if l2 and x is blocks[0][0]:
            loss = loss + l2 / 2 * sum(W.square().sum() for W in [*weights.coefs, weights.table])
        return loss

    def value_and_gradient(theta: Floats) -> tuple[float, Floats]:
        vector_to_parameters(tensor_like(theta.copy(), like), parameters)
        value, gradient = 0.0, np.zeros_like(theta)
        for block in blocks:
            loss = block_loss(*block)
            parts = torch.autograd.grad(loss, parameters)
            gradient += torch.cat([part.ravel() for part in parts]).numpy(force=True)
            value += loss.item()
        return value, gradient

    def record(intermediate_result: optimize.OptimizeResult) -> None:
        losses.append(intermediate_result.fun / n)
        bar.update()

    losses: list[float] = []
    bar = progress_bar(label=recipe.label, verbose=recipe.verbose, total=recipe.epochs)
    options = {"maxiter": recipe.epochs, "maxfun": max_fun, "gtol": recipe.tol}
    options["ftol"] = min(recipe.tol, STALLED)
    with bar, torch.enable_grad(), single_threaded_blas(), one_thread() as allowed:
        step_and_add_threads(lambda block: block_loss(*block), blocks[0], allowed)
        start = parameters_to_vector(parameters).numpy(force=True)
        result = optimize.minimize(
            value_and_gradient, start, jac=True, method="L-BFGS-B", callback=record, options=options
        )
    if not np.isfinite(result.fun):
        raise ValueError(f"{recipe.label} diverged: the loss is not finite. Use scale_inputs=True.")
    vector_to_parameters(tensor_like(result.x, like), parameters)
    if result.status:
        advice = "Raise max_iter or max_fun" if result.status == 1 else "Raise tol or alpha"
        message = (
            f"{recipe.label} did not converge in {result.nit} iteration(s) of lbfgs. {advice}."
        )
        warn(message, ConvergenceWarning)
    return losses or [result.fun / n]
