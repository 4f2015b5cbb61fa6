"""Compiled kernels on disk, each valid until any source that it draws on changes."""

import hashlib
import linecache
import re
import sys
import zlib
from collections.abc import Sequence
from contextlib import suppress
from enum import Enum
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import numba
from numba.core.caching import (
    CompileResultCacheImpl,
    FunctionCache,
    IndexDataCacheFile,
    InTreeCacheLocator,
)
from numba.core.registry import cpu_target

# Parsing every module would slow each start by a tenth of a second.
_IMPORT = re.compile(r"^(?:from|import) (streamreg[\w.]*)(?: import (\([^)]*|.*))?", re.MULTILINE)
# Only `streamreg compile` writes here, so an image's kernels serve whoever runs it, and wherever.
BUILT_IN = Path(__file__).with_name("built-in")


class _ReadOnly(InTreeCacheLocator):
    """Without it, numba would read no cache where it can write to none."""

    def ensure_cache_path(self) -> None:
        pass


class _Results(CompileResultCacheImpl):
    _locator_classes: ClassVar = [*CompileResultCacheImpl._locator_classes, _ReadOnly]


class _Files:
    """One kernel's, in several folders. The last takes what is new."""

    def __init__(self, folders: Sequence[str], name: str, stamp: object) -> None:
        self._files = [IndexDataCacheFile(folder, name, stamp) for folder in folders]

    def load(self, key: object) -> Any:
        for file in self._files:
            with suppress(OSError):  # as for a folder that this user may not read
                if found := file.load(key):
                    return found
        return None

    def save(self, key: object, data: object) -> None:
        self._files[-1].save(key, data)


class Cache(FunctionCache):
    """Numba watches a kernel's own file alone, though it compiles in all that the kernel uses."""

    _impl_class = _Results
    is_building_in = False  # for the kernels that are first called from then on

    def __init__(self, function: Any, allocates: bool) -> None:
        super().__init__(function)
        # In the name, since an older index may hold types that can no longer be unpickled.
        name = f"{self._impl.filename_base}.{digest(function.__code__.co_filename)}"
        folders = [str(BUILT_IN)] + [self.cache_path] * (not self.is_building_in)
        self._cache_file = _Files(folders, name, self._impl.locator.get_source_stamp())
        self._allocates = allocates

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba would first import its whole compiler, which doubles the time to start."""
        if self._allocates:
            numba.core.runtime.rtsys.initialize(context)
        return self._load_overload(signature, context)

    def save_overload(self, signature: Any, result: Any) -> None:
        """A folder that is full or read-only costs the next run its time, and this one nothing."""
        try:
            super().save_overload(signature, result)
        except OSError:
            if self.is_building_in:
                raise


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
