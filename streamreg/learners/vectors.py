"""Loops over borrowed arrays, for kernels that run once a row.

Every sum runs from left to right, so trailing zeros change no bit. The O(M²) work is arranged as
updates of whole rows, which use vector instructions without reordering anything.
"""

from typing import Any, cast

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from streamreg.compiled import Floats, Function

_LEAN = {"_nrt": False, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def lean_kernel(function: Function) -> Function:
    """Compile without numba's runtime: nothing can be allocated, and views cost no refcount."""
    return cast(Function, numba.njit(function, cache=True, **_LEAN))


def inlined(function: Function) -> Function:
    """A lean kernel too small to be worth a call, and that only other kernels can use."""
    return cast(Function, numba.njit(function, forceinline=True, no_cpython_wrapper=True, **_LEAN))


@intrinsic
def scratch(typing: Any, length: Any) -> Any:
    """Uninitialised floats on the caller's stack, ending on a cache line. Never call it in a loop."""
    floats = types.float64[::1]

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (length,) = arguments
        padding = builder.and_(builder.neg(length), length.type(7))
        block = builder.alloca(ir.DoubleType(), builder.add(length, padding))
        block.align = 64
        array, data = context.make_array(floats)(context, builder), builder.gep(block, [padding])
        step = length.type(8)
        context.populate_array(
            array, data=data, shape=[length], strides=[step], itemsize=step, meminfo=None
        )
        return array._getvalue()

    return floats(types.intp), generate


@intrinsic
def add_run(typing: Any, y: Any, at: Any, scale: Any, x: Any, start: Any, count: Any) -> Any:
    """y[at : at + count] += scale · x[start : start + count], for contiguous arrays.

    A triangular solve updates one array from a start that moves by one each time. LLVM's own
    vectors begin at the start, so each load straddles two earlier stores and stalls. These end at
    the end, which stays put: first 1 and 2 numbers as needed, then 4 at a time.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        y, at, scale, x, start, count = arguments
        to = builder.gep(context.make_array(signature.args[0])(context, builder, y).data, [at])
        of = builder.gep(context.make_array(signature.args[3])(context, builder, x).data, [start])

        def add(offset: Any, lanes: int) -> None:
            vector = ir.VectorType(scale.type, lanes)
            kind = ir.FunctionType(vector, [vector] * 3)
            fma = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{lanes}f64")
            scales = vector(None)
            for lane in range(lanes):
                scales = builder.insert_element(scales, scale, count.type(lane))
            xs, ys = (
                builder.bitcast(builder.gep(p, [offset]), vector.as_pointer()) for p in (of, to)
            )
            total = builder.call(
                fma, [scales, builder.load(xs, align=8), builder.load(ys, align=8)]
            )
            builder.store(total, ys, align=8)

        for lanes in (1, 2):
            with builder.if_then(cgutils.is_true(builder, builder.and_(count, count.type(lanes)))):
                add(builder.and_(count, count.type(lanes - 1)), lanes)
        head = builder.and_(count, count.type(3))
        with cgutils.for_range_slice(builder, head, count, count.type(4)) as (offset, _):
            add(offset, 4)

    if y.layout != "C" or x.layout != "C":
        return None
    return types.void(y, types.intp, types.float64, x, types.intp, types.intp), generate


@inlined
def dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for j in range(len(a)):
        total += a[j] * b[j]
    return total


@inlined
def add_scaled(y: Floats, scale: float, x: Floats) -> None:
    """Add scale·x to the start of y."""
    add_run(y, 0, scale, x, 0, len(x))


@inlined
def copy(to: Floats, source: Floats) -> None:
    """Write `source` over the start of `to`."""
    for j in range(len(source)):
        to[j] = source[j]


@inlined
def clear(x: Floats) -> None:
    for j in range(len(x)):
        x[j] = 0.0
