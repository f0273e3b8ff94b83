"""Adversarial samplers for the f-divergences and for integral probability metrics."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import ArrayLike

from ..._base.estimator import public
from ..._base.seeds import Seed
from ..._base.sklearn_private import StrOptions
from ..._base.types import Indices
from ..tables._codec import CodedRows
from ._adversarial import AdversarialSampler
from ._objectives import OBJECTIVES
from ._training import AdversarialObjective


@public
class GANSampler(AdversarialSampler):
    r"""Draw new rows like those of a table, from a GAN with a choice of objective.

    This is :class:`WGANSampler` with another divergence between the data :math:`P` and the draws
    :math:`Q`. It takes and returns the same tables and has the same methods. A critic :math:`T`
    maximises a lower bound on the divergence, and the generator minimises it. For an
    f-divergence, with :math:`f^*` the convex conjugate of :math:`f`:

    .. math::

        D_f(P \,\|\, Q) \ge \mathbb{E}_P[T] - \mathbb{E}_Q[f^*(T)]

    Two other values of ``objective`` maximise :math:`\mathbb{E}_P[T] - \mathbb{E}_Q[T]`: "mmd"
    over the unit ball of a kernel's Hilbert space, and "sobolev" over :math:`T` with
    :math:`\mathbb{E}\|\nabla T\|^2 \le 1`.

    With "stein" the critic is an energy model, fitted by penalised maximum likelihood with the
    draws as its samples, and the generator follows Stein variational steps towards it.

    The draws are **not private**: they can reveal the training rows.

    Parameters
    ----------
    objective : str, default="js"
        "js" (Jensen-Shannon, the original GAN), "kl" (of the data from the draws, which punishes
        missed rows), "reverse_kl" (which punishes unlikely draws), "total_variation", "mmd",
        "sobolev" or "stein". Under the first three, ``critic`` estimates ``log(p / q)``, within
        6 either way.
    hidden_layer_sizes : int or sequence of int, default=(96, 96)
        The widths of the hidden layers of both networks. The critic of "mmd" has none: it is
        linear in 1,024 random Fourier features of a mean of four Gaussian kernels.
    n_components : int or "auto", default="auto"
        The number of components in the generator's noise. 1 is the classic Gaussian noise.
    n_critic, max_iter, batch_size, learning_rate_init, critic_learning_rate_init
        The length and the steps of training, as in :class:`WGANSampler`.
    average_decay, validation_fraction
        The averaging of the generator and the choice of its checkpoint, as in :class:`WGANSampler`.
    rejection, conditional, categorical_features, identifiers, device, verbose, random_state
        As in :class:`WGANSampler`.

    Attributes
    ----------
    loss_curve_ : ndarray of shape (n_checkpoints,)
        Minus the critic's mean estimate of the divergence since the checkpoint before, on the
        encoded rows. For "stein" that is the squared kernelised Stein discrepancy between the
        draws and the energy model.
    n_iter_, checkpoints_, validation_scores_, best_iter_, n_rejection_critics_
        The course of training, as in :class:`WGANSampler`.
    rules_, identifiers_
        The exact rules that every draw keeps, and the columns that get stand-ins.
    n_components_, is_categorical_, classes_, n_features_in_, feature_names_in_
        As in :class:`WGANSampler`.

    See Also
    --------
    WGANSampler : The 1-Wasserstein distance, and the shared options in full.
    PotentialGAN : The 2-Wasserstein distance.

    References
    ----------
    - Nowozin, Cseke and Tomioka (2016), *f-GAN: Training Generative Neural Samplers using
      Variational Divergence Minimization*, Advances in Neural Information Processing Systems 29.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn_ml480 import GANSampler
    >>> table = pd.DataFrame({"size": ["S", "M", "L"] * 20, "orders": range(60)})
    >>> draws = GANSampler("kl", random_state=0).fit(table).sample(500)
    >>> draws.dtypes.equals(table.dtypes), sorted(set(draws["size"]))
    (True, ['L', 'M', 'S'])
    """

    _parameter_constraints = {
        **AdversarialSampler._parameter_constraints,
        "objective": [StrOptions(set(OBJECTIVES))],
    }

    def __init__(
        self,
        objective: str = "js",
        *,
        hidden_layer_sizes: Sequence[int] | int = (96, 96),
        n_components: int | str = "auto",
        n_critic: int = 1,
        max_iter: int | str = "auto",
        batch_size: int = 256,
        learning_rate_init: float = 1e-3,
        critic_learning_rate_init: float = 3e-3,
        average_decay: float = 0.998,
        validation_fraction: float = 0.1,
        rejection: bool = True,
        conditional: bool = False,
        categorical_features: ArrayLike | None = None,
        identifiers: ArrayLike | str | None = "auto",
        device: str = "cpu",
        verbose: bool | int = False,
        random_state: Seed = None,
    ) -> None:
        self.objective = objective
        self.hidden_layer_sizes = hidden_layer_sizes
        self.n_components = n_components
        self.n_critic = n_critic
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.learning_rate_init = learning_rate_init
        self.critic_learning_rate_init = critic_learning_rate_init
        self.average_decay = average_decay
        self.validation_fraction = validation_fraction
        self.rejection = rejection
        self.conditional = conditional
        self.categorical_features = categorical_features
        self.identifiers = identifiers
        self.device = device
        self.verbose = verbose
        self.random_state = random_state

    def _read_fit_input(self, X: Any, y: Any) -> tuple[CodedRows, Indices]:
        self._objective = self.objective
        return super()._read_fit_input(X, y)

    def _objective_type(self) -> type[AdversarialObjective]:
        return OBJECTIVES[self._objective]
