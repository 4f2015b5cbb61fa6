"""A state's parts on disk, so that cold keys take no memory. It vanishes with its process."""

import sqlite3
from collections.abc import Iterator, MutableMapping
from typing import Any

from streamreg.errors import NoRoom, StateError


class DiskStore(MutableMapping[str, bytes]):
    def __init__(self) -> None:
        # An empty name makes SQLite keep a file of its own, which not even a kill leaves behind.
        self._db = sqlite3.connect("", isolation_level=None, check_same_thread=False)
        self._run("PRAGMA page_size = 32768")  # a model's part is megabytes long
        self._run("PRAGMA journal_mode = OFF")
        self._run("CREATE TABLE parts (name TEXT PRIMARY KEY, content BLOB NOT NULL)")

    def __getitem__(self, name: str) -> bytes:
        found = self._run("SELECT content FROM parts WHERE name = ?", name).fetchone()
        if found is None:
            raise KeyError(name)
        return found[0]

    def __contains__(self, name: object) -> bool:
        return self._run("SELECT 1 FROM parts WHERE name = ?", name).fetchone() is not None

    def __setitem__(self, name: str, content: bytes) -> None:
        self._run("INSERT OR REPLACE INTO parts VALUES (?, ?)", name, content)

    def __delitem__(self, name: str) -> None:
        if not self._run("DELETE FROM parts WHERE name = ?", name).rowcount:
            raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        return iter([name for (name,) in self._run("SELECT name FROM parts ORDER BY name")])

    def __len__(self) -> int:
        return self._run("SELECT count(*) FROM parts").fetchone()[0]

    def copy(self) -> "DiskStore":
        self._db.backup((other := DiskStore())._db)
        return other

    def close(self) -> None:
        self._db.close()

    def _run(self, statement: str, *values: Any) -> sqlite3.Cursor:
        try:
            return self._db.execute(statement, values)
        except (sqlite3.OperationalError, sqlite3.DataError) as error:
            # No amount of free space cures a part that is too large.
            kind = StateError if isinstance(error, sqlite3.DataError) else NoRoom
            raise kind(f"cannot keep the state in a temporary file: {error}") from None
