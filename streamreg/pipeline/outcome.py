"""What a Task makes of a batch."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from streamreg.compiled import Ints
from streamreg.data.batch import Batch
from streamreg.learners.base import PREDICT, Learner
from streamreg.pipeline.records import Records
from streamreg.pipeline.samples import Samples


class Rejection(NamedTuple):
    place: dict[str, Any]
    reason: str
    record: bytes

    @classmethod
    def of(cls, batch: Batch, row: int, reason: str, records_before: int) -> "Rejection":
        place = {"row": records_before + row + 1}
        if batch.places is not None:
            place = batch.places.row(row, named=True)
        elif batch.lines is not None:
            place["line"] = int(batch.lines[row])
        return cls(place, reason, batch.source(row))


@dataclass
class Outcome:
    pieces: list[pl.DataFrame] = field(default_factory=list)
    rejections: list[Rejection] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)  # for the user, each said once

    @property
    def predictions(self) -> pl.DataFrame:
        """A row per prediction. `id` and `key` hold integers, or JSON as text."""
        return pl.concat(self.pieces, how="vertical_relaxed") if self.pieces else pl.DataFrame()


def predictions(
    records: Records, samples: Samples, versions: Ints, learner: Learner, records_before: int
) -> pl.DataFrame:
    batch, settings = records.batch, records.settings
    predicted = np.flatnonzero(samples.flags & PREDICT)
    chosen = slice(None) if len(predicted) == len(versions) else predicted
    rows, out = samples.rows[chosen], samples.out[chosen]
    columns: dict[str, Any] = {}
    if settings.id:
        columns["id"] = batch.column(settings.id).literals().gather(rows)
    if settings.key:
        columns["key"] = records.key_literals.gather(rows)
    if batch.places is None:
        columns["row"] = rows + (records_before + 1)
    else:
        columns |= batch.places[rows].to_dict()
    columns["version"] = versions[chosen]
    for f, name in enumerate(learner.outputs):
        values = {t: out[:, f * learner.targets + k] for k, t in enumerate(settings.target)}
        columns[name] = out[:, f] if len(values) == 1 else pl.DataFrame(values).to_struct()
    return pl.DataFrame(columns)
