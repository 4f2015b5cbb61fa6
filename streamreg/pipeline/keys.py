"""Which key's model is in which slot. Cold keys wait in the store, and come back whole."""

from collections.abc import Callable

import numpy as np

from streamreg import limits
from streamreg.compiled import Bools, Ints
from streamreg.features import hashing
from streamreg.pipeline.bank import Bank
from streamreg.state.serialization import Store

UNKEYED = 1  # the hash of the only model, when there is no --key


def part_name(key: int) -> str:
    return f"key/{key % 2**64:016x}"


class Keys:
    def __init__(self, bank: Bank, store: Store, most: int) -> None:
        self.bank, self.store, self._most = bank, store, most
        self.shelved: dict[str, int] = {}  # parts written since the last `save`, and their sizes
        self.unpublished: dict[int, None] = {}  # keys, in the order in which they changed
        self._turn = 0
        self._start_empty()

    @property
    def capacity(self) -> int:
        return max(1, min(self._most, limits.LIVE_MODEL_BYTES // self.bank.slot_bytes))

    @property
    def unsaved_bytes(self) -> int:
        live = int(np.count_nonzero(self._unsaved)) * self.bank.slot_bytes
        return live + self._shelved_bytes

    def slots(self, keys: Ints, literal: Callable[[int], str]) -> Ints:
        """A slot for each of at most `capacity` keys. `literal(i)` spells a new `keys[i]`."""
        self._turn += 1
        slots = hashing.get_all(self._table, keys)
        absent = slots == hashing.MISSING
        if not absent.any():
            self._used[slots] = self._turn
            return slots
        self._used[slots[~absent]] = self._turn
        rows = np.flatnonzero(absent)
        rows = rows[np.unique(keys[rows], return_index=True)[1]]
        free = self._free_slots(len(rows))
        for row, slot in zip(rows.tolist(), free.tolist(), strict=True):
            key = int(keys[row])
            if (part := self.store.get(part_name(key))) is None:
                self.bank.clear(slot)
            self.literals[slot] = literal(row) if part is None else self.bank.unpack(slot, part)
            self._unsaved[slot], self._queued[slot] = part is None, key in self.unpublished
        self._keys[free], self._used[free] = keys[rows], self._turn
        hashing.put_all(self._table, keys[rows], free)
        return hashing.get_all(self._table, keys)

    def slot(self, key: int, literal: str = "null") -> int:
        slot = hashing.get(self._table, key)
        if slot == hashing.MISSING:
            return int(self.slots(np.array([key]), lambda _: literal)[0])
        return slot

    def learned(self, slots: Ints) -> None:
        self._unsaved[slots] = True
        if len(news := slots[~self._queued[slots]]):
            self._queued[news] = True
            self.unpublished |= dict.fromkeys(self._keys[news].tolist())

    def published(self, key: int) -> None:
        self.unpublished.pop(key, None)
        if (slot := hashing.get(self._table, key)) != hashing.MISSING:
            self._queued[slot] = False

    def pack(self, key: int) -> bytes:
        slot = self.slot(key)
        return self.bank.pack(slot, self.literals[slot])

    def save(self) -> list[str]:
        """Write the changed models to the store, and name all that changed since the last call."""
        self._shelve(np.flatnonzero(self._unsaved))
        names, self.shelved, self._shelved_bytes = list(self.shelved), {}, 0
        return names

    def saved(self) -> list[int]:
        """Every key that has a model in the store."""
        names = (name.removeprefix("key/") for name in self.store if name.startswith("key/"))
        return [int.from_bytes(bytes.fromhex(name), signed=True) for name in names]

    def make_room_for(self, growth: float) -> None:
        """Before models grow by this factor, send them all out if they would no longer fit."""
        if self.bank.slots * self.bank.slot_bytes * growth > 1.25 * limits.LIVE_MODEL_BYTES:
            self._shelve(np.flatnonzero(self._unsaved))
            self.bank.resize(1)
            self._start_empty()

    def _start_empty(self) -> None:
        self._shelved_bytes = sum(self.shelved.values())
        self.literals: list[str] = [""]
        self._keys, self._used = np.zeros(1, np.int64), np.zeros(1, np.int64)
        self._unsaved: Bools = np.zeros(1, bool)
        self._queued: Bools = np.zeros(1, bool)
        self._table = hashing.table_of(self._keys[:0], self._keys[:0], 1)

    def _free_slots(self, count: int) -> Ints:
        wanted = int(np.count_nonzero(self._keys)) + count
        if self.bank.slots < min(wanted, self.capacity):
            self._grow(min(max(wanted, 2 * self.bank.slots), self.capacity))
        coldest = np.argpartition(self._used, count - 1)[:count]
        self._shelve(coldest[self._unsaved[coldest]])
        for key in self._keys[coldest[self._keys[coldest] != 0]].tolist():
            hashing.remove(self._table, key)
        return coldest

    def _grow(self, slots: int) -> None:
        extra = slots - self.bank.slots
        self.bank.resize(slots)
        self.literals += [""] * extra
        self._keys, self._used = np.pad(self._keys, (0, extra)), np.pad(self._used, (0, extra))
        self._unsaved = np.pad(self._unsaved, (0, extra))
        self._queued = np.pad(self._queued, (0, extra))
        taken = np.flatnonzero(self._keys)
        self._table = hashing.table_of(self._keys[taken], taken, slots)

    def _shelve(self, slots: Ints) -> None:
        for slot in slots.tolist():
            name = part_name(int(self._keys[slot]))
            self.store[name] = part = self.bank.pack(slot, self.literals[slot])
            self._shelved_bytes += len(part) - self.shelved.get(name, 0)
            self.shelved[name] = len(part)
        self._unsaved[slots] = False
