"""A batch as the schema has read it: its block, and what each record is."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from streamreg.compiled import Bools, Flags, Floats, Ints, Records
from streamreg.data.batch import Batch
from streamreg.features import candidates
from streamreg.features.block import Block, Cells, Spellings
from streamreg.features.fields import Reading

# Bits of `Intake.status`. A record with BAD_FEATURES may still serve as a label.
# The last two are for a table's row whose source says that it had this label before, or another.
UNUSABLE, BAD_FEATURES, HAS_FEATURES, HAS_TARGET, REPEATS, CORRECTS = (1 << bit for bit in range(6))
SKIPPED = CORRECTS << 1  # by --skip: it is predicted, and leaves no trace


@dataclass
class Intake:
    batch: Batch
    block: Block
    status: Flags
    ids: Ints
    faults: dict[int, str]
    keys: pl.Series | None  # as JSON
    doubts: dict[str, str]  # by field: how it was read, where the user may have meant otherwise
    moments: Floats  # the event time, or else the broker's
    weights: Floats  # NaN where a record gives none
    offers: list[candidates.Offer | None]  # empty, unless the job decides
    changes: Records | None  # to a table's rows
    unavailable: dict[str, Bools]  # by field: the records that left it out as unchanged

    def __getitem__(self, rows: slice) -> "Intake":
        start, stop, _ = rows.indices(self.batch.size)
        if stop - start == self.batch.size:
            return self
        return Intake(
            self.batch[rows],
            self.block[rows],
            self.status[rows],
            self.ids[rows],
            {row - start: fault for row, fault in self.faults.items() if start <= row < stop},
            None if self.keys is None else self.keys[rows],
            self.doubts,
            self.moments[rows],
            self.weights[rows],
            self.offers[rows],
            None if self.changes is None else self.changes[rows],
            {name: lacks[rows] for name, lacks in self.unavailable.items()},
        )

    def refuse(self, row: int, reason: str) -> None:
        self.status[row] |= UNUSABLE
        self.faults[row] = reason

    def reason(self, row: int) -> str:
        """Why the record was rejected."""
        if row in self.faults:
            return self.faults[row]
        if self.status[row] & HAS_TARGET:
            return "a label needs the --id field"
        return "the id is waiting for its label, and the record has no target"


def as_block(reading: Reading, heads: np.ndarray, labels: Floats) -> Block:
    """A record's cells are those of one value a field, and then its words."""
    spellings = Spellings.of(list(reading.names), list(reading.names.values()))
    spellings += Spellings(reading.spellings)
    codes = np.array(reading.codes, np.int64)
    matrix = np.array(reading.numbers).reshape(len(codes), len(heads)).T
    if not reading.words:
        return Block.of_matrix(heads, labels, codes, np.ascontiguousarray(matrix), spellings)
    rows, columns = np.nonzero(~np.isnan(matrix))
    pieces = [(rows, codes[columns], matrix[rows, columns])]
    pieces += [(rows, np.full(len(rows), code), hashes) for code, rows, hashes in reading.words]
    cells = Cells(*map(np.concatenate, zip(*pieces, strict=True)))
    return Block.of_cells(
        heads, labels, cells.where(np.argsort(cells.rows, kind="stable")), spellings
    )
