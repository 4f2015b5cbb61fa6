"""Compiled kernels on disk, each valid until any source that it draws on changes."""

import hashlib
import linecache
import re
import sys
import zlib
from enum import Enum
from functools import cache
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.registry import cpu_target

# Parsing every module would slow each start by a tenth of a second.
_IMPORT = re.compile(r"^(?:from|import) (streamreg[\w.]*)(?: import (\([^)]*|.*))?", re.MULTILINE)


class Cache(FunctionCache):
    """Numba watches a kernel's own file alone, though it compiles in all that the kernel uses."""

    def __init__(self, function: Any, allocates: bool) -> None:
        super().__init__(function)
        # In the name, since an older index may hold types that can no longer be unpickled.
        name = f"{self._impl.filename_base}.{digest(function.__code__.co_filename)}"
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = IndexDataCacheFile(self.cache_path, name, stamp)
        self._allocates = allocates

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba would first import its whole compiler, which doubles the time to start."""
        if self._allocates:
            numba.core.runtime.rtsys.initialize(context)
        return self._load_overload(signature, context)


@cache
def digest(path: str) -> str:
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
    if not isinstance(value, type) or hasattr(value, "_numba_type_"):
        return False
    return not issubclass(value, tuple | Enum | numba.types.Type)


def processor() -> str:
    """What kernels are compiled for, which NUMBA_CPU_NAME and NUMBA_CPU_FEATURES may change."""
    triple, name, features = cpu_target.target_context.codegen().magic_tuple()
    return f"{triple.partition('-')[0]} {name} (features {zlib.crc32(features.encode()):08x})"
