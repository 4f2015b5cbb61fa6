"""What a user should hear about the stream, each thing once."""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any, NamedTuple

import msgspec
import numpy as np

from streamreg import limits
from streamreg.compiled import Bools, Ints
from streamreg.data.batch import Batch
from streamreg.data.column import TEXT, Column
from streamreg.errors import InputError, suggestion
from streamreg.features.fields import covers
from streamreg.features.schema import Records, Schema

_PATIENCE = 100  # records, before a field's absence is worth a warning
_ESSENTIAL = "target", "id", "key", "time", "basis", "features"
_MOST_NAMES = 10_000
_ARRIVED, _USUAL = 10, 30  # values, before a field may be another's new name, and may be missed
_LONG = 2000  # values, after which a field that began late may be missed too
_SWEEP = 1024  # records between times when the fields that came just once are forgotten
_ALIKE = 0.75  # of two names, by difflib's ratio
_NAMES_SHOWN = 5
LABELS_OF_ONE_CLASS = 1000  # before a warning, unless records expire: a class may just be rare


def one_class(summary: Mapping[str, Any]) -> str | None:
    """Why the scores of this summary mean nothing, if its labels are all the same."""
    seen = [name for name, count in summary.get("label_counts", {}).items() if count]
    if len(seen) != 1:
        return None
    return (
        f"only one class has been seen: every label is {seen[0]}, so the model predicts that for"
        " all records and its scores mean nothing; it needs labels of the other outcome too"
    )


class Warnings:
    def __init__(self, unseen: dict[str, str], records: int, attendance: Any = ()) -> None:
        self.unseen = unseen  # fields that options name and no record has had, with those options
        self.records = records  # under these options
        self.attendance = msgspec.convert(attendance, Attendance)
        self._names: set[str] = set()
        self._said: set[object] = set()

    def saved(self) -> tuple[Any, ...]:
        return self.unseen, self.records, self.attendance

    def observe(self, batch: Batch, records: int) -> None:
        self.records += records
        if self.unseen:
            for name in [n for n in self.unseen if any(covers([n], c) for c in batch.columns)]:
                del self.unseen[name]
            if len(self._names) < _MOST_NAMES:
                self._names.update(batch.columns)

    def require_seen(self) -> None:
        for name, option in self.unseen.items() if self.records else ():
            if option in _ESSENTIAL:
                raise InputError(self._absence(name))

    def are_due(self, at_end: bool) -> bool:
        """Whether enough records have come to say what they lack."""
        return self.records >= (1 if at_end else _PATIENCE)

    def news(self, warnings: Iterable[tuple[object, str]]) -> list[str]:
        """Those whose subjects have not been warned of."""
        unsaid = {subject: text for subject, text in warnings if subject not in self._said}
        self._said.update(unsaid)
        return list(unsaid.values())

    def of_records(
        self, records: Records, before: int, predicted: Bools, schema: Schema
    ) -> list[str]:
        """Of how fields were read, and of those that have stopped coming."""
        # The time's unit is in doubt only at the start: a clock from zero passes the same values.
        doubts: list[tuple[object, str]]
        doubts = [(("doubt", n), text) for n, text in records.doubts.items() if n or not before]
        doubts += [(note, note) for note in records.batch.notes]
        if "envelope" not in self._said and (hint := self._envelope_hint()):
            doubts.append(("envelope", hint.removeprefix("; ")))
        return self.news(doubts) + self.attendance.take(records.batch, before, predicted, schema)

    def absences(self) -> Iterator[tuple[object, str]]:
        for name in self.unseen:
            if ("unseen", name) not in self._said:
                yield ("unseen", name), self._absence(name)

    def _absence(self, name: str) -> str:
        nearest = suggestion(name, self._names - self.unseen.keys())
        hint = self._envelope_hint() or nearest
        return f"no record has had {name!r}, which --{self.unseen[name]} names{hint}"

    def _envelope_hint(self) -> str:
        """Only while some field is missing: an option may well name one inside an envelope."""
        if not self.unseen:
            return ""
        outer = {name.removeprefix("payload.").partition(".")[0] for name in self._names}
        if "op" in outer and outer & {"after", "before"}:
            return "; the records look like Debezium's changes: add --envelope debezium"
        if {"schema", "payload"} <= {name.partition(".")[0] for name in self._names}:
            return "; the records look like Kafka Connect's: add --envelope connect"
        return ""


class _Field(msgspec.Struct, array_like=True):
    is_text: bool  # its first value
    values: int = 0  # up to _ARRIVED
    arrived: int = 0  # the record that brought the last of those
    # Among the records that should have it, and since it was last missed: how many had it, the
    # first and the last of them, and that last one's number among all records.
    count: int = 0
    first: int = 0
    last: int = 0
    last_record: int = 0


class _Loss(NamedTuple):
    noticed: int  # at this record
    since: int
    name: str
    field: _Field  # as it was


