"""The latest samples with their predictions, as the columns that the views plot.

They are asked for far less often than they come, so they are only set aside until then.
"""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streamreg import learners
from streamreg.compiled import Floats
from streamreg.compiled.struct import within
from streamreg.features.block import Block, field_code
from streamreg.features.history import RULES
from streamreg.learners.base import Arrays
from streamreg.model.model import Model
from streamreg.pipeline import examples
from streamreg.settings import TIME_UNITS

SEVERAL = "probabilities", "quantiles"  # the fields that are not one number a prediction
SAMPLES, SERIES = 128, 1 << 15
_INPUTS, _MOST_PIECES = 2, 64
_FIRST_DATE = 3e8  # in 1979: a count that is less is of a clock that began at zero
_MOST_CELLS = 1 << 20  # of the batches that the pieces keep in memory


class _Tail:
    """The last rows of columns that come in pieces. A piece with other columns begins anew."""

    def __init__(self, most: int, columns: Arrays) -> None:
        self._most, self._size, self._pieces = most, 0, deque[Arrays]()
        if columns:
            self.add(columns)

    def add(self, piece: Arrays) -> None:
        if self._pieces and self._pieces[-1].keys() != piece.keys():
            self.clear()
        self._pieces.append({name: column[-self._most :] for name, column in piece.items()})
        self._size += len(self._pieces[-1]["sample"])
        while self._size - len(self._pieces[0]["sample"]) >= self._most:
            self._size -= len(self._pieces.popleft()["sample"])
        if len(self._pieces) > _MOST_PIECES:  # small pieces take far more memory than their rows
            self._pieces = deque([self.columns()])
            self._size = min(self._size, self._most)

    def columns(self) -> Arrays:
        names = self._pieces[-1] if self._pieces else ()
        return {n: np.concatenate([own[n] for own in self._pieces])[-self._most :] for n in names}

    def clear(self) -> None:
        self._size, self._pieces = 0, deque()


class Latest:
    """Of the first target. It is no part of a task's state."""

    def __init__(self, texts: Sequence[str] = (), saved: Arrays | None = None) -> None:
        block, samples, series = (within(saved or {}, n) for n in ("block", "samples", "series"))
        self._blocks = [Block.restored(texts, block)] if block else []
        self._samples, self._series = _Tail(SAMPLES, samples), _Tail(SERIES, series)

    def add(
        self,
        block: Block,
        labels: Floats,
        fields: Mapping[str, Floats],
        by_rule: Floats,
        last: int,
        model: Model,
    ) -> None:
        """`last` is the number of the last of these samples."""
        settings, rows = model.settings, slice(-(SERIES if model.settings.key else SAMPLES), None)
        own = {"outcome": labels[rows, 0]}
        own |= {name: field[rows, 0] for name, field in fields.items() if name not in SEVERAL}
        own |= {"rules": by_rule[rows, :: labels.shape[1]]} if "mean" in fields else {}
        if settings.time:
            times, offsets = (block.heads[name][rows] for name in ("time", "utc_offset"))
            is_undated = (times < _FIRST_DATE) & (settings.time_format in TIME_UNITS)
            own |= {"time": np.where(is_undated, np.nan, times), "utc_offset": offsets * 1.0}
        own |= {"key_hash": block.heads["key"][rows]} if settings.key else {}
        piece: Arrays = {"sample": np.arange(last + 1 - len(own["outcome"]), last + 1, dtype=float)}
        piece |= {name: column.copy() for name, column in own.items()}
        self._samples.add(piece)
        if settings.key:
            self._series.add(piece)
        last_rows = block[np.arange(max(block.size - SAMPLES, 0), block.size)]
        self._blocks = [*self._blocks * (block.size < SAMPLES), last_rows]
        cells = sum(len(each.numbers) for each in self._blocks[:-1])
        if len(self._blocks) > _MOST_PIECES or cells > _MOST_CELLS:
            self._blocks = [self._block().compact()]

    def take(self, model: Model, fields: Sequence[str], rule: str) -> dict[str, Any]:
        """The samples since the last call, with the baseline of this rule, and some records."""
        if not (columns := _with_baseline(self._samples.columns(), rule)):
            return {name: [] for name in ("sample", "outcome", *fields)}
        block = self._block()[-len(columns["sample"]) :]
        self._blocks = []
        self._samples.clear()
        found: dict[str, Any] = {
            n: c.tolist() for n, c in (columns | _inputs(block, model)).items()
        }
        if model.name == learners.DEFAULT:
            found["records"] = examples.latest(block, model.settings)
            kinds = model.vocabulary.kinds() if model.vocabulary.having("words") else {}
            if texts := [name for name, kind in kinds.items() if kind == "text"]:
                found["words"] = examples.common_words(block, texts)
        return found

    def take_series(self, rule: str) -> Arrays:
        """With keys: all the samples since the last call, so that each key's have no gaps."""
        columns = _with_baseline(self._series.columns(), rule)
        self._series.clear()
        return columns

    def saved(self) -> tuple[list[str], Arrays]:
        """For a replay's report, and so that one that is resumed goes on as if undisturbed."""
        texts, block = self._block().saved() if self._blocks else ([], {})
        groups = {
            "block": block,
            "samples": self._samples.columns(),
            "series": self._series.columns(),
        }
        return texts, {f"{g}.{n}": array for g, own in groups.items() for n, array in own.items()}

    def _block(self) -> Block:
        return (Block.joined(self._blocks) if self._blocks[1:] else self._blocks[0])[-SAMPLES:]


def _with_baseline(columns: Arrays, rule: str) -> Arrays:
    if "rules" in columns:
        columns["baseline"] = columns.pop("rules")[:, RULES.index(rule)]
    return columns


def _inputs(block: Block, model: Model) -> Arrays:
    """The first numeric fields."""
    cells, numbers, columns = block.cells(), model.vocabulary.having("numbers"), {}
    for n in range(_INPUTS):
        columns[f"input_{n + 1}"] = found = np.full(block.size, np.nan)
        if n < len(numbers):
            own = cells.codes == field_code(numbers[n])
            found[cells.rows[own]] = cells.numbers[own]
    return columns
