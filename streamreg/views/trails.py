"""Models' weights over time, in bounded memory."""

from collections import OrderedDict
from typing import Any

import msgspec

from streamreg.data.column import name_of
from streamreg.formats.encode import json_line
from streamreg.views.history import Thinned

NO_KEY = ""  # the name of the only model, when there is no --key
_MOST_BYTES = 48 << 20
_OVERHEAD_BYTES = 300  # of Python's objects, for each message
_UNPLOTTED = ("covariance", "feature_means")


class Heading(msgspec.Struct):
    """What can be read of a weights message without building its weights."""

    version: int
    key: Any = None
    mae: float | None = None
    log_loss: float | None = None

    @property
    def name(self) -> str:
        return key_name(self.key)


heading = msgspec.json.Decoder(Heading).decode
_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def key_name(key: object) -> str:
    """One spelling for 7, 7.0 and "7", which are one key."""
    return name_of(key) or NO_KEY


class Trails:
    """Weights messages by key. When they outgrow the budget, the least recently used key goes."""

    def __init__(self) -> None:
        self._trails = OrderedDict[str, Thinned[tuple[int, bytes]]]()
        self._bytes = 0

    def add(self, line: bytes) -> None:
        head = heading(line)
        kept = {name: value for name, value in _fields(line).items() if name not in _UNPLOTTED}
        trail = self._trails.setdefault(head.name, Thinned(lambda item: item[0]))
        self._trails.move_to_end(head.name)
        self._bytes -= _size(trail)
        trail.add((head.version, json_line(kept)))
        self._bytes += _size(trail)
        while self._bytes > _MOST_BYTES and len(self._trails) > 1:
            self._bytes -= _size(self._trails.popitem(last=False)[1])

    def of(self, key: str) -> list[dict[str, Any]]:
        if key not in self._trails:
            return []
        self._trails.move_to_end(key)
        return [msgspec.json.decode(line) for _, line in self._trails[key].items]


def _size(trail: Thinned[tuple[int, bytes]]) -> int:
    return sum(len(line) + _OVERHEAD_BYTES for _, line in trail.items)
