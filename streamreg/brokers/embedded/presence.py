"""Whether a member lives: it holds a lock on an empty file, and keeps touching that file.

The system frees the lock the moment the process dies. A frozen process keeps the lock, but its
file grows stale. The lock is SQLite's, which works on every platform and between threads.
"""

import os
import sqlite3
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

from streamreg.brokers.embedded.database import is_busy


class Presence:
    def __init__(self, path: Path, timeout: float) -> None:
        self._path = path
        self._lock = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        self._lock.execute("PRAGMA journal_mode = OFF")
        self._lock.execute("BEGIN EXCLUSIVE")
        self._closed = threading.Event()
        threading.Thread(target=self._beat, args=(timeout / 6,), daemon=True).start()

    def _beat(self, interval: float) -> None:
        while not self._closed.wait(interval):
            with suppress(OSError):  # the others then take over, and commits are fenced
                os.utime(self._path)

    def close(self) -> None:
        self._closed.set()
        self._lock.close()
        self._path.unlink(missing_ok=True)


def silence(path: Path) -> float | None:
    """Seconds since the member's last sign of life, or None if it is dead."""
    try:
        touched = path.stat().st_mtime
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, timeout=0)) as probe:
            probe.execute("PRAGMA schema_version")
    except FileNotFoundError:
        return None
    except sqlite3.OperationalError as error:
        if is_busy(error):
            return time.time() - touched
    return None
