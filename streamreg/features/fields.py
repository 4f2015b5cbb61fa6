"""Which fields are features, of what kind, and their cells as one matrix of raw values.

A raw value is a number, a time in seconds or a category's hash, and NaN when it is missing.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import msgspec
import numpy as np

from streamreg import limits
from streamreg.compiled import Bools, Floats
from streamreg.data import times
from streamreg.data.batch import Batch
from streamreg.data.column import ABSENT, BOOLEAN, NUMBER, TEXT, Column
from streamreg.errors import InputError
from streamreg.features import hashing
from streamreg.settings import Settings

FieldKind = Literal["number", "category", "time"]


class Field(msgspec.Struct):
    name: str
    kind: FieldKind
    declared: bool = False  # by an option, rather than by its first value
    bound: float = limits.MAGNITUDE
    agreeing: int = 0
    disagreeing: int = 0

    def read(self, column: Column) -> Floats:
        if self.kind == "number":
            return column.numbers
        if self.kind == "time":
            return times.seconds(column)
        hashes = hashing.salted(hashing.hash_names(column.names()), hashing.hash_name(self.name))
        return np.where(column.marks == ABSENT, np.nan, hashes)

    def faults(self, column: Column, values: Floats) -> Iterable[tuple[Bools, str]]:
        if self.kind == "time":
            yield unreadable_times(column, values), f"{self.name!r} is not a time"
        elif self.kind == "number":
            yield column.marks == TEXT, f"{self.name!r} is not a number"
            yield np.abs(values) > self.bound, f"{self.name!r} is beyond ±{self.bound:.3g}"

    def tally(self, column: Column, counted: Bools) -> None:
        """Stop once it is clear that the first value gave the field the wrong kind."""
        if self.declared:
            return
        if self.kind == "number" and not column.marks.any():
            self.agreeing += int(np.count_nonzero(counted))
            return
        numbers, texts = (column.marks <= BOOLEAN) & counted, (column.marks == TEXT) & counted
        agree, disagree = (numbers, texts) if self.kind == "number" else (texts, numbers)
        if disagree.any():
            against = self.disagreeing + np.cumsum(disagree)
            if ((against >= 32) & (against > self.agreeing + np.cumsum(agree))).any():
                raise self.wrong_kind()
            self.disagreeing = int(against[-1])
        self.agreeing += int(np.count_nonzero(agree))

    def wrong_kind(self) -> InputError:
        later = "text" if self.kind == "number" else "numbers"
        return InputError(
            f"{self.name!r} began as a {self.kind}, but most of its values are {later}: correct"
            " its first value, or name it with --categorical or --ignore"
        )


@dataclass
class Reading:
    """A batch's features under the fields known so far."""

    raw: Floats
    faults: dict[int, str]
    present: Bools  # the record has some feature
    novel: Bools  # the record has a field that is not known yet


def read(batch: Batch, fields: Iterable[Field], unknown: Iterable[str]) -> Reading:
    fields = list(fields)
    by_field = np.empty((len(fields), batch.size))
    faults: dict[int, str] = {}
    present, novel = np.zeros(batch.size, bool), np.zeros(batch.size, bool)
    for values, field in zip(by_field, fields, strict=True):
        column = batch.columns.get(field.name)
        values[:] = field.read(column) if column else np.nan
        if field.kind == "number" and _all_within(values, field.bound):  # the usual case, quickly
            present[:] = True
        elif column:
            for wrong, reason in field.faults(column, values):
                blame(faults, wrong, reason)
            if field.kind != "time":  # a label may carry the time too
                present |= ~np.isnan(values) | (column.marks == TEXT)
    for name in unknown:
        novel |= says_kind(batch.columns[name])
    return Reading(np.ascontiguousarray(by_field.T), faults, present | novel, novel)


def _all_within(values: Floats, bound: float) -> bool:
    """False if any is NaN."""
    return bool(-bound <= values.min(initial=0) and values.max(initial=0) <= bound)


def blame(faults: dict[int, str], wrong: Bools, reason: str) -> None:
    """A record keeps the first reason that it is given."""
    if wrong.any():
        for row in np.flatnonzero(wrong).tolist():
            faults.setdefault(row, reason)


def unreadable_times(column: Column, seconds: Floats) -> Bools:
    return np.isnan(seconds) & says_kind(column)


def says_kind(column: Column) -> Bools:
    return (column.marks <= BOOLEAN) | (column.marks == TEXT)


def first_seen(name: str, mark: int, settings: Settings) -> Field:
    if covers(settings.categorical, name):
        return Field(name, "category", declared=True)
    return Field(name, "number" if mark in (NUMBER, BOOLEAN) else "category")


def is_feature(name: str, settings: Settings) -> bool:
    if name in settings.roles or covers(settings.ignore, name):
        return False
    return not settings.features or covers(settings.features, name)


def covers(named: Iterable[str], field: str) -> bool:
    """Naming an object or a list names everything inside it."""
    return any(field == name or field.startswith(name + ".") for name in named)


def natural_order(name: str) -> tuple[list[str | int], str]:
    """Fields that arrive together are sorted, so that their order in a record never matters."""
    pieces = re.split(r"([0-9]+)", name.casefold())
    return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)], name
