"""Export to ONNX. Importing this module registers our estimators with ``skl2onnx``."""

try:
    import skl2onnx  # noqa: F401
except ImportError as error:
    raise ImportError(
        'Export to ONNX needs skl2onnx. Install it, or the "onnx" extra of sklearn_ml480.'
    ) from error

from ._registry import register_converters

register_converters()
