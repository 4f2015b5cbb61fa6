"""Loops over borrowed arrays, for kernels that run once a row.

Every sum runs from left to right, so trailing zeros change no bit. The O(M²) work is arranged as
updates of whole rows, which use vector instructions without reordering anything.
"""

from typing import cast

import numba

from streamreg.compiled import Floats, Function


def lean_kernel(function: Function) -> Function:
    """Compile without numba's runtime: nothing can be allocated, and views cost no refcount."""
    options = {"cache": True, "nogil": True, "error_model": "numpy", "fastmath": False}
    return cast(Function, numba.njit(function, _nrt=False, no_cfunc_wrapper=True, **options))


@lean_kernel
def dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for j in range(len(a)):
        total += a[j] * b[j]
    return total


@lean_kernel
def add_scaled(y: Floats, scale: float, x: Floats) -> None:
    """y ← y + scale·x"""
    for j in range(len(x)):
        y[j] += scale * x[j]


@lean_kernel
def copy(to: Floats, source: Floats) -> None:
    """Write `source` over the start of `to`."""
    for j in range(len(source)):
        to[j] = source[j]


@lean_kernel
def clear(x: Floats) -> None:
    for j in range(len(x)):
        x[j] = 0.0
