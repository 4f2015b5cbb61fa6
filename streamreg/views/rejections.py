"""A run's rejected records, counted by reason."""

import re
from dataclasses import dataclass

import msgspec

from streamreg.settings import Settings

_MOST_REASONS, _EXAMPLE_LENGTH = 500, 240


class _Rejected(msgspec.Struct):
    reason: str
    record: str
    row: int | None = None
    line: int | None = None
    topic: str | None = None
    partition: int | None = None
    offset: int | None = None

    @property
    def place(self) -> str:
        if self.topic is not None:
            return f"{self.topic}, partition {self.partition}, offset {self.offset}"
        return f"row {self.row}" if self.line is None else f"line {self.line}"


@dataclass(frozen=True)
class RejectionCount:
    text: str
    count: int
    example: str  # the start of the latest record, or where to find it


class RejectionCounts:
    def __init__(self) -> None:
        self._counts: dict[str, int] = {}
        self._latest: dict[str, _Rejected] = {}
        self._decode = msgspec.json.Decoder(_Rejected).decode

    def add(self, line: bytes) -> None:
        rejected = self._decode(line)
        reason = re.split(": ['\"]", rejected.reason)[0]  # without the value that it shows
        if reason not in self._counts and len(self._counts) >= _MOST_REASONS:
            reason = "other reasons"
        self._counts[reason] = self._counts.get(reason, 0) + 1
        rejected.record, rejected.reason = rejected.record[:_EXAMPLE_LENGTH], reason
        self._latest[reason] = rejected

    def commonest(self, settings: Settings | None) -> list[RejectionCount]:
        """A record is shown only if the job is known to leave no field out.

        One that was rejected may be too damaged to tell which field is where.
        """
        is_shown = settings and not (settings.ignore or settings.features)
        ranked = sorted(self._latest.items(), key=lambda item: -self._counts[item[0]])
        return [
            RejectionCount(reason, self._counts[reason], last.record if is_shown else last.place)
            for reason, last in ranked
        ]
