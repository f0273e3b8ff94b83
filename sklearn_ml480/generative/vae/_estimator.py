"""The variational autoencoder, as an estimator."""

from collections.abc import Callable, Sequence
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from ... import _torch
from ..._base.blocks import row_blocks
from ..._base.errors import refuse_oversized
from ..._base.estimator import atomic_fit, public
from ..._base.seeds import Seed, draw_seed, make_rng
from ..._base.sklearn_private import Interval, StrOptions
from ..._base.types import Array, Floats
from ..._data.columns import by_label, labels_of
from ..._data.validation import FLOATS, check_array, check_query, refuse_lazy
from ..._torch.options import AUTO, COUNT
from .._baseline import FactorBaseline
from .._density import MAX_STEPS_PER_ROW, DeviceRows, NeuralDensity
from .._scaling import fit_scaling, unscaled
from ._autoencoder import LIKELIHOODS, Autoencoder, Likelihood, sobol_normals

MAX_AUTO_COMPONENTS = 16
MAX_COMPONENTS = 10_000
MAX_STEP_BYTES = 2**30
N_VALIDATION_DRAWS = 8
# With Bernoulli output, max_iter="auto" takes one step for each row at this many rows.
AMPLE_BERNOULLI_ROWS = 100
# MinMaxScaler's rounding leaves values this far outside 0 to 1.
RANGE_TOLERANCE = 1e-5
# The initial PCA is fitted on a subset of the rows, so that its SVD stays cheap.
MIN_PCA_ROWS, MAX_PCA_CELLS = 200, 2**20


