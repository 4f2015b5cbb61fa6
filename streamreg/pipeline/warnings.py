"""What a user should hear about the stream, each thing once."""

from collections.abc import Iterable, Iterator

from streamreg.data.batch import Batch
from streamreg.errors import InputError, suggestion
from streamreg.features.fields import covers

_PATIENCE = 100  # records, before a named field's absence is worth a warning
_ESSENTIAL = "target", "id", "key", "time", "basis", "features"
_MOST_NAMES = 10_000


class Warnings:
    def __init__(self, unseen: dict[str, str], records: int) -> None:
        self.unseen = unseen  # fields that options name and no record has had, with those options
        self.records = records  # under these options
        self._names: set[str] = set()
        self._said: set[object] = set()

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

    def absences(self) -> Iterator[tuple[object, str]]:
        for name in self.unseen:
            if ("unseen", name) not in self._said:
                yield ("unseen", name), self._absence(name)

    def _absence(self, name: str) -> str:
        nearest = suggestion(name, self._names - self.unseen.keys())
        return f"no record has had {name!r}, which --{self.unseen[name]} names{nearest}"
