"""The latest samples with their predictions, as the columns that the views plot.

They are asked for far less often than they come, so they are only set aside until then.
"""

from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from streamreg import learners
from streamreg.compiled import Floats
from streamreg.features.block import Block, field_code
from streamreg.model.model import Model
from streamreg.pipeline import examples

Columns = dict[str, list[Any]]

SEVERAL = "probabilities", "quantiles"  # the fields that are not one number a prediction
_SAMPLES, _INPUTS = 128, 2
_MOST_CELLS = 1 << 20  # of the batches that the pieces keep in memory


class _Piece(NamedTuple):
    block: Block
    columns: dict[str, Floats]


class Latest:
    """Of the first target. It is no part of a state."""

    _model: Model

    def __init__(self, columns: Columns | None = None) -> None:
        self._columns, self._pieces = columns or {}, deque[_Piece]()
        self._samples = self._cells = 0

    def add(
        self, block: Block, labels: Floats, fields: Mapping[str, Floats], last: int, model: Model
    ) -> None:
        """`last` is the number of the last of these samples."""
        rows = np.arange(max(len(labels) - _SAMPLES, 0), len(labels))
        columns = {"sample": rows + (last + 1.0 - len(labels)), "outcome": labels[rows, 0]}
        columns |= {name: own[rows, 0] for name, own in fields.items() if name not in SEVERAL}
        if self._pieces and self._pieces[-1].columns.keys() != columns.keys():
            self.columns()
        self._model = model
        self._pieces.append(_Piece(block[rows], columns))
        self._samples, self._cells = self._samples + len(rows), self._cells + len(block.numbers)
        while self._samples - self._pieces[0].block.size >= _SAMPLES:
            gone = self._pieces.popleft().block
            self._samples, self._cells = self._samples - gone.size, self._cells - len(gone.numbers)
        if len(self._pieces) > 1 and self._cells > _MOST_CELLS:
            self.columns()

    def columns(self) -> Columns:
        if self._pieces:
            blocks, own = zip(*self._pieces, strict=True)
            block = (Block.joined(blocks) if blocks[1:] else blocks[0])[-_SAMPLES:]
            joined = {name: np.concatenate([c[name] for c in own])[-_SAMPLES:] for name in own[0]}
            self._extend(block, joined | _of_records(block, self._model))
            self._pieces.clear()
            self._samples = self._cells = 0
        return self._columns

    def _extend(self, block: Block, new: Mapping[str, Floats]) -> None:
        earlier = self._columns if self._columns.keys() - {"records"} == new.keys() else {}
        self._columns = {n: (earlier.get(n, []) + c.tolist())[-_SAMPLES:] for n, c in new.items()}
        if self._model.name == learners.DEFAULT:
            kept = earlier.get("records", [])
            self._columns["records"] = examples.latest(kept, block, self._model.settings)


def blank(fields: list[str], model: Model) -> Columns:
    names = "sample", "outcome", *fields, *_of_records(Block.blank(0, 1), model)
    return {name: [] for name in names}


def _of_records(block: Block, model: Model) -> dict[str, Floats]:
    """The first numeric fields, and the key."""
    cells, numbers, columns = block.cells(), model.vocabulary.having("numbers"), {}
    for n in range(_INPUTS):
        columns[f"input_{n + 1}"] = found = np.full(block.size, np.nan)
        if n < len(numbers):
            own = cells.codes == field_code(numbers[n])
            found[cells.rows[own]] = cells.numbers[own]
    return columns | ({"key_hash": block.heads["key"]} if model.settings.key else {})
