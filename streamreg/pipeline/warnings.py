"""What a user should hear about the stream, each thing once."""

import difflib
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from streamreg.data.batch import Batch
from streamreg.errors import InputError, suggestion
from streamreg.features.fields import covers
from streamreg.features.intake import Intake

_PATIENCE = 100  # records, before a field's absence is worth a warning
_ESSENTIAL: tuple[str, ...] = "target", "id", "key", "time", "basis", "features", "entity", "weight"
_ESSENTIAL += "actions", "action", "propensity"
_MOST_NAMES = 10_000
_TWINS = 0.8  # by difflib's ratio: "prize" and "price" are, "arr_delay" and "dep_delay" are not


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
    def __init__(self, unseen: dict[str, str], records: int) -> None:
        self.unseen = unseen  # fields that options name and no record has had, with those options
        self.records = records  # under these options
        self._names: set[str] = set()
        self._said: set[object] = set()

    def saved(self) -> tuple[Any, ...]:
        return self.unseen, self.records

    def observe(self, batch: Batch, records: int) -> None:
        self.records += records
        if self.unseen:
            for name in [n for n in self.unseen if self._has(batch, n)]:
                del self.unseen[name]
            if len(self._names) < _MOST_NAMES:
                self._names.update(batch.columns)

    def require_seen(self, awaited: Collection[str]) -> None:
        for name in self._lacking(awaited) if self.records else ():
            if self.unseen[name] in _ESSENTIAL:
                raise InputError(self._absence(name))

    def are_due(self, at_end: bool) -> bool:
        """Whether enough records have come to say what they lack."""
        return self.records >= (1 if at_end else _PATIENCE)

    def news(self, warnings: Iterable[tuple[object, str]]) -> list[str]:
        """Those whose subjects have not been warned of."""
        unsaid = {subject: text for subject, text in warnings if subject not in self._said}
        self._said.update(unsaid)
        return list(unsaid.values())

    def of_records(self, intake: Intake, before: int) -> list[str]:
        """Of how fields were read."""
        # The time's unit is in doubt only at the start: a clock from zero passes the same values.
        doubts: list[tuple[object, str]]
        doubts = [(("doubt", n), text) for n, text in intake.doubts.items() if n or not before]
        doubts += [(note, note) for note in intake.batch.notes]
        if "envelope" not in self._said and (hint := self._envelope_hint()):
            doubts.append(("envelope", hint.removeprefix("; ")))
        return self.news(doubts)

    def absences(self, awaited: Collection[str]) -> Iterator[tuple[object, str]]:
        for name in self._lacking(awaited):
            if ("unseen", name) not in self._said:
                yield ("unseen", name), self._absence(name)

    def _has(self, batch: Batch, name: str) -> bool:
        """An entity or a weight that is always null would silently do nothing."""
        own = (column for field, column in batch.columns.items() if covers([name], field))
        needs_value = self.unseen[name] in ("entity", "weight")
        return any(not needs_value or column.has_value.any() for column in own)

    def _lacking(self, awaited: Collection[str]) -> Iterator[str]:
        """A field that may yet come is not, unless the records seem to have it by another name."""
        for name in self.unseen:
            if name not in awaited or self._envelope_hint() or self._has_twin(name):
                yield name

    def _has_twin(self, name: str) -> bool:
        known = {other.casefold() for other in self._names - self.unseen.keys()}
        return bool(difflib.get_close_matches(name.casefold(), known, cutoff=_TWINS))

    def _absence(self, name: str) -> str:
        nearest = suggestion(name, self._names - self.unseen.keys())
        hint = self._envelope_hint() or nearest
        what = f"a value for {name!r}" if name in self._names else repr(name)
        return f"no record has had {what}, which --{self.unseen[name]} names{hint}"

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
