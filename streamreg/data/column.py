"""One field of many records, and what each of its cells means.

A cell means the same whichever format it came in and whatever stands beside it: `3.5` and
`"3.5"` are one number, and `3`, `3.0` and `"3"` are one name.
"""

import contextlib
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from streamreg.compiled import Bools, Flags, Floats, Ints
from streamreg.data import iso, unicode

# UNKNOWN is missing among numbers, and a value among categories. An ITEM is text in a list.
NUMBER, BOOLEAN, ABSENT, UNKNOWN, TEXT, ITEM = range(6)
_WORDS = dict.fromkeys(("na", "n/a", "#n/a", "nan", "null", "none", "?", "-"), UNKNOWN)
_WORDS |= dict.fromkeys(("#div/0!", "#value!", "#ref!", "#num!", "#name?"), UNKNOWN)
_WORDS |= {"": ABSENT, "\\n": ABSENT, "true": BOOLEAN, "false": BOOLEAN}
_WHOLE_WITH_POINT = r"^(-?[0-9]+)\.0+$"
_PLAIN_INTEGER = r"^(0|-?[1-9][0-9]*)$"
_NUMBER = r"^[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity)$"
_SPACES = " \t\n\r\f\v\u00a0\u202f\u3000"
UNITS = "$€£¥₹%"
AMOUNT_SIGN = rf"[{UNITS}−)]|[0-9]-$"  # without which a text is no amount
_AMOUNT = re.compile(
    rf"(\()?([+−-])?(?:([{UNITS}])\s?([+−-]|\()?)?([0-9.,][0-9.,'\s]*?)\s?([{UNITS}])?([)-])?"
)
_SIGNS = "", "+", "-", "−", "()"
_DIGITS = {
    mark: re.compile(
        rf"(?=.?[0-9])([0-9]*|[1-9][0-9]{{0,2}}(?:[{other}'\s][0-9]{{3}})+)(?:[{mark}]([0-9]+))?"
    )
    for mark, other in (".,", ",.")
}
# Every text that `read_text` may take for more than a category, and few others.
_NOTABLE = (
    rf"(?i)^[{_SPACES}]*({'|'.join(map(re.escape, _WORDS))}|{_NUMBER.strip('^$')}"
    rf"|[^a-z]*([{UNITS}−)][^a-z]*|[0-9]-))[{_SPACES}]*$|{unicode.DISGUISED}"
)
_SAMPLE = 1024  # cells, which show whether a column repeats itself
EXACT_INTEGERS = 2**53


class Item(str):
    """Text that stood in a list."""


Rewrite = Callable[[pl.Series], pl.Series]


@dataclass(frozen=True)
class _Deferred:
    """Some rows of texts that have not been made yet."""

    whole: Callable[[], pl.Series | None]
    rows: Ints

    def __call__(self) -> pl.Series | None:
        return None if (texts := self.whole()) is None else texts[self.rows]


