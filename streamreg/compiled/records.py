"""Named fields for runs of floats, which stay plain floats wherever they are stored."""

from typing import Any

import numpy as np
from numba.core import types
from numba.extending import intrinsic

from streamreg.compiled import Floats, Records
from streamreg.compiled.struct import array_at


def record_type(*fields: str | tuple[str, int]) -> np.dtype[np.void]:
    """A field that comes with a length is a vector."""
    return np.dtype([(f, float) if isinstance(f, str) else (f[0], float, f[1:]) for f in fields])


def width(dtype: np.dtype[np.void]) -> int:
    """In floats."""
    return dtype.itemsize // 8


def blank_records(dtype: np.dtype[np.void], *shape: int) -> Floats:
    """With the fields on the last axis."""
    return np.zeros((*shape, 1), dtype).view(np.float64)


def records(array: Floats, dtype: np.dtype[np.void]) -> Records:
    return array.view(dtype)[..., 0]


@intrinsic
def placed(typing: Any, like: Any, memory: Any, start: Any) -> Any:
    """A record or a struct of the same type as `like`, that lies in `memory` from `start` on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(memory)(context, builder, arguments[1]).data
        return builder.bitcast(builder.gep(data, [arguments[2]]), context.get_value_type(like))

    return like(like, memory, types.intp), generate


@intrinsic
def floats(typing: Any, record: Any) -> Any:
    """A record's fields, in order, as a vector in the same memory."""
    vector = types.float64[::1]

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        length = context.get_constant(types.intp, record.size // 8)
        return array_at(context, builder, vector, arguments[0], [length])

    return vector(record), generate


@intrinsic
def singles(typing: Any, vector: Any) -> Any:
    """`vector.view(np.float32)`. A state is made of whole words, so singles are stored in pairs."""
    halves = types.float32[::1]

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(vector)(context, builder, arguments[0])
        length = builder.add(array.nitems, array.nitems)
        return array_at(context, builder, halves, array.data, [length])

    return halves(vector), generate


@intrinsic
def as_matrix(typing: Any, vector: Any, columns: Any) -> Any:
    """`vector.reshape(-1, columns)`, for which numba would call a library."""
    matrix = types.float64[:, ::1]

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, across = context.make_array(vector)(context, builder, arguments[0]), arguments[1]
        shape = [builder.sdiv(array.nitems, across), across]
        return array_at(context, builder, matrix, array.data, shape)

    return matrix(vector, types.intp), generate
