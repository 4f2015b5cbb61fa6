"""A worker's latest models, from its models topic. They wait on disk: there may be millions."""

from collections import defaultdict

import msgspec

from streamreg.message import Message
from streamreg.pipeline import model
from streamreg.pipeline.bank import LOSS, VERSION
from streamreg.pipeline.keys import part_name
from streamreg.pipeline.model import Model
from streamreg.runtime.chunks import Assembler, expand
from streamreg.state import serialization
from streamreg.state.store import DiskStore
from streamreg.views.run import key_hash
from streamreg.views.tallies import KeyScore, KeyScores
from streamreg.views.trails import key_name


class Shelf:
    """Unlike a ModelFollower, it waits for no seal, which after compaction follows every key.

    That is safe because a task's shared part is published ahead of the keys that need it.
    """

    def __init__(self) -> None:
        self.scores = KeyScores()
        self._store = DiskStore()
        self._assemblers = defaultdict[int, Assembler](Assembler)

    def add(self, message: Message) -> None:
        name, packed, _ = self._assemblers[message.partition].add(message) or ("", None, 0)
        if not packed or not name.startswith("part/"):
            return
        self._store[f"{message.partition}/{name}"] = packed
        if name != f"part/{model.PART}":
            header, arrays = serialization.unpack(expand(packed))
            version, loss = arrays["/tallies"][0, [VERSION, LOSS]].tolist()
            if version and (key := key_name(msgspec.json.decode(header["key"]))):
                self.scores.add(KeyScore(key, int(version), loss / version))

    def model_of(self, key: str) -> Model | None:
        """From the first task that has the key."""
        for task in sorted(self._assemblers):
            names = {n: f"{task}/part/{n}" for n in (model.PART, part_name(key_hash(key)))}
            if all(stored in self._store for stored in names.values()):
                return Model.saved_in({n: expand(self._store[s]) for n, s in names.items()})
        return None

    def close(self) -> None:
        self._store.close()
