"""Products of the small float32 matrices that a step of a perceptron multiplies.

BLAS first copies both factors into a layout of its own, which at these sizes is not repaid.
Here a tile of the result stays in registers, and the factors are read where they lie.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from ..._base.types import Array
from ..jit import kernel
from .cpu import intrinsic
from .products import LANES, TILE_ROWS
from .vectors import broadcast, load_vector, multiply_add

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


def _masked(builder: Any, operation: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    name = f"llvm.masked.{operation}.v{LANES}f32.p0"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _tile_of(n_vectors: int) -> Any:
    """Return the intrinsic that writes ``TILE_ROWS`` rows and so many vectors of ``multiply``.

    Rows past the last repeat it, and a tile of one vector stops at the last column.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        a, b, bias, out = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args[:4], arguments, strict=False)
        )
        row_stride, inner_stride, top, left = arguments[4:]
        n_rows, n_columns = cgutils.unpack_tuple(builder, out.shape)
        lanes = ir.VectorType(_INT32, LANES)
        n_left = broadcast(builder, builder.trunc(builder.sub(n_columns, left), _INT32), lanes)
        mask = builder.icmp_signed("<", lanes(list(range(LANES))), n_left)

        def addresses(array: Any, row: Any) -> list[Any]:
            start = builder.gep(array.data, [builder.add(builder.mul(row, n_columns), left)])
            return [builder.gep(start, [_INT64(i * LANES)]) for i in range(n_vectors)]

        def load(at: Any) -> Any:
            if n_vectors > 1:
                return load_vector(builder, at, _VECTOR)
            return _masked(builder, "load", _VECTOR, at, _INT32(4), mask, _VECTOR(None))

        last = builder.sub(n_rows, _INT64(1))
        rows = [builder.add(top, _INT64(r)) for r in range(TILE_ROWS)]
        rows = [builder.select(builder.icmp_signed("<", row, last), row, last) for row in rows]
        starts = [builder.gep(a.data, [builder.mul(row, row_stride)]) for row in rows]
        first = list(map(load, addresses(bias, _INT64(0))))
        totals = [[cgutils.alloca_once_value(builder, vector) for vector in first] for _ in rows]

        with cgutils.for_range(builder, builder.extract_value(b.shape, 0)) as inner:
            vectors = list(map(load, addresses(b, inner.index)))
            offset = builder.mul(inner.index, inner_stride)
            for start, row_totals in zip(starts, totals, strict=True):
                value = broadcast(builder, builder.load(builder.gep(start, [offset])), _VECTOR)
                for total, vector in zip(row_totals, vectors, strict=True):
                    builder.store(multiply_add(builder, value, vector, builder.load(total)), total)

        for row, row_totals in zip(rows, totals, strict=True):
            for at, total in zip(addresses(out, row), map(builder.load, row_totals), strict=True):
                if n_vectors > 1:
                    builder.store(total, builder.bitcast(at, _VECTOR.as_pointer()), align=4)
                else:
                    _masked(builder, "store", ir.VoidType(), total, at, _INT32(4), mask)

    @intrinsic
    def tile(
        _: Any, a: Any, b: Any, bias: Any, out: Any, down: Any, along: Any, top: Any, left: Any
    ) -> Any:
        if any(array.dtype != types.float32 or array.layout != "C" for array in (a, b, bias, out)):
            return None  # a typing error, since the code reads raw memory
        return types.void(a, b, bias, out, *[types.int64] * 4), generate

    return tile


_one_vector, _two_vectors, _three_vectors = map(_tile_of, (1, 2, 3))


@kernel()
def multiply(a: Array, b: Array, bias: Array, out: Array, transposed: bool) -> None:
    """Write ``(a.T if transposed else a) @ b + bias[: b.shape[1]]``. All are C-ordered float32."""
    n_rows, n_columns = out.shape
    down, along = (1, a.shape[1]) if transposed else (a.shape[1], 1)
    left = 0
    while left < n_columns:
        n_vectors = min(3, (n_columns - left) // LANES)
        for top in range(0, n_rows, TILE_ROWS):
            if n_vectors == 3:
                _three_vectors(a, b, bias, out, down, along, top, left)
            elif n_vectors == 2:
                _two_vectors(a, b, bias, out, down, along, top, left)
            else:
                _one_vector(a, b, bias, out, down, along, top, left)
        left += max(n_vectors, 1) * LANES
