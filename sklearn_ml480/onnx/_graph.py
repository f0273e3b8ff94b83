"""Write an ONNX graph as array arithmetic, so that a converter reads like the method it exports."""

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import NodeProto, helper, numpy_helper

# From this opset on, every reduction takes its axes as an input. ReduceSum always does.
AXES_AS_INPUT = 18
# onnxruntime drops these operations if their constant is neutral once it is rounded to float32.
NEUTRAL = {"Add": 0.0, "Sub": 0.0, "Mul": 1.0, "Div": 1.0}


def element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Graph:
    """A list of nodes. ``new_name`` makes a name that is unique in the whole model."""

    def __init__(self, new_name: Callable[[str], str], opset: int) -> None:
        self.new_name, self.opset = new_name, opset
        self.nodes: list[NodeProto] = []

    def constant(self, value: Any) -> "Tensor":
        return self.op("Constant", value=numpy_helper.from_array(np.asarray(value)))

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> "Tensor":
        """Add a node with one output. An input that is not a ``Tensor`` becomes a constant."""
        return self.ops(kind, 1, *inputs, **attributes)[0]

    def ops(self, kind: str, n_outputs: int, *inputs: Any, **attributes: Any) -> list["Tensor"]:
        names = [(x if isinstance(x, Tensor) else self.constant(x)).name for x in inputs]
        outputs = [self.new_name(kind.lower()) for _ in range(n_outputs)]
        self.nodes.append(helper.make_node(kind, names, outputs, outputs[0], **attributes))
        return [Tensor(self, name) for name in outputs]

    def body(self, function: Callable[..., list["Tensor"]], inputs: list, outputs: list) -> Any:
        """Return the graph of a function, given the dtypes of its inputs and outputs."""
        inner = Graph(self.new_name, self.opset)
        arguments = [Tensor(inner, self.new_name("argument")) for _ in inputs]
        results = function(*arguments)

        def declared(tensors: list[Tensor], dtypes: list) -> list[Any]:
            return [
                helper.make_tensor_value_info(tensor.name, element_type(dtype), None)
                for tensor, dtype in zip(tensors, dtypes, strict=True)
            ]

        signature = declared(arguments, inputs), declared(results, outputs)
        return helper.make_graph(inner.nodes, self.new_name("body"), *signature)


def _binary(kind: str, reflected: bool = False) -> Callable[["Tensor", Any], "Tensor"]:
    def method(self: "Tensor", other: Any) -> "Tensor":
        if not reflected and _is_nearly(other, NEUTRAL.get(kind)):
            if kind in ("Add", "Sub"):
                return self.op("Sum", other if kind == "Add" else -other)
            return self.op(kind, 2 * other).op(kind, 0.5)
        return self.graph.op(kind, *((other, self) if reflected else (self, other)))

    return method


def _is_nearly(value: Any, neutral: float | None) -> bool:
    if neutral is None or isinstance(value, Tensor) or np.size(value) != 1:
        return False
    with np.errstate(over="ignore"):
        return bool(np.float32(value) == neutral and np.float64(value) != neutral)


class Tensor:
    """A value in a graph. ONNX converts no types, so write 1.0 beside floats and 1 beside ints."""

    __array_ufunc__ = None  # so that ``array * tensor`` comes here

    def __init__(self, graph: Graph, name: str) -> None:
        self.graph, self.name = graph, name

    __add__, __radd__ = _binary("Add"), _binary("Add", True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", True)
    __matmul__, __pow__, __and__ = _binary("MatMul"), _binary("Pow"), _binary("And")
    __lt__, __gt__, __ge__ = _binary("Less"), _binary("Greater"), _binary("GreaterOrEqual")
    maximum, minimum, equals = _binary("Max"), _binary("Min"), _binary("Equal")

    def __neg__(self) -> "Tensor":
        return self.op("Neg")

    def __abs__(self) -> "Tensor":
        return self.op("Abs")

    def __invert__(self) -> "Tensor":
        return self.op("Not")

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> "Tensor":
        return self.graph.op(kind, self, *inputs, **attributes)

    def where(self, if_true: Any, if_false: Any) -> "Tensor":
        return self.op("Where", if_true, if_false)

    def astype(self, dtype: Any) -> "Tensor":
        return self.op("Cast", to=element_type(dtype))

    def take(self, positions: Any, axis: int) -> "Tensor":
        return self.op("Gather", positions, axis=axis)

    def unsqueeze(self, axis: int) -> "Tensor":
        return self.op("Unsqueeze", [axis])

    def reduce(self, kind: str, axis: int, keepdims: bool = True) -> "Tensor":
        """Apply ``"Sum"``, ``"Max"``, ``"Min"`` or ``"SumSquare"`` along an axis."""
        if kind == "Sum" or self.graph.opset >= AXES_AS_INPUT:
            return self.op(f"Reduce{kind}", [axis], keepdims=int(keepdims))
        return self.op(f"Reduce{kind}", axes=[axis], keepdims=int(keepdims))

    def smallest(self, k: int) -> list["Tensor"]:
        """Return the k smallest values along the last axis, in order, and their positions."""
        return self.graph.ops("TopK", 2, self, [k], largest=0)

    def map_rows(self, function: Callable[["Tensor"], "Tensor"], width: int) -> "Tensor":
        """Turn one row at a time into ``width`` numbers, which bounds the memory that it takes.

        It may use no tensor but its argument: skl2onnx reorders nodes by their listed inputs.
        """
        floats = [np.float64]
        body = self.graph.body(lambda row: [function(row).op("Reshape", [width])], floats, floats)
        body.output[0].type.tensor_type.shape.dim.add(dim_value=width)
        return self.op("Scan", body=body, num_scan_inputs=1)


def concatenate(parts: list[Tensor], axis: int) -> Tensor:
    return parts[0].op("Concat", *parts[1:], axis=axis)
