"""From records to samples: at once, or through the waiting room."""

from typing import NamedTuple

import numpy as np

from streamreg.compiled import Bools
from streamreg.learners.base import LEARN, PREDICT
from streamreg.pipeline import join, room
from streamreg.pipeline.records import BAD_FEATURES, HAS_TARGET, NEW_FIELDS, UNUSABLE, Records
from streamreg.pipeline.samples import Samples
from streamreg.settings import Settings
from streamreg.state import serialization

PART = "waiting"


class Routed(NamedTuple):
    samples: Samples
    rejected: Bools  # for each record taken; the next one, if any, brings new fields


def at_once(records: Records, out_width: int) -> Routed:
    rejected = (records.status & (UNUSABLE | BAD_FEATURES)).astype(bool)
    novel = (records.status & NEW_FIELDS).astype(bool) & ~rejected
    rejected = rejected[: novel.argmax()] if novel.any() else rejected
    rows = np.flatnonzero(~rejected)
    taken = rows if rejected.any() else slice(len(rows))
    flags = np.where(records.status[taken] & HAS_TARGET, PREDICT | LEARN, PREDICT).astype(np.uint8)
    keys, raw, targets = records.keys[taken], records.raw[taken], records.targets[taken]
    predictions = np.arange(len(rows)), np.zeros((len(rows), out_width)), np.empty(targets.shape)
    return Routed(Samples(rows, flags, keys, raw, targets, *predictions), rejected)


class Waiting:
    """Routes records whose labels come later, with `--id` or `--delay`."""

    def __init__(self, settings: Settings, out_width: int, saved: bytes | None) -> None:
        self.settings, self.out_width = settings, out_width
        held = (
            serialization.unpack(saved)[1]
            if saved
            else room.nothing(len(settings.target), out_width)
        )
        self.room = room.holding(held, len(held["entries"]) + 1024, held["raw"].shape[1])
        self._tick_before = 0

    @property
    def size(self) -> int:
        return int(self.room.registers[room.SIZE])

    @property
    def saved_bytes(self) -> int:
        entry = 8 * (room.SAMPLE + 1 + self.room.labels.shape[1] + self.room.issued.shape[1])
        departed = min(int(self.room.registers[room.DEPARTURES]), room.REMEMBERED)
        return self.size * (entry + 8 * self.room.raw.shape[1]) + 16 * departed

    def counts(self) -> dict[str, int]:
        counts = dict(zip(room.COUNTED, self.room.registers[room.COUNTS :].tolist(), strict=True))
        labels = int(np.count_nonzero(self.room.entries[:, room.HOLDS] == room.LABEL))
        return {"waiting": self.size - labels, **counts, "labels_waiting": labels}

    def count(self, register: int) -> int:
        return int(self.room.registers[register])

    def route(self, records: Records) -> Routed:
        """Call `keep_predictions` once the samples have been run."""
        settings, (size, fields) = self.settings, records.raw.shape
        self._reserve(min(self.size + size, settings.max_waiting + 2) + 1, fields)
        self._tick_before = self.count(room.TICKS)
        most = 2 * size + self.size * bool(settings.delay_seconds) if settings.delay else size
        samples = Samples.empty(most, fields, len(settings.target), self.out_width)
        rejected = np.zeros(size, bool)
        results = self.room, settings.max_waiting, samples, rejected
        if settings.delay:
            delay = settings.delay_rows, settings.delay_seconds
            taken, made = join.delayed(records.arrays(), delay, *results)
        else:
            taken, made = join.by_id(records.arrays(), settings.horizon, *results)
        return Routed(samples.span(0, made), rejected[:taken])

    def keep_predictions(self, samples: Samples) -> None:
        kept = self.room.registers, self.room.entries, self.room.issued
        join.keep_predictions(*kept, samples.out, samples.naive, self._tick_before)

    def release(self) -> Samples:
        """Every label that `--delay` still holds."""
        held = room.contents(self.room)
        order = np.arange(self.size)
        emptied = {
            name: held[name][:0] for name in ("entries", "stamps", "labels", "issued", "raw")
        }
        self.room = room.holding(held | emptied, 1024, held["raw"].shape[1])
        flags, keys = np.full(len(order), LEARN, np.uint8), held["entries"][:, room.KEY].copy()
        out, naive = (half.copy() for half in np.hsplit(held["issued"], [self.out_width]))
        return Samples(order, flags, keys, held["raw"], held["labels"], order, out, naive)

    def pack(self) -> bytes:
        return serialization.pack({}, room.contents(self.room))

    def _reserve(self, entries: int, fields: int) -> None:
        capacity = len(self.room.entries)
        if entries > capacity:
            capacity = min(max(entries, 2 * capacity), self.settings.max_waiting + 3)
        if (capacity, fields) != self.room.raw.shape:
            self.room = room.holding(room.contents(self.room), capacity, fields)
