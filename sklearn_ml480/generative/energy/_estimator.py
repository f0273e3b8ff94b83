"""The energy model, as an estimator."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from ... import _torch
from ..._base.blocks import row_blocks
from ..._base.errors import refuse_oversized, warn
from ..._base.estimator import atomic_fit, public
from ..._base.seeds import Seed, draw_seed, make_rng
from ..._base.sklearn_private import StrOptions
from ..._base.types import Array, Floats
from ..._base.work import PRODUCTS_PER_CELL
from ..._data.validation import check_query
from ..._data.weights import WeightedRows
from ..._torch.options import AUTO, COUNT
from ...flows import FlowDensity
from .._density import DeviceRows, NeuralDensity
from .._scaling import fit_scaling
from ._energy import Energy, estimate_normalizer, log_mean_exp, rejection_sample
from ._objectives import OBJECTIVES
from ._reference import fit_reference

# n_components="auto" gives each parameter of the reference this many rows.
ROWS_PER_PARAMETER, MAX_AUTO_COMPONENTS = 10, 10
MAX_REFERENCE_ROWS = 50_000
MAX_REFERENCE_BYTES = 2**28
# Every score shares the normaliser's error, so fit warns above this many nats.
MAX_NORMALIZER_ERROR = 0.05
MIN_NORMALIZER_DRAWS, MAX_NORMALIZER_DRAWS = 4000, 200_000


@public
class EnergyDensity(NeuralDensity):
    r"""An energy-based density, learnt without knowing its normaliser.

    A Gaussian mixture :math:`q` of ``n_components``, the *reference*, is fitted first. A bounded
    network :math:`t`, which starts at zero, then reweights it:

    .. math::

        p(x) = \frac{e^{-E(x)}}{Z}, \qquad E(x) = t(x) - \log q(x), \qquad
        Z = \mathbb{E}_q\left[e^{-t(x)}\right]

    So :math:`Z` is always finite. No ``objective`` needs it. After training it is estimated by
    importance sampling from :math:`q`, which makes ``score`` a log-density that compares with
    other models'. Draws come from :math:`q` by rejection sampling.

    Parameters
    ----------
    objective : str, default="noise_contrastive"
        "contrastive_divergence" lowers the energy of the rows and raises that of persistent
        Langevin chains, which approximates maximum likelihood. "score_matching" minimises
        ``|grad E|^2 / 2 - Laplacian E``, with a charge for mass that gathers away from the rows;
        it cannot weigh separate clusters against each other. "noise_contrastive" tells rows from
        draws of the reference by logistic regression.
    n_components : int or "auto", default="auto"
        The number of Gaussians in the reference. "auto" takes as many as the rows support, up to
        10. With 1 the network must learn every shape.
    hidden_layer_sizes : int or sequence of int, default=(128, 128)
        The widths of the network's hidden layers.
    n_langevin_steps : int, default=3
        For contrastive divergence, the steps that each chain takes for each update. Their size
        adapts itself.
    max_iter : int or "auto", default="auto"
        The number of epochs. "auto" follows the distinct rows per column, up to 200 epochs or about
        3,000 steps. With thousands of columns it is fewer, with a warning.
    batch_size : int, default=256
        The most rows in one step, and the number of chains.
    learning_rate_init : float, default=0.015
        The peak step size of Adam, on a one-cycle schedule.
    validation_fraction : float, default=0.1
        The share of rows, at most 2,000, held out to pick the epoch of the best likelihood. With
        0, or fewer than 100 distinct rows, none is held out and the last epoch is kept, unless the
        start was better.
    device, verbose
        As in :class:`VAE`.
    random_state : int, RandomState instance or None, default=None
        Seeds the fit. ``sample`` has a seed of its own.

    Attributes
    ----------
    log_normalizer_ : float
        The estimate of ``log Z``.
    log_normalizer_error_ : float
        Its standard error, which every score shares. Above 0.05 the fit warns.
    n_components_ : int
        The number of fitted Gaussians in the reference.
    n_iter_ : int
        The number of epochs run.
    best_iter_ : int
        The epoch that was kept. 0 is the model before training, which is the reference alone.
    loss_curve_ : ndarray of shape (n_epochs,)
        The mean of the objective in each epoch, up to a constant.
    validation_scores_ : ndarray of shape (n_epochs + 1,) or None
        The mean log-density of the held-out rows before training and after each epoch, with a
        rougher ``Z``.
    n_features_in_ : int
        The number of columns seen in fit.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if they were all strings.

    See Also
    --------
    GMMEM : The mixture alone, which is much quicker.
    FlowDensity : A network whose density is exactly normalised.
    VAE : A latent-variable density, for many columns.

    References
    ----------
    - Song and Kingma (2021), *How to Train Your Energy-Based Models*, arXiv:2101.03288.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_ml480 import EnergyDensity
    >>> X = np.random.default_rng(0).normal(50, 2, size=(120, 2))
    >>> density = EnergyDensity(hidden_layer_sizes=16, random_state=0).fit(X)
    >>> round(density.score(X))
    -4
    >>> density.sample(1000, random_state=0).mean(axis=0).round()
    array([50., 50.])
    """

    _parameter_constraints = {
        **NeuralDensity._parameter_constraints,
        "objective": [StrOptions(set(OBJECTIVES))],
        "n_components": [AUTO, COUNT],
        "n_langevin_steps": [COUNT],
    }

    def __init__(
        self,
        objective: str = "noise_contrastive",
        *,
        n_components: int | str = "auto",
        hidden_layer_sizes: Sequence[int] | int = (128, 128),
        n_langevin_steps: int = 3,
        max_iter: int | str = "auto",
        batch_size: int = 256,
        learning_rate_init: float = 0.015,
        validation_fraction: float = 0.1,
        device: str = "cpu",
        verbose: bool | int = False,
        random_state: Seed = None,
    ) -> None:
        self.objective = objective
        self.n_components = n_components
        self.hidden_layer_sizes = hidden_layer_sizes
        self.n_langevin_steps = n_langevin_steps
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.learning_rate_init = learning_rate_init
        self.validation_fraction = validation_fraction
        self.device = device
        self.verbose = verbose
        self.random_state = random_state

    @atomic_fit
    def fit(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the reference, train the network and estimate the normaliser.

        A weight counts as that many copies of its row, and y is ignored.
        """
        device = _torch.check_device(self.device)
        data, rows = self._read_fit_input(X, sample_weight)
        refuse_oversized(
            "The covariances of the reference",
            8 * (self._n_gaussians(len(rows.rows), data.shape[1]) + 1) * data.shape[1] ** 2,
            MAX_REFERENCE_BYTES,
            "Lower n_components, reduce the columns with PCA, or use VAE.",
        )
        self._scaling = fit_scaling(data, rows)._asdict()
        rng = make_rng(self.random_state)
        fitted, held = self._hold_out(rows, rng)
        mixture = self._fit_reference(data, fitted, rng)
        self.n_components_ = len(mixture[0]) - 1  # the wide one is not counted
        generator = _torch.make_generator(rng, device)
        energy = self._make_module(generator).to(device, torch.float32)
        energy.reference.set_components(*map(torch.from_numpy, mixture))

        n_rows = max(len(fitted.rows), int(fitted.weight.sum()))
        n_draws = min(int(self.batch_size), n_rows)
        loss = OBJECTIVES[self.objective](energy, generator, n_draws, self.n_langevin_steps)
        row_cells = self._width + loss.n_products() * data.shape[1] ** 2 / PRODUCTS_PER_CELL
        self._train(energy, data, fitted, held, loss, row_cells, rng, generator)
        self._fit_normalizer(energy, n_rows, generator)
        return self

    def score_samples(self, X: ArrayLike) -> Floats:
        """Return the log-density of each row, ``-E(x) - log Z``, in the units of X."""
        data = check_query(self, X)
        energies = self._map_rows(self._module(), data)
        return -energies - self.log_normalizer_ + self._units.log_determinant(data)

    def _draw(self, n_rows: int, rng: np.random.Generator) -> Floats:
        generator = _torch.make_generator(rng)
        return rejection_sample(self._module(), n_rows, self._log_ceiling, generator).numpy()

    def _n_gaussians(self, n_rows: int, n_columns: int) -> int:
        if self.n_components != "auto":
            return min(int(self.n_components), n_rows)
        n_parameters = (n_columns + 1) * (n_columns + 2) // 2
        return int(np.clip(n_rows // (ROWS_PER_PARAMETER * n_parameters), 1, MAX_AUTO_COMPONENTS))

    def _fit_reference(
        self, X: Array, rows: WeightedRows, rng: np.random.Generator
    ) -> tuple[Floats, Floats, Floats]:
        subset = np.sort(rng.permutation(len(rows.rows))[:MAX_REFERENCE_ROWS])
        Z = self._units.standardise(X[rows.rows[subset]])
        n_gaussians = self._n_gaussians(*Z.shape)
        return fit_reference(Z, rows.weight[subset], self._units.cell, n_gaussians, draw_seed(rng))

    def _validation_scorer(
        self, energy: Energy, rows: DeviceRows, generator: torch.Generator
    ) -> Callable[[], float]:
        size = int(np.clip(10 * len(rows.rows), 500, 10_000))
        proposals = [
            energy.reference.draw(block.stop - block.start, generator)
            for block in row_blocks(size, self._width)
        ]
        parts = rows.rows.split(len(proposals[0]))
        reference_score = rows.weight @ torch.cat([energy.reference(part) for part in parts])

        def score() -> float:
            log_normalizer = log_mean_exp(-torch.cat([energy.tilt(part) for part in proposals]))
            return float(reference_score - rows.weight @ energy.tilt(rows.rows) - log_normalizer)

        return score

    def _fit_normalizer(self, energy: Energy, n_rows: int, generator: torch.Generator) -> None:
        n_draws = min(max(100 * n_rows, MIN_NORMALIZER_DRAWS), MAX_NORMALIZER_DRAWS)
        estimate = estimate_normalizer(energy, n_draws, self._width, generator)
        # An error near the limit is worth one more try, with many more draws.
        if estimate.standard_error > MAX_NORMALIZER_ERROR / 2 and n_draws < MAX_NORMALIZER_DRAWS:
            n_draws = min(8 * n_draws, MAX_NORMALIZER_DRAWS)
            estimate = estimate_normalizer(energy, n_draws, self._width, generator)
        self.log_normalizer_, self.log_normalizer_error_, self._log_ceiling, missed = estimate
        if self.log_normalizer_error_ > MAX_NORMALIZER_ERROR or missed > MAX_NORMALIZER_ERROR:
            warn(
                "EnergyDensity did not converge: much of its mass lies where the reference seldom "
                "draws, so scores and draws are inexact (the normaliser's standard error is "
                f"{self.log_normalizer_error_:.2g}, and sample leaves out {missed:.0%} of the "
                "mass). Raise n_components, or lower "
                f"learning_rate_init (it is {self.learning_rate_init:g}) or max_iter.",
                ConvergenceWarning,
            )

    def _make_module(self, generator: torch.Generator) -> Energy:
        return Energy(self.n_components_ + 1, self.n_features_in_, self._hidden, generator)

    @property
    def _width(self) -> int:
        return max(super()._width, (self.n_components_ + 1) * self.n_features_in_)

    def _baseline(self) -> Any:
        return FlowDensity()._baseline()
