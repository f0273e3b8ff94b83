"""The base class of the adversarial samplers. A subclass supplies the objective."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from torch import nn

from ... import _torch
from ..._base.blocks import row_blocks
from ..._base.errors import refuse_oversized, warn
from ..._base.estimator import atomic_fit
from ..._base.progress import progress_bar
from ..._base.seeds import draw_seed, make_rng
from ..._base.sklearn_private import Interval
from ..._base.types import Array, Floats, Indices
from ..._base.work import PRODUCTS_PER_CELL
from ..._data.weights import WeightedRows, canonical_rows
from ..._torch.network import MAX_VALIDATION_ROWS, Network
from ..._torch.options import AUTO, COUNT, NETWORK_CONSTRAINTS, POSITIVE, RATE, hidden_sizes
from .._baseline import MixtureSampler
from ..tables._codec import CodedRows, Ranks
from ..tables._divergence import neighbour_divergence
from ..tables._sampler import TableSampler
from . import _mixture, _rejection
from ._calibration import Calibration, calibrate, decode, marginal_error
from ._encoding import RowEncoding, fourier_frequencies
from ._generator import Generator
from ._training import AdversarialObjective, CheckpointRounds, train_adversarially


class Plan(NamedTuple):
    """The automatic length of training, and the weight of the penalty on the correction's size."""

    steps_per_row: float
    max_steps: int
    max_checkpoints: int
    transport_cost: float


# A mixture's draws need only small corrections. From Gaussian noise, every shape must be learnt.
FROM_MIXTURE, FROM_GAUSSIAN = Plan(0.5, 1000, 4, 0.01), Plan(2, 6000, 10, 0.0)
MIN_AUTO_STEPS = 10
# Scoring a checkpoint takes thousands of draws, so there are few, and well apart.
MIN_STEPS_PER_CHECKPOINT, MAX_DETECTOR_ROWS = 100, 8000
# An automatic length ends after this many checkpoints in a row that fail to gain TOL. Less than
# MIN_GAIN over the untrained generator may be chance.
PATIENCE, TOL, MIN_GAIN = 2, 0.002, 0.005
# These bound the memory of EM, of the draws behind the calibration, and of a pairwise objective.
MAX_MIXTURE_ROWS, MAX_MIXTURE_CELLS, MAX_MIXTURE_BYTES = 50_000, 2**25, 2**30
MAX_CALIBRATION_CELLS = 2**23
MAX_PAIRED_ROWS = 8192
# Uncalibrated columns further than this from the data's, beyond sampling error, mean a failed fit.
MAX_MARGINAL_ERROR = 0.25
# Drawing, whitening and their gradients multiply a row by this many square matrices.
N_SQUARE_PRODUCTS = 7


