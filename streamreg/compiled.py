"""How kernels are compiled and called: cached on disk, free of the GIL, with IEEE division."""

import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event
from numba.core.dispatcher import Dispatcher
from numpy.typing import NDArray

log = logging.getLogger(__name__)

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.uint8]
Bools = NDArray[np.bool_]

Function = TypeVar("Function", bound=Callable[..., Any])


_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
_LEAN = _OPTIONS | {"_nrt": False, "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile with every operation rounded as written."""
    return _cached(numba.njit(function, **_OPTIONS))


def lean_kernel(function: Function) -> Function:
    """Compile without numba's runtime: nothing can be allocated, and views cost no refcount."""
    return _cached(numba.njit(function, **_LEAN))


def inlined(function: Function) -> Function:
    """A lean kernel too small to be worth a call, and that only other kernels can use."""
    return cast(Function, numba.njit(function, forceinline=True, no_cpython_wrapper=True, **_LEAN))


def _cached(compiled: Any) -> Any:
    # With no folder to write to, neither the package's nor the user's, each run compiles.
    with suppress(RuntimeError):
        compiled.enable_caching()
    return compiled


def direct(call: partial[Any]) -> Callable[[], Any]:
    """The same call, without the microseconds that numba takes to pick a kernel by its types."""
    if not isinstance(call.func, Dispatcher):
        return call
    return partial(call.func.compile(tuple(map(numba.typeof, call.args))), *call.args)


# One for the process: on a busy machine, starting a thread takes as long as a kernel.
_second_core = ThreadPoolExecutor(1)


def side_by_side(first: partial[None], second: partial[None], worthwhile: bool) -> None:
    """Run two kernels, on two cores if that is worthwhile."""
    if not worthwhile:
        first()
        second()
        return
    other = _second_core.submit(second)
    try:
        first()
    finally:
        other.result()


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
