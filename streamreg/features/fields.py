"""What each value of a field is: a number, a time, a category or text.

A value's kind is its own. Nothing here depends on any other record, so no first value decides
anything. `Field.read` takes a column and `Field.read_one` a value, by the same rules.
"""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import polars as pl

from streamreg import hashing, limits
from streamreg.compiled import Bools, Floats, Ints
from streamreg.data import column as marks
from streamreg.data.column import Column, Item, category_of, matching, read_text
from streamreg.data.times import DAY, DAY_AND_MONTH, IN_UTC, Clock
from streamreg.errors import InputError
from streamreg.features import words
from streamreg.features.block import CATEGORY, NUMBER, TIME, UNKNOWN, WORD, field_code

Cell = tuple[int, float]


class Words(NamedTuple):
    """Cells of which a record may have several, in the order of their rows."""

    code: int
    rows: Ints
    hashes: Floats

    def spread(self, places: Ints) -> "Words":
        """For records that each are like the one at their place."""
        starts = np.searchsorted(self.rows, np.arange(places.max(initial=0) + 2))
        counts = np.diff(starts)[places]
        rows = np.repeat(np.arange(len(places)), counts)
        shifts = starts[places] - (np.cumsum(counts) - counts)
        return Words(self.code, rows, self.hashes[np.arange(len(rows)) + shifts[rows]])


@dataclass
class Reading:
    """What the fields of a batch hold."""

    codes: list[int] = field(default_factory=list)
    numbers: list[Floats] = field(default_factory=list)  # for each code; NaN where there is no cell
    words: list[Words] = field(default_factory=list)
    names: dict[int, str] = field(default_factory=dict)
    spellings: list[tuple[Ints, pl.Series]] = field(default_factory=list)  # of hashes, not of rows
    faults: dict[int, str] = field(default_factory=dict)
    doubts: dict[str, str] = field(default_factory=dict)  # by field, for the user

    def add(self, name: str, kind: int, numbers: Floats) -> None:
        self.codes.append(self.code(name) | kind)
        self.numbers.append(numbers)

    def add_names(self, name: str, kind: int, texts: pl.Series, rows: Ints, size: int) -> None:
        """The texts are those of some rows, of `size` in all."""
        hashes = np.full(size, np.nan)
        hashes[rows] = self.hashed(name, texts)
        self.add(name, kind, hashes)

    def code(self, name: str) -> int:
        self.names[code := _code(name)] = name
        return code

    def hashed(self, name: str, texts: pl.Series) -> Floats:
        hashes = hashing.salted(hashing.hash_names(texts), hashing.hash_name(name))
        self.spellings.append((hashes.astype(np.int64), texts))
        return hashes

    def spread(self, distinct: "Reading", places: Ints) -> None:
        """Add what a column's distinct cells hold, for each record by its place among them."""
        self.codes += distinct.codes
        self.numbers += [numbers[places] for numbers in distinct.numbers]
        self.words += [own.spread(places) for own in distinct.words]
        self.names |= distinct.names
        self.spellings += distinct.spellings
        self.doubts |= distinct.doubts
        if distinct.faults:
            for row in np.flatnonzero(np.isin(places, list(distinct.faults))).tolist():
                self.faults.setdefault(row, distinct.faults[places[row]])


@dataclass(frozen=True)
class Field:
    name: str
    declared: str | None = None  # number, time, category or text
    bound: float = limits.MAGNITUDE
    clock: Clock = IN_UTC
    is_local: bool = False  # a time that the calendar is taken from
    finds_text: bool = False  # whether a value of several words is read as those

    def read(self, column: Column, into: Reading) -> None:
        if column.distinct:
            cells, places = column.distinct
            self.read(cells, distinct := Reading())
            into.spread(distinct, places)
        elif self.declared == "time":
            seconds = read_times(self.name, column, self.clock, into.faults)
            if self.is_local:
                seconds = self.clock.local(seconds, self.clock.offsets(column))
            into.add(self.name, TIME, seconds)
        elif self.declared == "text":
            rows = np.flatnonzero(column.has_value)
            self._add_words(rows, column[rows].categories(), into)
        elif self.declared == "category":
            _read_names(column, column.marks != marks.ABSENT, self.name, CATEGORY, into)
        else:
            if column.categorical and not self.declared:
                column = _digits_as_text(column)
            self._read_numbers(column, into)
            if self.declared:
                blame(into.faults, column.marks >= marks.TEXT, f"{self.name!r} is not a number")
            elif column.marks.max(initial=0) > marks.ABSENT:
                self._read_texts(column, into)

    def read_one(self, value: object) -> tuple[Cell, ...]:
        """The cells of one of JSON's scalars. Raises what `read` would blame."""
        if value is None:
            return ()
        if self.declared in (None, "number") and isinstance(value, float | int):
            if abs(value) > self.bound:
                raise InputError(self._beyond)
            return () if value != value else ((_code(self.name), float(value)),)
        return _read_one(self, value)

    @property
    def _beyond(self) -> str:
        return f"{self.name!r} is beyond ±{self.bound:.3g}"

    @property
    def _list(self) -> str:
        """Text in a list is a category of the list, wherever in it the text stands."""
        return self.name.rpartition(".")[0]

    def _read_numbers(self, column: Column, into: Reading) -> None:
        if column.marks.min(initial=marks.ABSENT) <= marks.BOOLEAN:
            into.add(self.name, NUMBER, column.numbers)
            if not -self.bound <= column.numbers.min() <= column.numbers.max() <= self.bound:
                blame(into.faults, np.abs(column.numbers) > self.bound, self._beyond)

    def _read_texts(self, column: Column, into: Reading) -> None:
        days = self.clock.read_texts(column, like=self.clock.dated) / DAY
        if not (undated := np.isnan(days)).all():
            into.add(self.name, TIME, days)
        texts = (column.marks == marks.TEXT) & undated
        if texts.any() and column.texts is not None:
            for row in matching(column.texts, np.flatnonzero(texts), DAY_AND_MONTH).tolist():
                if doubt := self.clock.doubt(self.name, column.texts[row]):
                    into.doubts[self.name] = f"{doubt}. Until then, such a date is a category"
                    break
        if self.finds_text and texts.any():
            self._read_phrases(column, np.flatnonzero(texts), into)
        else:
            _read_names(column, texts, self.name, CATEGORY, into)
        _read_names(column, column.marks == marks.UNKNOWN, self.name, UNKNOWN, into)
        _read_names(column, column.marks == marks.ITEM, self._list, CATEGORY, into)

    def _read_phrases(self, column: Column, rows: Ints, into: Reading) -> None:
        size = len(column.marks)
        values = (column if len(rows) == size else column[rows]).categories()
        if (are_texts := words.are_texts(values)).any():
            self._add_words(rows[are_texts], values.filter(are_texts), into)
            are_phrases = ~are_texts | words.are_phrases(values)
            rows, values = rows[are_phrases], values.filter(are_phrases)
        if len(rows):
            into.add_names(self.name, CATEGORY, values, rows, size)

    def _add_words(self, rows: Ints, texts: pl.Series, into: Reading) -> None:
        lists = words.of_texts(texts)
        hashes = into.hashed(self.name, lists.explode().drop_nulls())
        rows = np.repeat(rows, lists.list.len().to_numpy())
        into.words.append(Words(into.code(self.name) | WORD, rows, hashes))


