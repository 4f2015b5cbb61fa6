"""What each record of a batch holds: its id, key, time, label and features, or its fault."""

from functools import cached_property

import numpy as np
import polars as pl

from streamreg import limits
from streamreg.compiled import Bools, Flags, Floats, Ints
from streamreg.data import times
from streamreg.data.batch import LABEL, TOMBSTONE, Batch
from streamreg.data.column import BOOLEAN, NUMBER, TEXT, Column
from streamreg.features import hashing
from streamreg.features.fields import blame, says_kind, unreadable_times
from streamreg.features.layout import Layout
from streamreg.pipeline.keys import UNKEYED

# Bits of `Records.status`. A record with BAD_FEATURES may still serve as a label.
UNUSABLE, BAD_FEATURES, NEW_FIELDS, HAS_FEATURES, HAS_TARGET = (1 << bit for bit in range(5))
_ANSWERS = {"yes": 1.0, "y": 1.0, "t": 1.0, "no": 0.0, "n": 0.0, "f": 0.0}


RecordArrays = tuple[Flags, Ints, Ints, Floats, Floats, Floats]


class Records:
    def __init__(self, batch: Batch, layout: Layout, binary: bool) -> None:
        self.batch, self.settings = batch, layout.settings
        reading = layout.read(batch)
        self.raw, self.feature_faults = reading.raw, reading.faults
        self.faults = dict(batch.faults)
        self.ids = self._read_names(self.settings.id, self.faults)
        self.keys = self._read_keys()
        self.times = self._read_times()
        self.answers = np.zeros(batch.size, bool)  # yes/no labels, where numbers were expected
        self.targets, labelled = self._read_targets(binary)
        present = reading.present
        if layout.room <= 0:
            reason = f"the record has a new field, and the model has {limits.FEATURES} features"
            blame(self.feature_faults, reading.novel, reason)
        self.tombstones = np.zeros(batch.size, bool)
        if batch.roles is not None:
            self.tombstones, labels = batch.roles == TOMBSTONE, batch.roles == LABEL
            blame(self.faults, labels & ~labelled, "a label needs the target")
            blame(self.faults, labels & (self.ids == 0), "a label needs the --id field")
            present = present & ~labels
        if self.settings.delay and self.settings.id:
            reason = "the record is a label alone, and --delay is for rows that hold their own"
            blame(self.faults, labelled & ~present, reason)
        status = reading.novel * NEW_FIELDS + present * HAS_FEATURES + labelled * HAS_TARGET
        self.status = (status + self.tombstones * UNUSABLE).astype(np.uint8)
        self.status[list(self.faults)] |= UNUSABLE
        self.status[list(self.feature_faults)] |= BAD_FEATURES

    def arrays(self) -> RecordArrays:
        return self.status, self.ids, self.keys, self.times, self.raw, self.targets

    def reason(self, row: int) -> str:
        return self.faults.get(row) or self.feature_faults.get(row) or self._empty_reason(row)

    @cached_property
    def key_literals(self) -> pl.Series:
        return self.batch.column(self.settings.key or "").literals()

    def key(self, row: int) -> str:
        return str(self.key_literals[int(row)])

    def value(self, field: str, row: int) -> str:
        return self.batch.columns[field][row : row + 1].names().item()

    def _empty_reason(self, row: int) -> str:
        if self.status[row] & HAS_TARGET:
            return "a label needs the --id field"
        return "the id is waiting for its label, and the record has no target"

    def _read_keys(self) -> Ints:
        if not (field := self.settings.key):
            return np.full(self.batch.size, UNKEYED)
        keys = self._read_names(field, self.feature_faults)
        blame(self.feature_faults, keys == 0, f"the record has no {field!r}, which --key names")
        return keys

    def _read_names(self, field: str | None, faults: dict[int, str]) -> Ints:
        """Ids and keys go into every prediction, which must fit a broker's message."""
        hashed, lengths = names_in(self.batch, field)
        too_long = lengths > limits.KEY_LENGTH
        blame(faults, too_long, f"{field!r} is over {limits.KEY_LENGTH} bytes long")
        return hashed

    def _read_times(self) -> Floats:
        if not self.settings.time:
            return np.full(self.batch.size, np.nan)
        column = self.batch.column(self.settings.time)
        seconds = times.seconds(column)
        reason = f"{self.settings.time!r} is not a time like 2026-01-31T09:30, or an epoch number"
        blame(self.feature_faults, unreadable_times(column, seconds), reason)
        return seconds

    def _read_targets(self, binary: bool) -> tuple[Floats, Bools]:
        columns = {name: self.batch.column(name) for name in self.settings.target}
        labelled = np.any([says_kind(column) for column in columns.values()], axis=0)
        targets = np.empty((self.batch.size, len(columns)))
        for k, (name, column) in enumerate(columns.items()):
            blame(self.faults, labelled & ~says_kind(column), f"the target {name!r} is missing")
            if binary:
                answers = np.where(column.marks == NUMBER, column.numbers, yes_or_no(column))
                targets[:, k] = answers == 1
                wrong = labelled & ~np.isin(answers, (-1, 0, 1))
                blame(self.faults, wrong, f"the target {name!r} is not true/false, yes/no or 1/0")
            else:
                targets[:, k] = column.numbers
                self.answers |= ~np.isnan(yes_or_no(column))
                wrong = labelled & (column.marks != NUMBER)
                blame(self.faults, wrong, f"the target {name!r} is not a number")
                too_large = np.abs(column.numbers) > limits.MAGNITUDE
                blame(self.faults, too_large, f"the target {name!r} is beyond ±{limits.MAGNITUDE}")
        return targets, labelled


def names_in(batch: Batch, field: str | None) -> tuple[Ints, Ints]:
    """The hash and the length in bytes of each record's id or key: 0 where it has none."""
    if field is None or field not in batch.columns:
        return np.zeros(batch.size, np.int64), np.zeros(batch.size, np.int64)
    return hashing.hashes_and_lengths(batch.columns[field].names())


def yes_or_no(column: Column) -> Floats:
    """1 or 0 for answers in words, NaN for all else."""
    answers = np.where(column.marks == BOOLEAN, column.numbers, np.nan)
    if len(rows := np.flatnonzero(column.marks == TEXT)):
        words = column[rows].names().str.to_lowercase()
        answers[rows] = words.replace_strict(_ANSWERS, default=np.nan).to_numpy()
    return answers
