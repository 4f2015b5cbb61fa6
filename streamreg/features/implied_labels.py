"""Labels that a record does not hold as such: one that is presumed, and the seconds to a time."""

from dataclasses import replace

import numpy as np

from streamreg import learners
from streamreg.compiled import Bools, Floats, Ints
from streamreg.data.batch import LABEL, Batch
from streamreg.data.column import Column
from streamreg.data.times import Clock
from streamreg.features.fields import Reading, blame
from streamreg.settings import Settings
from streamreg.targets.labels import BLANK, MOMENT, WORD, opposite, read_column, read_label


def presume(
    batch: Batch, settings: Settings, has_id: Bools, featured: Bools
) -> tuple[Batch, Bools]:
    """Give each record the label that it will have if none comes, and say which those are.

    If that is no, any message in a topic of labels is a yes: a click need not say so.
    """
    column, default = batch.column(target := settings.target[0]), settings.label_on_expiry or ""
    lacks = ~column.has_value
    if read_label(default)[0] == WORD:  # and so a blank label is one too
        lacks &= featured | (read_column(column)[0] < BLANK)
    rows = np.flatnonzero(has_id & lacks)
    is_event = np.zeros(len(rows), bool) if batch.roles is None else batch.roles[rows] == LABEL
    implied = opposite(default, _is_yes_no(settings))
    given = [implied if event else default for event in is_event.tolist()]
    column = column.merged(rows, Column.of_values(given, {str}))
    presumed = np.zeros(batch.size, bool)
    presumed[rows[~is_event]] = True
    return replace(batch, columns={**batch.columns, target: column}), presumed


def date(
    batch: Batch,
    settings: Settings,
    clock: Clock,
    kinds: Ints,
    labels: Floats,
    times: Floats,
    faults: dict[int, str],
    reading: Reading,
) -> None:
    """Make a MOMENT of each label that is a time. A number is one only if it is declared so."""
    is_declared = settings.target_type == "time"
    if settings.target[1:] or not (is_declared or (not settings.target_type and WORD in kinds)):
        return
    column = batch.column(name := settings.target[0])
    seconds = clock.read(column) if is_declared else clock.read_texts(column, like=clock.dated)
    is_time = ~np.isnan(seconds)
    kinds[is_time], labels[is_time, 0] = MOMENT, seconds[is_time]
    if settings.time:  # as a fault of features, since a late label needs no time of its own
        reason = f"the record has no {settings.time!r}, from which {name!r} is counted"
        blame(reading.faults, is_time & np.isnan(times), reason)
    else:
        advice = "name the record's own with --time, or else give --target-type classes"
        blame(faults, is_time, f"the target {name!r} is a time: {advice}")


def _is_yes_no(settings: Settings) -> bool:
    """By the options alone."""
    model = settings.model
    return "yes-no" in (settings.target_type, model and learners.named(model).family)
