"""How kernels are compiled: cached on disk, free of the GIL, and with IEEE division."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.uint8]
Bools = NDArray[np.bool_]

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile with every operation rounded as written."""
    return cast(Function, numba.njit(function, cache=True, nogil=True, error_model="numpy"))


def vector_kernel(function: Function) -> Function:
    """Compile with sums free to reorder, so that they use vector instructions.

    NaN and infinity keep their meaning, which `fastmath=True` would not allow.
    """
    flags = {"reassoc", "contract"}
    compiled = numba.njit(function, cache=True, nogil=True, error_model="numpy", fastmath=flags)
    return cast(Function, compiled)
