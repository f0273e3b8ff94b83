"""Cross-validate our estimators beside scikit-learn's."""

from ._compare import compare
from ._comparison import Comparison

__all__ = ["Comparison", "compare"]
