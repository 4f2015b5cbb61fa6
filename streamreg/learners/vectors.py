"""Loops over borrowed arrays, for kernels that run once a row.

Every sum runs from left to right, so trailing zeros change no bit. The O(M²) work is arranged as
updates of whole rows, which use vector instructions without reordering anything.
"""

from typing import Any, cast

import numba

from streamreg.compiled import Floats, Function
from streamreg.learners.simd import add_run

_LEAN: dict[str, Any] = {
    "_nrt": False,
    "nogil": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}


def lean_kernel(function: Function) -> Function:
    """Compile without numba's runtime: nothing can be allocated, and views cost no refcount."""
    return cast(Function, numba.njit(function, cache=True, **_LEAN))


def inlined(function: Function) -> Function:
    """A lean kernel too small to be worth a call, and that only other kernels can use."""
    return cast(Function, numba.njit(function, forceinline=True, no_cpython_wrapper=True, **_LEAN))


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
