"""The join's buffer: features that wait for a label, and labels that wait for features.

Entries form a list from oldest to newest, and a hash table finds them by id. The table also
remembers the ids that left most recently, to tell a repeated label from one that came too late.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from streamreg import hashing
from streamreg.compiled import Floats, Ints, inlined
from streamreg.features.history import RULES
from streamreg.features.values import HEAD, Heads

# A row of `Buffer.entries`. SAMPLE is where the prediction will be, in the batch under way.
ID, HOLDS, TICK, SAMPLE, OLDER, NEWER = range(6)
NOTHING, FEATURES, LABEL, BOTH = range(4)  # BOTH waits out its time, under --label-on-expiry
NONE = -1
# `Buffer.registers`. Those from TICKS on are saved.
OLDEST, NEWEST, VACANT, SIZE, TICKS, DEPARTURES, TIMES_SEEN, OVERDUE, COUNTS = range(9)
COUNTED = (
    "expired",
    "replaced",
    "labels_joined",
    "labels_repeated",
    "labels_too_late",
    "labels_expired",
    "labels_corrected",
)
EXPIRED, REPLACED, JOINED, REPEATED, TOO_LATE, LABELS_EXPIRED, CORRECTED = range(
    COUNTS, COUNTS + len(COUNTED)
)
# A row of `Buffer.departed`, after the ID, and the fates. Its label is kept, to tell a correction.
# A record that left WHOLE had a label and few fields, and may yet prove to have been only a label.
FATE, SIGNATURE, LABEL_CODE = range(1, 4)
UNLABELLED, PAIRED, WHOLE = range(3)
REMEMBERED = 1 << 17
CLOCK = 15  # event time is what most of this many recent records say
LABEL_SIGNATURES = 8

BY_ENTRY = "entries", "heads", "stamps", "labels", "issued", "baseline"


class Buffer(NamedTuple):
    registers: Ints
    entries: Ints
    heads: Heads
    stamps: Floats  # event time
    labels: Floats
    issued: Floats  # the prediction
    baseline: Floats
    table: Ints  # id to its entry, or to ~(its place in `departed`)
    departed: Ints  # a ring
    departed_labels: Floats
    clock: Floats  # a ring of recent event times
    label_signatures: Ints  # of the fields that labels have been found to carry


def contents(buffer: Buffer) -> dict[str, np.ndarray]:
    """What is in the buffer, oldest first: the same however the entries were laid out."""
    taken = np.flatnonzero(buffer.entries[:, HOLDS])
    order = taken[np.argsort(buffer.entries[taken, TICK])]
    departures = buffer.registers[DEPARTURES]
    return {name: getattr(buffer, name)[order] for name in BY_ENTRY} | {
        "entries": buffer.entries[order, :SAMPLE],
        "registers": buffer.registers[TICKS:],
        "departed": buffer.departed[:departures],
        "departed_labels": buffer.departed_labels[:departures],
        "clock": buffer.clock,
        "label_signatures": buffer.label_signatures,
    }


def nothing(targets: int, out_width: int) -> dict[str, np.ndarray]:
    return {
        "entries": np.zeros((0, SAMPLE), np.int64),
        "heads": np.zeros(0, HEAD),
        "stamps": np.zeros(0),
        "labels": np.zeros((0, targets)),
        "issued": np.zeros((0, out_width)),
        "baseline": np.zeros((0, len(RULES) * targets)),
        "registers": np.zeros(COUNTS + len(COUNTED) - TICKS, np.int64),
        "departed": np.zeros((0, LABEL_CODE + 1), np.int64),
        "departed_labels": np.zeros((0, targets)),
        "clock": np.full(CLOCK, np.nan),
        "label_signatures": np.zeros(LABEL_SIGNATURES, np.int64),
    }


def holding(held: Mapping[str, np.ndarray], capacity: int) -> Buffer:
    """A buffer with these `contents`, and space for more entries."""
    size = len(held["entries"])
    entries = np.zeros((capacity, NEWER + 1), np.int64)
    entries[:size, :SAMPLE] = held["entries"]
    entries[:, SAMPLE] = NONE
    entries[:, OLDER], entries[:, NEWER] = np.arange(capacity) - 1, np.arange(capacity) + 1
    entries[size - 1, NEWER] = NONE
    rings = {name: _lengthened(held[name], REMEMBERED) for name in ("departed", "departed_labels")}
    ids = np.concatenate([rings["departed"][:, ID], entries[:size, ID]])
    places = np.concatenate([~np.arange(REMEMBERED), np.arange(size)])
    return Buffer(
        registers=np.concatenate([[0 if size else NONE, size - 1, size, size], held["registers"]]),
        entries=entries,
        table=hashing.table_of(ids[ids != 0], places[ids != 0], REMEMBERED + capacity),
        clock=held["clock"],
        label_signatures=held["label_signatures"],
        **{name: _lengthened(held[name], capacity) for name in BY_ENTRY[1:]},
        **rings,
    )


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
def remember(registers: Ints, table: Ints, departed: Ints, identity: int, fate: int) -> int:
    """Note how the id left, in the place of the id that left longest ago, and return that place."""
    place = registers[DEPARTURES] % REMEMBERED
    hashing.expect(table, departed[(place + 8) % REMEMBERED, ID])
    if departed[place, ID]:
        hashing.remove(table, departed[place, ID])
    departed[place, ID], departed[place, FATE] = identity, fate
    hashing.put(table, identity, ~place)
    registers[DEPARTURES] += 1
    return place
