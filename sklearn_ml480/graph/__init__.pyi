from ._graph_classifier import GraphClassifier as GraphClassifier
from ._graph_flow import GraphFlow as GraphFlow
from ._graph_rnn import GraphRNN as GraphRNN
from ._node_classifier import GraphNodeClassifier as GraphNodeClassifier
from ._robustness import edge_robustness_curve as edge_robustness_curve
from ._weisfeiler_lehman import WeisfeilerLehman as WeisfeilerLehman
