"""The Wasserstein GAN, as an estimator."""

import warnings
from collections.abc import Callable, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_scalar
from torch import nn

from .. import _torch
from .._base.blocks import row_blocks
from .._base.estimator import atomic_fit, public
from .._base.progress import progress_bar
from .._base.seeds import Seed, draw_seed, make_rng
from .._base.sklearn_private import Interval, StrOptions
from .._base.validation import refuse_oversized
from .._base.weights import WeightedRows, canonical_rows
from ..metrics import energy_distance
from ._baseline import MixtureSampler
from ._calibration import Calibration, calibrate, decode, mismatch
from ._encoding import Encoding
from ._game import Rounds, Wasserstein, play
from ._lipschitz import CONSTRAINTS
from ._networks import Critic, Generator
from ._sampler import TableSampler
from ._start import EM_STEPS, Mixture, fit_start
from ._table import Ranks, Rows

N_CHECKPOINTS = 10
MIN_ROUND_STEPS = 50
MIN_AUTO_STEPS = 10
MAX_AUTO_STEPS = 3000
MAX_VALIDATION_ROWS = 2000
MIN_ROWS_TO_VALIDATE = 100
MAX_START_ROWS = 50_000
MAX_START_BYTES = 2**30
MAX_POOL_CELLS = 2**23


