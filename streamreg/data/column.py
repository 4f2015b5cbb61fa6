"""One field of many records, and what each of its cells means.

A cell means the same whichever format it came in and whatever stands beside it: `3.5` and
`"3.5"` are one number, and `3`, `3.0` and `"3"` are one name.
"""

import contextlib
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from streamreg.compiled import Bools, Flags, Floats, Ints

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
EXACT_INTEGERS = 2**53


class Item(str):
    """Text that stood in a list."""


@dataclass(frozen=True)
class Column:
    numbers: Floats  # NaN where the cell is neither a number nor a boolean
    marks: Flags
    texts: pl.Series | None = None  # the cells that came as text, else null
    quoted: Bools | None = None  # the cells that were JSON strings
    categorical: bool = False  # by its own type, so that digits in it are categories

    @classmethod
    def of_numbers(cls, numbers: Floats) -> "Column":
        return cls(numbers, np.isnan(numbers).view(np.uint8) * np.uint8(ABSENT))

    @classmethod
    def of_texts(cls, texts: pl.Series, parsed: pl.Series | None = None) -> "Column":
        """`parsed` is the texts cast to floats, where a caller has cast many columns at once."""
        numbers = (_floats(texts) if parsed is None else parsed).to_numpy()
        marks = cls.of_numbers(numbers).marks
        if marks.any() and len(odd := np.flatnonzero(marks * texts.is_not_null().to_numpy())):
            numbers = numbers.copy()
            numbers[odd], marks[odd] = _read_words(texts.gather(odd))
        return cls(numbers, marks, texts)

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
            return cls(worded.numbers, worded.marks, worded.texts, np.ones(len(values), bool))
        plain = np.array([v if is_plain_number(v) else math.nan for v in values], np.float64)
        spelt = [None if v is None or is_plain_number(v) else str(v) for v in values]
        worded = cls.of_texts(pl.Series(spelt, dtype=pl.String), pl.Series(plain))
        quoted = np.array([isinstance(v, str) for v in values], bool)
        if Item in types:
            worded.marks[(worded.marks == TEXT) & [type(v) is Item for v in values]] = ITEM
        return cls(worded.numbers, worded.marks, worded.texts, quoted)

    @property
    def has_value(self) -> Bools:
        return (self.marks <= BOOLEAN) | (self.marks >= TEXT)

    def __getitem__(self, rows: "slice | Ints") -> "Column":
        texts = self.texts
        if texts is not None:
            texts = _sliced(texts, rows) if isinstance(rows, slice) else texts.gather(rows)
        quoted = None if self.quoted is None else self.quoted[rows]
        return Column(self.numbers[rows], self.marks[rows], texts, quoted, self.categorical)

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

    def names(self) -> pl.Series:
        """Each cell as an id, a key or a category: null where it is absent."""
        if self.texts is None:
            return _spell(self.numbers)
        if self._integers is not None:
            return self.texts
        names = self.texts.str.strip_chars(_SPACES).set(pl.Series(self.marks == ABSENT), None)
        if names.str.contains(".0", literal=True).any():
            names = names.str.replace(_WHOLE_WITH_POINT, "$1")
        if (booleans := self.marks == BOOLEAN).any():
            names = names.str.to_lowercase().zip_with(pl.Series(booleans), names)
        return names.fill_null(_spell(self.numbers)) if names.has_nulls() else names

    def literals(self) -> pl.Series:
        """Each cell as JSON: bare where that reads back as the same name, else a string.

        Plain integers stay integers, which are the quickest to write.
        """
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
    word = text.strip(_SPACES).lower()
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


def _sliced(texts: pl.Series, rows: slice) -> pl.Series:
    """Many times faster than `texts[rows]`."""
    start, stop, _ = rows.indices(len(texts))
    return texts.slice(start, stop - start)


def _floats(texts: pl.Series) -> pl.Series:
    return texts.cast(pl.Float64, strict=False)


def _read_words(texts: pl.Series) -> tuple[Floats, Flags]:
    """`read_text`, called once for each distinct text that may be more than a category."""
    distinct = texts.unique()
    words = distinct.str.strip_chars(_SPACES).str.to_lowercase()
    numeric = words.str.contains(f"{_NUMBER}|^[^a-z]*({AMOUNT_SIGN})[^a-z]*$")
    special = distinct.filter(words.is_in(list(_WORDS)) | numeric)
    readings = np.array([*map(read_text, special), (TEXT, math.nan)])
    places = texts.replace_strict(special, range(len(special)), default=-1, return_dtype=pl.Int64)
    marks, numbers = readings[places.to_numpy()].T
    return numbers, marks.astype(np.uint8)


def _spell(numbers: Floats) -> pl.Series:
    whole = (np.abs(numbers) < 2.0**63) & (np.trunc(numbers) == numbers)
    integers = pl.Series(np.where(whole, numbers, 0).astype(np.int64)).cast(pl.String)
    if whole.all():
        return integers
    return integers.zip_with(pl.Series(whole), pl.Series(numbers, nan_to_null=True).cast(pl.String))


def is_plain_number(value: object) -> bool:
    """Larger integers keep their digits as text, since they are often ids."""
    return type(value) is float or (type(value) is int and abs(value) < EXACT_INTEGERS)
