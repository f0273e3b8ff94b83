from ._assignment import c_transform as c_transform
from ._assignment import is_cyclically_monotone as is_cyclically_monotone
from ._assignment import monge_assignment as monge_assignment
from ._distance import wasserstein_distance as wasserstein_distance
from ._matching import stable_matching as stable_matching
from ._transport_map import TransportMap as TransportMap
