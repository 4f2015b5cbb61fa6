"""Everything that turns a record into a prediction: the layout, the learner and each key's model.

A feature exists from the row that brings it, never before, so rows are run in spans that end
wherever the layout grows.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

import msgspec
import numpy as np

from streamreg import learners, limits
from streamreg.compiled import Floats, Ints
from streamreg.features import vocabulary
from streamreg.features.design import Design, impute
from streamreg.features.fields import Field
from streamreg.features.layout import Layout
from streamreg.learners.base import LEARN, Arrays, Events
from streamreg.pipeline.bank import Bank
from streamreg.pipeline.keys import UNKEYED, Keys
from streamreg.pipeline.samples import Samples
from streamreg.settings import Settings
from streamreg.state import serialization

PART = "model"
_SPAN_CELLS = 1 << 17  # of Φ, so that it is still in the processor's cache when it is read

Witness = Callable[[Samples, Floats], None]  # sees each span and its Φ


class ValueSpelling(Protocol):
    """Turns a predicted row's hashes back into words."""

    def value(self, field: str, row: int) -> str: ...


class Spelling(ValueSpelling, Protocol):
    def key(self, row: int) -> str: ...


class Model:
    def __init__(
        self, settings: Settings, store: serialization.Store, max_keys: int = limits.LIVE_KEYS
    ) -> None:
        """A store that holds a model is taken to match the settings."""
        self.settings = settings
        self.witness: Witness | None = None
        self._store, self._max_keys = store, max_keys
        layout, shared = Layout(settings, learners.chosen(settings).hashed), {}
        if PART in store:
            header, arrays = serialization.unpack(store[PART])
            layout.restore(header["layout"], arrays)
            shared = {n.removeprefix("shared/"): a for n, a in arrays.items() if "/" in n}
        self.adopt(layout, shared)

    def adopt(self, layout: Layout, shared: Arrays) -> None:
        """Start from this layout and these shared arrays, with no key live."""
        self.layout, self.design, self.bank = layout, Design(layout), Bank(layout)
        self.bank.shared |= shared
        self.keys = Keys(self.bank, self._store, self._max_keys)

    @classmethod
    def saved_in(cls, store: serialization.Store, max_keys: int = limits.LIVE_KEYS) -> "Model":
        settings = msgspec.convert(serialization.unpack(store[PART])[0]["settings"], Settings)
        return cls(settings, store, max_keys)

    def pack(self) -> bytes:
        """All but the keys' own models."""
        layout, arrays = self.layout.saved()
        shared = {f"shared/{name}": array for name, array in self.bank.shared.items()}
        return serialization.pack({"settings": self.settings, "layout": layout}, arrays | shared)

    def add_fields(self, fields: Iterable[Field]) -> None:
        for field in fields:
            self.layout.add_field(field)
        self._widen()

    def run(self, samples: Samples, spelling: Spelling) -> Iterator[tuple[Samples, Ints]]:
        """Fill `samples.out`. Yields each span with its slots, which hold until the next."""
        start = 0
        for stop in self.grow(samples, spelling):
            while start < stop:
                most = max(_SPAN_CELLS // max(self.design.width, 1), 1)
                if self.settings.key:
                    # The models outweigh Φ, and a longer span fetches each less often.
                    most = min(4 * most, self.keys.capacity)
                span = samples.span(start, min(start + most, stop))
                yield span, self._run_span(span, spelling)
                start += len(span.flags)

    def step(self, samples: Samples, slots: Ints) -> None:
        if not self.bank.learner.takes_missing:
            impute(samples.raw, slots, samples.flags, self.design.numeric, self.bank.totals)
        phi = self.design.phi(samples.raw, samples.keys)
        if self.witness:
            self.witness(samples, phi)
        events = Events(phi, samples.targets, slots, samples.flags, samples.origins, samples.out)
        self.bank.learner.step(self.bank.models, self.bank.shared, events)

    def _run_span(self, span: Samples, spelling: Spelling) -> Ints:
        if self.settings.key:
            slots = self.keys.slots(span.keys, lambda i: spelling.key(span.rows[i]))
            self.keys.learned(slots[span.flags >= LEARN])
        else:
            slots = np.full(len(span.keys), self.keys.slot(UNKEYED))
            self.keys.learned(slots[: int(span.flags.max() >= LEARN)])
        self.step(span, slots)
        return slots

    def grow(self, samples: Samples, spelling: ValueSpelling) -> Iterator[int]:
        """Each row that needs a new feature, added once the caller asks for more; then the end."""
        known, cell = self.layout.vocabulary, 0
        while categories := len(known.fields):
            room = self.layout.room > 0
            cell, own = vocabulary.scan(
                samples.raw, samples.flags, known.fields, known.table, cell, room
            )
            row, category = divmod(cell, categories)
            if row == len(samples.flags):
                break
            yield row
            if own:
                hashed = int(samples.raw[row, known.fields[category, vocabulary.SOURCE]])
                value = spelling.value(self.layout.category(category).name, samples.rows[row])
                self.layout.add_value(category, hashed, value)
            else:
                self.layout.add_other(category)
            self._widen()
            cell += 1
        yield len(samples.flags)

    def _widen(self) -> None:
        self.keys.make_room_for((len(self.layout.features) / max(self.design.width, 1)) ** 2)
        self.bank.widen(self.layout)
        self.design = Design(self.layout)