class AdversarialSampler(TableSampler, Network):
    """A generator that corrects the draws of a mixture, trained against a critic."""

    _parameter_constraints = {
        **NETWORK_CONSTRAINTS,
        "hidden_layer_sizes": ["array-like", COUNT],
        "n_components": [AUTO, Interval(Integral, 1, 1000, closed="both")],
        "n_critic": [COUNT],
        "critic_learning_rate_init": [POSITIVE],
        "average_decay": [RATE],
        "rejection": ["boolean"],
        "conditional": ["boolean"],
        "categorical_features": ["array-like", None],
        "identifiers": [AUTO, "array-like", None],
    }

    @abstractmethod
    def _objective_type(self) -> type[AdversarialObjective]:
        """Return the objective's class. It also rebuilds a saved critic, so reads no parameter."""

    def _make_objective(self, critic: nn.Module, rng: torch.Generator) -> AdversarialObjective:
        """Return the objective that trains this critic. Override it to pass options."""
        return self._objective_type()(critic, rng)

    @atomic_fit
    def fit(self, X: Any, y: ArrayLike | None = None) -> Self:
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
        self._hidden = hidden_sizes(self.hidden_layer_sizes)
        rng = make_rng(self.random_state)
        rows, labels = self._read_fit_input(X, y)
        if self._objective_type().pairwise and min(self.batch_size, rows.n_rows) > MAX_PAIRED_ROWS:
            raise ValueError(
                f"This objective compares all pairs of rows in a batch, so batch_size may be at "
                f"most {MAX_PAIRED_ROWS}; got {self.batch_size}."
            )
        fitted, held = self._split(rows, labels, rng)
        self._reference_seed = draw_seed(rng)
        # The generator starts as a mixture fitted by EM, and training learns a correction to it.
        subset = self._subsample(fitted, labels, rng)
        ranks = self._codec.to_ranks(rows.take(subset))
        mixtures, scores = self._fit_mixtures(ranks, labels[subset], rng)
        self.n_components_ = sum(len(mixture.weights) for mixture in mixtures)
        uses_fourier_features = self._objective_type().uses_fourier_features
        self._frequencies = fourier_frequencies(scores.shape[1]) if uses_fourier_features else []
        torch_rng = _torch.make_generator(rng, device)
        networks = self._make_module(torch_rng)
        generator, critic = networks.values()
        generator.encoding.fit_whitening(torch.tensor(scores))
        generator.noise.set_components(mixtures)
        generator.to(device)

        source = [scores, ranks.choices, labels[subset]]
        batches = _torch.Batches(source, np.ones(len(subset)), self.batch_size, torch_rng)
        real = rows.take(subset).with_code(labels[subset])
        score = None if held is None else self._validation_scorer(generator, real, held, rng)
        self._train(generator, self._make_objective(critic, torch_rng), batches, len(subset), score)
        self._weights = _torch.dump_weights(networks)
        self._calibration = self._calibrate(generator, scores, rng)
        self._rejection = self._fit_rejection(generator, real, held, rng)
        return self

    @property
    def n_rejection_critics_(self) -> int:
        """The number of boosted critics that the draws pass."""
        return len(self._rejection["critics"]) if self._rejection else 0

    def critic(self, X: Any, y: ArrayLike | None = None) -> Floats:
        """Return the critic's value of each row.

        It is higher where real rows were denser than generated ones. Only differences mean
        anything, and it is not a density. A category that fit never saw sets no indicator, and a
        number beyond the range seen in fit counts as the nearest end of it.

        Parameters
        ----------
        X : array-like or frame of shape (n_samples, n_features)
            The rows. A number may be missing only if its column had missing values in fit.
        y : array-like of shape (n_samples,), default=None
            Their classes, which a conditional model needs.

        Returns
        -------
        ndarray of shape (n_samples,)
            The values.
        """
        return self._apply_critic(X, y, lambda critic, *inputs: critic(*inputs))

    def _apply_critic(self, X: Any, y: Any, function: Callable[..., torch.Tensor]) -> Floats:
        """Return ``function(critic, encoded rows, condition)``, by blocks."""
        rows = self._read_rows(X)
        labels = np.zeros(rows.n_rows, dtype=np.intp)
        if hasattr(self, "classes_"):
            if y is None:
                raise ValueError("The critic of a conditional model needs y, the rows' classes.")
            labels = self._read_labels(y, rows.n_rows)
        generator, critic = self._networks()
        encoding = generator.encoding

        def value(low: Any, high: Any, choices: Any, labels: Any) -> torch.Tensor:
            encoded = encoding(torch.special.ndtri((low + high) / 2), encoding.one_hot(choices))
            return function(critic, encoded, generator.condition(labels))

        width = max(self._codec.width, *(max(p.shape) for p in critic.state_dict().values()))
        return _torch.map_blocks(value, *self._codec.to_ranks(rows), labels, width=width)

    def _draw(self, labels: Indices, rng: np.random.Generator) -> CodedRows:
        propose = partial(self._propose, self._networks()[0])
        if self._rejection is None:
            return propose(labels, rng)
        return _rejection.draw_with_rejection(self._rejection, propose, labels, rng)

    def _propose(
        self, generator: Generator, labels: Indices, rng: np.random.Generator
    ) -> CodedRows:
        """Return the generator's calibrated draws."""
        codec = self._codec
        parts = [
            decode(codec, self._calibration, *generator.draw(labels[block], draw_seed(rng)))
            for block in row_blocks(len(labels), codec.width)
        ]
        return CodedRows(*map(np.vstack, zip(*parts, strict=True)))

    def _split(
        self, rows: CodedRows, labels: Indices, rng: np.random.Generator
    ) -> tuple[WeightedRows, CodedRows | None]:
        """Return the rows to fit, and any held-out rows with their class as a last code."""
        labelled = rows.with_code(labels)
        distinct = canonical_rows(labelled.numbers, labelled.codes)
        fitted, held = self._hold_out(distinct, rng, strata=labels)
        if held is None:
            return fitted, None
        positions = _repeat_by_weight(held.weight, MAX_VALIDATION_ROWS, rng)
        return fitted, labelled.take(held.rows[positions])

    def _subsample(
        self, fitted: WeightedRows, labels: Indices, rng: np.random.Generator
    ) -> Indices:
        """Return the rows to learn from, each as often as it occurs, within a limit."""
        limit = min(MAX_MIXTURE_ROWS, MAX_MIXTURE_CELLS // self._codec.width)
        subset = fitted.rows[_repeat_by_weight(fitted.weight, limit, rng)]
        # Thinning must not leave a class without rows.
        present, first = np.unique(labels[fitted.rows], return_index=True)
        return np.append(subset, fitted.rows[first[~np.isin(present, labels[subset])]])

    def _fit_mixtures(
        self, ranks: Ranks, labels: Indices, rng: np.random.Generator
    ) -> tuple[list[_mixture.MixtureParameters], Floats]:
        """Return each class's mixture, and the rows' normal scores."""
        codec, n_classes = self._codec, len(self._class_shares)
        n_components = None if self.n_components == "auto" else int(self.n_components)
        refuse_oversized(
            "The covariances of the generator's noise",
            8 * (n_components or 1) * n_classes * len(codec.numeric) * codec.width,
            MAX_MIXTURE_BYTES,
            "Use fewer components, classes or numeric columns.",
        )
        n_labels = [len(shares) for shares in codec.shares]
        with self._progress("noise", _mixture.Settings.n_sweeps * n_classes) as bar:
            return _mixture.fit_class_mixtures(
                ranks, n_labels, labels, n_components, rng, bar.update
            )

    def _progress(self, stage: str, total: int) -> Any:
        label = f"{type(self).__name__} {stage}"
        return progress_bar(label=label, verbose=self.verbose, total=total, unit="step")

    @property
    def _plan(self) -> Plan:
        return FROM_GAUSSIAN if self.n_components == 1 else FROM_MIXTURE

    def _n_steps(self, n_rows: int, device: torch.device) -> int:
        codec, plan = self._codec, self._plan
        row_cells = codec.width + N_SQUARE_PRODUCTS * len(codec.numeric) ** 2 / PRODUCTS_PER_CELL
        return self._resolve_max_iter(
            int(np.clip(plan.steps_per_row * n_rows, MIN_AUTO_STEPS, plan.max_steps)),
            row_cells * min(int(self.batch_size), n_rows) * int(self.n_critic),
            device,
            least=MIN_AUTO_STEPS,
        )

    def _train(
        self,
        generator: Generator,
        objective: AdversarialObjective,
        batches: _torch.Batches,
        n_rows: int,
        score: Callable[[], float] | None,
    ) -> None:
        n_steps = self._n_steps(n_rows, objective.rng.device)
        n_rounds = int(np.clip(n_steps // MIN_STEPS_PER_CHECKPOINT, 1, self._plan.max_checkpoints))
        checkpoints = np.arange(n_rounds + 1) * n_steps // n_rounds
        lengths = [min(n_steps // 3 + 1, objective.warm_up_steps), *np.diff(checkpoints).tolist()]
        recipe = self._recipe(
            epochs=len(lengths),
            solver="adam",
            betas=(0.5, 0.99),
            schedule="one_cycle",
            warmup=0.02,
            patience=PATIENCE if score is not None and self.max_iter == "auto" else None,
            tol=TOL,
            average_decay=self.average_decay,
            remedy="critic_learning_rate_init",
        )
        rounds = CheckpointRounds(batches, lengths, self.n_critic)
        critic_rate, cost = self.critic_learning_rate_init, self._plan.transport_cost
        outcome = train_adversarially(
            generator, objective, rounds, recipe, critic_rate, cost, score
        )
        self.loss_curve_ = np.array(outcome.losses)
        self.checkpoints_ = checkpoints[: len(outcome.losses)]
        self.n_iter_ = int(self.checkpoints_[-1])
        self.validation_scores_ = None if score is None else np.array(outcome.scores)
        self.best_iter_ = int(self.checkpoints_[-1 if score is None else outcome.best_epoch])
        if outcome.scores and max(outcome.scores) < outcome.scores[0] + MIN_GAIN:
            generator.forget()
            self.best_iter_ = 0

    def _calibrate(
        self, generator: Generator, scores: Floats, rng: np.random.Generator
    ) -> Calibration:
        """Return the maps that match each column of the draws to the data's distribution."""
        codec, n_rows = self._codec, len(scores)
        size = min(np.clip(20 * n_rows, 4000, 100_000), MAX_CALIBRATION_CELLS // codec.width)
        raw_draws = generator.draw(self._draw_labels(size, rng), draw_seed(rng))
        # Calibration would make each column of a failed generator look right, so check first.
        if marginal_error(codec, scores, *raw_draws) > MAX_MARGINAL_ERROR + n_rows**-0.5:
            warn(
                f"{type(self).__name__} did not converge: the generator drifted away from the "
                "data, so relations between columns are wrong. Lower learning_rate_init (it is "
                f"{self.learning_rate_init:g}).",
                ConvergenceWarning,
            )
        return calibrate(codec, *raw_draws)

    def _fit_rejection(
        self,
        generator: Generator,
        real: CodedRows,
        held: CodedRows | None,
        rng: np.random.Generator,
    ) -> _rejection.Rejection | None:
        if not self.rejection or real.n_rows < _rejection.Settings.min_rows:
            return None
        real = real.take(rng.permutation(real.n_rows)[: _rejection.Settings.max_rows])
        if held is None:  # the critics need validation rows
            n_held = real.n_rows // 10
            held, real = real.take(slice(n_held)), real.take(slice(n_held, None))

        def draw_pool(n_rows: int) -> CodedRows:
            labels = self._draw_labels(n_rows, rng)
            return self._propose(generator, labels, rng).with_code(labels)

        with self._progress("rejection", _rejection.Settings.max_critics) as bar:
            return _rejection.fit_rejection(real, held, draw_pool, rng, bar.update)

    def _make_module(self, rng: torch.Generator) -> Any:
        """Return the untrained generator and critic, in one ``ModuleDict``."""
        encoding = RowEncoding(self._codec, self._frequencies).float()
        n_classes, critic_type = len(self._class_shares), self._objective_type().critic_type
        generator = Generator(encoding, self.n_components_, n_classes, self._hidden, rng)
        critic = critic_type(encoding.width, n_classes, self._hidden, rng)
        return nn.ModuleDict({"generator": generator, "critic": critic})

    def _networks(self) -> tuple[Generator, nn.Module]:
        """Return the trained generator and critic, in float64 on the CPU."""
        return self._module().generator, self._module().critic

    def _validation_scorer(
        self, generator: Generator, real: CodedRows, held: CodedRows, rng: np.random.Generator
    ) -> Callable[[], float]:
        """Return the held-out score. Its noise is fixed, so checkpoints differ only by weights.

        It combines two measures. The trees' AUC detects sharp faults. The nearest-neighbour
        divergence detects mode collapse and memorisation, which the trees miss.
        """
        codec, labelled = self._codec, self._codec_for(self.conditional)
        limit = min(MAX_DETECTOR_ROWS, MAX_CALIBRATION_CELLS // (3 * codec.width))
        real = real.take(rng.permutation(real.n_rows)[:limit])
        n_held = int(np.clip(10 * held.n_rows, 2000, 6000))
        labels, seed = self._draw_labels(n_held + 2 * real.n_rows, rng), draw_seed(rng)

        def score() -> float:
            raw_draws = generator.draw(labels, seed)
            draws = decode(codec, calibrate(codec, *raw_draws), *raw_draws).with_code(labels)
            held_draws, draws = draws.take(slice(n_held)), draws.take(slice(n_held, None))
            auc = _rejection.held_out_auc(real, held, draws, held_draws, seed)
            return 0.5 - auc - neighbour_divergence(labelled, held, held_draws)

        return score

    def _baseline(self) -> MixtureSampler:
        return MixtureSampler(
            self.n_components,
            conditional=self.conditional,
            categorical_features=self.categorical_features,
            identifiers=self.identifiers,
            random_state=self.random_state,
        )


def _repeat_by_weight(weight: Floats, limit: int, rng: np.random.Generator) -> Array:
    """Return positions repeated as often as their weights say, thinned at random to a limit."""
    positions = np.repeat(np.arange(len(weight)), np.ceil(weight).astype(np.intp))
    return positions if len(positions) <= limit else rng.choice(positions, limit, replace=False)
