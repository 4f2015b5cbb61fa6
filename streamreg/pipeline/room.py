"""The waiting room: features that wait for a label, and labels that wait for features.

Entries form a list from oldest to newest, and a hash table finds them by id. The table also
remembers the ids that left most recently, to tell a repeated label from one that came too late.
"""

from typing import NamedTuple

import numpy as np

from streamreg.compiled import Floats, Ints, inlined
from streamreg.features import hashing

# A row of `Room.entries`. SAMPLE is where the prediction will be, in the batch under way.
ID, KEY, HOLDS, TICK, SAMPLE, OLDER, NEWER = range(7)
NOTHING, FEATURES, LABEL = range(3)
NONE = -1
# `Room.registers`. Those from TICKS on are saved.
OLDEST, NEWEST, VACANT, SIZE, TICKS, DEPARTURES, TIMES_SEEN, COUNTS = range(8)
COUNTED = (
    "expired",
    "replaced",
    "labels_joined",
    "labels_repeated",
    "labels_too_late",
    "labels_expired",
)
EXPIRED, REPLACED, JOINED, REPEATED, TOO_LATE, LABELS_EXPIRED = range(COUNTS, COUNTS + len(COUNTED))
REMEMBERED = 1 << 17
CLOCK = 15  # event time is what most of this many recent records say


class Room(NamedTuple):
    registers: Ints
    entries: Ints
    stamps: Floats  # event time
    labels: Floats
    issued: Floats  # the prediction, and then the baseline's
    raw: Floats
    table: Ints  # id to its entry, or to ~(its place in `departed`)
    departed: Ints  # a ring of (id, whether it was joined)
    clock: Floats  # a ring of recent event times


def contents(room: Room) -> dict[str, np.ndarray]:
    """What is in the room, oldest first: the same however the entries were laid out."""
    taken = np.flatnonzero(room.entries[:, HOLDS])
    order = taken[np.argsort(room.entries[taken, TICK])]
    return {
        "registers": room.registers[TICKS:],
        "entries": room.entries[order, :SAMPLE],
        **{name: getattr(room, name)[order] for name in ("stamps", "labels", "issued", "raw")},
        "departed": room.departed[: room.registers[DEPARTURES]],
        "clock": room.clock,
    }


def nothing(targets: int, out_width: int) -> dict[str, np.ndarray]:
    return {
        "registers": np.zeros(COUNTS + len(COUNTED) - TICKS, np.int64),
        "entries": np.zeros((0, SAMPLE), np.int64),
        "stamps": np.zeros(0),
        "labels": np.zeros((0, targets)),
        "issued": np.zeros((0, out_width + targets)),
        "raw": np.zeros((0, 0)),
        "departed": np.zeros((0, 2), np.int64),
        "clock": np.full(CLOCK, np.nan),
    }


def holding(held: dict[str, np.ndarray], capacity: int, fields: int) -> Room:
    """A room with these `contents`, and space for more entries and more fields."""
    size = len(held["entries"])
    entries = np.zeros((capacity, NEWER + 1), np.int64)
    entries[:size, :SAMPLE] = held["entries"]
    entries[:, SAMPLE] = NONE
    entries[:, OLDER], entries[:, NEWER] = np.arange(capacity) - 1, np.arange(capacity) + 1
    entries[size - 1, NEWER] = NONE
    registers = np.concatenate([[0 if size else NONE, size - 1, size, size], held["registers"]])
    raw = np.empty((capacity, fields))
    raw[:size, : held["raw"].shape[1]], raw[:size, held["raw"].shape[1] :] = held["raw"], np.nan
    departed = _lengthened(held["departed"], REMEMBERED)
    ids = np.concatenate([departed[:, 0], entries[:size, ID]])
    places = np.concatenate([~np.arange(REMEMBERED), np.arange(size)])
    table = hashing.table_of(ids[ids != 0], places[ids != 0], REMEMBERED + capacity)
    stamps, labels, issued = (
        _lengthened(held[n], capacity) for n in ("stamps", "labels", "issued")
    )
    return Room(registers, entries, stamps, labels, issued, raw, table, departed, held["clock"])


def _lengthened(array: np.ndarray, length: int) -> np.ndarray:
    longer = np.zeros((length, *array.shape[1:]), array.dtype)
    longer[: len(array)] = array
    return longer


@inlined
def enter(registers: Ints, entries: Ints, holds: int) -> int:
    """Take a vacant entry, as the newest."""
    entry, newest = registers[VACANT], registers[NEWEST]
    registers[VACANT] = entries[entry, NEWER]
    entries[entry, HOLDS], entries[entry, TICK] = holds, registers[TICKS]
    entries[entry, OLDER], entries[entry, NEWER] = newest, NONE
    if newest == NONE:
        registers[OLDEST] = entry
    else:
        entries[newest, NEWER] = entry
    registers[NEWEST] = entry
    registers[SIZE] += 1
    registers[TICKS] += 1
    return entry


@inlined
def leave(registers: Ints, entries: Ints, entry: int) -> None:
    """Vacate the entry. The next `enter` takes this same one, with its contents intact."""
    older, newer = entries[entry, OLDER], entries[entry, NEWER]
    if older == NONE:
        registers[OLDEST] = newer
    else:
        entries[older, NEWER] = newer
    if newer == NONE:
        registers[NEWEST] = older
    else:
        entries[newer, OLDER] = older
    entries[entry, HOLDS], entries[entry, NEWER] = NOTHING, registers[VACANT]
    registers[VACANT] = entry
    registers[SIZE] -= 1


@inlined
def remember(registers: Ints, table: Ints, departed: Ints, identity: int, joined: bool) -> None:
    """Note how the id left, in place of the id that left longest ago."""
    place = registers[DEPARTURES] % REMEMBERED
    hashing.expect(table, departed[(place + 8) % REMEMBERED, 0])
    if departed[place, 0]:
        hashing.remove(table, departed[place, 0])
    departed[place, 0], departed[place, 1] = identity, joined
    hashing.put(table, identity, ~place)
    registers[DEPARTURES] += 1
