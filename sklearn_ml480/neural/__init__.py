"""Neural networks for tables, images and sequences."""

from ._cnn import CNNClassifier
from ._encoder_decoder import EncoderDecoder
from ._mdn import MixtureDensityNetwork
from ._mlp_classifier import MLPClassifier
from ._mlp_regressor import MLPRegressor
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
