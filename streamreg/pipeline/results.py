"""What a Task makes of a batch."""

import io
import logging
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple

import numpy as np
import polars as pl

from streamreg.compiled import Bools, Flags, Floats
from streamreg.data.batch import DELETE, TOMBSTONE, Batch
from streamreg.data.times import as_datetimes, spelt
from streamreg.features.intake import HAS_TARGET, SKIPPED, Intake
from streamreg.learners.base import PREDICT
from streamreg.model import decisions
from streamreg.model.model import Model
from streamreg.model.samples import Samples
from streamreg.pipeline.alerts.watch import LABELLED, PLAIN, REJECTED, UNWATCHED
from streamreg.pipeline.alerts.wording import Alert
from streamreg.pipeline.metrics import Scored

_ALREADY_JSON = "id", "key", "action", "ranking"
_TIMES = "time", "expected_time"


class Rejection(NamedTuple):
    place: dict[str, Any]
    reason: str
    record: bytes


@dataclass
class Results:
    records_before: int
    moments: Floats  # of the records
    # A row per prediction, in pieces that may have other fields. `id` and `key` hold integers, or
    # JSON as text, as `action` and `ranking` do.
    predictions: list[pl.DataFrame] = field(default_factory=list)
    rejections: list[Rejection] = field(default_factory=list)
    alerts: list[Alert] = field(default_factory=list)
    scored: list[bytes] = field(default_factory=list)
    scores: list[Scored] = field(default_factory=list)
    tombstones: int = 0
    deletes: int = 0
    skipped: int = 0
    notices: list[str] = field(default_factory=list)  # for the user, each said once

    def add_predictions(self, intake: Intake, samples: Samples, model: Model) -> list[pl.DataFrame]:
        """Returns the new pieces. An empty batch gives an empty one, which has the columns."""
        batch, settings, predicted = intake.batch, model.settings, samples.where(PREDICT)
        if not len(rows := samples.rows[predicted]) and batch.size:
            return []
        columns: dict[str, Any] = {}
        if settings.id:
            columns["id"] = batch.column(settings.id).literals().gather(rows)
        if intake.keys is not None:
            columns["key"] = intake.keys.gather(rows)
        if settings.time:
            columns["time"] = as_datetimes(intake.block.heads["time"][rows])
        if batch.places is None:
            columns["row"] = batch.row_numbers(rows, self.records_before)
        else:
            columns |= batch.places[rows].to_dict()
        if model.decisions:
            offers = [offer for row in rows.tolist() if (offer := intake.offers[row])]
            columns |= decisions.columns(offers, samples.out[predicted], samples.block[predicted])
        columns["version"] = samples.versions[predicted]
        if model.revision:
            columns["revision"] = np.full(len(rows), model.revision)
        outputs, dated = model.learner.split(samples.out[predicted]), dict[str, Any]()
        if model.target.is_dated:
            times = intake.block.heads["time"][rows]
            dated = model.target.dated_columns(outputs["mean"][:, 0], times)
        pieces = [
            pl.DataFrame(
                {name: column[stretch] for name, column in columns.items()} | fields | dated
            )
            for stretch, fields in model.target.columns(outputs)
        ]
        self.predictions += pieces
        return pieces

    def add_rejections(self, intake: Intake, start: int, rejected: Bools) -> Flags:
        """Returns what became of each record of the run, as the alerts count it."""
        batch, status = intake.batch, intake.status[start : start + len(rejected)]
        fates = np.where(status & HAS_TARGET, np.uint8(LABELLED), np.uint8(PLAIN))
        for row in (np.flatnonzero(rejected) + start).tolist():
            role = None if batch.roles is None else batch.roles[row]
            self.tombstones += int(role == TOMBSTONE)
            self.deletes += int(role == DELETE)
            if role in (TOMBSTONE, DELETE) or (
                intake.status[row] & SKIPPED and row not in intake.faults
            ):
                fates[row - start] = UNWATCHED
            else:
                fates[row - start] = REJECTED
                place = self._place(batch, row)
                self.rejections.append(Rejection(place, intake.reason(row), batch.source(row)))
        fates[skipped := status & SKIPPED != 0] = UNWATCHED
        self.skipped += int(np.count_nonzero(skipped))
        return fates

    def add_alert(self, intake: Intake, row: int, alert: Alert, revision: int) -> None:
        time = spelt(intake.block.heads["time"][row])
        more = ({"time": time} if time else {}) | ({"revision": revision} if revision else {})
        self.alerts.append(alert | self._place(intake.batch, row) | more)

    def tell(self, log: logging.Logger) -> None:
        for notice in self.notices:
            log.warning("%s", notice)
        tell_alerts(self.alerts, log)

    def _place(self, batch: Batch, row: int) -> dict[str, Any]:
        if batch.places is not None:
            return batch.places.row(row, named=True)
        line = {} if batch.lines is None else {"line": int(batch.lines[row])}
        return {"row": int(batch.row_numbers(row, self.records_before))} | line


def tell_alerts(alerts: list[Alert], log: logging.Logger) -> None:
    for alert in alerts:
        since = f" since {alert['since']}" if "since" in alert else ""
        if alert["state"] == "raised":
            log.warning("%s alert%s: %s", alert["kind"], since, alert["message"])
        else:
            log.info("%s alert cleared: %s", alert["kind"], alert["message"])


def as_lines(predictions: pl.DataFrame) -> bytes:
    write_lines(predictions, written := io.BytesIO())
    return written.getvalue()


def write_lines(predictions: pl.DataFrame, file: IO[bytes]) -> None:
    """Strict JSON Lines, with floats that round-trip. NaN and infinity become null."""
    if times := [name for name in _TIMES if name in predictions.columns]:
        predictions = predictions.with_columns(pl.col(times).dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ"))
    given = [name for name in _ALREADY_JSON if name in predictions.columns]
    if any(predictions[name].dtype == pl.String for name in given):
        leading = [piece for n in given for piece in (pl.lit(f'"{n}":'), pl.col(n), pl.lit(","))]
        rest = pl.struct(pl.exclude(given)).struct.json_encode().str.strip_prefix("{")
        lines = predictions.select(pl.concat_str(pl.lit("{"), *leading, rest))
        lines.write_csv(file, include_header=False, quote_style="never")
    else:
        predictions.write_ndjson(file)
