"""The innermost loop of the tiled search, written as LLVM vector code.

A tile of products stays in registers from its first multiply-add to its comparison with the
queries' limits. BLAS would write it to memory first, which in few columns takes longer than the
arithmetic. In NumPy, ``screen_tile`` is::

    tile = slice(first, first + TILE_ROWS)
    passes = offsets[tile, None] - rows[tile] @ panel <= limits
    if passes.any():
        hits[:] = passes @ 2 ** np.arange(PANEL)
    return passes.any()

The rows and the panel are float32, or else *packed* as int32: a row's first entry holds the bits of
a float32 step, and each other holds two int16 multiples of that step.
"""

from functools import partial, reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from .cpu import FEATURES, intrinsic
from .vectors import broadcast, comparison_bits, load_vector, minimum, multiply_add, shuffle

# Sized to fill the register file: 32 vectors with AVX-512, and at least 16 elsewhere.
LANES, TILE_ROWS = (16, 8) if "+avx512f" in FEATURES else (8, 4) if "+avx" in FEATURES else (4, 4)
# A panel is the queries that are screened together, one in each lane of this many vectors.
VECTORS = 3
PANEL = LANES * VECTORS
# Whether one instruction multiplies and adds pairs of int16, at twice the rate of float32.
PACKING_IS_FASTER = "+avx512vnni" in FEATURES

_INT64 = ir.IntType(64)
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_PAIRS = ir.VectorType(ir.IntType(32), LANES)


def _load_panel(builder: Any, pointer: Any, kind: Any = _VECTOR) -> list[Any]:
    """Read ``PANEL`` consecutive values, as ``VECTORS`` vectors."""
    starts = (builder.gep(pointer, [_INT64(i * LANES)]) for i in range(VECTORS))
    return [load_vector(builder, start, kind) for start in starts]


def _bits_within(builder: Any, values: list[Any], limits: list[Any]) -> Any:
    """Return an integer whose bit q says that value q of a panel is at most limit q."""
    bits = _INT64(0)
    for i, (value, limit) in enumerate(zip(values, limits, strict=True)):
        within = comparison_bits(builder, value, "<=", limit)
        bits = builder.or_(bits, builder.shl(within, _INT64(i * LANES)))
    return bits


def _subtract_product(builder: Any, a: Any, b: Any, total: Any) -> Any:
    return multiply_add(builder, builder.fneg(a), b, total)


def _add_pair_products(builder: Any, a: Any, b: Any, total: Any) -> Any:
    """Add to each int32 lane the two products of its int16 halves."""
    halves, wide = (ir.VectorType(ir.IntType(bits), 2 * LANES) for bits in (16, 32))
    products = builder.mul(*(builder.sext(builder.bitcast(x, halves), wide) for x in (a, b)))
    even, odd = (shuffle(builder, products, range(start, 2 * LANES, 2)) for start in (0, 1))
    return builder.add(total, builder.add(even, odd))


@intrinsic
def screen_tile(
    typing_context: Any, panel: Any, limits: Any, rows: Any, offsets: Any, first: Any, hits: Any
) -> Any:
    """Say whether ``offsets[r] - rows[r] @ panel[:, q] <= limits[q]`` anywhere in a tile.

    The tile is the ``TILE_ROWS`` rows from ``first`` against the ``PANEL`` columns of ``panel``.
    If so, bit q of ``hits[r - first]`` tells where. All arrays are C-ordered.
    """
    is_packed = rows.dtype == types.int32
    kind, accumulate = (_PAIRS, _add_pair_products) if is_packed else (_VECTOR, _subtract_product)
    stored = types.int32 if is_packed else types.float32
    expected = stored, types.float32, stored, types.float32, types.int64
    arrays = zip((panel, limits, rows, offsets, hits), expected, strict=True)
    if any(array.dtype != dtype or array.layout != "C" for array, dtype in arrays):
        return None  # a typing error, since the code below reads raw memory

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        panel, limits, rows, offsets, first, hits = (
            context.make_array(kind)(context, builder, value)
            if isinstance(kind, types.Array)
            else value
            for kind, value in zip(signature.args, arguments, strict=True)
        )
        index = first.type
        n_columns = builder.extract_value(rows.shape, 1)
        tile = [builder.add(first, index(r)) for r in range(TILE_ROWS)]
        starts = [builder.gep(rows.data, [builder.mul(row, n_columns)]) for row in tile]

        def entry(pointer: Any, at: Any, kind: Any) -> Any:
            return broadcast(builder, builder.load(builder.gep(pointer, [at])), kind)

        firsts = [kind(None) if is_packed else entry(offsets.data, row, kind) for row in tile]
        totals = [[cgutils.alloca_once_value(builder, x) for _ in range(VECTORS)] for x in firsts]
        with cgutils.for_range(builder, n_columns, start=index(int(is_packed))) as column:
            at = builder.gep(panel.data, [builder.mul(column.index, index(PANEL))])
            queries = _load_panel(builder, at, kind)
            for start, row_totals in zip(starts, totals, strict=True):
                value = entry(start, column.index, kind)
                for total, query in zip(row_totals, queries, strict=True):
                    builder.store(accumulate(builder, value, query, builder.load(total)), total)
        scores = [[builder.load(total) for total in row_totals] for row_totals in totals]
        if is_packed:
            query_steps = _load_panel(builder, panel.data)
            for row, start, row_scores in zip(tile, starts, scores, strict=True):
                step = builder.bitcast(entry(start, index(0), kind), _VECTOR)
                offset = entry(offsets.data, row, _VECTOR)
                for i, query_step in enumerate(query_steps):
                    product = builder.fmul(builder.sitofp(row_scores[i], _VECTOR), query_step)
                    row_scores[i] = _subtract_product(builder, step, product, offset)

        # Most tiles have no hit, so the least score of each query is compared first.
        least = [reduce(partial(minimum, builder), lane) for lane in zip(*scores, strict=True)]
        bounds = _load_panel(builder, limits.data)
        any_hit = builder.icmp_unsigned("!=", _bits_within(builder, least, bounds), _INT64(0))
        with builder.if_then(any_hit, likely=False):
            for r, row_scores in enumerate(scores):
                at = builder.gep(hits.data, [index(r)])
                builder.store(_bits_within(builder, row_scores, bounds), at)
        return any_hit

    return types.boolean(panel, limits, rows, offsets, types.intp, hits), generate
