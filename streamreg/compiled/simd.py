"""The few operations that are written as vector instructions by hand. Only kernels can call them.

A triangular solve updates one array from a start that moves by one each time. LLVM's own vectors
begin at the start, so each load straddles two earlier stores, and stalls. A run here ends its
vectors at the end, which stays put: first 1, 2 and 4 numbers as needed, then 8 at a time.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.types.containers import UniTuple
from numba.extending import intrinsic

_FLOATS, _FLOAT, _INT = types.float64[::1], types.float64, types.intp
_MATRIX = types.float64[:, ::1]
_DOUBLE, _LANES, _SUMS = ir.DoubleType(), 8, 4


class _Lanes:
    """Emits arithmetic on `width` adjacent floats."""

    def __init__(self, builder: Any, width: int, kind: Any = _DOUBLE) -> None:
        self.builder, self.type = builder, ir.VectorType(kind, width)

    def load(self, data: Any, offset: Any) -> Any:
        return self.builder.load(self._pointer(data, offset), align=4)

    def store(self, value: Any, data: Any, offset: Any) -> None:
        self.builder.store(value, self._pointer(data, offset), align=4)

    def repeat(self, number: Any) -> Any:
        vector = self.type(None)
        for lane in range(self.type.count):
            vector = self.builder.insert_element(vector, number, ir.IntType(32)(lane))
        return vector

    def multiply_add(self, a: Any, b: Any, c: Any) -> Any:
        kind = ir.FunctionType(self.type, [self.type] * 3)
        name = f"v{self.type.count}{self.type.element.intrinsic_name}"
        fused = cgutils.get_or_insert_function(self.builder.module, kind, f"llvm.fmuladd.{name}")
        return self.builder.call(fused, [a, b, c])

    def _pointer(self, data: Any, offset: Any) -> Any:
        return self.builder.bitcast(self.builder.gep(data, [offset]), self.type.as_pointer())


def _data(context: Any, builder: Any, array: Any, start: Any) -> Any:
    return builder.gep(context.make_array(_FLOATS)(context, builder, array).data, [start])


def _matrix(context: Any, builder: Any, matrix: Any) -> tuple[Any, ...]:
    """Its data, height and width."""
    array = context.make_array(_MATRIX)(context, builder, matrix)
    return array.data, *cgutils.unpack_tuple(builder, array.shape)


def _run(builder: Any, count: Any, emit: Callable[[_Lanes, Any], None], most: int = _LANES) -> None:
    for width in (1 << power for power in range(most.bit_length() - 1)):
        with builder.if_then(cgutils.is_true(builder, builder.and_(count, count.type(width)))):
            emit(_Lanes(builder, width), builder.and_(count, count.type(width - 1)))
    head = builder.and_(count, count.type(most - 1))
    with cgutils.for_range_slice(builder, head, count, count.type(most)) as (offset, _):
        emit(_Lanes(builder, most), offset)


@intrinsic
def add_run(typing: Any, y: Any, at: Any, scale: Any, x: Any, start: Any, count: Any) -> Any:
    """y[at : at + count] += scale · x[start : start + count], for contiguous arrays."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        y, at, scale, x, start, count = arguments
        ys, xs = _data(context, builder, y, at), _data(context, builder, x, start)

        def emit(lanes: _Lanes, j: Any) -> None:
            total = lanes.multiply_add(lanes.repeat(scale), lanes.load(xs, j), lanes.load(ys, j))
            lanes.store(total, ys, j)

        _run(builder, count, emit)

    return types.void(_FLOATS, _INT, _FLOAT, x.copy(layout="C"), _INT, _INT), generate


@intrinsic
def rotate_run(typing: Any, u: Any, at: Any, x: Any, start: Any, n: Any, p: Any, sine: Any) -> Any:
    """x −= p·u, then u += sine·x, over n numbers from u[at] and x[start]."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        u, at, x, start, count, p, sine = arguments
        us, xs = _data(context, builder, u, at), _data(context, builder, x, start)

        def emit(lanes: _Lanes, j: Any) -> None:
            row = lanes.load(us, j)
            rest = lanes.multiply_add(lanes.repeat(builder.fneg(p)), row, lanes.load(xs, j))
            lanes.store(rest, xs, j)
            lanes.store(lanes.multiply_add(lanes.repeat(sine), rest, row), us, j)

        _run(builder, count, emit)

    return types.void(_FLOATS, _INT, _FLOATS, _INT, _INT, _FLOAT, _FLOAT), generate


@intrinsic
def blend_run(typing: Any, u: Any, at: Any, x: Any, start: Any, n: Any, numbers: Any) -> Any:
    """u, x = cosine·u + sine·x, scale·(x − p·u), for `numbers` (p, cosine, sine, scale)."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        u, at, x, start, count, numbers = arguments
        us, xs = _data(context, builder, u, at), _data(context, builder, x, start)

        def emit(lanes: _Lanes, j: Any) -> None:
            p, cosine, sine, scale = map(lanes.repeat, cgutils.unpack_tuple(builder, numbers))
            row, entry = lanes.load(us, j), lanes.load(xs, j)
            lanes.store(lanes.multiply_add(cosine, row, builder.fmul(sine, entry)), us, j)
            lanes.store(builder.fmul(scale, lanes.multiply_add(builder.fneg(p), row, entry)), xs, j)

        _run(builder, count, emit)

    return types.void(_FLOATS, _INT, _FLOATS, _INT, _INT, UniTuple(_FLOAT, 4)), generate


