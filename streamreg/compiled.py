"""How kernels are compiled: cached on disk, free of the GIL, and with IEEE division."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event
from numpy.typing import NDArray

log = logging.getLogger(__name__)

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.uint8]
Bools = NDArray[np.bool_]

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile with every operation rounded as written."""
    return _compiled(function, fastmath=False)  # said outright, or a caller's flags would apply


def vector_kernel(function: Function) -> Function:
    """Compile with sums free to reorder, so that they use vector instructions.

    NaN and infinity keep their meaning, which `fastmath=True` would not allow.
    """
    return _compiled(function, fastmath={"reassoc", "contract"})


def _compiled(function: Function, **options: Any) -> Function:
    compiled = numba.njit(function, nogil=True, error_model="numpy", **options)
    # With no folder to write to, neither the package's nor the user's, each run compiles.
    with suppress(RuntimeError):
        compiled.enable_caching()
    return cast(Function, compiled)


class _Announcer(event.Listener):
    said = False

    def on_start(self, _: event.Event) -> None:
        if not self.said:
            self.said = True
            log.info("compiling for this processor: it takes some seconds, on first use only")

    def on_end(self, _: event.Event) -> None:
        pass


def announcing_compilation() -> AbstractContextManager[object]:
    """Explains the pause, if any kernel is missing from the cache."""
    return event.install_listener("numba:compile", _Announcer())
