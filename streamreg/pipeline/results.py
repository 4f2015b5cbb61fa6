"""What a Task makes of a batch."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from streamreg.compiled import Bools
from streamreg.data.batch import DELETE, TOMBSTONE, Batch
from streamreg.features.schema import HAS_TARGET, Records
from streamreg.learners.base import PREDICT
from streamreg.pipeline.model import Model
from streamreg.pipeline.samples import Samples


class Rejection(NamedTuple):
    place: dict[str, Any]
    reason: str
    record: bytes


@dataclass
class Results:
    records_before: int
    # A row per prediction, in pieces that may have other fields. `id`, `key` and `time` hold
    # integers, or JSON as text.
    predictions: list[pl.DataFrame] = field(default_factory=list)
    rejections: list[Rejection] = field(default_factory=list)
    tombstones: int = 0
    deletes: int = 0
    notices: list[str] = field(default_factory=list)  # for the user, each said once

    def add_predictions(self, records: Records, samples: Samples, model: Model) -> None:
        batch, settings, predicted = records.batch, model.settings, samples.where(PREDICT)
        if not len(rows := samples.rows[predicted]):
            return
        columns: dict[str, Any] = {}
        if settings.id:
            columns["id"] = batch.column(settings.id).literals().gather(rows)
        if records.keys is not None:
            columns["key"] = records.keys.gather(rows)
        if settings.time:
            columns["time"] = _bounded(batch.column(settings.time).literals().gather(rows))
        if batch.places is None:
            columns["row"] = rows + (self.records_before + 1)
        else:
            columns |= batch.places[rows].to_dict()
        columns["version"] = samples.versions[predicted]
        places = pl.DataFrame(columns)
        for stretch, fields in model.target.columns(model.split(samples.out[predicted])):
            self.predictions.append(
                places[stretch].with_columns(**{n: pl.Series(v) for n, v in fields.items()})
            )

    def add_rejections(self, records: Records, start: int, rejected: Bools) -> None:
        batch = records.batch
        for row in (np.flatnonzero(rejected) + start).tolist():
            if batch.roles is not None and batch.roles[row] == TOMBSTONE:
                self.tombstones += 1
            elif batch.roles is not None and batch.roles[row] == DELETE:
                self.deletes += 1
            else:
                reason = records.faults.get(row) or _unjoinable(records, row)
                self.rejections.append(
                    Rejection(self._place(batch, row), reason, batch.source(row))
                )

    def _place(self, batch: Batch, row: int) -> dict[str, Any]:
        if batch.places is not None:
            return batch.places.row(row, named=True)
        line = {} if batch.lines is None else {"line": int(batch.lines[row])}
        return {"row": self.records_before + row + 1} | line


def _bounded(times: pl.Series) -> pl.Series:
    """A time may have any number of digits, and a prediction must fit a message."""
    return times.set(times.str.len_bytes() > 100, "null") if times.dtype == pl.String else times


def _unjoinable(records: Records, row: int) -> str:
    if records.status[row] & HAS_TARGET:
        return "a label needs the --id field"
    return "the id is waiting for its label, and the record has no target"
