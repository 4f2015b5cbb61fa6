"""A state as one file: a ZIP archive of its parts."""

import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from streamreg.errors import StateError
from streamreg.state.serialization import FORMAT, Store

_MARK = b"streamreg state "
_MOST_DEFLATED = 1 << 20


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """A failed write, as on a full disk, does not say which file it was."""
    try:
        yield
    except OSError as error:
        error.strerror = error.strerror or str(error)  # polars gives only a message
        error.filename = error.filename or str(path)
        raise


def write_state(path: Path, store: Mapping[str, bytes]) -> None:
    """The file appears whole or not at all, and equal states give equal bytes."""
    partial = path.with_name(path.name + ".partial")
    try:
        with naming(path), partial.open("wb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                archive.comment = _MARK + b"%d" % FORMAT
                for name in sorted(store):
                    # Keys' models hardly shrink, and a large part would take seconds.
                    is_stored = len(part := store[name]) > _MOST_DEFLATED or "/" in name
                    method = zipfile.ZIP_STORED if is_stored else zipfile.ZIP_DEFLATED
                    archive.writestr(zipfile.ZipInfo(name), part, method, compresslevel=1)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read_state(path: Path, store: Store) -> None:
    """`path` is a state, or a folder that holds one."""
    path = path / "state" if path.is_dir() else path
    try:
        with zipfile.ZipFile(path) as archive:
            version = archive.comment.removeprefix(_MARK)
            if not version.isdigit():
                raise zipfile.BadZipFile
            if int(version) > FORMAT:
                raise StateError(f"{path} has format {int(version)}, from a newer streamreg")
            for name in archive.namelist():
                store[name] = archive.read(name)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError):
        raise StateError(f"{path} is truncated, damaged or not a streamreg state") from None
