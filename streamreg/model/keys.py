"""Each key's model. Live ones are slots of stacked arrays; cold ones wait in the store, whole."""

from collections.abc import Callable, Iterable
from itertools import islice

import numpy as np

from streamreg import hashing, limits, migrate
from streamreg.compiled import Bools, Floats, Ints
from streamreg.features.history import LOSS, VERSION, blank_tally
from streamreg.learners.base import Arrays, Learner, overlay
from streamreg.state import serialization
from streamreg.state.serialization import Store

# Sending a model out and fetching it back takes as long as copying it thrice, and so many bytes.
_ROUND_TRIP_BYTES = 160_000


def part_name(key: int) -> str:
    return f"key/{key % 2**64:016x}"


def key_score(part: bytes) -> tuple[str, int, float]:
    """A packed model's key as JSON, its version, and the sum of its losses."""
    header, arrays = serialization.unpack(part)
    version, loss = arrays["/tallies"][0, [VERSION, LOSS]].tolist()
    return header["key"], int(version), loss


class Keys:
    """A key has a model from its first sample on. Until then its slot is blank, and never saved.

    A model that is learned anew has the next `generation`, to which all earlier parts are blank.
    """

    models: Arrays
    tallies: Floats  # see features.history
    totals: Floats

    def __init__(
        self, learner: Learner, fields: int, store: Store, most: int, generation: int
    ) -> None:
        self.learner, self.generation = learner, generation
        self.shared = learner.blank_shared()
        self.unpublished: dict[int, None] = {}  # keys, in the order in which they changed
        self._store, self._most, self._fields = store, most, fields
        self._written: dict[str, int] = {}  # parts since the last `save`, and their sizes
        self._written_bytes = self._turn = self._copied_bytes = 0
        self._narrower: dict[int, Learner] = {}
        self._start_empty()

    @property
    def capacity(self) -> int:
        return max(1, min(self._most, self._most_bytes // self._slot_bytes))

    @property
    def live_bytes(self) -> int:
        return len(self._keys) * self._slot_bytes

    @property
    def unsaved_bytes(self) -> int:
        return int(np.count_nonzero(self._unsaved)) * self._slot_bytes + self._written_bytes

    def has(self, key: int) -> bool:
        slot = hashing.get(self._table, key)
        return (
            part_name(key) in self._store if slot == hashing.MISSING else bool(self.literals[slot])
        )

    def slots(self, keys: Ints) -> Ints:
        """A slot for each of at most `capacity` keys, which holds until the next call."""
        self._turn += 1
        slots = hashing.get_all(self._table, keys)
        absent = slots == hashing.MISSING
        if not absent.any():
            self._used[slots] = self._turn
            return slots
        self._used[slots[~absent]] = self._turn
        wanted = np.unique(keys[absent])
        free = self._free_slots(len(wanted))
        for name, array in self._stacked().items():
            array[free] = self._blank[name]
        for key, slot in zip(wanted.tolist(), free.tolist(), strict=True):
            part = self._store.get(part_name(key))
            self.literals[slot] = "" if part is None else self._unpack(slot, part)
            self._queued[slot] = key in self.unpublished
        self._keys[free], self._used[free] = wanted, self._turn
        hashing.put_all(self._table, wanted, free)
        return hashing.get_all(self._table, keys)

    def slot(self, key: int) -> int:
        slot = hashing.get(self._table, key)
        return int(self.slots(np.array([key]))[0]) if slot == hashing.MISSING else slot

    def learned(self, slots: Ints, literals: Callable[[Ints], Iterable[str]]) -> None:
        """`literals(rows)` spells the keys of those of the slots, as JSON."""
        self._unsaved[slots] = True
        self._copied_bytes = max(self._copied_bytes - len(slots) * self._slot_bytes, 0)
        if len(rows := np.flatnonzero(~self._queued[slots])):
            rows = rows[np.sort(np.unique(slots[rows], return_index=True)[1])]
            self._queued[slots[rows]] = True
            self.unpublished |= dict.fromkeys(self._keys[slots[rows]].tolist())
            if len(rows := rows[[not self.literals[slot] for slot in slots[rows].tolist()]]):
                for slot, literal in zip(slots[rows].tolist(), literals(rows), strict=True):
                    self.literals[slot] = literal

    def learned_alone(self, slot: int) -> None:
        """For a model without keys."""
        if not (self._unsaved[slot] and self._queued[slot]):
            self.learned(np.array([slot]), lambda _: ["null"])

    def take_unpublished(self, limit: int | None) -> list[int]:
        """Keys whose models have changed, those that have waited longest first."""
        if keys := list(islice(self.unpublished, limit)):
            # Together, since making room for a cold key costs a pass over all the live ones.
            self.slots(np.array(keys[: self.capacity]))
        self.mark_published(keys)
        return keys

    def mark_published(self, keys: Iterable[int]) -> None:
        for key in keys:
            self.unpublished.pop(key, None)
            if (slot := hashing.get(self._table, key)) != hashing.MISSING:
                self._queued[slot] = False

    def mark_unpublished(self, keys: Iterable[int]) -> None:
        self.unpublished |= dict.fromkeys(keys)

    def parts(self, keys: Iterable[int]) -> dict[str, bytes]:
        return {part_name(key): self._pack(self.slot(key)) for key in keys}

    def save(self) -> list[str]:
        """Write the changed models to the store, and name all that changed since the last call."""
        self._write(np.flatnonzero(self._unsaved))
        names, self._written, self._written_bytes = list(self._written), {}, 0
        return names

    def saved(self) -> list[int]:
        """Every key that has a model in the store."""
        names = (name.removeprefix("key/") for name in self._store if name.startswith("key/"))
        return [int.from_bytes(bytes.fromhex(name), signed=True) for name in names]

    def succeed(self, earlier: "Keys") -> None:
        """What an earlier generation wrote to the store has still to be named by `save`."""
        self._written, self._written_bytes = earlier._written, earlier._written_bytes

    def convert(self, earlier: "Keys") -> None:
        """Take over all that an earlier generation has learned, which was of yes or no."""
        self.shared = self.learner.widen_shared(earlier.shared, earlier.learner)
        earlier.save()
        known, step = np.sort(earlier.saved()), min(self.capacity, earlier.capacity)
        for keys in np.split(known, range(step, len(known), step)):
            theirs = earlier.slots(keys)
            literals = np.array([earlier.literals[slot] for slot in theirs.tolist()], object)
            theirs, ours = theirs[literals != ""], self.slots(keys[literals != ""])
            models = {name: array[theirs] for name, array in earlier.models.items()}
            for name, array in self.learner.convert(models, self.shared, earlier.learner).items():
                self.models[name][ours] = array
            self.tallies[ours] = earlier.tallies[theirs]
            self.learned(ours, literals[literals != ""].__getitem__)

    def widen(self, learner: Learner, fields: int) -> None:
        """Make room for new fields and features.

        If the live models would no longer fit, or are copied more than they are used, they go to
        the store as they are, and each is widened when it returns.
        """
        narrow, growth = self.learner, (learner.width / max(self.learner.width, 1)) ** 2
        self._copied_bytes += self.live_bytes
        is_wasteful = self._copied_bytes > 3 * self.live_bytes + _ROUND_TRIP_BYTES * len(self._keys)
        if is_wasteful or self.live_bytes * growth > self._most_bytes:
            self._write(np.flatnonzero(self._unsaved))
            self._start_empty()
        self.learner, self._fields = learner, fields
        if learner.width > narrow.width or learner.classes > narrow.classes:
            self.models = learner.widen(self.models, narrow)
            self.shared = learner.widen_shared(self.shared, narrow)
        self._describe_blank()
        added = self._blank["/totals"].shape[1] - self.totals.shape[1]
        self.totals = np.pad(self.totals, ((0, 0), (0, added), (0, 0)))

    @property
    def _most_bytes(self) -> int:
        return int(self.learner.live_memory * limits.LIVE_MODEL_BYTES)

    def _describe_blank(self) -> None:
        learner = self.learner
        totals = np.zeros((1, 0 if learner.takes_missing else self._fields, 2))  # see `encode`
        own = {"/tallies": blank_tally(learner.targets), "/totals": totals}
        self._blank = learner.blank(1) | own
        self._slot_bytes = sum(array.nbytes for array in self._blank.values())

    def _stacked(self) -> Arrays:
        return {**self.models, "/tallies": self.tallies, "/totals": self.totals}

    def _unstack(self, arrays: Arrays) -> None:
        self.tallies, self.totals = arrays.pop("/tallies"), arrays.pop("/totals")
        self.models = arrays

    def _start_empty(self) -> None:
        self._describe_blank()
        self._unstack({name: array.copy() for name, array in self._blank.items()})
        self.literals = [""]
        self._keys, self._used = np.zeros(1, np.int64), np.zeros(1, np.int64)
        self._unsaved: Bools = np.zeros(1, bool)
        self._queued: Bools = np.zeros(1, bool)
        self._table = hashing.table_of(self._keys[:0], self._keys[:0], 1)
        self._copied_bytes = 0

    def _free_slots(self, count: int) -> Ints:
        live, wanted = len(self._keys), int(np.count_nonzero(self._keys)) + count
        if live < min(wanted, self.capacity):
            self._grow(min(max(wanted, 2 * live), self.capacity))
        coldest = np.argpartition(self._used, count - 1)[:count]
        self._write(coldest[self._unsaved[coldest]])
        for key in self._keys[coldest[self._keys[coldest] != 0]].tolist():
            hashing.remove(self._table, key)
        return coldest

    def _grow(self, slots: int) -> None:
        """The new slots are zeros, which take no memory until they are filled."""
        stacked, extra = self._stacked(), slots - len(self._keys)
        self._unstack(
            overlay({n: np.zeros((slots, *a.shape[1:])) for n, a in stacked.items()}, stacked)
        )
        self.literals += [""] * extra
        self._keys, self._used = np.pad(self._keys, (0, extra)), np.pad(self._used, (0, extra))
        self._unsaved = np.pad(self._unsaved, (0, extra))
        self._queued = np.pad(self._queued, (0, extra))
        taken = np.flatnonzero(self._keys)
        self._table = hashing.table_of(self._keys[taken], taken, slots)

    def _write(self, slots: Ints) -> None:
        for slot in slots.tolist():
            name = part_name(int(self._keys[slot]))
            self._store[name] = part = self._pack(slot)
            self._written_bytes += len(part) - self._written.get(name, 0)
            self._written[name] = len(part)
        self._unsaved[slots] = False

    def _pack(self, slot: int) -> bytes:
        header = {"key": self.literals[slot], "width": self.learner.width}
        arrays = {name: array[slot : slot + 1] for name, array in self._stacked().items()}
        return serialization.pack(header | {"generation": self.generation}, arrays)

    def _unpack(self, slot: int, part: bytes) -> str:
        """Fill the blank slot, and return its key. The model may have been packed when narrower."""
        header, arrays = serialization.unpack(part)
        if header.get("generation", 0) != self.generation:
            return ""
        tallies, totals = arrays.pop("/tallies"), arrays.pop("/totals")
        packer = self._as_narrow_as(header["width"])
        arrays = migrate.key_arrays(part, arrays, packer)
        if packer is not self.learner:
            arrays = self.learner.widen(arrays, packer)
        for name, array in arrays.items():
            self.models[name][slot] = array[0]
        self.tallies[slot, : tallies.shape[1]] = tallies[0]
        self.totals[slot, : totals.shape[1]] = totals[0]
        return header["key"]

    def _as_narrow_as(self, width: int) -> Learner:
        learner = self.learner
        if width < learner.width and width not in self._narrower:
            features = learner.features[:width]
            self._narrower = {width: type(learner)(learner.settings, features, learner.classes)}
        return self._narrower[width] if width < learner.width else learner
