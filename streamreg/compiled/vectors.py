"""Loops over borrowed arrays, for kernels that run once a row.

Every sum runs from left to right, so trailing zeros change no bit. The O(M²) work is arranged as
updates of whole rows, which use vector instructions without reordering anything.
"""

from typing import Any

from numpy import uintp  # an unsigned index needs no check for negatives

from streamreg.compiled import Floats, inlined
from streamreg.compiled.simd import add_run


@inlined
def dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for j in range(len(a)):
        total += a[j] * b[j]
    return total


@inlined
def total_of(x: Floats) -> float:
    total = 0.0
    for value in x:
        total += value
    return total


@inlined
def add_scaled(y: Floats, scale: float, x: Floats) -> None:
    """Add scale·x to the start of y."""
    add_run(y, 0, scale, x, 0, len(x))


@inlined
def copy(to: Floats, source: Floats) -> None:
    """Write `source` over the start of `to`."""
    for j in range(uintp(len(source))):
        to[j] = source[j]


@inlined
def fill(x: Any, value: float) -> None:
    for j in range(uintp(len(x))):
        x[j] = value


@inlined
def clear(x: Floats) -> None:
    fill(x, 0.0)