@dataclass(frozen=True)
class Column:
    numbers: Floats  # NaN where the cell is neither a number nor a boolean
    marks: Flags
    # The cells that came as text, else null; or how to get them, as most are never asked for.
    written: pl.Series | Callable[[], pl.Series | None] | None = None
    quoted: Bools | None = None  # the cells that were JSON strings
    categorical: bool = False  # by its own type, so that digits in it are categories
    moments: iso.Moments | None = None  # of the texts that have been read as times already
    codes: Ints | None = None  # small, and equal only where the cells are

    @classmethod
    def of_numbers(cls, numbers: Floats) -> "Column":
        return cls(numbers, gaps(numbers))

    @classmethod
    def of_moments(cls, moments: iso.Moments, written: Callable[[], pl.Series | None]) -> "Column":
        """Typed times, which mean what they would as JSON strings."""
        size = len(moments.seconds)
        marks = np.where(np.isnan(moments.seconds), np.uint8(ABSENT), np.uint8(TEXT))
        return cls(np.full(size, np.nan), marks, written, np.ones(size, bool), moments=moments)

    @classmethod
    def of_texts(cls, texts: pl.Series, rewrite: Rewrite | None = None) -> "Column":
        """`rewrite` may respell those that are no plain numbers, or else returns what it got."""
        parsed = floats(texts)
        if 2 * parsed.null_count() <= len(texts) or (codes := _codes(texts)) is None:
            return cls._of_each(texts, parsed.to_numpy(), rewrite)
        rows, places = _distinct(codes)
        distinct = cls._of_each(texts[rows], parsed[rows].to_numpy(), rewrite)
        return replace(distinct[places], codes=places)

    @classmethod
    def _of_each(
        cls, texts: pl.Series, numbers: Floats, rewrite: Rewrite | None = None
    ) -> "Column":
        """`numbers` has the cells that are plain numbers."""
        if not (marks := gaps(numbers)).any():
            return cls(numbers, marks, texts)
        odd = np.flatnonzero(marks * texts.is_not_null().to_numpy() if texts.has_nulls() else marks)
        marks[odd] = TEXT
        if moments := iso.of_texts(texts):
            odd = odd[np.isnan(moments.seconds[odd])]
        if rewrite and len(odd) and (respelt := rewrite(words := texts[odd])) is not words:
            texts = texts.clone().scatter(odd, respelt)
            return cls._of_each(texts, floats(texts).to_numpy())
        if len(odd := matching(texts, odd, _NOTABLE)):
            numbers = numbers.copy()
            marks[odd], numbers[odd] = by_distinct(read_text, texts[odd]).T
        return cls(numbers, marks, texts, moments=moments)

    @classmethod
    def of_values(cls, values: Sequence[Any], types: set[type]) -> "Column":
        """From JSON scalars of the given types."""
        if types <= {float, int, type(None)}:
            with contextlib.suppress(OverflowError):
                numbers = np.array(values, np.float64)
                if int not in types or not (np.abs(numbers) >= EXACT_INTEGERS).any():
                    return cls.of_numbers(numbers)
        if types <= {str, type(None)}:
            worded = cls.of_texts(pl.Series(values, dtype=pl.String))
            return replace(worded, quoted=np.ones(len(values), bool))
        plain = np.array([v if is_plain_number(v) else math.nan for v in values], np.float64)
        spelt = [None if v is None or is_plain_number(v) else str(v) for v in values]
        worded = cls._of_each(pl.Series(spelt, dtype=pl.String), plain)
        quoted = np.array([isinstance(v, str) for v in values], bool)
        if Item in types:
            worded.marks[(worded.marks == TEXT) & [type(v) is Item for v in values]] = ITEM
        return cls(worded.numbers, worded.marks, worded.texts, quoted)

    @cached_property
    def texts(self) -> pl.Series | None:
        """Ask only where the spelling matters: a decoder may have to read its input again."""
        return self.written() if callable(self.written) else self.written

    @property
    def has_value(self) -> Bools:
        return (self.marks <= BOOLEAN) | (self.marks >= TEXT)

    @property
    def undated(self) -> Bools:
        """The text that has not been read as a time."""
        texts = self.marks == TEXT
        return texts & np.isnan(self.moments.seconds) if self.moments else texts

    def __getitem__(self, rows: "slice | Ints") -> "Column":
        return Column(
            self.numbers[rows],
            self.marks[rows],
            self._written_in(rows),
            None if self.quoted is None else self.quoted[rows],
            self.categorical,
            self.moments and self.moments._replace(seconds=self.moments.seconds[rows]),
            None if self.codes is None else self.codes[rows],
        )

    @cached_property
    def distinct(self) -> "tuple[Column, Ints] | None":
        """Each different cell once, and each row's place among those, if cells repeat."""
        if self.codes is None:
            return None
        rows, places = _distinct(self.codes)
        return replace(self[rows], codes=None), places

    def merged(self, rows: Ints, other: "Column") -> "Column":
        """With the other's JSON values in these rows, which were absent here."""
        numbers, marks, texts = self.numbers.copy(), self.marks.copy(), self.texts
        quoted = np.zeros(len(marks), bool) if self.quoted is None else self.quoted.copy()
        numbers[rows], marks[rows] = other.numbers, other.marks
        quoted[rows] = False if other.quoted is None else other.quoted
        if other.texts is not None:
            texts = pl.Series(dtype=pl.String).clear(len(marks)) if texts is None else texts.clone()
            texts = texts.scatter(rows, other.texts)
        return Column(numbers, marks, texts, None if texts is None else quoted)

    def without(self, rows: Bools) -> "Column":
        """With these cells absent."""
        numbers, marks = np.where(rows, np.nan, self.numbers), np.where(rows, ABSENT, self.marks)
        texts = None if self.texts is None else self.texts.set(pl.Series(rows), None)
        return Column(numbers, marks, texts, self.quoted, self.categorical)

    def names(self) -> pl.Series:
        """Each cell as an id or a key, by whose hash a state finds it: null if it is absent."""
        if self.texts is None:
            return _spell(self.numbers)
        if self.distinct:
            return self.distinct[0].names()[self.distinct[1]]
        if self._integers is not None:
            return self.texts
        names = self.texts.str.strip_chars(_SPACES).set(pl.Series(self.marks == ABSENT), None)
        if names.str.contains(".0", literal=True).any():
            names = names.str.replace(_WHOLE_WITH_POINT, "$1")
        if (booleans := self.marks == BOOLEAN).any():
            names = names.str.to_lowercase().zip_with(pl.Series(booleans), names)
        return names.fill_null(_spell(self.numbers)) if names.has_nulls() else names

    def categories(self) -> pl.Series:
        """Each cell as a category, which is the same however it was typed."""
        return self.names() if self.texts is None else unicode.normalised(self.names())

    def literals(self) -> pl.Series:
        """Each cell as JSON: bare where that reads back as the same name, else a string.

        Plain integers stay integers, which are the quickest to write.
        """
        if self.distinct:
            return self.distinct[0].literals()[self.distinct[1]]
        if self._integers is not None and self.quoted is None:
            return self._integers
        if self.texts is None and not np.isinf(self.numbers).any():
            return self.names().fill_null("null")
        names = self.names().alias("name")
        bare = names.str.contains(_PLAIN_INTEGER).fill_null(False).to_numpy()
        if (rest := ~bare & np.isfinite(self.numbers)).any():
            same = (names == _spell(self.numbers)).fill_null(False).to_numpy()
            bare = bare | (rest & (same | (self.marks == BOOLEAN)))
        if self.quoted is not None:
            bare = bare & ~self.quoted
        if bare.all():
            return names
        objects = names.to_frame().to_struct().struct.json_encode()
        strings = objects.str.strip_prefix('{"name":').str.strip_suffix("}")
        return names.zip_with(pl.Series(bare), strings)

    def _written_in(self, rows: "slice | Ints") -> pl.Series | _Deferred | None:
        if isinstance(written := self.written, pl.Series):
            return _sliced(written, rows) if isinstance(rows, slice) else written[rows]
        if isinstance(written, _Deferred):  # or a batch that is cut often would nest too deep
            return _Deferred(written.whole, written.rows[rows])
        return _Deferred(lambda: self.texts, np.arange(len(self.marks))[rows]) if written else None

    @cached_property
    def _integers(self) -> pl.Series | None:
        """The cells, if each is an integer in its one plain spelling, as ids and keys often are."""
        if self.marks.any() or not np.abs(self.numbers).max(initial=0) < EXACT_INTEGERS:
            return None
        integers = pl.Series(self.numbers.astype(np.int64))
        if self.texts is None:
            return integers if (integers.to_numpy() == self.numbers).all() else None
        return integers if integers.cast(pl.String).equals(self.texts) else None


