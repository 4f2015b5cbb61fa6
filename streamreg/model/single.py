"""A single record as a block of one row, which is bound to the model once and then refilled.

It is only a quicker decoder, that reads each value by the schema's own rules. When it cannot take
a record, it says so and has changed nothing, and the record is then read as a batch is.
"""

import math
import struct
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from streamreg.compiled import Floats, Ints
from streamreg.data.batch import SCALARS, Record, flatten
from streamreg.data.column import Item
from streamreg.errors import InputError
from streamreg.features.block import KIND, STRANGER, UNKEYED, WORD, Block, field_code
from streamreg.features.candidates import Offer
from streamreg.features.fields import Field, natural_order
from streamreg.learners.base import LEARN, PREDICT
from streamreg.model.samples import Samples
from streamreg.model.span import Span

if TYPE_CHECKING:
    from streamreg.model.model import Model

_MOST_SHAPES, _FIRST_CELLS = 256, 64
_FLAT = SCALARS | {Item}


class _Shape(NamedTuple):
    """How to read records that have the same names."""

    fields: list[tuple[Any, Field]]
    # For one whose features are all plain numbers, as most are:
    values_of: Callable[[Record], Any]
    bound: float
    codes: Ints


class Single:
    _values: Any
    _offer: tuple[Offer, int, int]
    _write: Callable[..., None]

    def __init__(self, model: "Model") -> None:
        self._model, self._schema, settings = model, model.schema, model.settings
        self._shape = lru_cache(_MOST_SHAPES)(self._shape_of)
        self._has_roles = bool(settings.id or settings.key or settings.time or settings.weight)
        self._room = 0  # for the cells of candidates
        self._bind(_FIRST_CELLS)

    def run(self, record: Record, labels: Sequence[float] = ()) -> bool:
        """Fill `out` and `versions`, and say so. To learn, the model must have no keys."""
        if self._totals is not self._model.keys.totals:  # each growth and each move renews them
            self._bind(len(self._numbers))
        if self._has_roles and not self._read_roles(record, bool(labels)):
            return False
        names = [*record] if type(record) is dict else _names_of(record)
        if names != self._names and not self._take_shape(names):
            return False
        try:
            # A record is often predicted and then learned, and is then still in place.
            if (values := self._values_of(record)) != self._values:
                if not math.hypot(*values) <= self._largest:
                    raise TypeError
                self._write(*values)
                self._values = values
        except (TypeError, ValueError, OverflowError):
            if not self._read_cells(record):
                return False
        span = self._span
        self._flags[0], span.learns = PREDICT | LEARN if labels else PREDICT, bool(labels)
        if not span.encode():  # it has earned a feature, whose name only a batch brings
            return False
        if labels:
            self._write_labels(*labels)
        if self._room:
            self._place_offer()
        span.step()
        return True

    def decide(
        self, record: Record, offer: Offer, seed: int, action: int = 0, labels: Sequence[float] = ()
    ) -> Floats | None:
        """As `run`, with an action that was taken or else 0. Returns the candidates' numbers."""
        if (cells := len(offer.codes)) > self._room:
            self._room = 2 * cells
            self._bind(len(self._numbers))
        self._offer = offer, seed, action
        return self._block.numbers[-self._room :][:cells] if self.run(record, labels) else None

    def _place_offer(self) -> None:
        """At the end of the block, past the room for the record's own cells."""
        offers, (offer, seed, action) = self._span.events.offers, self._offer
        assert offers
        start = len(self._numbers)
        stop = start + len(offer.codes)
        offers.codes[start:stop], offers.numbers[start:stop] = offer.codes, offer.numbers
        offers.rows[0], offers.logged[0, 0] = (start, start, stop - start, seed), action

    def _bind(self, cells: int) -> None:
        model, learner = self._model, self._model.learner
        block = Block.blank(1, learner.targets, cells + self._room)
        block.heads["cells"] = cells
        slots = np.full(1, 0 if model.settings.key else model.keys.slot(UNKEYED))
        samples = Samples.of(block, PREDICT, learner.out_width)
        self._span = span = Span(model, samples, slots, cells * learner.hashed, reused=True)
        self._totals, self._block = model.keys.totals, block
        self._write_labels = _writer(span.events.targets, learner.targets)
        # Memory views, since they are quicker than arrays to index.
        self.out, self.versions = samples.out[0].data, samples.versions.data
        self._flags, self._slots = samples.flags.data, slots.data
        self._keys = span.history.keys.data
        self._times: Any = span.history.times.data
        self._moments: Any = (
            span.events.sparse.moments if span.events.sparse else np.zeros(1)
        ).data
        self._numbers, self._cells = block.numbers[:cells].data, block.heads["cells"].data
        self._names: list[Any] | None = None  # of the last record, if its codes are still in place

    def _shape_of(self, names: tuple[Any, ...]) -> _Shape:
        """Raises if a batch must name the record's fault."""
        spelt = flatten(dict.fromkeys(names))
        own = sorted(zip(names, spelt, strict=True), key=lambda pair: natural_order(pair[1]))
        fields = [(name, field) for name, text in own if (field := self._schema.field(text))]
        is_plain = all(field.declared in (None, "number") for _, field in fields)
        is_plain &= not self._model.activity
        is_plain &= len(fields) > 1 and not any(map(self._schema.holds_named, spelt))
        return _Shape(
            fields,
            itemgetter(*(name for name, _ in fields)) if is_plain else _not_plain,
            min((field.bound for _, field in fields), default=0),
            np.array([field_code(field.name) for _, field in fields], np.int64),
        )

    def _take_shape(self, names: list[Any]) -> bool:
        try:
            shape = self._shape(tuple(names))
        except InputError:
            return False
        self._reserve(len(shape.fields))
        self._block.codes[: len(shape.fields)], self._names = shape.codes, names
        self._values_of, self._largest, self._values = shape.values_of, shape.bound, None
        self._write = _writer(self._block.numbers, len(shape.fields))
        return True

    def _reserve(self, cells: int) -> None:
        if cells > len(self._numbers):
            roles = self._slots[0], self._keys[0], self._times[0], self._moments[0]
            self._bind(2 * cells)
            self._slots[0], self._keys[0], self._times[0], self._moments[0] = roles
        self._cells[0] = cells

    def _read_cells(self, record: Record) -> bool:
        try:
            if not (isinstance(record, dict) and _FLAT.issuperset(map(type, record.values()))):
                record = flatten(record, self._schema.wants)
            fields = self._shape(tuple(record)).fields
            cells = [cell for name, field in fields for cell in field.read_one(record[name])]
        except InputError:
            return False
        if self._schema.reads_words:
            cells.sort(key=lambda cell: cell[0] & KIND == WORD)
        activity = self._model.activity
        self._reserve(len(cells) + (len(activity.codes) if activity else 0))
        if cells:
            block = self._block
            block.codes[: len(cells)], block.numbers[: len(cells)] = zip(*cells, strict=True)
        if activity:
            activity.append(self._block.codes, self._block.numbers, len(cells), self._moments[0])
        self._names = None
        return True

    def _read_roles(self, record: Record, learns: bool) -> bool:
        if learns and self._model.settings.weight:
            return False
        try:
            key, time, offset = self._schema.read_roles(record)
        except InputError:
            return False
        if self._model.settings.key:
            keys = self._model.keys
            slot = keys.slot(key if keys.has(key) else STRANGER)
            if self._totals is not keys.totals:
                self._bind(len(self._numbers))
            self._slots[0], self._keys[0] = slot, key
        self._times[0] = self._schema.clock.local_one(time, offset) if time == time else time
        self._moments[0] = time
        return True


def _names_of(record: Record) -> list[Any]:
    """A pandas row iterates over its values."""
    return [*record.keys()] if hasattr(record, "keys") else [None]


def _writer(array: Floats, count: int) -> Callable[..., None]:
    return partial(struct.Struct(f"{count}d").pack_into, array.data, 0)


def _not_plain(record: Record) -> None:
    raise TypeError
