from ._data_shapley import DataShapley as DataShapley
from ._display import ShapleyDisplay as ShapleyDisplay
from ._games import shapley_values as shapley_values
from ._gradients import input_jacobian as input_jacobian
from ._gradients import maximize_activation as maximize_activation
from ._influence import InfluenceExplainer as InfluenceExplainer
from ._neurons import neuron_shapley as neuron_shapley
from ._shapley import ShapleyExplainer as ShapleyExplainer
