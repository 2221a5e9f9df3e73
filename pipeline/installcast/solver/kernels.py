"""Compiled passes over rows and codes.

A column arrives as its bytes and its width, so each kernel compiles once for all three code types.
Nothing here checks bounds: the caller has checked the codes.
"""

import logging
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic
from numpy import float32
from numpy.typing import NDArray

from installcast.solver.design import Codes

Bytes = NDArray[np.uint8]
Singles = NDArray[np.float32]
Doubles = NDArray[np.float64]
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

BLOCK = 1024  # Rows handled together, few enough to stay in the first-level cache between loops.
LANES = 4  # A one-byte field sums in this many copies, or runs of one code would wait on each other's stores.
LARGEST_STEP = 1.0
_ROWS_AHEAD = 24  # A wide field's sums outgrow the cache, so each is fetched this long before it is added to.
_compile = partial(numba.njit, error_model="numpy", fastmath={"contract", "nnan", "nsz"}, no_cfunc_wrapper=True)


def kernel(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Compile without the GIL, and without reordering sums."""
    compiled = _compile(function, nogil=True)
    try:
        if not numba.config.DISABLE_JIT:
            compiled.enable_caching()
    except RuntimeError:  # neither the install nor the home folder can be written
        _warn_of_no_cache()
    return cast(Callable[Arguments, Result], compiled)


def inner_kernel(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """As `kernel`, for one that only kernels call. Converting a tuple of arrays from Python is slow to compile."""
    return cast(Callable[Arguments, Result], _compile(function, no_cpython_wrapper=True))


def lacks_cache(compiled: Any) -> bool:
    """Whether a kernel could be cached, but has not been since its source was written."""
    if numba.config.DISABLE_JIT or not compiled.stats.cache_path:
        return False
    source = Path(compiled.__code__.co_filename)
    indexes = Path(compiled.stats.cache_path).glob(f"{source.stem}.{compiled.__name__}-*.nbi")
    return all(index.stat().st_mtime < source.stat().st_mtime for index in indexes)


@cache
def _warn_of_no_cache() -> None:
    logging.getLogger(__name__).warning(
        "every start compiles anew; set NUMBA_CACHE_DIR to a folder that can be written"
    )


def _type_add_pair(typing_context: Any, sums: Any, slot: Any, first: Any, second: Any) -> Any:
    """`sums[slot] += (first, second)` as one two-wide addition, which numba does not find by itself."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pair_type = ir.VectorType(ir.DoubleType(), 2)
        pair = ir.Constant(pair_type, ir.Undefined)
        for position, value in enumerate(arguments[2:]):
            pair = builder.insert_element(pair, value, ir.IntType(32)(position))
        data = context.make_array(sums)(context, builder, arguments[0]).data
        address = builder.gep(builder.bitcast(data, pair_type.as_pointer()), [arguments[1]])
        builder.store(builder.fadd(builder.load(address, align=8), pair), address, align=8)

    return numba.void(sums, numba.uint64, numba.float64, numba.float64), generate


def _type_prefetch(typing_context: Any, array: Any, position: Any) -> Any:
    """Ask for the entry at a flat position to be brought into the cache."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        entry = builder.gep(context.make_array(array)(context, builder, arguments[0]).data, [arguments[1]])
        byte, flag = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [byte, flag, flag, flag])
        function = builder.module.declare_intrinsic("llvm.prefetch", [byte], kind)
        builder.call(function, [builder.bitcast(entry, byte), flag(0), flag(3), flag(1)])

    return numba.void(array, numba.uint64), generate


add_pair, _prefetch = intrinsic(_type_add_pair), intrinsic(_type_prefetch)


@kernel
def odds(margin: float32) -> tuple[float32, float32]:
    """`exp(margin)` as a numerator and a denominator, in arithmetic that vectorises as libm's `exp` does not.

    It is `2 ** power * exp(rest)`, with the (3, 3) Pade approximant of `exp(rest)`, good to float32's precision.
    """
    margin = min(max(margin, float32(-30)), float32(30))
    power = np.floor(margin * float32(1.4426950409) + float32(0.5))
    rest = margin - power * float32(0.6931471806)
    even = float32(1) + rest * rest * float32(1 / 10)
    odd = rest * (float32(1 / 2) + rest * rest * float32(1 / 120))
    scale = np.int32(np.int32(power + float32(127)) << 23).view(float32)
    return scale * (even + odd), even - odd


@kernel
def row_derivatives(
    margins: Singles, labels: Singles, row_weights: Singles, gradients: Singles, curvatures: Singles
) -> None:
    """Write the first and second derivatives of each row's weighted loss by its margin."""
    for row in range(len(margins)):
        above, below = odds(margins[row])
        inverse = float32(1) / (above + below)
        probability, complement = above * inverse, below * inverse
        # This is `probability - label`, in a form that keeps its digits when both are near 1.
        gradients[row] = row_weights[row] * (probability * (float32(1) - labels[row]) - complement * labels[row])
        curvatures[row] = row_weights[row] * probability * complement


@kernel
def _gather(margins: Singles, codes: Codes, steps: Singles) -> None:
    for row in range(len(margins)):
        margins[row] += steps[codes[row]]


@kernel
def _scatter(sums: Doubles, codes: Codes, gradients: Singles, curvatures: Singles) -> None:
    for row in range(len(codes)):
        add_pair(sums, codes[row], gradients[row], curvatures[row])


@kernel
def _scatter_in_lanes(sums: Doubles, codes: Codes, gradients: Singles, curvatures: Singles) -> None:
    size, whole = len(sums) // LANES, len(codes) // LANES
    for group in range(whole):
        for lane in range(LANES):
            row = np.uint64(group * LANES + lane)
            add_pair(sums, lane * size + codes[row], gradients[row], curvatures[row])
    _scatter(sums, codes[whole * LANES :], gradients[whole * LANES :], curvatures[whole * LANES :])


@kernel
def _scatter_wide(sums: Doubles, codes: Codes, gradients: Singles, curvatures: Singles) -> None:
    last = np.uint64(len(codes) - 1)
    for row in range(len(codes)):
        _prefetch(sums, np.uint64(2) * codes[min(np.uint64(row + _ROWS_AHEAD), last)])
        add_pair(sums, codes[row], gradients[row], curvatures[row])


@kernel
def scatter(sums: Doubles, codes: Bytes, width: int, gradients: Singles, curvatures: Singles) -> None:
    """Add each row's derivatives to its code's `sums`, which has shape (lanes * codes, 2)."""
    if width == 1:
        _scatter_in_lanes(sums, codes, gradients, curvatures)
    elif width == 2:
        _scatter(sums, codes.view(np.uint16), gradients, curvatures)
    else:
        _scatter_wide(sums, codes.view(np.uint32), gradients, curvatures)


@kernel
def move(start: int, stop: int, margins: Singles, column: Bytes, width: int, steps: Singles) -> None:
    """Add each code's step to the margins of its rows, from row `start` up to `stop`."""
    codes = column[start * width : stop * width]
    if width == 1:
        _gather(margins[start:stop], codes, steps)
    elif width == 2:
        _gather(margins[start:stop], codes.view(np.uint16), steps)
    else:
        _gather(margins[start:stop], codes.view(np.uint32), steps)


@kernel
def move_and_sum(
    start: int,
    stop: int,
    state: Singles,
    moved_column: Bytes,
    moved_width: int,
    steps: Singles,
    column: Bytes,
    width: int,
    sums: Doubles,
) -> None:
    """Apply one field's steps, then sum the loss's derivatives by the next field's codes, in one pass.

    `state` has shape (3, rows): margins, labels and row weights.
    `sums` has shape (lanes * codes, 2): gradients and curvatures.
    """
    gradients, curvatures = np.empty(BLOCK, float32), np.empty(BLOCK, float32)
    margins, labels, row_weights = state[0], state[1], state[2]
    sums.fill(0)
    for first in range(start, stop, BLOCK):
        last = min(first + BLOCK, stop)
        move(first, last, margins, moved_column, moved_width, steps)
        row_derivatives(margins[first:last], labels[first:last], row_weights[first:last], gradients, curvatures)
        scatter(sums, column[first * width : last * width], width, gradients, curvatures)


@kernel
def newton_step(sums: Doubles, weights: Doubles, l2: float, l1: float, steps: Singles) -> float:
    """Move each weight by its soft-thresholded Newton step, and return the decrease that the model predicts.

    `sums` has shape (copies, codes, 2). The logistic loss's curvature grows at most by `exp(t)` over a distance `t`,
    so a step `t` no longer than Newton's changes the objective by at most `curvature * (exp(t) - 1 - t - t * t)`.
    That is negative up to 1.79: clipping at `LARGEST_STEP` guarantees descent with no line search.
    """
    total = sums[0].reshape(-1)
    for copy in range(1, len(sums)):
        part = sums[copy].reshape(-1)
        for slot in range(len(total)):
            total[slot] += part[slot]
    decrease = 0.0
    for code in range(len(weights)):
        weight = weights[code]
        gradient, curvature = sums[0, code, 0] + l2 * weight, sums[0, code, 1] + l2 + 1e-30
        pull = curvature * weight - gradient
        target = (pull - min(max(pull, -l1), l1)) / curvature
        step = min(max(target - weight, -LARGEST_STEP), LARGEST_STEP)
        weights[code], steps[code] = weight + step, step
        decrease -= step * (gradient + curvature * step / 2) + l1 * (abs(weight + step) - abs(weight))
    return decrease
