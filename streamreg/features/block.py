"""Records as every stage after the schema takes them, whatever a model knows of their fields.

A row has a head, its labels, and a run of cells. A cell is a number with a code: its field's hash,
and its kind in three high bits. The number of a category or a word is its hash, and NaN is no cell.
Rows of one shape share their codes, so a table is a dense matrix; rows with words have their own.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from streamreg import hashing
from streamreg.compiled import Floats, Ints, Records, Struct, inlined

# A TIME is in days, or in seconds under a basis. UNKNOWN is a word such as NA. The kinds
# after these are of a decision's candidates.
NUMBER, TIME, CATEGORY, UNKNOWN, WORD = (kind << 60 for kind in range(5))
KIND = 7 << 60
HEAD = np.dtype(
    [
        ("first", np.int64),  # of its numbers
        ("first_code", np.int64),
        ("cells", np.int32),
        ("utc_offset", np.int32),  # in seconds, as its time was written
        ("key", np.int64),
        ("key_spelling", np.int64),
        ("label_code", np.int64),
        ("time", np.float64),
        ("record", np.int64),  # its number in the stream
        ("weight", np.float64),
        ("action", np.float64),  # that was logged, as a hash, or 0
        ("propensity", np.float64),
    ]
)
UNKEYED = 1  # the key of every record, when there is no --key
STRANGER = 2  # the key whose blank model answers for all keys that have none


def field_code(name: str) -> int:
    return hashing.hash_name(name) & ~KIND or 1


class Spellings:
    """The text behind hashes. It is seldom asked for, so it is only gathered until then."""

    def __init__(self, pieces: Iterable[tuple[Ints, pl.Series]] = ()) -> None:
        self.pieces = list(pieces)
        self.size = sum(len(hashes) for hashes, _ in self.pieces)

    @classmethod
    def of(cls, hashes: Sequence[int] | Ints, texts: Sequence[str]) -> "Spellings":
        return cls([(np.array(hashes, np.int64), pl.Series(texts, dtype=pl.String))])

    def __add__(self, other: "Spellings") -> "Spellings":
        return Spellings(self.pieces + other.pieces)

    def only(self, hashes: Ints | None = None) -> "Spellings":
        """Those of these hashes, or else all: each once, and in order."""
        if not self.pieces:
            return Spellings.of([], [])
        if len(self.pieces) > 1:
            all_known, all_texts = zip(*self.pieces, strict=True)
            self.pieces = [(np.concatenate(all_known), pl.concat(all_texts, rechunk=True))]
        known, texts = self.pieces[0]
        wanted = np.sort(_distinct(known if hashes is None else hashes))
        rows = hashing.get_all(self._index, wanted)
        return Spellings([(wanted[found := rows != hashing.MISSING], texts[rows[found]])])

    @cached_property
    def _index(self) -> Ints:
        """The first row of each hash."""
        known = self.pieces[0][0][::-1].copy()
        return hashing.table_of(known, np.arange(len(known))[::-1].copy(), len(known))

    def find(self, hashes: Ints) -> dict[int, str]:
        found, texts = self.only(hashes).pieces[0]
        return dict(zip(found.tolist(), texts.to_list(), strict=True))


class Cells(NamedTuple):
    """Cells one by one, in the order of their rows."""

    rows: Ints
    codes: Ints
    numbers: Floats

    def where(self, kept: Any) -> "Cells":
        return Cells(self.rows[kept], self.codes[kept], self.numbers[kept])

    def hashes(self) -> Ints:
        """Of the fields, and of the categories and words."""
        kinds = self.codes & KIND
        worded = self.numbers[(kinds >= CATEGORY) & (kinds <= WORD)].astype(np.int64)
        return np.concatenate([_distinct(self.codes) & ~KIND, _distinct(worded)])


class Block(Struct):
    heads: Records
    labels: Floats  # rows × targets
    codes: Ints
    numbers: Floats

    def __init__(
        self, heads: Records, labels: Floats, codes: Ints, numbers: Floats, spellings: Spellings
    ) -> None:
        self.heads, self.labels, self.codes, self.numbers = heads, labels, codes, numbers
        self.spellings = spellings  # so that a record that waits still brings its new names

    @classmethod
    def of_matrix(
        cls, heads: Records, labels: Floats, codes: Ints, matrix: Floats, spellings: Spellings
    ) -> "Block":
        heads["first"] = np.arange(len(heads)) * len(codes)
        heads["first_code"], heads["cells"] = 0, len(codes)
        return cls(heads, labels, codes, matrix.reshape(-1), spellings)

    @classmethod
    def of_cells(
        cls, heads: Records, labels: Floats, cells: Cells, spellings: Spellings
    ) -> "Block":
        heads["cells"] = counts = np.bincount(cells.rows, minlength=len(heads))
        heads["first"] = heads["first_code"] = np.cumsum(counts) - counts
        return cls(heads, labels, cells.codes, cells.numbers, spellings)

    @classmethod
    def blank(cls, rows: int, targets: int, cells: int = 0) -> "Block":
        """Rows that hold nothing, and room for some cells."""
        heads = np.zeros(rows, HEAD)
        heads["key"], heads["time"], heads["weight"] = UNKEYED, np.nan, 1.0
        room = np.zeros(cells, np.int64), np.zeros(cells)
        return cls(heads, np.zeros((rows, targets)), *room, Spellings())

    @classmethod
    def joined(cls, blocks: Sequence["Block"]) -> "Block":
        heads, labels, codes, numbers = (
            np.concatenate([getattr(block, name) for block in blocks])
            for name in ("heads", "labels", "codes", "numbers")
        )
        sizes = np.array([(len(block.numbers), len(block.codes)) for block in blocks])
        shifts = np.repeat(np.cumsum(sizes, axis=0) - sizes, [b.size for b in blocks], axis=0)
        heads["first"] += shifts[:, 0]
        heads["first_code"] += shifts[:, 1]
        spellings = Spellings(piece for block in blocks for piece in block.spellings.pieces)
        return cls(heads, labels, codes, numbers, spellings)

    @classmethod
    def restored(cls, texts: Sequence[str], arrays: Mapping[str, np.ndarray]) -> "Block":
        cells = arrays["codes"], arrays["numbers"], Spellings.of(arrays["spelt"], texts)
        return cls(arrays["heads"].view(HEAD), arrays["labels"], *cells)

    @property
    def size(self) -> int:
        return len(self.heads)

    @property
    def most_tokens(self) -> int:
        """No row has more categories and words."""
        tokens = int(np.count_nonzero(self.codes & KIND >= CATEGORY))
        return tokens and min(tokens, int(self.heads["cells"].max(initial=0)))

    def __getitem__(self, rows: "slice | np.ndarray") -> "Block":
        """Those rows, over the same cells."""
        return Block(self.heads[rows], self.labels[rows], self.codes, self.numbers, self.spellings)

    @inlined
    def row(self, i: int) -> tuple[Ints, Floats]:
        """Its codes and its numbers."""
        head = self.heads[i]
        first, first_code = head["first"], head["first_code"]
        return (
            self.codes[first_code : first_code + head["cells"]],
            self.numbers[first : first + head["cells"]],
        )

    def cells(self) -> Cells:
        counts = self.heads["cells"]
        rows = np.repeat(np.arange(self.size), counts)
        places = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
        numbers = self.numbers[self.heads["first"][rows] + places]
        cells = Cells(rows, self.codes[self.heads["first_code"][rows] + places], numbers)
        return cells.where(~np.isnan(numbers))

    def hashes(self) -> Ints:
        """All that need a spelling, in a block that has just its own cells."""
        cells = Cells(self.codes, self.codes, self.numbers)
        return np.concatenate([cells.hashes(), _distinct(self.heads["key_spelling"])])

    def with_cells(self, cells: Cells) -> "Block":
        """A copy, that shares no memory with the rest of this block."""
        own = Block.of_cells(self.heads.copy(), self.labels.copy(), cells, self.spellings)
        own.spellings = self.spellings.only(own.hashes())
        return own

    def compact(self) -> "Block":
        """Equal records give equal bytes."""
        return self.with_cells(self.cells())

    def saved(self) -> tuple[list[str], dict[str, np.ndarray]]:
        """As texts and arrays, for a part of a state."""
        own = self.compact()
        hashes, texts = own.spellings.pieces[0]
        arrays = {name: getattr(own, name) for name in ("labels", "codes", "numbers")}
        return texts.to_list(), arrays | {"heads": own.heads.view(np.int64), "spelt": hashes}


def _distinct(hashes: Ints) -> Ints:
    return np.unique_values(hashes)  # by a hash table, where `unique` would sort
