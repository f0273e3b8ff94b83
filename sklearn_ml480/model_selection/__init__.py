"""Cross-validate our estimators beside scikit-learn's, and see where their error comes from."""

from ._bias_variance import bias_variance_decomposition
from ._compare import compare
from ._comparison import Comparison

__all__ = ["Comparison", "bias_variance_decomposition", "compare"]
