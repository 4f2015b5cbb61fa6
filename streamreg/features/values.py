"""Records' features as the schema read them: a list of cells, whatever the model knows.

A cell is a code and a number. The code is its field's hash, with its kind in three high bits. The
number of a category or a word is its hash. With the text behind those hashes, a record can wait for
its label and still bring its new names with it.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from streamreg import hashing
from streamreg.compiled import Floats, Ints, allocating_kernel

# A TIME is in days, or in seconds under a basis. UNKNOWN is a word such as NA.
NUMBER, TIME, CATEGORY, UNKNOWN, WORD = (kind << 60 for kind in range(5))
KIND = 7 << 60
# What is known of a record besides its cells, which are those from `first` up to `last`.
HEAD = np.dtype(
    [
        ("first", np.int64),
        ("last", np.int64),
        ("key", np.int64),
        ("key_spelling", np.int64),
        ("label_code", np.int64),
        ("time", np.float64),
        ("record", np.int64),  # its number in the stream
    ]
)
Heads = np.ndarray
UNKEYED = 1  # the key of every record, when there is no --key
STRANGER = 2  # the key whose blank model answers for all keys that have none


def field_code(name: str) -> int:
    return hashing.hash_name(name) & ~KIND or 1


class Spellings:
    """The text behind hashes. It is seldom asked for, so it is only gathered, and not indexed."""

    def __init__(self, pieces: Iterable[tuple[Ints, pl.Series]] = ()) -> None:
        self.pieces = list(pieces)
        self.size = sum(len(hashes) for hashes, _ in self.pieces)

    @classmethod
    def of(cls, hashes: Sequence[int] | Ints, texts: Sequence[str]) -> "Spellings":
        return cls([(np.array(hashes, np.int64), pl.Series(texts, dtype=pl.String))])

    def extend(self, other: "Spellings") -> None:
        self.pieces += other.pieces
        self.size += other.size

    def only(self, hashes: Ints) -> "Spellings":
        """Those of these hashes, each once and in order."""
        if not self.pieces:
            return Spellings.of([], [])
        if len(self.pieces) > 1:
            all_known, all_texts = zip(*self.pieces, strict=True)
            self.pieces = [(np.concatenate(all_known), pl.concat(all_texts, rechunk=True))]
        known, texts = self.pieces[0]
        wanted = hashing.table_of(hashes, hashes, len(hashes))
        rows = np.flatnonzero(hashing.get_all(wanted, known) != hashing.MISSING)
        found, first = np.unique(known[rows], return_index=True)
        return Spellings([(found, texts.gather(rows[first]))])

    def find(self, hashes: Ints) -> dict[int, str]:
        found, texts = self.only(hashes).pieces[0]
        return dict(zip(found.tolist(), texts.to_list(), strict=True))


class Values(NamedTuple):
    codes: Ints
    numbers: Floats
    spellings: Spellings

    @classmethod
    def empty(cls) -> "Values":
        return cls(np.zeros(0, np.int64), np.zeros(0), Spellings())

    @classmethod
    def joined(cls, pieces: Sequence[tuple[Heads, "Values"]]) -> tuple[Heads, "Values"]:
        heads, start, spellings = [], 0, Spellings()
        for own, values in pieces:
            heads.append(shifted(own, start))
            start += len(values.codes)
            spellings.extend(values.spellings)
        codes, numbers, _ = zip(*(values for _, values in pieces), strict=True)
        return np.concatenate(heads), cls(np.concatenate(codes), np.concatenate(numbers), spellings)

    def hashes(self) -> Ints:
        """Of the fields, and of the categories and words."""
        worded = self.numbers[self.codes & KIND >= CATEGORY].astype(np.int64)
        return np.concatenate([_distinct(self.codes) & ~KIND, _distinct(worded)])

    def take(self, heads: Heads, room: int = 0) -> tuple[Heads, "Values"]:
        """Just these records, with space for `room` more cells. Equal records give equal bytes."""
        heads, size = heads.copy(), int((heads["last"] - heads["first"]).sum())
        codes, numbers = np.empty(size + room, np.int64), np.empty(size + room)
        _gather(heads, self.codes, self.numbers, codes, numbers)
        own = Values(codes[:size], numbers[:size], self.spellings).hashes()
        spellings = self.spellings.only(np.concatenate([own, _distinct(heads["key_spelling"])]))
        return heads, Values(codes, numbers, spellings)


def shifted(heads: Heads, cells: int) -> Heads:
    heads = heads.copy()
    heads["first"] += cells
    heads["last"] += cells
    return heads


def saved(heads: Heads, values: Values) -> tuple[list[str], dict[str, np.ndarray]]:
    """The records as texts and arrays, for a part of a state."""
    heads, (codes, numbers, spellings) = values.take(heads)
    hashes, texts = spellings.pieces[0]
    arrays = {"heads": heads.view(np.int64), "codes": codes, "numbers": numbers, "spelt": hashes}
    return texts.to_list(), arrays


def restored(texts: Sequence[str], arrays: Mapping[str, np.ndarray]) -> tuple[Heads, Values]:
    spellings = Spellings.of(arrays["spelt"], texts)
    return arrays["heads"].view(HEAD), Values(arrays["codes"], arrays["numbers"], spellings)


def _distinct(hashes: Ints) -> Ints:
    return np.unique_values(hashes)  # by a hash table, where `unique` would sort


@allocating_kernel
def _gather(heads: Heads, codes: Ints, numbers: Floats, to_codes: Ints, to_numbers: Floats) -> None:
    at = 0
    for i in range(len(heads)):
        first, last = heads[i].first, heads[i].last
        heads[i].first, heads[i].last = at, at + last - first
        for c in range(first, last):
            to_codes[at], to_numbers[at] = codes[c], numbers[c]
            at += 1