def read_text(text: str) -> tuple[int, float]:
    """The mark of a cell that came as text, and its number or NaN."""
    word = (text.strip(_SPACES) if text.isascii() else unicode.normal(text)).lower()
    if (mark := _WORDS.get(word)) is not None:
        return mark, float(word == "true") if mark == BOOLEAN else math.nan
    if re.match(_NUMBER, word):
        return NUMBER, float(word)
    return (TEXT, math.nan) if (amount := _amount(word)) is None else (NUMBER, amount)


def _amount(word: str) -> float | None:
    """Money or a per cent, as in `-$1,200.50`, `1.200,50 €` and `12%`, which is 0.12.

    Accounts write a negative as `(3)` or `3-`.
    """
    if not re.search(AMOUNT_SIGN, word) or not (found := _AMOUNT.fullmatch(word)):
        return None
    opening, outer, before, inner, digits, after, closing = found.groups(default="")
    sign = opening + outer + inner + closing
    if (before and after) or sign not in _SIGNS:
        return None
    # Those who write the euro's sign last write a decimal comma.
    for mark in ",." if after == "€" else ".,":
        if number := _DIGITS[mark].fullmatch(digits):
            whole, exponent = re.sub("[^0-9]", "", number[1]), -2 * ("%" in word)
            size = float(f"0{whole}.{number[2] or 0}e{exponent}")
            return size if sign in "+" else -size
    return None


