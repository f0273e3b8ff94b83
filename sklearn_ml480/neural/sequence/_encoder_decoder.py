"""A network from a sequence or a vector to a sequence of tokens."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import Tags, check_consistent_length
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from ..._base.errors import refuse_oversized, warn
from ..._base.estimator import atomic_fit, public
from ..._base.seeds import Seed
from ..._base.sklearn_private import StrOptions
from ..._base.types import Array, Floats, Indices
from ..._data.validation import refuse_lazy
from ..._data.weights import check_weights
from ..._torch import Batches, tensor_like
from ..._torch.limits import limit_epochs
from ..._torch.options import AUTO, COUNT, hidden_sizes, resolve
from .._scaling import fit_scaling
from . import _tokens as tokens
from ._ragged import Ragged, blocks_by_length
from ._seq2seq import Seq2SeqNetwork, beam_search
from ._sources import check_alignment, guess_input_type, read_numbers, read_source_tokens
from ._training import (
    BYTES_PER_SCORE,
    MAX_BATCH_BYTES,
    AutoSettings,
    RecurrentNetwork,
    Samples,
    count_weights,
    refuse_oversized_run,
)

# Few samples get extra epochs, to reach two updates for each sample, within this range.
MIN_UPDATES = (60, 400)
# Those extra epochs end once a run has read this many time steps, with padding.
MAX_STEPS_READ = 16_000_000
# This many attention weights take about as long as one time step.
ATTENTION_PER_STEP = 150
ATTENTION_HINT = " Attention weighs every input step for every output; attention=False does not."


@public
class EncoderDecoder(RecurrentNetwork):
    r"""A recurrent encoder and decoder, from a sequence or a vector to a sequence of tokens.

    The encoder turns the input :math:`x` into states :math:`h_i` of length :math:`d`, and a summary
    :math:`c`. With :math:`E` the embeddings, the decoder's state :math:`s_t` attends to those:

    .. math::

        s_t &= \operatorname{cell}(s_{t-1}, [E y_{t-1}, c]) \\
        a_t &= \sum_i \operatorname{softmax}_i\big(s_t^\top W h_i / \sqrt{d}\big) \, h_i \\
        p(y_t \mid y_{<t}, x) &= \operatorname{softmax}(V \tanh(U [s_t, a_t]))

    Training maximises the log-likelihood with teacher forcing, and ``predict`` runs a beam search.
    The decoder ends its own output, so the lengths may differ; with ``aligned=True`` it gives one
    label per step instead.

    A string is a sequence of characters; a list or an integer array is one of tokens. Source
    tokens that the fit did not see are all read as one unknown token.

    Parameters
    ----------
    hidden_layer_sizes : array-like of int, default=(64,)
        The width of each layer, in the encoder and again in the decoder.
    cell : {"lstm", "gru", "rnn"}, default="lstm"
        The recurrent unit.
    bidirectional : bool, default=True
        Whether the encoder also reads a sequence backwards.
    attention : bool, default=True
        Whether each output step looks back over the encoder's states. Without it the decoder
        has only their last. It plays no part for vectors or with ``aligned=True``.
    aligned : bool, default=False
        Whether y has exactly one label for each step of X.
    input_type : {"auto", "tokens", "series", "vector"}, default="auto"
        Whether a sample is a token sequence, a numeric series as :class:`RNNClassifier` takes
        it, or a row of features. "auto" reads strings and integers as tokens, a table of floats
        or a numeric frame as vectors (as series if ``aligned``), and other floats as series.
    embedding_size : int, default=32
        The length of each token's learnt vector.
    beam_width : int, default=4
        How many prefixes the search keeps. 1 is greedy decoding.
    max_length : int or "auto", default="auto"
        The most tokens in an unaligned prediction. "auto" is twice the longest training target.
    dropout : float, default=0.1
        The share of units dropped between the encoder's layers and before the scores.
    solver, batch_size, learning_rate, learning_rate_init, weight_decay, momentum
        As in :class:`MLPClassifier`. "auto" is batches of 32 to 64 samples, and a peak rate
        (at most 0.02) and a decay that follow the length of the run.
    clip_norm : float or None, default=1.0
        A gradient longer than this is scaled down to it.
    max_iter : int or "auto", default="auto"
        The most epochs. "auto" is 10 under a planned schedule, more for few samples and fewer
        for very many, and 200 under the others. It warns if very long samples rule out the extra
        ones.
    tol, early_stopping, validation_fraction, n_iter_no_change
        As in :class:`MLPClassifier`.
    callbacks, device, verbose, random_state
        As in :class:`MLPClassifier`.

    Attributes
    ----------
    input_type_ : str
        How X is read.
    source_vocabulary_ : list or None
        The sorted tokens of X that it was trained on, if X holds tokens.
    target_vocabulary_ : list
        Those of y.
    input_scaling_ : dict of ndarray or None
        For numeric input, as in :class:`RNNClassifier`.
    n_channels_, channel_names_, n_features_in_, feature_names_in_
        As in :class:`RNNClassifier`: the first two for series, and the others for a table.
    loss_curve_, loss_, validation_loss_curve_, n_iter_
        As in :class:`SequenceModel`, in nats per target token.

    See Also
    --------
    SequenceModel : Models token sequences that have no input.
    RNNClassifier : Gives one class to a whole series.

    References
    ----------
    - Luong, Pham and Manning (2015), *Effective Approaches to Attention-based Neural Machine
      Translation*, arXiv:1508.04025. The attention here is their global kind.

    Examples
    --------
    >>> from sklearn_ml480 import EncoderDecoder
    >>> model = EncoderDecoder((32,), random_state=0).fit(["1", "2", "12"], ["I", "II", "XII"])
    >>> model.predict(["12", "2"]).tolist()
    ['XII', 'II']
    """

    _parameter_constraints: dict[str, list[Any]] = {
        **RecurrentNetwork._parameter_constraints,
        "bidirectional": ["boolean"],
        "attention": ["boolean"],
        "aligned": ["boolean"],
        "input_type": [StrOptions({"auto", "tokens", "series", "vector"})],
        "embedding_size": [COUNT],
        "beam_width": [COUNT],
        "max_length": [AUTO, COUNT],
    }
    _auto = AutoSettings(epochs=10, batch_sizes=(32, 64), total_decay=1.0)
    _module_class = Seq2SeqNetwork
    source_vocabulary_: list[Any] | None
    target_vocabulary_: list[Any]

    def __init__(
        self,
        hidden_layer_sizes: Sequence[int] | int = (64,),
        *,
        cell: str = "lstm",
        bidirectional: bool = True,
        attention: bool = True,
        aligned: bool = False,
        input_type: str = "auto",
        embedding_size: int = 32,
        beam_width: int = 4,
        max_length: int | str = "auto",
        dropout: float = 0.1,
        solver: str = "adamw",
        batch_size: int | str = "auto",
        learning_rate: str = "one_cycle",
        learning_rate_init: float | str = "auto",
        weight_decay: float | str = "auto",
        momentum: float = 0.9,
        clip_norm: float | None = 1.0,
        max_iter: int | str = "auto",
        tol: float = 1e-4,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
        callbacks: list[Any] | None = None,
        device: str = "cpu",
        verbose: bool | int = False,
        random_state: Seed = None,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.cell = cell
        self.bidirectional = bidirectional
        self.attention = attention
        self.aligned = aligned
        self.input_type = input_type
        self.embedding_size = embedding_size
        self.beam_width = beam_width
        self.max_length = max_length
        self.dropout = dropout
        self.solver = solver
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.learning_rate_init = learning_rate_init
        self.weight_decay = weight_decay
        self.momentum = momentum
        self.clip_norm = clip_norm
        self.max_iter = max_iter
        self.tol = tol
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.callbacks = callbacks
        self.device = device
        self.verbose = verbose
        self.random_state = random_state

    @atomic_fit
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: ArrayLike | None = None,
    ) -> Self:
        """Train the network.

        Parameters
        ----------
        X : list of sequences or array-like
            One token sequence, numeric series or vector per sample. None may be empty.
        y : list of sequences or array-like
            One string, or list or array of hashable tokens, per sample.
        sample_weight : array-like of shape (n_samples,), default=None
            Frequencies: weight 2 is the sample twice.
        X_val, y_val, sample_weight_val : default=None
            A validation set, scored after each epoch. ``early_stopping`` then holds out nothing.

        Returns
        -------
        EncoderDecoder
            This estimator.
        """
        rng, generator = self._generators()
        refuse_lazy(self, X)
        self._aligned, self.input_type_ = bool(self.aligned), self.input_type
        if self.input_type == "auto":
            self.input_type_ = guess_input_type(X, self._aligned)
        elif self.input_type == "vector" and self._aligned:
            raise ValueError("aligned=True needs sequences, which input_type='vector' rules out.")
        pairs = self._pairs(X, y, sample_weight, reset=True)
        longest = int(pairs.target.lengths[pairs.weight > 0].max()) - 2
        self._beam_width = int(self.beam_width)
        self._max_length = int(resolve(self.max_length, 2 * longest))
        given = X_val, y_val, sample_weight_val
        fitted, held = self._split_validation(pairs, given, self._pairs, rng)
        self.target_vocabulary_ = tokens.drop_unused(self.target_vocabulary_, fitted.target)
        if self.source_vocabulary_ is not None:
            self.source_vocabulary_ = tokens.drop_unused(self.source_vocabulary_, fitted.source)
        self._fit_network(fitted, held, generator)
        return self

    def predict(self, X: Any) -> NDArray[np.object_]:
        """Return the most probable output found for each sample: strings if y was, else lists."""
        check_is_fitted(self)
        found = self._decode(self._source(X))
        outputs = (tokens.decode(codes, self.target_vocabulary_, self._as_text) for codes in found)
        return np.fromiter(outputs, object)

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """Return the share of outputs that are exactly right; if aligned, the share of labels."""
        check_is_fitted(self)
        source, target, weight = self._pairs(X, y, sample_weight)
        outputs = zip(self._decode(source), target, strict=True)
        if self._aligned:
            right = [(found == wanted[1:]).sum() for found, wanted in outputs]
            return float(weight @ right / (weight @ source.lengths))
        exact = [np.array_equal(found, wanted[1:-1]) for found, wanted in outputs]
        return float(np.average(exact, weights=weight))

    def log_likelihood(self, X: Any, y: Any) -> Floats:
        """Return the log-probability of each output given its source."""
        check_is_fitted(self)
        return self._log_likelihoods(self._module(), self._pairs(X, y))

    def attention_weights(self, X: Any, y: Any) -> list[Floats]:
        """Return, for each sample, how much each token of y attends to each step of X."""
        check_is_fitted(self)
        if not self._structure["attention"]:
            raise ValueError("Only a fit with attention=True on unaligned sequences has attention.")
        network, pairs, maps = self._module(), self._pairs(X, y), {}
        for rows, (source, lengths, target, n_scored) in self._blocks(network, pairs):
            attention = network.decode(network.encode(source, lengths), target[:, :-1])[2]
            for row, weights, n_in, n_out in zip(rows, attention, lengths, n_scored, strict=True):
                maps[row] = weights[: n_out - 1, :n_in].numpy().copy()
        return [maps[row] for row in range(len(maps))]

    def _source(self, X: Any, weight: Floats | None = None) -> Ragged:
        """Return X as codes or as steps of numbers. Given weights, learn how to read it."""
        refuse_lazy(self, X)
        if self.input_type_ != "tokens":
            return read_numbers(self, X, self.input_type_, reset=weight is not None)
        sequences = read_source_tokens(self, X, reset=weight is not None)
        if weight is not None:
            check_consistent_length(sequences, weight)
            self.source_vocabulary_ = tokens.learn_vocabulary(sequences, weight, "X")
        assert self.source_vocabulary_ is not None
        codes = tokens.encode(sequences, self.source_vocabulary_, framed=False)
        if weight is None:
            tokens.warn_if_mostly_unknown(codes, "X")
        return codes

    def _pairs(self, X: Any, y: Any, sample_weight: Any = None, *, reset: bool = False) -> Samples:
        """Return the encoded samples. ``reset`` learns the vocabularies first.

        A target starts with the boundary, which is not predicted.
        """
        refuse_lazy(self, y)
        outputs = tokens.read_tokens(y, "y")
        weight = check_weights(sample_weight, np.empty(len(outputs)))
        if reset:
            self.source_vocabulary_ = None
            self.target_vocabulary_ = tokens.learn_vocabulary(outputs, weight, "y")
            self._as_text = tokens.are_texts(outputs)
        source = self._source(X, weight if reset else None)
        check_consistent_length(source.lengths, weight)
        target = tokens.encode(outputs, self.target_vocabulary_, framed=True)
        if not reset:
            tokens.warn_if_mostly_unknown(target, "y")
        if self._aligned:
            check_alignment(source.lengths, target.lengths - 2)
            target = target.without_last()
        return Samples(source, target, weight)

    def _fit_network(
        self, fitted: Samples, held: Samples | None, generator: torch.Generator
    ) -> None:
        source, target, weight = fitted
        batch_size = resolve(self.batch_size, np.clip(len(weight) // 128, *self._auto.batch_sizes))
        self._choose_structure(fitted, int(min(batch_size, len(weight))))
        self.input_scaling_, rare = None, None
        if self.input_type_ == "tokens":
            rare = tokens.RareTokenDropout(source, weight, generator)
        else:
            self.input_scaling_ = fit_scaling(source.values, source.positions())._asdict()
        network = Seq2SeqNetwork(generator, dropout=self.dropout, **self._structure)
        mean_length = float(np.average(target.lengths - 1, weights=weight))

        def loss(x: Tensor, lengths: Tensor, y: Tensor, n_scored: Tensor, share: Tensor) -> Tensor:
            log_proba = network(x if rare is None else rare.hide(x), lengths, y, n_scored)
            return -(log_proba * share).mean() / mean_length

        def score() -> float:
            assert held is not None
            total = held.weight @ self._log_likelihoods(network, held)
            return float(total / (held.weight @ (held.target.lengths - 1)))

        batches = Batches(lambda rows: self._arrays(fitted, rows), weight, batch_size, generator)
        recipe = self._make_recipe(len(batches), np.clip(2 * len(weight), *MIN_UPDATES))
        n_in, n_out = int(source.lengths.max()), int(target.lengths.max())
        n_steps = n_in + n_out + self._structure["attention"] * n_in * n_out // ATTENTION_PER_STEP
        max_epochs = max(self._auto.epochs, MAX_STEPS_READ // (len(weight) * n_steps))
        recipe = limit_epochs(recipe, self.max_iter, max_epochs, generator.device)
        null_loss = math.log(self._structure["n_codes"])
        self._train(network, batches, recipe, loss, held and score, null_loss)

    def _choose_structure(self, pairs: Samples, batch_size: int) -> None:
        widths = hidden_sizes(self.hidden_layer_sizes, allow_empty=False)
        known = self.source_vocabulary_
        n_inputs = (
            pairs.source.values.shape[1] if known is None else tokens.FIRST_TOKEN + len(known)
        )
        n_codes = tokens.FIRST_TOKEN + len(self.target_vocabulary_)
        attends = bool(self.attention) and not self._aligned and self.input_type_ != "vector"
        n_in, n_out = int(pairs.source.lengths.max()), int(pairs.target.lengths.max())
        size, n_directions = int(self.embedding_size), 1 + bool(self.bidirectional)
        n_read = n_inputs if known is None else size
        refuse_oversized_run(
            count_weights(self.cell, [n_read, *widths], n_directions)
            + count_weights(self.cell, [size + n_directions * widths[-1], *widths])
            + (n_inputs + n_codes) * size
            + n_codes * widths[-1],
            n_unit_steps=batch_size * (n_directions * n_in + n_out) * sum(widths),
            n_scores=batch_size * (n_in * n_read + n_out * (n_codes + attends * n_in)),
            hint=ATTENTION_HINT if attends else "",
        )
        per_beam = 4 * (attends * n_in + n_codes + self._max_length)
        refuse_oversized(
            "The beam search of one sample",
            8 * self._beam_width * per_beam,
            MAX_BATCH_BYTES,
            "Use a smaller beam_width or max_length.",
        )
        self._structure = {
            "input_type": self.input_type_,
            "n_inputs": n_inputs,
            "n_codes": n_codes,
            "embedding_size": size,
            "widths": widths,
            "cell": self.cell,
            "bidirectional": bool(self.bidirectional),
            "attention": attends,
            "aligned": self._aligned,
        }

    def _arrays(self, pairs: Samples, rows: Indices) -> list[Array]:
        target = pairs.target.take(rows)
        return [*self._inputs(pairs.source.take(rows)), target.padded(), target.lengths - 1]

    def _blocks(
        self, network: Seq2SeqNetwork, pairs: Samples
    ) -> Iterator[tuple[Indices, list[Tensor]]]:
        if self._structure["attention"]:
            refuse_oversized(
                "The attention of the longest sample",
                BYTES_PER_SCORE * int((pairs.source.lengths * pairs.target.lengths).max()),
                MAX_BATCH_BYTES,
                f"Use shorter sequences.{ATTENTION_HINT}",
            )
        lengths = np.maximum(pairs.source.lengths, pairs.target.lengths)
        for rows in blocks_by_length(lengths, max(network.cells_per_step, int(lengths.max()))):
            yield rows, [tensor_like(x, network.head.weight) for x in self._arrays(pairs, rows)]

    def _log_likelihoods(self, network: Seq2SeqNetwork, pairs: Samples) -> Floats:
        totals = np.empty(len(pairs.weight))
        for rows, block in self._blocks(network, pairs):
            totals[rows] = network(*block).cpu().numpy()
        return totals

    def _decode(self, source: Ragged) -> list[NDArray[np.int64]]:
        """Return each source's best codes, without a boundary."""
        network, width, max_length = self._module(), self._beam_width, self._max_length
        found: dict[int, NDArray[np.int64]] = {}
        for rows in blocks_by_length(source.lengths, width * network.cells_per_step):
            encoded = network.encode(*self._input_tensors(source.take(rows), network))
            best = beam_search(network, encoded, width, max_length).numpy()
            found.update(zip(rows, map(tokens.before_boundary, best), strict=True))
        outputs = [found[row] for row in range(len(source))]
        if not self._aligned and (n_cut := sum(len(codes) > max_length for codes in outputs)):
            warn(
                f"{n_cut} output(s) had not ended after max_length={max_length} tokens, and were "
                "cut there. Fit again with a larger max_length or max_iter.",
            )
            outputs = [codes[:max_length] for codes in outputs]
        return outputs

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.string = True
        tags.target_tags.required = True
        return tags
