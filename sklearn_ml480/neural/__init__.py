"""Neural networks for tables."""

from ._classifier import MLPClassifier
from ._cnn import CNNClassifier
from ._encoder_decoder import EncoderDecoder
from ._mdn import MixtureDensityNetwork
from ._regressor import MLPRegressor
from ._rnn import RNNClassifier, RNNRegressor
from ._sequence_model import SequenceModel

__all__ = [
    "CNNClassifier",
    "EncoderDecoder",
    "MLPClassifier",
    "MLPRegressor",
    "MixtureDensityNetwork",
    "RNNClassifier",
    "RNNRegressor",
    "SequenceModel",
]