def _read_names(column: Column, where: Bools, name: str, kind: int, into: Reading) -> None:
    if len(rows := np.flatnonzero(where)):
        chosen = column if len(rows) == len(where) else column[rows]
        into.add_names(name, kind, chosen.categories(), rows, len(where))


@lru_cache(maxsize=1 << 14, typed=True)
def _read_one(field: Field, value: str | float) -> tuple[Cell, ...]:
    code, name, clock = _code(field.name), category_of(value), field.clock
    mark, number = read_text(str(value))
    if name is None or (mark == marks.UNKNOWN and field.declared not in (None, "category")):
        return ()
    if field.declared == "text":
        return _word_cells(field, name)
    if field.declared == "category":
        return ((code | CATEGORY, _hashed(field.name, name)),)
    if field.declared == "time":
        if math.isnan(seconds := clock.read_one(value)):
            raise InputError(clock.fault(field.name, value))
        if field.is_local:
            seconds = clock.local_one(seconds, clock.offset_of(value))
        return ((code | TIME, seconds),)
    if mark <= marks.BOOLEAN:
        return field.read_one(number)
    if field.declared:
        raise InputError(f"{field.name!r} is not a number")
    if mark == marks.UNKNOWN:
        return ((code | UNKNOWN, _hashed(field.name, name)),)
    if type(value) is Item:
        return ((_code(field._list) | CATEGORY, _hashed(field._list, name)),)
    if re.search(clock.dated, str(value)) and not math.isnan(seconds := clock.read_one(value)):
        return ((code | TIME, seconds / DAY),)
    category = ((code | CATEGORY, _hashed(field.name, name)),)
    if not (field.finds_text and words.is_text(name)):
        return category
    return category * words.is_phrase(name) + _word_cells(field, name)


def _word_cells(field: Field, text: str) -> tuple[Cell, ...]:
    return tuple((_code(field.name) | WORD, _hashed(field.name, w)) for w in words.of_text(text))


def read_times(name: str, column: Column, clock: Clock, faults: dict[int, str]) -> Floats:
    """A field that must hold times. Adds to `faults`."""
    seconds = clock.read(column)
    for row in np.flatnonzero(np.isnan(seconds) & column.has_value).tolist():
        faults.setdefault(
            row, clock.fault(name, None if column.texts is None else column.texts[row])
        )
    return seconds


def _digits_as_text(column: Column) -> Column:
    digits = column.marks == marks.NUMBER
    kinds = np.where(digits, np.uint8(marks.TEXT), column.marks)
    return Column(np.where(digits, np.nan, column.numbers), kinds, column.names())


def _hashed(field: str, text: str) -> float:
    return float(hashing.salted_one(hashing.hash_name(text), hashing.hash_name(field)))


_code = lru_cache(maxsize=1 << 14)(field_code)


def blame(faults: dict[int, str], wrong: Bools, reason: str) -> None:
    """A record keeps the first reason that it is given."""
    if wrong.any():
        for row in np.flatnonzero(wrong).tolist():
            faults.setdefault(row, reason)


def covers(named: Iterable[str], field: str) -> bool:
    """Naming an object or a list names everything inside it."""
    return any(field == name or field.startswith(name + ".") for name in named)


@lru_cache(maxsize=1 << 14)
def natural_order(name: str) -> tuple[list[str | int], str]:
    """A record's cells are sorted, so that the order of its fields never matters."""
    pieces = re.split(r"([0-9]+)", name.casefold())
    return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)], name