def name_of(value: object) -> str | None:
    """`Column.names` for one value, without the cost of a column."""
    if type(value) is int:
        return str(value)
    if isinstance(value, str):
        name, mark = value.strip(_SPACES), read_text(value)[0]
        if mark == NUMBER:
            return re.sub(_WHOLE_WITH_POINT, r"\1", name)
        return None if mark == ABSENT else name.lower() if mark == BOOLEAN else name
    return None if value is None else Column.of_values([value], {type(value)}).names().item()


def category_of(value: object) -> str | None:
    """`Column.categories` for one value."""
    return (name := name_of(value)) and unicode.normal(name)


def floats(texts: pl.Series) -> pl.Series:
    return texts.cast(pl.Float64, strict=False)


def gaps(numbers: Floats) -> Flags:
    """The marks of plain numbers, in any shape."""
    return np.isnan(numbers).view(np.uint8) * np.uint8(ABSENT)


def matching(texts: pl.Series, rows: Ints, pattern: str) -> Ints:
    """Those of these rows, which are in order and hold text, that have the pattern."""
    if not len(rows):
        return rows
    chosen = texts if len(rows) == len(texts) else texts[rows]
    return rows[chosen.str.contains(pattern).to_numpy()]


def by_distinct(read: Callable[[str], Any], texts: pl.Series) -> Floats:
    """What is read from each text, by one call for all that are equal."""
    places: dict[str, int] = {}
    rows = [places.setdefault(text, len(places)) for text in texts.to_list()]
    return np.array([*map(read, places)])[rows]


def _sliced(texts: pl.Series, rows: slice) -> pl.Series:
    """Many times faster than `texts[rows]`."""
    start, stop, _ = rows.indices(len(texts))
    return texts.slice(start, stop - start)


def _codes(texts: pl.Series) -> Ints | None:
    """None for a few cells, or for ids and the like, where finding repeats would not pay."""
    if len(texts) < _SAMPLE or texts.head(_SAMPLE).n_unique() == _SAMPLE:
        return None
    # Categories of its own, since polars' shared ones would grow with the stream.
    codes = texts.cast(pl.Categorical(pl.Categories.random())).to_physical()
    codes = codes.cast(pl.Int64)
    return (codes.fill_null(-1) + 1 if codes.has_nulls() else codes).to_numpy()


def _distinct(codes: Ints) -> tuple[Ints, Ints]:
    """A row for each code, and each row's place among those. `np.unique` would sort."""
    row_of = np.full(codes.max(initial=0) + 1, -1)
    row_of[codes] = np.arange(len(codes))
    is_used = row_of >= 0
    return row_of[is_used], codes if is_used.all() else (np.cumsum(is_used) - 1)[codes]


def _spell(numbers: Floats) -> pl.Series:
    whole = (np.abs(numbers) < 2.0**63) & (np.trunc(numbers) == numbers)
    integers = pl.Series(np.where(whole, numbers, 0).astype(np.int64)).cast(pl.String)
    if whole.all():
        return integers
    return integers.zip_with(pl.Series(whole), pl.Series(numbers, nan_to_null=True).cast(pl.String))


def is_plain_number(value: object) -> bool:
    """Larger integers keep their digits as text, since they are often ids."""
    return type(value) is float or (type(value) is int and abs(value) < EXACT_INTEGERS)
