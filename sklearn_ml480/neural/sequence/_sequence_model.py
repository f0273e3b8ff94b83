"""A probability model of token sequences."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import DensityMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ..._base.blocks import row_blocks
from ..._base.errors import refuse_oversized
from ..._base.estimator import atomic_fit, public
from ..._base.seeds import Seed, make_rng
from ..._base.sklearn_private import StrOptions, validate_parameter_constraints
from ..._base.types import Array, Floats
from ..._data.splits import hold_out
from ..._data.validation import refuse_lazy
from ..._data.weights import WeightedRows, canonical_rows, check_weights
from ..._torch import make_generator
from ..._torch.options import AUTO, COUNT, NON_NEGATIVE, hidden_sizes, resolve
from . import _tokens as tokens
from ._language_model import (
    LanguageModel,
    TeacherForcing,
    TruncatedBatches,
    draw,
    log_likelihoods,
    next_token_logits,
)
from ._ragged import Ragged
from ._training import (
    MAX_BATCH_BYTES,
    AutoSettings,
    RecurrentNetwork,
    count_weights,
    refuse_oversized_run,
)

# A small text gets extra epochs, to reach this many updates.
MIN_UPDATES = 100
# The default length of a sample, if the model has not learnt where sequences end.
OPEN_ENDED_LENGTH = 200


class Corpus(NamedTuple):
    """Weighted sequences of codes. Each starts with the boundary, which is not predicted."""

    codes: Ragged
    weight: Floats

    def take(self, rows: WeightedRows) -> "Corpus":
        return Corpus(self.codes.take(rows.rows), rows.weight)

    def distinct(self) -> "Corpus":
        return self.take(canonical_rows(self.codes.ranks()[:, None], None, self.weight))

    def mean_log_likelihood(self, network: LanguageModel) -> float:
        n_tokens = self.weight @ (self.codes.lengths - 1)
        if not n_tokens:
            raise ValueError("There is no token to score: every sequence is empty.")
        return float(self.weight @ log_likelihoods(network, self.codes) / n_tokens)


@public
class SequenceModel(DensityMixin, RecurrentNetwork):
    r"""A language model: it predicts each token of a sequence from those before it.

    With :math:`E` the tokens' embeddings and :math:`h_t` the state of the ``cell``, it maximises
    :math:`\sum_t \log p(x_t \mid x_{<t})`, where:

    .. math::

        h_t &= \operatorname{cell}(h_{t-1}, E x_{t-1}) \\
        p(x_t \mid x_{<t}) &= \operatorname{softmax}(W h_t + b)

    Training feeds each step the true previous token (teacher forcing), and back-propagates through
    at most ``window`` steps. ``sample`` feeds it the token that was drawn.

    A string is a sequence of characters; a list or an integer array is one of tokens. Tokens that
    the fit did not see are all read as one unknown token, which has a probability and is never
    drawn.

    Parameters
    ----------
    hidden_layer_sizes : array-like of int, default=(256,)
        The width of each layer, from the bottom of the stack.
    cell : {"lstm", "gru", "rnn"}, default="lstm"
        The recurrent unit, under ``feedback="hidden"``.
    feedback : {"hidden", "output"}, default="hidden"
        What passes from step to step: the hidden state, or only the last ``n_lags`` tokens. The
        second has no longer memory, and trains on all the steps in parallel.
    n_lags : int, default=8
        How many tokens ``feedback="output"`` feeds back.
    embedding_size : int, default=32
        The length of each token's learnt vector.
    window : int, default=64
        The most steps that a gradient flows back through. The state is carried further.
    learn_end : bool or "auto", default="auto"
        Whether a sequence's end is one more token, to be predicted, scored and drawn. Use False
        for pieces of a longer text. "auto" is True given two or more distinct sequences.
    dropout : float, default=0.1
        The share of units dropped after each recurrent layer.
    solver, batch_size, learning_rate, learning_rate_init, weight_decay, momentum
        As in :class:`MLPClassifier`. "auto" is batches of 8 to 32 windows, and a peak rate (at most
        0.02) and a decay that follow the length of the run.
    clip_norm : float or None, default=1.0
        A gradient longer than this is scaled down to it.
    max_iter : int or "auto", default="auto"
        The most epochs. "auto" is 8 under a planned schedule, more on little data and fewer on
        very much, and 200 under the others.
    tol, early_stopping, validation_fraction, n_iter_no_change
        As in :class:`MLPClassifier`. Whole sequences are held out, or the end of a single one.
    callbacks, device, verbose, random_state
        As in :class:`MLPClassifier`.

    Attributes
    ----------
    vocabulary_ : list
        The sorted tokens that it was trained on.
    learn_end_ : bool
        Whether sequences have an end.
    loss_curve_ : list of float
        The mean training loss of each epoch, in nats per token.
    loss_ : float
        The last of those.
    validation_loss_curve_ : list of float or None
        The validation loss after each epoch, if there were validation sequences.
    n_iter_ : int
        The epochs run.

    See Also
    --------
    EncoderDecoder : Models an output sequence given an input.

    References
    ----------
    - Graves (2013), *Generating Sequences With Recurrent Neural Networks*.
    - Hochreiter and Schmidhuber (1997), *Long Short-Term Memory*, Neural Computation.

    Examples
    --------
    >>> from sklearn_ml480 import SequenceModel
    >>> model = SequenceModel((32,), window=8, random_state=0).fit("to be or not " * 40)
    >>> model.sample(prompt="to be", max_length=13, temperature=0)
    ['to be or not to be']
    >>> model.score("or not to be") > model.score("ro ton ot eb")
    True
    """

    _parameter_constraints: dict[str, list[Any]] = {
        **RecurrentNetwork._parameter_constraints,
        "feedback": [StrOptions({"hidden", "output"})],
        "n_lags": [COUNT],
        "embedding_size": [COUNT],
        "window": [COUNT],
        "learn_end": [AUTO, "boolean"],
    }
    _auto = AutoSettings(epochs=8, batch_sizes=(8, 32), total_decay=1.4)
    _module_class = LanguageModel

    def __init__(
        self,
        hidden_layer_sizes: Sequence[int] | int = (256,),
        *,
        cell: str = "lstm",
        feedback: str = "hidden",
        n_lags: int = 8,
        embedding_size: int = 32,
        window: int = 64,
        learn_end: bool | str = "auto",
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
        self.feedback = feedback
        self.n_lags = n_lags
        self.embedding_size = embedding_size
        self.window = window
        self.learn_end = learn_end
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
        y: Any = None,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: Any = None,
        sample_weight_val: ArrayLike | None = None,
    ) -> Self:
        """Train the network.

        Parameters
        ----------
        X : str, array-like of int, or list of sequences
            One long sequence, or many. Each is a string, or a list or array of hashable tokens.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            Frequencies: weight 2 is the sequence twice.
        X_val, sample_weight_val : default=None
            A validation set, scored after each epoch. ``early_stopping`` then holds out nothing.

        Returns
        -------
        SequenceModel
            This estimator.
        """
        rng, generator = self._generators()
        sequences, weight = self._read(X, sample_weight, "X")
        self.vocabulary_ = tokens.learn_vocabulary(sequences, weight, "X")
        self._as_text = tokens.are_texts(sequences)
        codes = tokens.encode(sequences, self.vocabulary_, framed=True)
        codes, weight = Corpus(codes, weight).distinct()
        self.learn_end_ = bool(resolve(self.learn_end, len(codes) > 1))
        longest = int(codes.lengths.max())
        self._max_length = 2 * longest if self.learn_end_ else OPEN_ENDED_LENGTH
        codes = codes if self.learn_end_ else codes.without_last()
        rows = np.flatnonzero(codes.lengths > 1)
        fitted, held = Corpus(codes.take(rows), weight[rows]), None
        if X_val is not None:
            held = self._corpus(X_val, sample_weight_val, "X_val")
        elif sample_weight_val is not None:
            raise ValueError("sample_weight_val needs X_val.")
        elif self.early_stopping:
            fitted, held = self._split(fitted, rng)
            self.vocabulary_ = tokens.drop_unused(self.vocabulary_, fitted.codes)
        self._fit_network(fitted, held, rng, generator)
        return self

    def score_samples(self, X: Any) -> Floats:
        """Return the log-probability of each sequence, with its end if sequences have one."""
        codes = self._corpus(X).codes
        return log_likelihoods(self._module(), codes)

    def score(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """Return the mean log-probability of a token, in nats. The perplexity is exp(-score)."""
        return self._corpus(X, sample_weight).mean_log_likelihood(self._module())

    def predict_proba(self, X: Any) -> Floats:
        """Return the probability that each token of the vocabulary comes next after each sequence.

        It is conditional on the sequence going on with a known token, so each row sums to 1.
        """
        codes = self._prefixes(X)
        shape = len(codes), len(self.vocabulary_)
        refuse_oversized(
            "The probabilities", 8 * math.prod(shape), MAX_BATCH_BYTES, "Pass fewer sequences."
        )
        proba = np.empty(shape)
        for rows, logits in next_token_logits(self._module(), codes):
            proba[rows] = logits[:, tokens.FIRST_TOKEN :].softmax(1).numpy()
        return proba

    def predict(self, X: Any) -> NDArray[np.object_]:
        """Return the most probable next token of each sequence."""
        codes = self._prefixes(X)
        best = np.empty(len(codes), np.intp)
        for rows, logits in next_token_logits(self._module(), codes):
            best[rows] = logits[:, tokens.FIRST_TOKEN :].argmax(1).numpy()
        return np.fromiter(self.vocabulary_, object)[best]

    def sample(
        self,
        n_samples: int = 1,
        random_state: Seed = None,
        *,
        prompt: Any = "",
        max_length: int | None = None,
        temperature: float = 1.0,
    ) -> list[Any]:
        """Draw sequences a token at a time.

        Parameters
        ----------
        n_samples : int, default=1
            How many.
        random_state : int, RandomState instance or None, default=None
            Without it, each call gives fresh draws.
        prompt : str or list, default=""
            The tokens that every sequence starts with.
        max_length : int or None, default=None
            The most tokens to draw after those. None is about twice the longest training
            sequence, or 200 if sequences have no end.
        temperature : float, default=1.0
            The divisor of the log-probabilities. 0 always takes the most probable token.

        Returns
        -------
        list
            Strings if the model was fitted on strings, else lists of tokens.
        """
        check_is_fitted(self)
        validate_parameter_constraints(
            {"n_samples": [COUNT], "max_length": [COUNT, None], "temperature": [NON_NEGATIVE]},
            {"n_samples": n_samples, "max_length": max_length, "temperature": temperature},
            "SequenceModel.sample",
        )
        [start] = tokens.read_tokens([prompt], "prompt")
        if self._as_text and not isinstance(start, str):
            raise ValueError(f"prompt must be a string, as the sequences were; got {prompt!r:.60}.")
        start = start if self._as_text else list(start)
        codes = tokens.encode([start], self.vocabulary_, framed=True)
        tokens.warn_if_mostly_unknown(codes, "prompt")
        network, generator = self._module(), make_generator(make_rng(random_state))
        length, drawn = max_length or self._max_length, list[Any]()
        for rows in row_blocks(n_samples, network.cells_per_step):
            size = rows.stop - rows.start
            drawn.extend(draw(network, codes.values[:-1], size, length, temperature, generator))
        return [start + tokens.decode(row, self.vocabulary_, self._as_text) for row in drawn]

    def _read(self, X: Any, sample_weight: Any, name: str) -> tuple[list[Any], Array]:
        refuse_lazy(self, X)
        sequences = tokens.read_tokens(X, name, allow_single=True)
        return sequences, check_weights(sample_weight, np.empty(len(sequences)))

    def _corpus(self, X: Any, sample_weight: Any = None, name: str = "X") -> Corpus:
        check_is_fitted(self)
        sequences, weight = self._read(X, sample_weight, name)
        codes = tokens.encode(sequences, self.vocabulary_, framed=True)
        tokens.warn_if_mostly_unknown(codes, name)
        return Corpus(codes if self.learn_end_ else codes.without_last(), weight)

    def _prefixes(self, X: Any) -> Ragged:
        codes = self._corpus(X).codes
        return codes.without_last() if self.learn_end_ else codes

    def _split(self, corpus: Corpus, rng: np.random.Generator) -> tuple[Corpus, Corpus]:
        """Hold out whole sequences or, if there is only one, its end."""
        codes, weight = corpus
        if len(codes) > 1:
            rows = WeightedRows(np.arange(len(codes)), weight)
            fitted, held = hold_out(rows, self.validation_fraction, rng)
            return corpus.take(fitted), corpus.take(held)
        n_tokens = int(codes.lengths[0]) - 1
        if n_tokens < 2:
            raise ValueError(
                "early_stopping cannot spare the only token. Pass X_val, or early_stopping=False."
            )
        n_fitted = max(1, int((1 - self.validation_fraction) * n_tokens))
        head = Ragged(codes.values, [n_fitted + 1], codes.starts)
        tail = Ragged(codes.values, [n_tokens - n_fitted + 1], codes.starts + n_fitted)
        return Corpus(head, weight), Corpus(tail, weight)

    def _fit_network(
        self,
        fitted: Corpus,
        held: Corpus | None,
        rng: np.random.Generator,
        generator: torch.Generator,
    ) -> None:
        lengths = fitted.codes.lengths - 1
        window = int(min(self.window, lengths.max()))
        n_windows = int((-(-lengths // window)).sum())
        batch_size = resolve(self.batch_size, np.clip(n_windows // 64, *self._auto.batch_sizes))
        batch_size = int(min(batch_size, n_windows))
        self._choose_structure(batch_size * window)

        network = LanguageModel(generator, dropout=self.dropout, **self._structure)
        batches = TruncatedBatches(*fitted, window, batch_size, rng, generator.device)
        loss = TeacherForcing(network, tokens.RareTokenDropout(*fitted, generator))
        recipe = self._make_recipe(len(batches), MIN_UPDATES)
        score = None if held is None else lambda: held.mean_log_likelihood(network)
        null_loss = math.log(self._structure["n_codes"])
        self._train(network, batches, recipe, loss, score, null_loss)

    def _choose_structure(self, steps_per_batch: int) -> None:
        widths = hidden_sizes(self.hidden_layer_sizes, allow_empty=False)
        sizes = [int(self.embedding_size), *widths]
        n_codes = tokens.FIRST_TOKEN + len(self.vocabulary_)
        n_lags = int(self.n_lags) if self.feedback == "output" else None
        n_inputs = (n_lags or 1) * sizes[0]
        refuse_oversized_run(
            count_weights(self.cell, [n_inputs, *sizes[1:]]) + n_codes * (sizes[0] + sizes[-1]),
            n_unit_steps=steps_per_batch * sum(sizes),
            n_scores=steps_per_batch * (n_codes + n_inputs),
        )
        self._structure = {
            "n_codes": n_codes,
            "sizes": sizes,
            "cell": self.cell,
            "n_lags": n_lags,
            "has_end": self.learn_end_,
        }

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.string = True
        return tags
