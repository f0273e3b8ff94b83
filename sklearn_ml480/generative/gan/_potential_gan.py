"""The GAN of the 2-Wasserstein distance."""

from collections.abc import Sequence
from typing import Any

import torch
from numpy.typing import ArrayLike
from torch import nn

from ..._base.estimator import public
from ..._base.seeds import Seed
from ..._base.types import Floats
from ..._torch.options import POSITIVE
from ._adversarial import AdversarialSampler
from ._objectives import Kantorovich


@public
class PotentialGAN(AdversarialSampler):
    r"""Draw new rows like those of a table, from a GAN on the 2-Wasserstein distance.

    This is :class:`WGANSampler` with a quadratic cost. It takes and returns the same tables and
    has the same methods. The critic is a pair of potentials, from Kantorovich's dual for the
    data :math:`P` and the draws :math:`Q`:

    .. math::

        \tfrac12 W_2(P, Q)^2 = \max_{u, v} \; \mathbb{E}_P[u(x)] + \mathbb{E}_Q[v(y)]
        \quad \text{subject to} \quad u(x) + v(y) \le \tfrac12 \|x - y\|^2

    The constraint is a penalty of weight ``penalty_weight``. The generator descends :math:`v`,
    which moves each draw :math:`y` towards :math:`y - \nabla v(y)`, its partner under the optimal
    map. ``critic`` returns :math:`u`, and ``potentials`` both.

    The draws are **not private**: they can reveal the training rows.

    Parameters
    ----------
    hidden_layer_sizes : int or sequence of int, default=(96, 96)
        The widths of the hidden layers of the generator and of the potentials.
    n_components : int or "auto", default="auto"
        The number of components in the generator's noise. 1 is the classic Gaussian noise.
    penalty_weight : float, default=1.0
        The weight of each draw's squared excess over the constraint. That excess settles near
        ``1 / (2 * penalty_weight)`` for all draws alike, which shifts ``v`` and moves no draw.
    n_critic, max_iter, batch_size, learning_rate_init, critic_learning_rate_init
        The length and the steps of training, as in :class:`WGANSampler`.
    average_decay, validation_fraction
        The averaging of the generator and the choice of its checkpoint, as in :class:`WGANSampler`.
    rejection, conditional, categorical_features, identifiers, device, verbose, random_state
        As in :class:`WGANSampler`.

    Attributes
    ----------
    loss_curve_ : ndarray of shape (n_checkpoints,)
        Minus the mean estimate since the checkpoint before of half the squared distance, on the
        encoded rows.
    n_iter_, checkpoints_, validation_scores_, best_iter_, n_rejection_critics_
        The course of training, as in :class:`WGANSampler`.
    rules_, identifiers_
        The exact rules that every draw keeps, and the columns that get stand-ins.
    n_components_, is_categorical_, classes_, n_features_in_, feature_names_in_
        As in :class:`WGANSampler`.

    See Also
    --------
    WGANSampler : The 1-Wasserstein distance, and the shared options in full.
    TransportMap : The optimal map between two given samples.

    References
    ----------
    - Leygonie, She, Almahairi, Rajeswar and Courville (2019), *Adversarial Computation of Optimal
      Transport Maps*, arXiv:1906.09691.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_ml480 import PotentialGAN
    >>> X = np.random.default_rng(0).exponential(size=(60, 2))
    >>> model = PotentialGAN(random_state=0).fit(X)
    >>> bool(model.sample(500).min() >= 0), model.potentials(X).shape
    (True, (60, 2))
    """

    _parameter_constraints = {
        **AdversarialSampler._parameter_constraints,
        "penalty_weight": [POSITIVE],
    }

    def __init__(
        self,
        hidden_layer_sizes: Sequence[int] | int = (96, 96),
        *,
        n_components: int | str = "auto",
        penalty_weight: float = 1.0,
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
        self.hidden_layer_sizes = hidden_layer_sizes
        self.n_components = n_components
        self.penalty_weight = penalty_weight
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

    def potentials(self, X: Any, y: ArrayLike | None = None) -> Floats:
        """Return ``u`` and ``v`` of each row, as two columns. X and y are as for ``critic``.

        They are functions of the row as it is encoded.
        """
        return self._apply_critic(X, y, lambda u, *rows: torch.column_stack([u(*rows), u.v(*rows)]))

    def _objective_type(self) -> type[Kantorovich]:
        return Kantorovich

    def _make_objective(self, critic: nn.Module, rng: torch.Generator) -> Kantorovich:
        return Kantorovich(critic, rng, self.penalty_weight)