class Attendance(msgspec.Struct, array_like=True):
    """Notices a field that stops coming, at a record that no batching or restart can change.

    A feature should be in the records that are predicted, so a run of labels does not count
    against it. Labels may pause at any time, so the target is missed only if a new field seems to
    have taken its place.
    """

    predicted: int = 0
    fields: dict[str, _Field] = {}

    def take(self, batch: Batch, before: int, predicted: Bools, schema: Schema) -> list[str]:
        """The notices for this batch, which comes after `before` records."""
        notices, start = [], 0
        while start < batch.size:
            stop, at = batch.size, before + start
            if self._has_newcomers(batch, start):
                stop = min(start + _SWEEP - at % _SWEEP, stop)
            notices += self._take(batch[start:stop], at, predicted[start:stop], schema)
            if (before + stop) % _SWEEP == 0:  # lest fields that came once take up all the room
                self.fields = {name: f for name, f in self.fields.items() if f.values > 1}
            start = stop
        return notices

    def _has_newcomers(self, batch: Batch, start: int) -> bool:
        """Whether a sweep could find a field that has had just one value."""
        unknown = batch.columns.keys() - self.fields.keys()
        return any(field.values == 1 for field in self.fields.values()) or (
            len(self.fields) < limits.FIELDS
            and any(batch.columns[name].has_value[start:].any() for name in unknown)
        )

    def _take(self, batch: Batch, before: int, predicted: Bools, schema: Schema) -> list[str]:
        self._admit(batch, before)
        every = np.arange(batch.size)
        chosen = every if predicted.all() else np.flatnonzero(predicted)
        losses: list[_Loss] = []
        for name, field in self.fields.items():
            column = batch.columns.get(name)
            if name in schema.settings.target:
                losses += self._follow(name, column, every, before, before, is_target=True)
            elif (column or field.count >= _USUAL) and schema.wants(name):
                losses += self._follow(name, column, chosen, self.predicted, before)
        self.predicted += len(chosen)
        losses.sort(key=lambda loss: loss[:3])
        return [self._notice(list(same)) for _, same in groupby(losses, lambda loss: loss[:2])]

    def _admit(self, batch: Batch, before: int) -> None:
        young = []
        for name, column in batch.columns.items():
            field = self.fields.get(name)
            is_young = not field.arrived if field else len(self.fields) < limits.FIELDS
            if is_young and len(rows := np.flatnonzero(column.has_value)[:_ARRIVED]):
                young.append((rows.tolist(), name))
        for rows, name in sorted(young, key=lambda pair: (pair[0][0], pair[1])):
            if name not in self.fields and len(self.fields) < limits.FIELDS:
                self.fields[name] = _Field(bool(batch.columns[name].marks[rows[0]] >= TEXT))
            if field := self.fields.get(name):
                if len(rows) >= (wanted := _ARRIVED - field.values):
                    field.arrived = before + rows[wanted - 1] + 1
                field.values += min(len(rows), wanted)

    def _follow(
        self,
        name: str,
        column: Column | None,
        rows: Ints,
        clock: int,
        before: int,
        is_target: bool = False,
    ) -> Iterator[_Loss]:
        """`rows` should have the field, and `clock` records like them have come before."""
        field, end = self.fields[name], clock + len(rows)

        def record(tick: int) -> int:
            return before + int(rows[tick - clock - 1]) + 1

        def attend(ticks: Ints | range) -> None:
            if len(ticks):
                field.first = field.first if field.count else int(ticks[0])
                field.count, field.last = field.count + len(ticks), int(ticks[-1])
                field.last_record = record(field.last)

        if column and not column.marks.any() and field.last == clock:
            attend(range(clock + 1, end + 1))
            return
        ticks = np.flatnonzero(column.has_value[rows]) + (clock + 1) if column else rows[:0]
        edges, done = np.concatenate([[field.last], ticks, [end + 1]]), 0
        gaps = np.flatnonzero(np.diff(edges) > _PATIENCE)
        if not is_target:  # leaves out a sparse field's many gaps, and those already judged
            counts = field.count + gaps
            is_due = edges[gaps] + _PATIENCE > clock
            gaps = gaps[is_due & ((2 * counts > edges[gaps]) | (counts >= _LONG))]
        for gap in gaps.tolist():
            attend(ticks[done:gap])
            done, due = gap, field.last + _PATIENCE
            if is_target:
                first = min((self.fields[n].arrived for n in self._heirs(name, field)), default=0)
                due = max(due, first)
                is_missed = first and due < edges[gap + 1]
            else:
                earlier = field.first - 1 if field.count >= _LONG else 0
                is_missed = 2 * field.count > field.last - earlier
            if is_missed and field.count >= _USUAL and due > clock:
                yield _Loss(record(due), field.last_record, name, msgspec.structs.replace(field))
                field.count = 0
        attend(ticks[done:])

    def _heirs(self, name: str, field: _Field) -> list[str]:
        """Later fields that are spelt like it, or that began as it ended and hold the same kind."""
        since = field.last_record
        spellings = {n.casefold() for n, f in self.fields.items() if 0 < f.arrived <= since}

        def began_then(other: str, heir: _Field) -> bool:
            is_free = other.casefold() not in spellings  # or it is plainly another field's heir
            return (
                is_free and heir.is_text == field.is_text and 0 < heir.arrived - since <= _PATIENCE
            )

        return [
            other
            for other, heir in self.fields.items()
            if heir.arrived > field.arrived + _ARRIVED
            and (began_then(other, heir) or _likeness(name, other) >= _ALIKE)
        ]

    def _notice(self, losses: list[_Loss]) -> str:
        named = []
        for noticed, _, name, field in losses[:_NAMES_SHOWN]:
            heirs = [n for n in self._heirs(name, field) if self.fields[n].arrived <= noticed]
            heir = max(heirs, key=lambda other: _likeness(name, other), default=None)
            named.append(repr(name) + (f" (now {heir!r}?)" if heir else ""))
        more = f" and {len(losses) - len(named):,} more" if losses[len(named) :] else ""
        return (
            f"{', '.join(named)}{more} stopped coming after record {losses[0].since:,}:"
            " a field under a new name is a new field to the model, and is never the target"
        )


def _likeness(name: str, other: str) -> float:
    return difflib.SequenceMatcher(None, name.casefold(), other.casefold()).ratio()
