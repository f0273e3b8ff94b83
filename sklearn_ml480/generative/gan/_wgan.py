"""The Wasserstein GAN, as an estimator."""

from collections.abc import Sequence

import torch
from numpy.typing import ArrayLike
from torch import nn

from ..._base.estimator import public
from ..._base.seeds import Seed
from ..._base.sklearn_private import StrOptions
from ..._torch.options import POSITIVE
from ._adversarial import AdversarialSampler
from ._wasserstein import LIPSCHITZ_METHODS, Wasserstein

DRIFT = 0.25  # which keeps the critic's values within 2 of zero


@public
class WGANSampler(AdversarialSampler):
    r"""Draw new rows like those of a table, from a Wasserstein GAN.

    A generator :math:`g` is trained against a critic :math:`f` that is 1-Lipschitz, which means
    that its slope is at most 1:

    .. math::

        \min_g \max_{\|f\|_L \le 1} \; \mathbb{E}_x[f(x)] - \mathbb{E}_z[f(g(z))]

    The inner maximum is the 1-Wasserstein distance between real and generated rows. The critic
    takes ``n_critic`` Adam steps for each of the generator's, and a moving average of the
    generator's weights draws the rows. By default the constraint is the gradient penalty

    .. math::

        \lambda \, \mathbb{E}_{\hat x}\left[\max(0, \|\nabla f(\hat x)\| - 1)^2\right]

    where :math:`\lambda` is ``penalty_weight`` and :math:`\hat x` is a random point between a real
    row and a generated one. Unlike that of Gulrajani et al., it lets the slope be less than 1.
    It is applied at every fourth update, with four times the weight.

    Both networks see numbers as whitened normal scores of their ranks, with sines and cosines of
    those, and categories and missing values as indicators. The noise :math:`z` comes from a
    :class:`GMMEM` of ``n_components``, and :math:`g` learns to shift each draw, to stretch it
    within its component and to change its categories. That correction starts at zero, and is kept
    only if held-out rows prefer it. With several components, small penalties on its square and on
    :math:`f^2` limit it to fine detail. Each column of the draws is then matched to the data's
    own distribution, so ranges, integers, point masses and missing values come out as they went in.

    Last, further critics, which are boosted trees, learn to tell real rows from those draws, and
    each draw is kept with a probability in proportion to its odds of being real.

    The draws are **not private**: they can reveal the training rows.

    Parameters
    ----------
    hidden_layer_sizes : int or sequence of int, default=(96, 96)
        The widths of the hidden layers of both networks.
    n_components : int or "auto", default="auto"
        The number of components in the generator's noise, for each class if ``conditional``.
        1 is the classic Gaussian noise. "auto" takes as many as the rows support, up to 200.
    lipschitz : {"penalty", "spectral", "clip"}, default="penalty"
        How the critic's slope is bounded: by a penalty on its excess over 1 between real and
        generated rows, by dividing each layer by its spectral norm, or by clipping the weights.
    penalty_weight : float, default=1.0
        The weight of that penalty. A lower one lets the slope exceed 1 by more.
    n_critic : int, default=1
        Updates of the critic for each update of the generator.
    max_iter : int or "auto", default="auto"
        The number of updates of the generator, after the critic has taken up to 100 alone. "auto"
        plans one for every two training rows, from 10 to 1,000, or with ``n_components=1`` two for
        each row, up to 6,000. It stops sooner if two checkpoints in a row bring no gain. With
        thousands of columns it plans fewer, with a warning.
    batch_size : int, default=256
        The most real rows in one update. As many are generated.
    learning_rate_init : float, default=1e-3
        The generator's peak step size. It falls to zero along a cosine.
    critic_learning_rate_init : float, default=3e-3
        The critic's peak step size.
    average_decay : float, default=0.998
        The share of itself that the average of the generator's weights keeps at each update.
        0 turns averaging off.
    validation_fraction : float, default=0.1
        The share of rows, at most 2,000, held out to pick the best checkpoint. With 0, or fewer
        than 100 distinct rows, none is held out and the last checkpoint is kept.
    rejection : bool, default=True
        Whether draws must pass the boosted critics, which keep about one in six. Each column's
        distribution and the class shares stay as they were. It needs 200 training rows.
    conditional : bool, default=False
        Whether to learn the rows of each class of ``y``, so that ``sample`` can draw by class.
    categorical_features : array-like of str, int or bool, default=None
        Names, positions or a mask of numeric columns that are really labels. Text, boolean and
        categorical columns always are.
    identifiers : "auto", array-like of str or int, or None, default="auto"
        Names or positions of the columns that name people or records. They are never learnt or
        stored, and draws get fresh, unique stand-ins. "auto" finds them, and warns if it does.
        None says that the rows are not people, so rare labels and repeated rows stay too.
    device : str, default="cpu"
        Where to train: "cpu", "cuda", "cuda:N" or "auto". Sampling runs on the CPU.
    verbose : bool or int, default=False
        Whether to show a progress bar.
    random_state : int, RandomState instance or None, default=None
        Seeds the fit, and the fixed draws behind ``score``, ``wasserstein`` and ``report``.

    Attributes
    ----------
    n_iter_ : int
        The number of updates of the generator.
    checkpoints_ : ndarray of shape (n_checkpoints,)
        The updates after which the averaged generator was examined: 0 and at most 4 more, or 10
        with ``n_components=1``.
    loss_curve_ : ndarray of shape (n_checkpoints,)
        The critic's mean loss since the checkpoint before, without its penalties. Its negative
        bounds the Wasserstein distance from below, up to the critic's slope.
    validation_scores_ : ndarray of shape (n_checkpoints,) or None
        At each checkpoint, minus the sum of two measures on the held-out rows: the AUC of boosted
        trees that tell them from draws, less 0.5, and the nearest-neighbour divergence.
    best_iter_ : int
        The checkpoint that was kept. 0 is the untrained generator.
    n_rejection_critics_ : int
        The boosted critics that could tell held-out rows from draws, at most 5. With none, every
        draw is kept.
    n_components_ : int
        The number of components in the noise, over all classes.
    rules_ : list of str
        The exact rules between columns that were found, and that every draw keeps.
    identifiers_ : list
        The columns that were treated as identifiers.
    is_categorical_ : ndarray of shape (n_features,)
        Which columns were treated as labels.
    classes_ : ndarray of shape (n_classes,)
        The classes, if ``conditional``.
    n_features_in_ : int
        The number of columns seen in fit.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if they were all strings.

    See Also
    --------
    GANSampler : The same sampler with other divergences.
    PotentialGAN : The same sampler with the 2-Wasserstein distance.
    FlowDensity : Draws and a density, for numeric columns.

    References
    ----------
    - Arjovsky, Chintala and Bottou (2017), *Wasserstein Generative Adversarial Networks*,
      Proceedings of the 34th International Conference on Machine Learning.
    - Azadi, Olsson, Darrell, Goodfellow and Odena (2019), *Discriminator Rejection Sampling*,
      arXiv:1810.06758.
    - Gulrajani, Ahmed, Arjovsky, Dumoulin and Courville (2017), *Improved Training of Wasserstein
      GANs*, Advances in Neural Information Processing Systems 30.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn_ml480 import WGANSampler
    >>> table = pd.DataFrame({"size": ["S", "M", "L"] * 20, "orders": range(60)})
    >>> draws = WGANSampler(random_state=0).fit(table).sample(500)
    >>> draws.dtypes.equals(table.dtypes), sorted(set(draws["size"]))
    (True, ['L', 'M', 'S'])
    """

    _parameter_constraints = {
        **AdversarialSampler._parameter_constraints,
        "lipschitz": [StrOptions(set(LIPSCHITZ_METHODS))],
        "penalty_weight": [POSITIVE],
    }

    def __init__(
        self,
        hidden_layer_sizes: Sequence[int] | int = (96, 96),
        *,
        n_components: int | str = "auto",
        lipschitz: str = "penalty",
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
        self.lipschitz = lipschitz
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

    def _objective_type(self) -> type[Wasserstein]:
        return Wasserstein

    def _make_objective(self, critic: nn.Module, rng: torch.Generator) -> Wasserstein:
        objective = LIPSCHITZ_METHODS[self.lipschitz](critic, rng, self.penalty_weight)
        objective.drift = 0.0 if self.n_components == 1 else DRIFT
        return objective