@intrinsic
def add_rows(typing: Any, y: Any, z: Any, rows: Any) -> Any:
    """y += Σzᵢ·rows[i], summed in registers. Rows where z is zero are not read."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data, height, width = _matrix(context, builder, arguments[2])
        ys, zs = (_data(context, builder, array, width.type(0)) for array in arguments[:2])

        def emit(lanes: _Lanes, j: Any) -> None:
            total = cgutils.alloca_once_value(builder, lanes.load(ys, j))
            with cgutils.for_range(builder, height) as loop:
                scale = builder.load(builder.gep(zs, [loop.index]))
                with builder.if_then(builder.fcmp_unordered("!=", scale, scale.type(0))):
                    row = lanes.load(data, builder.add(builder.mul(loop.index, width), j))
                    added = lanes.multiply_add(lanes.repeat(scale), row, builder.load(total))
                    builder.store(added, total)
            lanes.store(builder.load(total), ys, j)

        _run(builder, width, emit, most=_SUMS * _LANES)

    return types.void(_FLOATS, _FLOATS, _MATRIX), generate


@intrinsic
def add_outer(typing: Any, rows: Any, keep: Any, scale: Any, a: Any, b: Any) -> Any:
    """rows = keep·rows + scale·abᵀ, rounded so that a symmetric matrix stays symmetric."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data, height, width = _matrix(context, builder, arguments[0])
        keep, scale = arguments[1:3]
        left, right = (_data(context, builder, array, width.type(0)) for array in arguments[3:])

        def emit(lanes: _Lanes, j: Any) -> None:
            columns = lanes.load(right, j)
            with cgutils.for_range(builder, height) as loop:
                at = builder.add(builder.mul(loop.index, width), j)
                row = lanes.repeat(builder.load(builder.gep(left, [loop.index])))
                kept = builder.fmul(lanes.repeat(keep), lanes.load(data, at))
                outer = builder.fmul(row, columns)
                lanes.store(lanes.multiply_add(lanes.repeat(scale), outer, kept), data, at)

        _run(builder, width, emit, most=_SUMS * _LANES)

    return types.void(_MATRIX, _FLOAT, _FLOAT, _FLOATS, _FLOATS), generate


@intrinsic
def dot_run(typing: Any, a: Any, b: Any) -> Any:
    """Σaⱼbⱼ over a's length. Term j always joins sum j mod 4, so trailing zeros change no bit."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        count = context.make_array(_FLOATS)(context, builder, arguments[0]).nitems
        pair = [_data(context, builder, array, count.type(0)) for array in arguments]
        lanes, one = _Lanes(builder, _SUMS), _Lanes(builder, 1)
        sums = cgutils.alloca_once_value(builder, lanes.type(None))
        body = builder.and_(count, count.type(-_SUMS))
        with cgutils.for_range_slice(builder, count.type(0), body, count.type(_SUMS)) as (j, _):
            terms = [lanes.load(data, j) for data in pair]
            builder.store(lanes.multiply_add(terms[0], terms[1], builder.load(sums)), sums)
        totals = []
        for lane in map(count.type, range(_SUMS)):
            total = one.repeat(builder.extract_element(builder.load(sums), lane))
            place, j = cgutils.alloca_once_value(builder, total), builder.add(body, lane)
            with builder.if_then(builder.icmp_signed("<", j, count)):
                terms = [one.load(data, j) for data in pair]
                builder.store(one.multiply_add(terms[0], terms[1], total), place)
            totals.append(builder.extract_element(builder.load(place), count.type(0)))
        return builder.fadd(builder.fadd(*totals[:2]), builder.fadd(*totals[2:]))

    return _FLOAT(a.copy(layout="C"), b.copy(layout="C")), generate


@intrinsic
def dot_singles(typing: Any, a: Any, b: Any, count: Any) -> Any:
    """Σaⱼbⱼ over a multiple of 8 singles, in an order that is the same on every processor."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pair = [context.make_array(a)(context, builder, array).data for array in arguments[:2]]
        lanes, count = _Lanes(builder, _LANES, ir.FloatType()), arguments[2]
        sums = cgutils.alloca_once_value(builder, lanes.type(None))
        with cgutils.for_range_slice(builder, count.type(0), count, count.type(_LANES)) as (j, _):
            terms = [lanes.load(data, j) for data in pair]
            builder.store(lanes.multiply_add(terms[0], terms[1], builder.load(sums)), sums)
        total = builder.load(sums)
        for half in 4, 2, 1:
            turned = ir.VectorType(ir.IntType(32), _LANES)([n ^ half for n in range(_LANES)])
            total = builder.fadd(total, builder.shuffle_vector(total, total, turned))
        return builder.extract_element(total, count.type(0))

    return types.float32(a, b, _INT), generate


@intrinsic
def add_singles(typing: Any, y: Any, at: Any, x: Any, start: Any, lanes: Any) -> Any:
    """y[at:] += x[start:], over as many singles as the tuple `lanes` is long."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        ys, xs = (context.make_array(y)(context, builder, arguments[n]).data for n in (0, 2))
        own, at, start = _Lanes(builder, len(lanes), ir.FloatType()), arguments[1], arguments[3]
        own.store(builder.fadd(own.load(ys, at), own.load(xs, start)), ys, at)

    return types.void(y, types.uintp, y, types.uintp, lanes), generate


@intrinsic
def scratch(typing: Any, length: Any) -> Any:
    """Uninitialised floats on the caller's stack, ending on a cache line. Not for use in a loop."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (length,) = arguments
        padding, step = builder.and_(builder.neg(length), length.type(7)), length.type(8)
        block = builder.alloca(ir.DoubleType(), builder.add(length, padding))
        block.align = 64
        array, data = context.make_array(_FLOATS)(context, builder), builder.gep(block, [padding])
        context.populate_array(
            array, data=data, shape=[length], strides=[step], itemsize=step, meminfo=None
        )
        return array._getvalue()

    return _FLOATS(_INT), generate
