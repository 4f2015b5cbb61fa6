"""Kernels: functions that numba compiles, and the types that they take."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamreg.compiled.kernels import (
    allocating_kernel,
    direct,
    inlined,
    kernel,
    summing,
    vectorised,
)
from streamreg.compiled.struct import Saved, Struct

__all__ = [
    "Saved",
    "Struct",
    "allocating_kernel",
    "direct",
    "inlined",
    "kernel",
    "summing",
    "vectorised",
]

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.uint8]
Bools = NDArray[np.bool_]
Records = NDArray[np.void]
Record = Any  # one of them, whose fields a kernel reads as attributes
