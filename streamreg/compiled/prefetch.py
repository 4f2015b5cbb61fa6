"""A hint to the processor, for kernels whose arrays do not fit in its cache."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

_LINE, _MOST = 64, 8192  # bytes; past that much of an array, the processor reads ahead by itself


@intrinsic
def prefetch(typing: Any, arrays: Any, slot: Any) -> Any:
    """Start to load `array[slot]` for each C-contiguous array of a tuple. Changes no result."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        word, size = ir.IntType(32), arguments[1].type
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for member, value in zip(arrays, cgutils.unpack_tuple(builder, arguments[0]), strict=True):
            array = context.make_array(member)(context, builder, value)
            stride = builder.extract_value(array.strides, 0)
            data = builder.bitcast(array.data, cgutils.voidptr_t)
            data = builder.gep(data, [builder.mul(stride, arguments[1])])
            end = builder.add(stride, size(_LINE - 8))
            end = builder.select(builder.icmp_signed("<", end, size(_MOST)), end, size(_MOST))
            with cgutils.for_range_slice(builder, size(0), end, size(_LINE)) as (offset, _):
                # To be read, kept in the second-level cache, and data rather than code.
                builder.call(hint, [builder.gep(data, [offset]), word(0), word(2), word(1)])

    return types.void(arrays, types.intp), generate