@public
class WGANSampler(TableSampler):
    """Draw new rows like those of a table, from a Wasserstein GAN.

    A generator ``g`` is trained against a critic ``f`` whose slope is at most 1::

        min over g of   max over f of   E[f(x)] - E[f(g(z))]

    The inner maximum is the 1-Wasserstein distance between real and generated rows. The players
    take turns at Adam steps, and a moving average of the generator's weights draws the rows.

    Both see numbers as whitened normal scores of their ranks, and categories and gaps as
    indicators. The noise ``z`` comes from a mixture fitted to those by EM, and ``g`` adds a
    correction to it that starts at zero. Each column of the draws is finally matched to the
    data's own distribution, so ranges, integers, point masses and missing values come out as
    they went in.

    At default settings the mixture and that matching do the work: the adversarial stage takes
    most of the time and adds no measurable fidelity. It matters when the noise is poor, as with
    ``n_components=1``.

    The draws are **not private**: they can reveal the training rows.

    Parameters
    ----------
    hidden_layer_sizes : int or sequence of int, default=(128, 128, 128)
        The widths of the hidden layers of both networks.
    n_components : int or "auto", default="auto"
        The number of components in the generator's noise, for each class if ``conditional``.
        1 is the classic Gaussian noise. "auto" takes as many as the rows support, up to 100.
    lipschitz : {"penalty", "spectral", "clip"}, default="penalty"
        How the critic's slope is bounded: by a penalty on its excess over 1 between real and
        generated rows, by dividing each layer by its spectral norm, or by clipping the weights.
    penalty_weight : float, default=1.0
        The weight of that penalty. A lower one lets the slope exceed 1 by more.
    n_critic : int, default=1
        Updates of the critic for each update of the generator.
    max_iter : int or "auto", default="auto"
        The number of updates of the generator. "auto" is half the number of training rows,
        at least 10 and at most 3,000.
    batch_size : int, default=256
        The most real rows in one update. As many are generated.
    learning_rate_init : float, default=1e-4
        The generator's peak step size. It falls to zero along a cosine.
    critic_learning_rate_init : float, default=3e-3
        The critic's peak step size.
    average_decay : float, default=0.998
        The share of itself that the average of the generator's weights keeps at each update.
        0 turns averaging off.
    validation_fraction : float, default=0.1
        The share of rows, at most 2,000, held out to pick the best checkpoint. With 0, or fewer
        than 100 distinct rows, none is held out and the last checkpoint is kept.
    conditional : bool, default=False
        Whether to learn the rows of each class of ``y``, so that ``sample`` can draw by class.
    categorical_features : array-like of str, int or bool, default=None
        Names, positions or a mask of numeric columns that are really labels. Text, boolean and
        categorical columns always are.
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
        The updates, at most 10, after which the averaged generator was examined.
    loss_curve_ : ndarray of shape (n_checkpoints,)
        The critic's mean loss since the checkpoint before, without its penalty. Its negative
        estimates the Wasserstein distance, up to the critic's slope.
    validation_scores_ : ndarray of shape (n_checkpoints,) or None
        The score on the held-out rows at each checkpoint.
    best_iter_ : int
        The checkpoint that was kept.
    n_components_ : int
        The number of components in the noise, over all classes.
    is_categorical_ : ndarray of shape (n_features,)
        Which columns were treated as labels.
    classes_ : ndarray of shape (n_classes,)
        The classes, if ``conditional``.
    n_features_in_ : int
        The number of columns seen in fit.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if they were all strings.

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
        "hidden_layer_sizes": ["array-like", Interval(Integral, 1, None, closed="left")],
        "n_components": [StrOptions({"auto"}), Interval(Integral, 1, 1000, closed="both")],
        "lipschitz": [StrOptions(set(CONSTRAINTS))],
        "penalty_weight": [Interval(Real, 0, None, closed="neither")],
        "n_critic": [Interval(Integral, 1, None, closed="left")],
        "max_iter": [StrOptions({"auto"}), Interval(Integral, 1, None, closed="left")],
        "batch_size": [Interval(Integral, 1, None, closed="left")],
        "learning_rate_init": [Interval(Real, 0, None, closed="neither")],
        "critic_learning_rate_init": [Interval(Real, 0, None, closed="neither")],
        "average_decay": [Interval(Real, 0, 1, closed="left")],
        "validation_fraction": [Interval(Real, 0, 1, closed="left")],
        "conditional": ["boolean"],
        "categorical_features": ["array-like", None],
        "device": _torch.DEVICE_CONSTRAINT,
        "verbose": ["verbose"],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        hidden_layer_sizes: Sequence[int] | int = (128, 128, 128),
        *,
        n_components: int | str = "auto",
        lipschitz: str = "penalty",
        penalty_weight: float = 1.0,
        n_critic: int = 1,
        max_iter: int | str = "auto",
        batch_size: int = 256,
        learning_rate_init: float = 1e-4,
        critic_learning_rate_init: float = 3e-3,
        average_decay: float = 0.998,
        validation_fraction: float = 0.1,
        conditional: bool = False,
        categorical_features: ArrayLike | None = None,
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
        self.conditional = conditional
        self.categorical_features = categorical_features
        self.device = device
        self.verbose = verbose
        self.random_state = random_state

    @atomic_fit
    def fit(self, X: Any, y: ArrayLike | None = None) -> "WGANSampler":
        """Train the generator against the critic.

        Parameters
        ----------
        X : array-like or frame of shape (n_samples, n_features)
            The table: numbers, text, booleans, categories, dates and missing values.
        y : array-like of shape (n_samples,), default=None
            The classes, if ``conditional``. Otherwise ignored.

        Returns
        -------
        self
            The fitted sampler.
        """
        device = _torch.check_device(self.device)
        self._hidden = [
            int(check_scalar(size, "hidden_layer_sizes", Integral, min_val=1))
            for size in np.atleast_1d(self.hidden_layer_sizes)
        ]
        rng = make_rng(self.random_state)
        rows, labels = self._read_fit_input(X, y)
        fitted, held = self._split(rows, labels, rng)
        ranks = self._table.to_ranks(rows.take(fitted.rows))

        encoding = Encoding(self._table)
        mixtures = self._fit_start(encoding, ranks, labels[fitted.rows], fitted.weight, rng)
        self.n_components_ = sum(len(mixture.counts) for mixture in mixtures)
        noise = _torch.make_generator(rng, device)
        generator, critic = self._players(encoding, noise)
        generator.noise.adopt(mixtures)
        generator.to(device)

        # A few rows that each occur often must still fill a batch.
        n_rows = round(fitted.weight.sum())
        copies = max(1, min(self.batch_size, n_rows) // len(fitted.rows))
        source = [part.repeat(copies, axis=0) for part in (*ranks, labels[fitted.rows])]
        batches = _torch.Batches(source, fitted.weight.repeat(copies), self.batch_size, noise)
        score = None if held is None else self._validator(generator, held, rng)
        self._train(generator, critic, batches, self._n_steps(n_rows), score)
        self._weights = _torch.dump_weights(_pair(generator, critic))
        self._calibration = self._calibrate(generator, rows.n_rows, rng)
        self._reference_seed = draw_seed(rng)
        return self

    def critic(self, X: Any, y: ArrayLike | None = None) -> NDArray[np.float64]:
        """Return the critic's value of each row.

        It is higher where real rows were denser than generated ones. Only differences mean
        anything, and it is not a density. A category that fit never saw sets no indicator, and a
        number beyond the range seen in fit counts as the nearest end of it.

        Parameters
        ----------
        X : array-like or frame of shape (n_samples, n_features)
            The rows. A number may be missing only in a column that had gaps in fit.
        y : array-like of shape (n_samples,), default=None
            Their classes, which a conditional model needs.

        Returns
        -------
        ndarray of shape (n_samples,)
            The values.
        """
        rows = self._read_rows(X)
        labels = np.zeros(rows.n_rows, dtype=np.intp)
        if hasattr(self, "classes_"):
            if y is None:
                raise ValueError("The critic of a conditional model needs y, the rows' classes.")
            labels = self._read_labels(y, rows.n_rows)
        generator, critic = self._cached("players", self._saved_players)
        encoding = generator.encoding

        def value(low: Any, high: Any, choices: Any, labels: Any) -> torch.Tensor:
            encoded = encoding(encoding.scores(low, high, None), encoding.indicators(choices))
            return critic(encoded, generator.context(labels))

        width = max(self._table.width, *self._hidden, 1)
        return _torch.map_blocks(value, *self._table.to_ranks(rows), labels, width=width)

    def _draw(self, labels: NDArray[np.intp], rng: np.random.Generator) -> Rows:
        generator, _ = self._cached("players", self._saved_players)
        table = self._table
        parts = [
            decode(table, self._calibration, *_generate(generator, labels[block], draw_seed(rng)))
            for block in row_blocks(len(labels), table.width)
        ]
        return Rows(*map(np.vstack, zip(*parts, strict=True)))

    def _split(
        self, rows: Rows, labels: NDArray[np.intp], rng: np.random.Generator
    ) -> tuple[WeightedRows, Rows | None]:
        """Return the rows to fit, and any held-out rows with their class as a last code."""
        labelled = rows.with_code(labels)
        distinct = canonical_rows(labelled.numbers, labelled.codes)
        if not self.validation_fraction or len(distinct.rows) < MIN_ROWS_TO_VALIDATE:
            return distinct, None
        fitted, held = _torch.hold_out(
            distinct, self.validation_fraction, rng, strata=labels, max_rows=MAX_VALIDATION_ROWS
        )
        if not len(held.rows):
            return distinct, None
        return fitted, labelled.take(held.rows[_spell_out(held.weight, MAX_VALIDATION_ROWS, rng)])

    def _fit_start(
        self,
        encoding: Encoding,
        ranks: Ranks,
        labels: NDArray[np.intp],
        weight: NDArray[np.float64],
        rng: np.random.Generator,
    ) -> list[Mixture]:
        """Set the encoding's whitening, and return each class's mixture."""
        wanted = None if self.n_components == "auto" else int(self.n_components)
        refuse_oversized(
            "The covariances of the generator's noise",
            8 * (wanted or 1) * len(self._class_shares) * encoding.n_scores * self._table.width,
            MAX_START_BYTES,
            "Use fewer components, classes or numeric columns.",
        )
        limit = min(MAX_START_ROWS, 4 * MAX_POOL_CELLS // self._table.width)
        chosen = _spell_out(weight, limit, rng)
        present, first = np.unique(labels, return_index=True)
        chosen = np.append(chosen, first[~np.isin(present, labels[chosen])])
        low, high, choices, classes = (torch.tensor(part[chosen]) for part in (*ranks, labels))
        noise = _torch.make_generator(rng)
        scores, indicators = encoding.scores(low, high, noise), encoding.indicators(choices)
        encoding.fit(scores)
        missing = encoding.missing(indicators) > 0
        label, total = f"{type(self).__name__} noise", EM_STEPS * len(present)
        with progress_bar(label=label, verbose=self.verbose, total=total, unit="step") as bar:
            return fit_start(scores, missing, indicators, classes, wanted, noise, bar.update)

    def _n_steps(self, n_rows: int) -> int:
        if self.max_iter == "auto":
            return int(np.clip(n_rows // 2, MIN_AUTO_STEPS, MAX_AUTO_STEPS))
        return int(self.max_iter)

    def _train(
        self,
        generator: Generator,
        critic: Critic,
        batches: _torch.Batches,
        n_steps: int,
        score: Callable[[], float] | None,
    ) -> None:
        n_rounds = int(np.clip(n_steps // MIN_ROUND_STEPS, 1, N_CHECKPOINTS))
        rounds = Rounds(batches, n_steps, n_rounds, self.n_critic)
        self.n_iter_, self.checkpoints_ = n_steps, np.cumsum(rounds.lengths)
        recipe = _torch.Recipe(
            epochs=n_rounds,
            solver="adam",
            learning_rate=self.learning_rate_init,
            betas=(0.5, 0.99),
            schedule="one_cycle",
            warmup=0.02,
            average_decay=self.average_decay,
            verbose=self.verbose,
            label=type(self).__name__,
        )
        constraint = CONSTRAINTS[self.lipschitz](critic, self.penalty_weight, batches.generator)
        rate = self.critic_learning_rate_init
        outcome = play(generator, critic, Wasserstein(), constraint, rounds, recipe, rate, score)
        self.loss_curve_ = np.array(outcome.losses)
        self.validation_scores_ = None if score is None else np.array(outcome.scores)
        self.best_iter_ = int(self.checkpoints_[-1 if score is None else outcome.best_epoch])

    def _calibrate(
        self, generator: Generator, n_rows: int, rng: np.random.Generator
    ) -> Calibration:
        table = self._table
        size = min(np.clip(20 * n_rows, 4000, 100_000), MAX_POOL_CELLS // table.width)
        pool = _generate(generator, self._draw_labels(size, rng), draw_seed(rng))
        # The corrections would make each column of a failed generator look right.
        if mismatch(table, *pool) > 0.25 + n_rows**-0.5:
            warnings.warn(
                f"{type(self).__name__} did not converge: the generator drifted away from the "
                "data, so relations between columns are wrong. Lower learning_rate_init (it is "
                f"{self.learning_rate_init:g}).",
                ConvergenceWarning,
                stacklevel=5,
            )
        return calibrate(table, *pool)

    def _players(self, encoding: Encoding, noise: torch.Generator) -> tuple[Generator, Critic]:
        n_classes = len(self._class_shares)
        return (
            Generator(encoding, self.n_components_, n_classes, self._hidden, noise),
            Critic(self._table.width, n_classes, self._hidden, noise),
        )

    def _saved_players(self) -> tuple[Generator, Critic]:
        generator, critic = self._players(Encoding(self._table), torch.Generator())
        _torch.for_inference(_pair(generator, critic), self._weights)
        return generator, critic

    def _validator(
        self, generator: Generator, held: Rows, rng: np.random.Generator
    ) -> Callable[[], float]:
        """Return the held-out score. Its noise is fixed, so checkpoints differ only by weights."""
        table, labelled = self._table, self._table_for(self.conditional)
        labels = self._draw_labels(int(np.clip(10 * held.n_rows, 500, 4000)), rng)
        seed = draw_seed(rng)

        def score() -> float:
            pool = _generate(generator, labels, seed)
            draws = decode(table, calibrate(table, *pool), *pool).with_code(labels)
            return -energy_distance(*labelled.to_vectors(held, draws))

        return score

    def _baseline(self) -> MixtureSampler:
        return MixtureSampler(
            self.n_components,
            conditional=self.conditional,
            categorical_features=self.categorical_features,
            random_state=self.random_state,
        )


def _pair(generator: Generator, critic: Critic) -> nn.Module:
    return nn.ModuleDict({"generator": generator, "critic": critic})


def _spell_out(weight: NDArray[np.float64], limit: int, rng: np.random.Generator) -> NDArray[Any]:
    """Return positions repeated as often as their weights say, thinned at random to a limit."""
    positions = np.repeat(np.arange(len(weight)), np.ceil(weight).astype(np.intp))
    return positions if len(positions) <= limit else rng.choice(positions, limit, replace=False)


def _generate(generator: Generator, labels: NDArray[np.intp], seed: int) -> list[NDArray[Any]]:
    """Return the scores and noisy logits of one new row for each label."""
    device = generator.noise.means.device
    noise = torch.Generator(device).manual_seed(seed)
    with torch.no_grad():
        parts = [generator(part, noise) for part in torch.tensor(labels, device=device).split(2048)]
    return [torch.vstack(side).cpu().numpy() for side in zip(*parts, strict=True)]