@public
class VAE(ClassNamePrefixFeaturesOutMixin, TransformerMixin, NeuralDensity):
    r"""A variational autoencoder: a density, a sampler and a reduction of the columns.

    A row is drawn from a decoder :math:`p(x \mid z)`, whose code :math:`z` is standard normal and
    has length ``n_components``. An encoder :math:`q(z \mid x)`, a diagonal Gaussian, approximates
    the posterior of the code. Both maximise the importance-weighted bound

    .. math::

        \log p(x) \ge \mathbb{E}_{z_1, \dots, z_K \sim q(z \mid x)} \left[ \log \frac{1}{K}
        \sum_{k=1}^K \frac{p(x \mid z_k) \, p(z_k)}{q(z_k \mid x)} \right]

    where :math:`K` is ``n_draws``. With one draw that is the evidence lower bound.
    ``score_samples`` takes ``n_score_draws``, and errs a little on the low side of the log-density.
    With Gaussian output, training starts from probabilistic PCA of the standardised columns.

    Parameters
    ----------
    n_components : int or "auto", default="auto"
        The length of the code. "auto" is the number of columns, up to 16.
    hidden_layer_sizes : int or sequence of int, default=(64, 64)
        The hidden layers of the encoder, and in reverse of the decoder. ``()`` makes both linear,
        which is factor analysis: probabilistic PCA with a noise level for each column.
    output : {"gaussian", "bernoulli"}, default="gaussian"
        The distribution of a column given the code. "gaussian" learns its mean and deviation,
        needs no scaler in front, and spreads columns of few values over their grid while fitting.
        "bernoulli" is for 0/1 columns. It also takes shares between 0 and 1, such as grey levels,
        but their score is minus a cross-entropy and does not compare with a log-density.
    n_draws : int, default=8
        The draws of the code for each training row. 1 is the classic autoencoder; more give a
        tighter bound and a better density, at more cost.
    n_score_draws : int, default=256
        The draws behind ``score_samples``. They are fixed in fit and shared by all rows.
    max_iter : int or "auto", default="auto"
        The number of epochs. "auto" follows the distinct rows per column, up to 200 epochs or about
        3,000 steps. With thousands of columns it is fewer, with a warning.
    batch_size : int, default=128
        The most rows in one step.
    learning_rate_init : float, default=0.02
        The peak step size of Adam, on a one-cycle schedule.
    validation_fraction : float, default=0.1
        The share of rows, at most 2,000, held out to pick the best epoch. With 0, or fewer than
        100 distinct rows, none is held out and the last epoch is kept, unless the start was better.
    device : str, default="cpu"
        Where to train: "cpu", "cuda", "cuda:N" or "auto". Other methods run on the CPU.
    verbose : bool or int, default=False
        Whether to show a progress bar.
    random_state : int, RandomState instance or None, default=None
        Seeds the fit and the draws behind ``score_samples``. ``sample`` has a seed of its own.

    Attributes
    ----------
    n_components_ : int
        The length of the code.
    n_iter_ : int
        The number of epochs run.
    best_iter_ : int
        The epoch that was kept. 0 is the model before training.
    loss_curve_ : ndarray of shape (n_epochs,)
        Minus the mean bound on the standardised training rows in each epoch.
    validation_scores_ : ndarray of shape (n_epochs + 1,) or None
        The mean bound, from 8 draws, on the held-out rows before training and after each epoch.
    n_features_in_ : int
        The number of columns seen in fit.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if they were all strings.

    See Also
    --------
    FlowDensity : An exact density, usually the better one on tens of columns.
    WGANSampler : Draws for tables with text, dates and missing values.
    sklearn.decomposition.FactorAnalysis : The linear case.

    References
    ----------
    - Burda, Grosse and Salakhutdinov (2016), *Importance Weighted Autoencoders*, International
      Conference on Learning Representations.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_ml480 import VAE
    >>> X = load_iris().data
    >>> model = VAE(2, hidden_layer_sizes=32, random_state=0).fit(X)
    >>> codes = model.transform(X)
    >>> codes.shape, bool(abs(model.inverse_transform(codes) - X).mean() < 0.3)
    ((150, 2), True)
    """

    _parameter_constraints = {
        **NeuralDensity._parameter_constraints,
        "n_components": [
            AUTO,
            Interval(Integral, 1, MAX_COMPONENTS, closed="both"),
        ],
        "output": [StrOptions(set(LIKELIHOODS))],
        "n_draws": [COUNT],
        "n_score_draws": [COUNT],
    }

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        hidden_layer_sizes: Sequence[int] | int = (64, 64),
        output: str = "gaussian",
        n_draws: int = 8,
        n_score_draws: int = 256,
        max_iter: int | str = "auto",
        batch_size: int = 128,
        learning_rate_init: float = 0.02,
        validation_fraction: float = 0.1,
        device: str = "cpu",
        verbose: bool | int = False,
        random_state: Seed = None,
    ) -> None:
        self.n_components = n_components
        self.hidden_layer_sizes = hidden_layer_sizes
        self.output = output
        self.n_draws = n_draws
        self.n_score_draws = n_score_draws
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.learning_rate_init = learning_rate_init
        self.validation_fraction = validation_fraction
        self.device = device
        self.verbose = verbose
        self.random_state = random_state

    @atomic_fit
    def fit(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Train both networks. A weight counts as that many copies of its row, and y is ignored."""
        device = _torch.check_device(self.device)
        data, rows = self._read_fit_input(X, sample_weight)
        self._output = self.output
        self._check_range(data)
        n_columns, auto = data.shape[1], self.n_components == "auto"
        self.n_components_ = min(n_columns, MAX_AUTO_COMPONENTS) if auto else int(self.n_components)
        n_draws, n_score_draws = int(self.n_draws), int(self.n_score_draws)
        n_codes = max(n_draws * min(int(self.batch_size), len(data)), 2 * n_score_draws)
        refuse_oversized(
            "One layer's values for all the draws of a step",
            4 * n_codes * self._width,
            MAX_STEP_BYTES,
            "Lower n_draws, batch_size or n_score_draws.",
        )
        has_spread = self._likelihood.has_spread
        self._scaling = (fit_scaling(data, rows) if has_spread else unscaled(n_columns))._asdict()

        rng = make_rng(self.random_state)
        fitted, held = self._hold_out(rows, rng)
        generator = _torch.make_generator(rng, device)
        module = self._make_module(generator).float()
        if has_spread:
            limit = max(MIN_PCA_ROWS, MAX_PCA_CELLS // n_columns)
            module.initialise_at_pca(*self._subset(data, fitted, limit, rng, device))

        def loss(x: Tensor) -> Tensor:
            shape = n_draws, len(x), self.n_components_
            epsilon = x.new_empty(shape).normal_(generator=generator)
            return -module.importance_weighted_bound(x, epsilon)

        row_cells = n_draws * self._width * (2 if has_spread else 1)
        self._train(module, data, fitted, held, loss, row_cells, rng, generator)
        self._normals = sobol_normals(n_score_draws, self.n_components_, draw_seed(rng)).numpy()
        return self

    def score_samples(self, X: ArrayLike) -> Floats:
        """Return the importance-weighted estimate of each row's log-density, in the units of X.

        For Bernoulli output it is a log-probability.
        """
        data = self._check_range(check_query(self, X))
        epsilon = torch.tensor(self._normals)
        bound = partial(self._module().importance_weighted_bound, epsilon=epsilon)
        scores = self._map_rows(bound, data, n_draws=len(epsilon))
        return scores + self._units.log_determinant(data)

    def transform(self, X: ArrayLike) -> Floats:
        """Return the mean of each row's code under the encoder, in ``n_components_`` columns."""
        data = self._check_range(check_query(self, X))
        return self._map_rows(lambda x: self._module().encoder(x)[0], data)

    def inverse_transform(self, X: ArrayLike) -> Floats:
        """Return the decoder's mean row for each code: probabilities, for Bernoulli output."""
        check_is_fitted(self)
        refuse_lazy(self, X)
        names = list(self.get_feature_names_out())
        X = by_label(X, names, "X") if set(names) == set(labels_of(X) or ()) else X
        codes = check_array(X, dtype=FLOATS, input_name="X")
        if codes.shape[1] != self.n_components_:
            raise ValueError(
                f"X has {codes.shape[1]} columns, but the code has {self.n_components_}."
            )
        module = self._module()
        means = _torch.map_blocks(
            lambda z: module.likelihood.mean(module.decoder(z)[0]), codes, width=self._width
        )
        return self._units.restore(means)

    def _draw(self, n_rows: int, rng: np.random.Generator) -> Floats:
        module = self._module()
        codes = torch.from_numpy(rng.standard_normal((n_rows, self.n_components_)))
        loc, spread = module.decoder(codes)
        return module.likelihood.draw(loc, spread, rng).numpy()

    def _auto_steps(self, n_distinct: int, n_rows: int) -> float:
        if self._likelihood.has_spread:
            return super()._auto_steps(n_distinct, n_rows)
        # A probability cannot form a spike on a row as a density can, so fewer rows are enough.
        return n_rows * min(MAX_STEPS_PER_ROW, n_rows / AMPLE_BERNOULLI_ROWS)

    def _check_range(self, X: Array) -> Array:
        low, high = -RANGE_TOLERANCE, 1 + RANGE_TOLERANCE
        if not self._likelihood.has_spread and (X.min() < low or X.max() > high):
            raise ValueError(
                f"output='bernoulli' needs values between 0 and 1, and X runs from {X.min():g} to "
                f"{X.max():g}. Rescale it, or use output='gaussian'."
            )
        return X

    def _validation_scorer(
        self, module: Autoencoder, rows: DeviceRows, generator: torch.Generator
    ) -> Callable[[], float]:
        epsilon = sobol_normals(N_VALIDATION_DRAWS, self.n_components_, 0).to(rows.rows)
        bound = partial(module.importance_weighted_bound, epsilon=epsilon)
        blocks = list(row_blocks(len(rows.rows), N_VALIDATION_DRAWS * self._width))
        return lambda: float(sum(rows.weight[b] @ bound(rows.rows[b]) for b in blocks))

    def _make_module(self, generator: torch.Generator) -> Autoencoder:
        return Autoencoder(
            self.n_features_in_, self.n_components_, self._hidden, self._likelihood, generator
        )

    @property
    def _likelihood(self) -> Likelihood:
        return LIKELIHOODS[self._output]

    @property
    def _width(self) -> int:
        return max(super()._width, self.n_components_)

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def _baseline(self) -> FactorBaseline:
        return FactorBaseline(self.n_components, self.output, self.random_state)
