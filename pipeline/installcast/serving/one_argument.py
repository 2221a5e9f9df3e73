"""Passing many arrays to a kernel as one.

numba converts each array of a tuple on every call, and counts references to each in every function that it passes
through. For the ranker's two dozen arrays that takes as long as the ranking. So a kernel gets a record of their
addresses and shapes, and rebuilds them as views that own nothing.
"""

from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar, cast

import numba
import numpy as np
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array
from numpy.typing import NDArray

from installcast.schema.hashing import fingerprint

Contents = TypeVar("Contents", bound=tuple[Any, ...])
Record = NDArray[np.void]

_TYPES: dict[
    str, Any
] = {}  # by the name of a record's only field, which also keeps stale compiled code from being used


class OneArgument(Generic[Contents]):
    """Of nested tuples of integers and C-ordered arrays. `record` is valid for as long as this object lives."""

    def __init__(self, contents: Contents) -> None:
        self.contents, kind, words = contents, numba.typeof(contents), list(_words(contents))
        name = fingerprint([str(kind), [getattr(part, "_fields", None) for part in contents]])
        _TYPES[name] = kind
        self.record: Record = np.array([(words,)], [(name, np.int64, len(words))])

    def __reduce__(self) -> tuple[Any, ...]:
        return OneArgument, (self.contents,)  # addresses mean nothing in another process


def _words(value: Any) -> Iterator[int]:
    if isinstance(value, tuple):
        for part in value:
            yield from _words(part)
    elif isinstance(value, np.ndarray):
        assert value.flags.c_contiguous
        yield from (value.ctypes.data, *value.shape, *value.strides)
    else:
        assert type(value) is int
        yield value


def _type_contents(typing_context: Any, record: Any) -> Any:
    (name,) = record.dtype.fields

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(record)(context, builder, arguments[0]).data
        first = builder.bitcast(data, context.get_value_type(numba.int64).as_pointer())
        places = (context.get_constant(numba.int64, place) for place in range(record.dtype.size // 8))
        words = (builder.load(builder.gep(first, [place])) for place in places)

        def rebuilt(kind: Any) -> Any:
            if isinstance(kind, numba.types.BaseTuple):
                return context.make_tuple(builder, kind, [rebuilt(part) for part in kind])
            if not isinstance(kind, numba.types.Array):
                return next(words)
            array, item = context.make_array(kind)(context, builder), context.get_data_type(kind.dtype)
            address = builder.inttoptr(next(words), item.as_pointer())
            shape, strides = ([next(words) for _ in range(kind.ndim)] for _ in range(2))
            populate_array(array, address, shape, strides, context.get_abi_sizeof(item), meminfo=None)
            return array._getvalue()

        return rebuilt(signature.return_type)

    return _TYPES[name](record), generate


contents_of = cast(Callable[[Record], Any], intrinsic(_type_contents))  # within a kernel
