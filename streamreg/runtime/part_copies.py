"""The copies of a Task's parts on the state topic, and which of them count.

A checkpoint that takes several commits must not overwrite the one before. So it writes its parts as
the next generation, `part.G/NAME`, and they count once the head names that generation. Of a part's
copies in the head's generations, the newest is live. All others are stale, and are erased before
the next checkpoint begins.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping

from streamreg.message import Outgoing
from streamreg.runtime.chunks import ChunkWriter

_KEY = re.compile(r"part(?:\.(\d+))?/(.*)", re.DOTALL)


def _key(name: str, generation: int) -> str:
    return f"part.{generation}/{name}" if generation else f"part/{name}"


class PartCopies:
    def __init__(self, writer: ChunkWriter) -> None:
        self._writer = writer
        self._live: dict[str, int] = {}  # each part's generation
        self._staged: dict[str, int] = {}

    @property
    def names(self) -> Collection[str]:
        return self._live.keys()

    def choose(self, keys: Iterable[str], generations: range) -> dict[str, str]:
        """From the keys that the topic has: each part's live one."""
        for found in filter(None, map(_KEY.fullmatch, keys)):
            if (generation := int(found[1] or 0)) in generations:
                self._live[found[2]] = max(generation, self._live.get(found[2], 0))
        return {name: _key(name, generation) for name, generation in self._live.items()}

    def overwrite(self, parts: Mapping[str, bytes], newest: int) -> list[Outgoing]:
        keys = (_key(name, self._live.setdefault(name, newest)) for name in parts)
        return [
            c for pair in zip(keys, parts.values(), strict=True) for c in self._writer.write(*pair)
        ]

    def erase(self, names: Iterable[str]) -> list[Outgoing]:
        keys = [_key(name, self._live.pop(name)) for name in names if name in self._live]
        return [chunk for key in keys for chunk in self._writer.erase(key)]

    def stage(self, parts: Mapping[str, bytes], generation: int) -> Iterator[Outgoing]:
        for name in parts:
            self._staged[name] = generation
            yield from self._writer.write(_key(name, generation), parts[name])

    def switch(self, *, whole: bool) -> list[str]:
        """Make the staged copies live. Returns the keys that this leaves stale."""
        names = self._live.keys() if whole else self._live.keys() & self._staged.keys()
        stale = [_key(name, self._live[name]) for name in names]
        self._live = self._staged if whole else self._live | self._staged
        self._staged = {}
        return stale

    def abandon(self) -> list[str]:
        """Returns the keys of the staged copies, which are now stale."""
        staged, self._staged = self._staged, {}
        return [_key(*copy) for copy in staged.items()]
