"""What a user should hear about the stream, each thing once."""

from collections.abc import Iterator

from streamreg.data.batch import Batch
from streamreg.errors import InputError, suggestion
from streamreg.features import vocabulary
from streamreg.features.fields import covers
from streamreg.features.layout import Layout
from streamreg.pipeline import room
from streamreg.pipeline.routing import Waiting

PATIENCE = 100  # records, before a named field's absence is worth a warning


def named_fields(layout: Layout) -> dict[str, str]:
    """Each field that an option names, with that option."""
    settings = layout.settings
    named = {name: "basis" for term, _ in layout.terms for name, _ in term.slopes}
    for option in ("categorical", "ignore", "features"):
        named |= dict.fromkeys(getattr(settings, option), option)
    return {**settings.roles} | {k: v for k, v in named.items() if k not in settings.roles}


class Advice:
    def __init__(self, unseen: dict[str, str]) -> None:
        self.unseen = unseen  # named fields that no record has had
        self._names: set[str] = set()
        self._said: set[object] = set()

    def observe(self, batch: Batch) -> None:
        if self.unseen:
            for name in [n for n in self.unseen if any(covers([n], c) for c in batch.columns)]:
                del self.unseen[name]
            if len(self._names) < 10_000:
                self._names.update(batch.columns)

    def require_seen(self) -> None:
        for name, option in self.unseen.items():
            if option in ("target", "id", "key", "time", "basis", "features"):
                raise InputError(self._absence(name))

    def news(self, layout: Layout, waiting: Waiting | None, patient: bool) -> list[str]:
        notices = dict(self._notices(layout, waiting, patient))
        unsaid = [text for subject, text in notices.items() if subject not in self._said]
        self._said.update(notices)
        return unsaid

    def _absence(self, name: str) -> str:
        nearest = suggestion(name, self._names - self.unseen.keys())
        return f"no record has had {name!r}, which --{self.unseen[name]} names{nearest}"

    def _notices(
        self, layout: Layout, waiting: Waiting | None, patient: bool
    ) -> Iterator[tuple[object, str]]:
        for name in () if patient else self.unseen:
            if ("unseen", name) not in self._said:
                yield ("unseen", name), self._absence(name)
        for name in () if patient else layout.reserved:
            yield ("prior", name), f"no record has given {name!r}, which --prior names"
        for category, row in enumerate(() if layout.hashed else layout.vocabulary.fields):
            if patient or row[vocabulary.OTHER] == vocabulary.NONE:
                continue
            # A field may look like an id at first, and then repeat few enough values for all.
            unsaid = ("crowded", category) not in self._said
            if unsaid and not vocabulary.is_open(layout.vocabulary.fields, category):
                name, repeats = layout.category(category).name, row[vocabulary.REPEATS]
                yield ("crowded", category), _crowded(name, repeats)
        if waiting and waiting.count(room.TOO_LATE):
            yield (
                "late",
                (
                    "labels are arriving after their features have expired, and are not learned:"
                    " start anew with a higher --expire-after or --max-waiting"
                ),
            )


def _crowded(name: str, repeats: bool) -> str:
    if not repeats:
        return f"{name!r} looks like an id or free text, as no value repeats: --ignore it"
    return (
        f"{name!r} has many values, so the rare ones share one feature."
        " If it is an id or free text, --ignore it"
    )
