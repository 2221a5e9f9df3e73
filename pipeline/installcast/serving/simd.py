"""Passes over all ads that are written as vector instructions, since numba does not find these by itself.

LLVM splits each vector into those that the processor has.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from installcast.serving.kernels import Indices
from installcast.solver.kernels import Singles, inner_kernel

MOST_ROWS = 10_000  # in one sum, so that what each loses in rounding cannot overflow it
BLOCK, MASK_BITS = 128, 64  # ads
_LINE, _AHEAD = 64, 256  # bytes that the processor fetches together, and how far ahead they are asked for

_SHORT, _INT = ir.IntType(16), ir.IntType(32)
_SHORTS, _INTS = (ir.VectorType(kind, BLOCK // 2) for kind in (_SHORT, _INT))


def padded(columns: int) -> int:
    return columns + -columns % BLOCK


def zero_rows(rows: int, columns: int) -> NDArray[np.int8]:
    """Padded to whole blocks, each of which starts a cache line."""
    size = rows * padded(columns)
    spare = np.zeros(size + _LINE, np.int8)
    return spare[-spare.ctypes.data % _LINE :][:size].reshape(rows, padded(columns))


@inner_kernel
def sum_rows(rows: NDArray[np.int8], chosen: Indices, weights: Singles, sums: NDArray[np.int16]) -> float:
    """`weights @ rows[chosen]` in fixed point, whose unit it gives. Each row may take 1.5 units off, or add 0.5."""
    total, whole = 1e-30, np.empty(len(chosen), np.int16)
    for place in range(len(chosen)):
        total += abs(weights[place])
    scale = 32767 / total
    for place in range(len(chosen)):
        whole[place] = weights[place] * scale
    _add_up(rows, chosen, whole, sums)
    return 256 / scale


def _type_add_up(typing_context: Any, rows: Any, chosen: Any, weights: Any, sums: Any) -> Any:
    """Each byte times its row's whole weight, over 256 and rounded down, summed in registers a block at a time."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        rows, chosen, weights, sums = (
            context.make_array(kind)(context, builder, given)
            for kind, given in zip(signature.args, arguments, strict=True)
        )
        width, halves = sums.nitems, [cgutils.alloca_once(builder, _SHORTS) for _ in ("even", "odd")]
        with cgutils.for_range_slice(builder, width.type(0), width, width.type(BLOCK)) as (first, _):
            for half in halves:
                builder.store(_SHORTS(None), half)
            with cgutils.for_range(builder, chosen.nitems) as loop:
                row, weight = (builder.load(builder.gep(each.data, [loop.index])) for each in (chosen, weights))
                block = builder.gep(rows.data, [builder.add(builder.mul(builder.zext(row, width.type), width), first)])
                _prefetch(builder, block)
                # Two bytes are read as one number, and each in turn is made its high byte.
                pairs = builder.load(builder.bitcast(block, _SHORTS.as_pointer()), align=1)
                factor = builder.sext(_repeated(builder, weight, BLOCK // 2), _INTS)
                for half, high in zip(
                    halves, [builder.shl(pairs, _SHORTS(8)), builder.and_(pairs, _SHORTS(-256))], strict=True
                ):
                    product = builder.lshr(builder.mul(builder.sext(high, _INTS), factor), _INTS(16))
                    builder.store(builder.add(builder.load(half), builder.trunc(product, _SHORTS)), half)
            order = ir.VectorType(_INT, BLOCK)([place // 2 + place % 2 * BLOCK // 2 for place in range(BLOCK)])
            in_order = builder.shuffle_vector(*map(builder.load, halves), order)
            builder.store(
                in_order, builder.bitcast(builder.gep(sums.data, [first]), in_order.type.as_pointer()), align=2
            )

    return numba.void(rows, chosen, weights, sums), generate


def _prefetch(builder: Any, block: Any) -> None:
    """A rare value's row comes from main memory, and the processor follows only a few rows by itself."""
    kind = ir.FunctionType(ir.VoidType(), [block.type, _INT, _INT, _INT])
    function = builder.module.declare_intrinsic("llvm.prefetch", [block.type], kind)
    for ahead in range(_AHEAD, _AHEAD + BLOCK, _LINE):
        builder.call(function, [builder.gep(block, [_INT(ahead)]), _INT(0), _INT(3), _INT(1)])


def _type_mask_at_least(typing_context: Any, values: Any, first: Any, cut: Any) -> Any:
    """A bit for each of the `MASK_BITS` values from `first`, which is set if it is at least `cut`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        floats = ir.VectorType(ir.FloatType(), MASK_BITS)
        start = builder.gep(context.make_array(values)(context, builder, arguments[0]).data, [arguments[1]])
        some = builder.load(builder.bitcast(start, floats.as_pointer()), align=4)
        reached = builder.fcmp_ordered(">=", some, _repeated(builder, arguments[2], MASK_BITS))
        return builder.bitcast(reached, ir.IntType(MASK_BITS))

    return numba.uint64(values, numba.int64, numba.float32), generate


def _repeated(builder: Any, value: Any, times: int) -> Any:
    alone = builder.insert_element(ir.VectorType(value.type, times)(None), value, _INT(0))
    return builder.shuffle_vector(alone, alone, ir.VectorType(_INT, times)(None))


_add_up, mask_at_least = intrinsic(_type_add_up), intrinsic(_type_mask_at_least)
