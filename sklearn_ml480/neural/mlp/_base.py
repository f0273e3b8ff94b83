"""What MLPClassifier and MLPRegressor share."""

from abc import abstractmethod
from itertools import pairwise
from numbers import Real
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import nn

from ..._base.errors import warn
from ..._base.estimator import atomic_fit
from ..._base.seeds import draw_seed, make_rng
from ..._base.sklearn_private import Interval, Options, StrOptions
from ..._base.types import Array, Floats, Indices, Mask
from ..._data.features import CATEGORICAL_FEATURES, TableReader
from ..._data.weights import check_weights
from ..._torch import (
    ACTIVATIONS,
    SCHEDULES,
    SOLVERS,
    Outcome,
    check_device,
    dump_optimizer,
    make_generator,
    map_blocks,
)
from ..._torch.convergence import refuse_blow_up, warn_if_unfinished
from ..._torch.limits import refuse_oversized_network
from ..._torch.network import OPEN_ENDED_EPOCHS, ConfigurableNetwork
from ..._torch.options import AUTO, COUNT, NON_NEGATIVE, POSITIVE, RATE, hidden_sizes, resolve
from ..._torch.threads import one_thread
from .._embedding import (
    MAX_LEVELS,
    TABLE_WIDTH,
    Embedding,
    columns_with_gaps,
    fit_embedding,
    has_order,
    saved_embedding,
)
from .._output_layers import OUTPUT_LAYERS, OutputLayer
from .._scaling import Scaling, fit_scaling, stays_sparse
from .._supervised import Examples, merge_copies, split_validation
from . import _planning as planning
from . import _units as units
from ._adaptive import DEFAULT_STRENGTH, MIN_ROWS, withheld_shares
from ._dataset import ScaledExamples, cells_per_row, network_input
from ._export import sequential
from ._fused import FusedStep, can_fuse
from ._gaps import learn_gaps
from ._lbfgs import minimize_lbfgs
from ._loss import PerceptronLoss
from ._network import Layers, Perceptron, as_weights, initial_layers
from ._noise import Noise
from ._streaming import SETTLING_BATCHES, Pool, stream_scaling
from ._training import Validation, minimize, perceptron_optimizer

# A float32 snapshot of a weight, and its copy while the mean is taken.
BYTES_PER_SNAPSHOT = 8
# Past this, a factor for each column would cost more than the rest of a sparse step.
MAX_FACTORED_COLUMNS = 4096
# A stream's first batch sets the output bias only if it has this many rows of every class: the
# log-odds of a class that it nearly lacks would take thousands of steps to unlearn.
MIN_CLASS_ROWS = 5
# L-BFGS needs a smooth loss that is the same at every call, and has no epochs or batches.
NOT_FOR_LBFGS = ["batch_norm", "l1_alpha", "weight_decay", "dropout", "weight_dropout"]
NOT_FOR_LBFGS += ["input_noise", "label_smoothing", "clip_norm", "callbacks"]


