"""How kernels are compiled and called: cached on disk, free of the GIL, with IEEE division."""

import hashlib
import linecache
import logging
import os
import re
import sys
import zlib
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from enum import Enum
from functools import cache, partial
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.dispatcher import Dispatcher
from numba.core.registry import cpu_target
from numpy.typing import NDArray

log = logging.getLogger(__name__)

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.uint8]
Bools = NDArray[np.bool_]

Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])


_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
_LEAN = _OPTIONS | {"_nrt": False, "no_cfunc_wrapper": True}
# Parsing every module would slow each start by a tenth of a second.
_IMPORT = re.compile(r"^(?:from|import) (streamreg[\w.]*)(?: import (\([^)]*|.*))?", re.MULTILINE)


def kernel(function: Function) -> Function:
    """Compile with every operation rounded as written."""
    return _cached(numba.njit(function, **_OPTIONS))


def lean_kernel(function: Function) -> Function:
    """Compile without numba's runtime: nothing can be allocated, and views cost no refcount."""
    return _cached(numba.njit(function, **_LEAN))


def subroutine(function: Function) -> Function:
    """A lean kernel that only other kernels can use, and that compiles the faster for it."""
    return _cached(numba.njit(function, no_cpython_wrapper=True, **_LEAN))


def inlined(function: Function) -> Function:
    """A lean kernel too small to be worth a call, and that only other kernels can use."""
    return cast(Function, numba.njit(function, forceinline=True, no_cpython_wrapper=True, **_LEAN))


def _cached(compiled: Any) -> Any:
    # With no folder to write to, neither the package's nor the user's, each run compiles.
    with suppress(RuntimeError):
        compiled._cache = _Cache(compiled.py_func)
    return compiled


class _Cache(FunctionCache):
    """Numba watches a kernel's own file alone, though it compiles in all that the kernel uses."""

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        digest = _digest(function.__code__.co_filename)
        # In the name, since an older index may hold types that can no longer be unpickled.
        name = f"{self._impl.filename_base}.{digest}"
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = IndexDataCacheFile(self.cache_path, name, stamp)


@cache
def _digest(path: str) -> str:
    """Of a source file, and of all those that its kernels can draw on, however indirectly."""
    paths = [path]
    for each in paths:
        paths += [other for other in _source(each)[1] if other not in paths]
    return hashlib.sha256(b"".join(_source(each)[0] for each in paths)).hexdigest()[:12]


@cache
def _source(path: str) -> tuple[bytes, list[str]]:
    """A file's hash, and the files of this package from which it imports kernels or constants."""
    text, files = "".join(linecache.getlines(path)), dict[str, None]()
    for origin, names in _IMPORT.findall(text):
        module = sys.modules.get(origin)
        for name in re.findall(r"\w+", re.sub(r" as \w+|#.*", "", names)) or [""]:
            if not _is_opaque(getattr(module, name, None)):
                owner = sys.modules.get(f"{origin}.{name}", module)
                files[getattr(owner, "__file__", None) or path] = None
    return hashlib.sha256(text.encode()).digest(), list(files)


def _is_opaque(value: object) -> bool:
    """Whether it is a class that no kernel can use, such as `Settings`."""
    return isinstance(value, type) and not issubclass(value, tuple | Enum | numba.types.Type)


def processor() -> str:
    """What kernels are compiled for, which NUMBA_CPU_NAME and NUMBA_CPU_FEATURES may change."""
    triple, name, features = cpu_target.target_context.codegen().magic_tuple()
    return f"{triple.partition('-')[0]} {name} (features {zlib.crc32(features.encode()):08x})"


def direct(call: partial[Any]) -> Callable[[], Any]:
    """The same call, without the microseconds that numba takes to pick a kernel by its types."""
    if not isinstance(call.func, Dispatcher):
        return call
    return partial(call.func.compile(tuple(map(numba.typeof, call.args))), *call.args)


# One for each process, since a fork inherits no threads. On a busy machine, starting a thread
# takes as long as a kernel.
@cache
def _second_core(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1)


@cache
def _background(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1)


def in_background(work: Callable[[], Result]) -> Future[Result]:
    """For long work, which must not hold up `side_by_side`."""
    return _background(os.getpid()).submit(work)


def side_by_side(first: partial[None], second: partial[None], worthwhile: bool) -> None:
    """Run two kernels, on two cores if that is worthwhile."""
    if not worthwhile:
        first()
        second()
        return
    other = _second_core(os.getpid()).submit(second)
    try:
        first()
    finally:
        other.result()


class _Announcer(event.Listener):
    said = False

    def on_start(self, _: event.Event) -> None:
        if not self.said:
            self.said = True
            log.info("compiling for this processor: up to a minute, on first use only")

    def on_end(self, _: event.Event) -> None:
        pass


def announcing_compilation() -> AbstractContextManager[object]:
    """Explains the pause, if any kernel is missing from the cache."""
    return event.install_listener("numba:compile", _Announcer())
