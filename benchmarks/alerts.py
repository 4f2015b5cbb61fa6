"""Whether alerts name the faults that are put into real streams. The suite counts the false ones.

Each fault lasts for 1,000 records, from the 4,000th. A field's fault is in the number or the
category that the model finds most important.
"""

import random
import statistics
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import polars as pl

from benchmarks.suite import SUITE, streams
from streamreg.data.batch import Batch
from streamreg.pipeline.task import Task
from tests.support import spoiling
from tests.support.pipeline import run

START, LENGTH = 4000, 1000


class Outcome(NamedTuple):
    delay: int | None  # in records, until an alert named the fault
    is_harmful: bool  # whether the error was a tenth above that of the unspoilt records


def measure() -> dict[str, Any]:
    outcomes = defaultdict[str, list[Outcome]](list)
    for name, about in streams().items():
        if about["task"] != "classes" and about["rows"] >= START + LENGTH:
            for fault, outcome in detections(name, about):
                outcomes[fault].append(outcome)
    return {fault: _described(each) for fault, each in outcomes.items()}


def _described(outcomes: list[Outcome]) -> str:
    delays = [outcome.delay for outcome in outcomes if outcome.delay is not None]
    harmful = [outcome.delay is not None for outcome in outcomes if outcome.is_harmful]
    after = f", after {statistics.median(delays):.0f} records" if delays else ""
    return f"{len(delays)} of {len(outcomes)}{after}; {sum(harmful)} of {len(harmful)} harmful"


def detections(name: str, about: dict[str, Any]) -> Iterator[tuple[str, Outcome]]:
    rows = pl.read_csv(SUITE / f"{name}.csv.gz", infer_schema_length=None).head(START + LENGTH)
    if about["task"] == "yes_no":
        rows = rows.with_columns(y=pl.col("y").cast(str).str.contains("(?i)^(1|true|yes)$"))
    before, during = rows[:START].to_dicts(), rows[START:].to_dicts()
    options = {option: about[option] or None for option in ("time", "key", "categorical")}
    task = run(before, **options).task
    task.checkpoint()
    usual = _go_on(task, during)[1]
    for fault_name, fault in _faults(task, rows, before).items():
        draw = random.Random(0)
        alerts, error = _go_on(task, [fault.spoil(record, draw) for record in during])
        delay = next((alert["row"] - START for alert in alerts if fault.names(alert)), None)
        yield fault_name, Outcome(delay, error > 1.1 * usual)


def _go_on(task: Task, records: list[Any]) -> tuple[list[Any], float]:
    """In a copy. Returns the alerts, and the RMSE or the log loss."""
    copy = Task(None, dict(task.store))
    results = [copy.process(batch) for batch in Batch(len(records), {}).flattening(records, bool)]
    losses = [loss for own in results for scored in own.scores for loss in scored.ours[0, :, 0]]
    power = 0.5 if copy.model.target.measures[0] == "rmse" else 1
    return [a for own in results for a in own.alerts], statistics.fmean(losses or [0]) ** power


def _faults(task: Task, rows: pl.DataFrame, records: list[Any]) -> dict[str, spoiling.Fault]:
    settings, faults = task.settings, spoiling.of_any_label()
    is_yes_no = rows["y"].dtype == pl.Boolean
    faults |= spoiling.of_yes_or_no() if is_yes_no else spoiling.of_a_numeric_label(records)
    roles = settings.key, settings.time, "(history)"
    ranked = [field for field in task.model.weights()["importance"] if field not in roles]
    numbers = [f for f in ranked if rows[f].dtype.is_numeric() and f not in settings.categorical]
    categories = [field for field in ranked if field not in numbers]
    faults |= spoiling.of_a_number(numbers[0], records) if numbers else {}
    return faults | (spoiling.of_a_category(categories[0]) if categories else {})