class BaseMLP(TableReader, ConfigurableNetwork):
    """A multilayer perceptron whose subclass says what the targets mean.

    ``_fit`` reads the input, and ``_train`` minimises ``_loss.PerceptronLoss`` on it. In both,
    ``partial`` means a call of ``partial_fit``, and ``is_new`` that no fitted network is continued.
    ``settling`` marks a stream's first batches, which may still change the scales (see
    ``_streaming``). A *planned* run has a fixed length, over which its schedule shapes the rate.
    """

    _parameter_constraints: dict[str, list[Any]] = {
        **ConfigurableNetwork._parameter_constraints,
        **CATEGORICAL_FEATURES,
        "hidden_layer_sizes": [AUTO, "array-like", COUNT],
        "n_networks": [AUTO, COUNT],
        "n_bins": [AUTO, COUNT],
        "activation": [AUTO, StrOptions(set(ACTIVATIONS))],
        "negative_slope": [Interval(Real, None, None, closed="neither")],
        "scale_inputs": ["boolean"],
        "batch_norm": ["boolean"],
        "alpha": [NON_NEGATIVE],
        "l1_alpha": [NON_NEGATIVE],
        "dropout": [RATE, "array-like"],
        "weight_dropout": [RATE],
        "input_noise": [AUTO, NON_NEGATIVE],
        "solver": [StrOptions({*SOLVERS, "lbfgs"})],
        "shuffle": ["boolean"],
        "learning_rate": [AUTO, StrOptions(set(SCHEDULES))],
        "power_t": [NON_NEGATIVE],
        "rate_decay": [NON_NEGATIVE],
        "halving_epochs": [COUNT],
        "max_fun": [COUNT],
        "n_iter_no_change": [COUNT, Options(Real, {np.inf})],
        "nesterovs_momentum": ["boolean"],
        "beta_1": [RATE],
        "beta_2": [AUTO, RATE],
        "epsilon": [POSITIVE],
        "n_snapshots": [COUNT],
        "warm_start": ["boolean"],
    }
    _max_levels = MAX_LEVELS
    _defaults: planning.TaskDefaults
    _strength: float  # Of the regularisation: see _adaptive.
    _is_small_and_open: bool  # See is_small_and_open_ended in _planning.
    _solver_memory: dict[str, list[Any]]  # The optimiser's state, under the solver's name.
    _folded: dict[str, Any]  # The scales that are in the weights: see _units.
    coefs_: list[Array]
    intercepts_: list[Array]
    embeddings_: Array
    n_iter_: int
    t_: int

    @abstractmethod
    def _fit_target(self, y: Array, weight: Floats, classes: Any) -> None:
        """Set ``n_outputs_``, ``out_activation_`` and whatever ``_encode_target`` needs."""

    @abstractmethod
    def _update_target(self, y: Array, weight: Floats, classes: Any, settling: bool) -> None:
        """Check or adapt what ``_fit_target`` set, for the rows on which training continues."""

    @abstractmethod
    def _encode_target(self, y: Array, weight: Floats) -> Array:
        """Return y as the output layer takes it: class codes, or one column per output."""

    @abstractmethod
    def _metric(self, target: Array, predicted: Array, weight: Floats) -> float:
        """Return what ``score`` measures, from encoded targets and the network's outputs."""

    def _strata(self, target: Array) -> Array | None:
        """Return the groups whose shares a split of the rows should keep."""
        return None

    def _clip_outliers(self, X: Any, y: Array, weight: Floats) -> Array:
        return y

    def _check_warm_start(self, y: Array, weight: Floats) -> None:
        """Refuse targets on which a whole fit should not continue."""

    def _fold_target(self) -> None:
        """Bring the last layer to the user's units."""

    def _unfold_target(self) -> None:
        """Undo ``_fold_target``."""

    def _can_fold_target(self, dtype: Any) -> bool:
        """Tell whether the targets' offset and scale fit into weights of this dtype."""
        return True

    def _has_partial_fit(self) -> bool:
        if self.solver == "lbfgs":
            raise AttributeError("partial_fit needs a solver that works on batches, not 'lbfgs'.")
        return True

    def _weigh_classes(
        self, examples: Examples, held: Examples | None, partial: bool
    ) -> tuple[Examples, Examples | None]:
        return examples, held

    @atomic_fit
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: ArrayLike | None = None,
        y_val: ArrayLike | None = None,
        sample_weight_val: ArrayLike | None = None,
    ) -> Self:
        """Train the network.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            For the classifier, the classes, or a matrix of zeros and ones for several labels. For
            the regressor, the targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Frequencies: weight 2 is the row twice.
        X_val, y_val, sample_weight_val : array-like, default=None
            A validation set, scored after each epoch. ``early_stopping`` then holds out no rows.

        Returns
        -------
        self
            This estimator.
        """
        self._fit(X, y, sample_weight, validation_set=(X_val, y_val, sample_weight_val))
        return self

    def _fit(
        self,
        X: Any,
        y: Any,
        sample_weight: ArrayLike | None,
        *,
        validation_set: tuple[Any, Any, Any] = (None, None, None),
        classes: ArrayLike | None = None,
        partial: bool = False,
    ) -> None:
        if partial and self.early_stopping:
            raise ValueError("partial_fit makes one pass, so it needs early_stopping=False.")
        if self.solver == "lbfgs":
            self._check_lbfgs(validation_set)
        device, structure = check_device(self.device), self._requested_structure()
        is_new = not (hasattr(self, "coefs_") and (partial or self.warm_start))
        X, y, weight = self._check_rows(X, y, sample_weight, reset=is_new, streaming=partial)

        y = y if partial else self._clip_outliers(X, y, weight)
        n_weighted = int(np.count_nonzero(weight))
        settling = partial and not is_new and self.t_ <= SETTLING_BATCHES * n_weighted
        if is_new:
            self._reset(structure, partial, X, weight)
            self._fit_target(y, weight, classes)
            is_single = X.dtype == np.float32 and self._can_fold_target(np.float32)
            self._float = "float32" if is_single else "float64"
        else:
            self._unfold()
            if not partial:
                self._check_warm_start(y, weight)
            self._update_target(y, weight, classes, settling)
        self._check_structure(structure)
        dropout = _dropout_rates(self.dropout, self.n_layers_ - 2)

        examples, held = self._split(X, y, weight, validation_set)
        scaling = self._update_scaling(examples, is_new, partial, settling)
        embedding = self._update_embedding(examples, scaling, is_new)
        self._check_size(embedding)
        examples, held = self._weigh_classes(examples, held, partial)
        validation = (
            Validation(ScaledExamples(held, scaling, embedding), self._metric) if held else None
        )
        data = ScaledExamples(examples, scaling, embedding)
        self._train(data, validation, dropout, device, is_new, partial)
        self._fold()

    def _check_lbfgs(self, validation_set: tuple[Any, Any, Any]) -> None:
        values = {name: getattr(self, name, 0) for name in NOT_FOR_LBFGS}
        used = [name for name, value in values.items() if np.any(resolve(value, 0))]
        used += ["n_snapshots"] * (self.n_snapshots > 1)
        used += ["X_val"] * (validation_set[0] is not None)
        if used:
            raise ValueError(f"solver='lbfgs' cannot use {', '.join(used)}. Choose another solver.")

    def _train(
        self,
        data: ScaledExamples,
        validation: Validation | None,
        dropout: list[float],
        device: torch.device,
        is_new: bool,
        partial: bool,
    ) -> None:
        n_rows = len(data.rows)
        # With the epochs in the seed, a continued run does not repeat earlier shuffles and noise.
        rng = np.random.default_rng([self._seed, len(self.loss_curve_), 1])
        output_layer = OUTPUT_LAYERS[self.out_activation_](
            data.mean_target(self.n_outputs_), device
        )
        if is_new:
            bias = _initial_bias(output_layer, n_rows, partial)
            shape = self._layer_sizes(), self.n_networks_, data.embedding
            self._store(
                initial_layers(*shape, bias, self.batch_norm, rng, glorot=self._is_small_and_open)
            )
        network = Perceptron(self._layers(), self._activation_layer(), data.embedding).to(device)

        if self.solver == "lbfgs":
            recipe = self._recipe(epochs=int(resolve(self.max_iter, OPEN_ENDED_EPOCHS)))
            l2 = self.alpha / planning.penalty_divisor(self, data.weight.sum())
            outcome = Outcome(minimize_lbfgs(network, output_layer, data, l2, recipe, self.max_fun))
            self.input_noise_, self.weight_decay_, self._solver_memory = 0.0, 0.0, {}
        else:
            noise = Noise(dropout, self.weight_dropout, rng, device)
            outcome = self._train_on_batches(
                network, output_layer, noise, data, validation, rng, partial
            )
        self._store(network.layers())
        if self._n_bins > 1 and not partial:
            self._learn_gaps(data, output_layer, rng)
        self.t_ += len(outcome.losses) * n_rows
        self._extend_curves(outcome, validation)

    def _train_on_batches(
        self,
        network: Perceptron,
        output_layer: OutputLayer,
        noise: Noise,
        data: ScaledExamples,
        validation: Validation | None,
        rng: np.random.Generator,
        partial: bool,
    ) -> Outcome:
        """Train on mini-batches, and keep what a later call needs to continue."""
        n_rows, is_new, device = len(data.rows), not self.loss_curve_, network.columns.device
        batch_size = planning.plan_batch_size(self, n_rows, partial)
        recipe, usual_epochs = planning.plan_run(self, n_rows, batch_size, partial)
        planned = recipe.is_planned
        if (
            planned
            and self.solver in ("adam", "adamw")
            and self.n_features_in_ <= MAX_FACTORED_COLUMNS
        ):
            network.learn_factors()

        regularization = planning.plan_regularization(
            self, recipe, batch_size, data.weight, usual_epochs
        )
        # A network that has been trained before may have seen any fold.
        can_measure = is_new and n_rows >= MIN_ROWS and recipe.epochs >= planning.MIN_EPOCHS
        if regularization.is_adaptive and planned and can_measure:
            strata = self._strata(data.target)
            data.withheld = withheld_shares(data.examples, strata, self.n_networks_, rng)
        withheld_share = np.average(data.withheld.mean(axis=1), weights=data.weight)
        loss = PerceptronLoss(network, output_layer, noise, regularization, 1 - withheld_share)
        is_fused = can_fuse(loss, recipe, batch_size) and not stays_sparse(data.X)
        generator = make_generator(rng, device)
        batches = data.batches(batch_size, generator, shuffle=self.shuffle, as_arrays=is_fused)
        with one_thread():
            null_loss = data.null_loss(output_layer)
            penalty = loss.add_penalties(torch.zeros(()), network.weights().coefs).item()
        initial_loss = null_loss + penalty / self.n_networks_
        regularization.start(
            recipe.epochs * len(batches), null_loss, has_folds=0 < withheld_share < 0.9
        )

        # A planned run starts its optimiser anew, as it does its schedule.
        state = None if planned else self._solver_memory.get(self.solver)
        optimizer = perceptron_optimizer(network, recipe, batch_size, state)
        fused = FusedStep(loss, optimizer, batch_size) if is_fused else None
        outcome = minimize(loss, batches, optimizer, recipe, validation, fused)
        # partial_fit's first loss is that of an untrained network, which is no divergence.
        if is_new and not partial:
            refuse_blow_up(outcome, recipe, initial_loss)

        self._strength = regularization.strength
        self.input_noise_ = regularization.input_noise()
        self.weight_decay_ = regularization.weight_decay()
        # The optimiser's state is twice the size of the weights: keep it only if it will be used.
        will_resume = partial or (self.warm_start and not planned)
        self._solver_memory = {self.solver: dump_optimizer(optimizer)} if will_resume else {}
        if (
            self.learning_rate == "auto"
            and recipe.epochs < usual_epochs
            and not outcome.stopped_early
        ):
            message = f"{recipe.label} needs about {usual_epochs} epochs here. Raise max_iter."
            warn(message, ConvergenceWarning)
        elif not partial:
            warn_if_unfinished(outcome, recipe, chosen_length=self.max_iter != "auto")
        return outcome

    def _check_rows(
        self, X: Any, y: Any, sample_weight: Any, *, reset: bool, streaming: bool = False
    ) -> tuple[Any, Array, Floats]:
        X, y = self._read_table(
            X,
            y,
            sample_weight=sample_weight,
            streaming=streaming,
            accept_sparse="csr",
            dtype="numeric",
            multi_output=True,
            reset=reset,
        )
        return X, y.toarray() if sparse.issparse(y) else y, check_weights(sample_weight, X)

    def _requested_structure(self) -> dict[str, Any]:
        """Return the parameters that cannot change once a network has been trained."""
        sizes = self.hidden_layer_sizes
        return {
            "hidden_layer_sizes": sizes if isinstance(sizes, str) else hidden_sizes(sizes),
            "n_networks": self.n_networks,
            "n_bins": self.n_bins,
            "activation": self.activation,
            "negative_slope": self.negative_slope,
            "batch_norm": bool(self.batch_norm),
            "scale_inputs": bool(self.scale_inputs),
        }

    def _reset(self, structure: dict[str, Any], partial: bool, X: Any, weight: Floats) -> None:
        """Forget any earlier training, and choose the networks' architecture."""
        self._is_small_and_open = planning.is_small_and_open_ended(self, X, weight, partial)
        architecture = planning.plan_architecture(self, structure["hidden_layer_sizes"], partial)
        self._hidden_sizes, self.n_networks_, self._n_bins, self._activation = architecture
        self._structure, self._slope = structure, float(self.negative_slope)
        self._is_linear, self._folded = False, {}
        self._seed = draw_seed(make_rng(self.random_state))
        self._solver_memory = {}
        self._strength = DEFAULT_STRENGTH
        self._pool: Pool | None = None
        self.input_scaling_: dict[str, Floats] | None = None
        self.n_layers_ = len(self._hidden_sizes) + 2
        self.n_iter_ = self.t_ = 0
        self.loss_curve_: list[float] = []
        self.validation_loss_curve_: Any = None
        self.validation_scores_: Any = None

    def _check_structure(self, requested: dict[str, Any]) -> None:
        """Refuse a network that differs from the one being continued."""
        for name, value in self._structure.items():
            if requested[name] != value:
                raise ValueError(
                    f"Training cannot continue with {name}={requested[name]!r}: the network was "
                    f"fitted with {value!r}. Call fit with warm_start=False to start again."
                )

    def _check_size(self, embedding: Embedding) -> None:
        n, (_, *sizes) = self.n_networks_, self._layer_sizes()
        # The layers between the first and the last are stored with the zeros between their blocks.
        widths = [len(embedding.columns), *(n * size for size in sizes[:-1]), sizes[-1]]
        n_weights = sum(n_in * n_out for n_in, n_out in pairwise(widths))
        n_weights += n * TABLE_WIDTH * int(embedding.table_sizes.sum())
        refuse_oversized_network(
            n_weights,
            "Use smaller hidden_layer_sizes, n_networks, n_bins or n_snapshots, or fewer columns.",
            other_bytes=n_weights * BYTES_PER_SNAPSHOT * (int(self.n_snapshots) - 1),
        )

    def _layer_sizes(self) -> list[int]:
        return [self.n_features_in_, *self._hidden_sizes, self.n_outputs_]

    def _is_number(self) -> Mask:
        return has_order(self._features, self.n_features_in_)

    def _split(
        self, X: Any, y: Array, weight: Floats, validation_set: tuple[Any, Any, Any]
    ) -> tuple[Examples, Examples | None]:
        """Return the distinct rows to train on, and any to validate on."""

        def encode(X: Any, y: Array, weight: Floats) -> Examples:
            return merge_copies(X, self._encode_target(y, weight), weight)

        examples = encode(X, y, weight)
        if self.solver == "lbfgs":  # As in scikit-learn, it does not stop early.
            return examples, None
        return split_validation(
            self,
            examples,
            validation_set,
            lambda *given: encode(*self._check_rows(*given, reset=False)),
            # Not the training generator, so that a warm start holds out the same rows.
            make_rng(self._seed),
            self._strata(examples.target),
        )

    def _update_scaling(
        self, examples: Examples, is_new: bool, partial: bool, settling: bool
    ) -> Scaling | None:
        """Fit the inputs' scaling to the training rows, starting from any earlier one."""
        if not self.scale_inputs:
            return None
        X, rows, earlier = examples.X, examples.rows, self._scaling()
        if partial and not self._is_linear:
            scaling, self._pool = stream_scaling(X, rows, earlier, self._pool, self.t_, settling)
        else:
            scaling, self._pool = fit_scaling(X, rows, earlier), None
        is_like_sklearn = self._structure["hidden_layer_sizes"] != "auto" or self.solver == "lbfgs"
        is_plain = self.n_networks_ == self._n_bins == 1 and self._features is None
        if is_new and is_like_sklearn and is_plain and not partial:
            self._is_linear = units.can_be_linear(scaling, X, rows, self._float)
        if self._is_linear:
            is_fresh = np.ones(X.shape[1], bool) if earlier is None else earlier.gain == 0
            scaling = units.linearized(scaling, is_fresh)
        self.input_scaling_ = scaling._asdict()
        return scaling

    def _update_embedding(
        self, examples: Examples, scaling: Scaling | None, is_new: bool
    ) -> Embedding:
        """Fit the embedding, or give an earlier one an input for each new kind of gap."""
        X, rows = examples.X, examples.rows
        if is_new:
            if self.n_bins == "auto" and self._n_bins > 1:
                self._n_bins = planning.plan_bins(len(rows), int(self._is_number().sum()))
            embedding = fit_embedding(
                X, rows, scaling, self._n_levels, self._is_number(), self._n_bins
            )
            self._inputs = embedding._asdict()
        else:
            self._add_gaps(columns_with_gaps(X, rows))
        return self._embedding()

    def _add_gaps(self, columns: Indices) -> None:
        embedding = self._embedding().with_gaps(columns)
        if n_new := len(embedding.gap_columns) - len(self._embedding().gap_columns):
            self.embeddings_ = np.pad(self.embeddings_, [(0, n_new), (0, 0)])
            self._inputs, self._solver_memory = embedding._asdict(), {}

    def _learn_gaps(
        self, data: ScaledExamples, output_layer: OutputLayer, rng: np.random.Generator
    ) -> None:
        """Train an input for the gaps of each column that had none."""
        known = np.append(columns_with_gaps(data.X, data.rows), data.embedding.table_columns)
        columns = np.setdiff1d(np.flatnonzero(self._is_used), known)
        if len(columns) and not stays_sparse(data.X):
            weights = as_weights(self._layers(), self._activation_layer(), np.float32)
            gaps = learn_gaps(weights, output_layer.link(), data, columns, rng)
            self._add_gaps(columns)
            is_gap_of = self._embedding().gap_columns[:, None] == columns
            self.embeddings_[-len(is_gap_of) :] += is_gap_of @ gaps

    def _extend_curves(self, outcome: Outcome, validation: Validation | None) -> None:
        self.loss_curve_ = self.loss_curve_ + outcome.losses
        self.n_iter_, self.loss_ = len(outcome.losses), outcome.losses[-1]
        is_chosen_on_validation = self.early_stopping and validation is not None
        self.best_loss_ = None if is_chosen_on_validation else min(self.loss_curve_)
        if validation is None or outcome.best_epoch is None:
            self.validation_loss_curve_ = self.validation_scores_ = None
            self.best_validation_score_ = None
            return
        losses = [-score for score in outcome.scores]
        self.validation_loss_curve_ = (self.validation_loss_curve_ or []) + losses
        self.validation_scores_ = (self.validation_scores_ or []) + validation.metrics
        self.best_validation_score_ = validation.metrics[outcome.best_epoch]

    def _fold(self) -> None:
        """Bring the weights to the user's float type and, if one network's can be, units."""
        is_single = self.n_networks_ == 1
        if is_single and self._is_linear:
            scaling, means = Scaling(**self.input_scaling_ or {}), self._inputs["means"]
            self._set_layer(0, *units.fold_inputs(self.coefs_[0], self.intercepts_[0], scaling))
            raw = scaling.center + units.unit_sizes(scaling) * means[: self.n_features_in_]
            self._folded = {"scaling": self.input_scaling_, "means": means}
            self._inputs = self._inputs | {"means": np.append(raw, means[len(raw) :])}
            self.input_scaling_ = None
        if is_single and self.input_scaling_ is None and self._can_fold_target(self._float):
            self._fold_target()
        self.coefs_ = [coef.astype(self._float) for coef in self.coefs_]
        self.intercepts_ = [intercept.astype(self._float) for intercept in self.intercepts_]
        self.embeddings_ = self.embeddings_.astype(self._float)

    def _unfold(self) -> None:
        if "target" in self._folded:
            self._unfold_target()
        if "scaling" in self._folded:
            self.input_scaling_ = self._folded["scaling"]
            self._inputs = self._inputs | {"means": self._folded["means"]}
            scaling = Scaling(**self._folded["scaling"])
            self._set_layer(0, *units.unfold_inputs(self.coefs_[0], self.intercepts_[0], scaling))
        self._folded = {}

    def _set_layer(self, at: int, coef: Array, intercept: Array) -> None:
        self.coefs_, self.intercepts_ = list(self.coefs_), list(self.intercepts_)
        self.coefs_[at], self.intercepts_[at] = coef, intercept

    def _activation_layer(self) -> nn.Module:
        slope = [self._slope] * (self._activation == "leaky_relu")
        build: Any = ACTIVATIONS[self._activation]
        return self._cached("activation", lambda: build(*slope))

    def _scaling(self) -> Scaling | None:
        return None if self.input_scaling_ is None else Scaling(**self.input_scaling_)

    def _layers(self) -> Layers:
        return Layers(
            self.coefs_, self.intercepts_, self._norms, self.embeddings_, self.lookup_table_
        )

    def _store(self, layers: Layers) -> None:
        self.coefs_, self.intercepts_, self._norms, self.embeddings_, self.lookup_table_ = layers

    def _embedding(self) -> Embedding:
        return saved_embedding(self._inputs, self.n_features_in_)

    def _forward(self, X: ArrayLike, *, hidden: bool = False) -> tuple[Floats, str]:
        """Return the last layer's scores or the last hidden layer, and the type for outputs."""
        data: Any = X
        if not self._is_ready_to_use(X):
            data = self._read_query(X, accept_sparse="csr", dtype="numeric")
        # Not cached: coefs_ and intercepts_ are the model, and a user may assign to them.
        weights = as_weights(self._layers(), self._activation_layer(), np.float64, stack=False)
        scaling, embedding = self._scaling(), self._embedding()
        result = map_blocks(
            weights.hidden if hidden else weights.scores,
            data,
            width=max(cells_per_row(data, embedding), *map(len, self.intercepts_)),
            prepare=lambda block: network_input(block, scaling, embedding, np.float64),
        )
        return result, self._float if data.dtype == np.float32 else "float64"

    def _is_ready_to_use(self, X: Any) -> bool:
        """Tell whether X is one finite row of floats, for which the slow checks can be skipped."""
        state = vars(self)
        return (
            type(X) is np.ndarray
            and X.shape == (1, state.get("n_features_in_"))
            and X.dtype.char in "fd"
            and state.keys().isdisjoint(["feature_names_in_", "_schema_", "_time_units_"])
            and bool(np.isfinite(X).all())
        )

    def hidden_features(self, X: ArrayLike) -> Floats:
        """Return the activations of the last hidden layer, as features for another model.

        The networks' layers lie side by side. With no hidden layer, these are the inputs.
        """
        features, dtype = self._forward(X, hidden=True)
        return features.astype(dtype, copy=False)

    def to_torch(self) -> nn.Sequential:
        """Return a copy of the network as a differentiable float64 module in evaluation mode.

        Returns
        -------
        torch.nn.Sequential
            It takes dense rows in their own units, with a category as its label's code, a time in
            seconds and a gap as NaN. A regressor's gives one column of predictions per target. A
            classifier's gives probabilities, as one column for two classes, and ``module[:-1]``
            gives the logits.
        """
        check_is_fitted(self)
        module = sequential(
            self._scaling(), self._embedding(), self._layers(), self._activation_layer()
        )
        return module.extend(self._output_layers()).eval()

    def _output_layers(self) -> list[nn.Module]:
        return [OUTPUT_LAYERS[self.out_activation_].link()]

    def _shared_with_baseline(self) -> dict[str, Any]:
        """Return those of the user's settings that scikit-learn's perceptron takes too."""
        shared = {"random_state": self.random_state}
        if not isinstance(self.hidden_layer_sizes, str):
            shared["hidden_layer_sizes"] = self.hidden_layer_sizes
        activation = "logistic" if self.activation == "sigmoid" else self.activation
        if activation in ("identity", "logistic", "tanh"):
            shared["activation"] = activation
        return shared

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _dropout_rates(dropout: Any, n_layers: int) -> list[float]:
    """Return ``dropout`` as one checked rate per hidden layer."""
    rates = [dropout] * n_layers if isinstance(dropout, Real) else list(dropout)
    if len(rates) != n_layers or not all(RATE.is_satisfied_by(rate) for rate in rates):
        raise ValueError(
            f"dropout must be a rate in [0, 1), or one for each of the {n_layers} hidden layers; "
            f"got {dropout!r}."
        )
    return [float(rate) for rate in rates]


def _initial_bias(output_layer: OutputLayer, n_rows: int, partial: bool) -> Floats:
    """Return the best constant scores, or zeros if a stream's first batch nearly lacks a class."""
    bias, prior = output_layer.null_scores(), output_layer.prior
    rarest_count = np.minimum(prior, 1 - prior).min() * n_rows
    return np.zeros_like(bias) if partial and rarest_count < MIN_CLASS_ROWS else bias
