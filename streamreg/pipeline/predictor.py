"""The short path: one record through the kernels of a batch, without the cost of columns.

It reads each value by the schema's own rules. For whatever it cannot do, it says so and changes
nothing, and the record then takes the batch path.
"""

import math
import struct
from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from streamreg.compiled import Floats, Ints, direct
from streamreg.data.batch import SCALARS, Record, flatten
from streamreg.data.column import Item
from streamreg.errors import InputError
from streamreg.features.fields import Field, natural_order
from streamreg.features.history import VERSION
from streamreg.features.schema import Schema
from streamreg.features.values import HEAD, KIND, STRANGER, UNKEYED, WORD, Values, field_code
from streamreg.learners.base import LEARN
from streamreg.learners.common.table import Table
from streamreg.pipeline.engine import Engine
from streamreg.pipeline.samples import Samples

_MOST_SHAPES, _FIRST_CELLS = 256, 64
_FLAT = SCALARS | {Item}


class _Shape(NamedTuple):
    """How to read records that have the same names."""

    fields: list[tuple[Any, Field]]
    # For one whose features are all plain numbers, as most are:
    values_of: Callable[[Record], Any]
    bound: float
    codes: Ints


class Predictor:
    _values: Any
    _write: Callable[..., None]
    _recall: Callable[[int], int] | None
    _lags: Table

    def __init__(self, schema: Schema, engine: Engine) -> None:
        self._schema, self._engine, self._settings = schema, engine, schema.settings
        self._shapes: dict[tuple[Any, ...], _Shape] = {}
        self._has_roles = bool(self._settings.id or self._settings.key or self._settings.time)
        self._slots = np.full(1, 0 if self._settings.key else engine.store.slot(UNKEYED)).data
        self._heads = np.zeros(1, HEAD)
        self._heads["key"], self._heads["time"] = UNKEYED, math.nan
        self._bind(_FIRST_CELLS)

    def run(self, record: Record, flags: int, targets: Sequence[float] = ()) -> bool:
        """Fill `out` and say so. To learn, the model must have no keys."""
        if self._has_roles and not self._read_roles(record):
            return False
        names = [*record]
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
        self._flags[0] = flags
        if not self._encode():
            return False
        if flags & LEARN:
            self._write_targets(*targets)
        if self._recall:
            self._recall(0)
            if flags & LEARN and self._engine.lags is not (lags := self._engine.lags.with_room()):
                self._engine.lags = self._lags = lags
                self._recall = self._engine.recalling(self._bound)
        elif flags & LEARN:
            self._tally[VERSION] += 1
        self._step()
        return True

    @property
    def is_stale(self) -> bool:
        """Every growth and every move gives the store new totals."""
        return self._engine.store.totals is not self._totals or self._engine.lags is not self._lags

    @property
    def version(self) -> int:
        return int(self._tallies[self._slots[0], VERSION])

    def _bind(self, cells: int) -> None:
        engine, store = self._engine, self._engine.store
        values = Values.empty()._replace(codes=np.zeros(cells, np.int64), numbers=np.zeros(cells))
        self._sample = Samples.blank(values, 1, engine.learner.targets, engine.learner.out_width)
        self._sample = self._sample._replace(heads=self._heads)
        self._bound = engine.bind(self._sample, np.asarray(self._slots), cells)
        events, encode, self._keys, self._times, _ = self._bound
        # Without a time, nothing in the history bears on a prediction.
        self._recall = engine.recalling(self._bound) if self._settings.time else None
        self._lags = engine.lags
        self._encode, self._totals = direct(encode), store.totals
        self._step = direct(engine.learner.prepare(store.models, store.shared, events))
        self._write_targets = _writer(events.targets, events.targets.size)
        # Memory views, since they are quicker than arrays to index.
        self._flags, self.out = events.flags.data, events.out[0].data
        self._tallies, self._tally = store.tallies.data, store.tallies[self._slots[0]].data
        self._numbers, self._ends = values.numbers.data, self._sample.heads["last"].data
        self._names: list[Any] | None = None  # of the last record, if its codes are still in place

    def _shape(self, names: tuple[Any, ...]) -> _Shape:
        """Raises if the batch path must name the record's fault."""
        spelt = flatten(dict.fromkeys(names))
        own = sorted(zip(names, spelt, strict=True), key=lambda pair: natural_order(pair[1]))
        fields = [(name, field) for name, text in own if (field := self._schema.field(text))]
        is_plain = all(field.declared in (None, "number") for _, field in fields)
        is_plain &= not any(map(self._schema.holds_named, spelt))
        shape = _Shape(
            fields,
            itemgetter(*(name for name, _ in fields))
            if is_plain and len(fields) > 1
            else _not_plain,
            min((field.bound for _, field in fields), default=0),
            np.array([field_code(field.name) for _, field in fields], np.int64),
        )
        if len(self._shapes) == _MOST_SHAPES:
            self._shapes.clear()
        return self._shapes.setdefault(names, shape)

    def _take_shape(self, names: list[Any]) -> bool:
        try:
            shape = self._shapes.get(key := tuple(names)) or self._shape(key)
        except InputError:
            return False
        self._reserve(len(shape.fields))
        self._sample.values.codes[: len(shape.fields)], self._names = shape.codes, names
        self._values_of, self._largest, self._values = shape.values_of, shape.bound, None
        self._write = _writer(self._sample.values.numbers, len(shape.fields))
        return True

    def _reserve(self, cells: int) -> None:
        if cells > len(self._numbers):
            self._bind(2 * cells)
        self._ends[0] = cells

    def _read_cells(self, record: Record) -> bool:
        try:
            if not (isinstance(record, dict) and _FLAT.issuperset(map(type, record.values()))):
                record = flatten(record, self._schema.wants)
            shape = self._shapes.get(names := tuple(record)) or self._shape(names)
            cells = [cell for name, field in shape.fields for cell in field.read_one(record[name])]
        except InputError:
            return False
        if self._schema.reads_words:
            cells.sort(key=lambda cell: cell[0] & KIND == WORD)
        self._reserve(len(cells))
        if cells:
            codes, numbers, _ = self._sample.values
            codes[: len(cells)], numbers[: len(cells)] = zip(*cells, strict=True)
        self._names = None
        return True

    def _read_roles(self, record: Record) -> bool:
        try:
            key, time = self._schema.read_roles(record)
        except InputError:
            return False
        if self._settings.key:
            store = self._engine.store
            slot = store.slot(key if store.has(key) else STRANGER)
            if self.is_stale:
                self._bind(len(self._numbers))
            self._slots[0] = slot
        self._heads["key"], self._heads["time"] = key, time
        self._keys[0], self._times[0] = (
            key,
            self._schema.clock.local_one(time) if time == time else time,
        )
        return True


def _writer(array: Floats, count: int) -> Callable[..., None]:
    return partial(struct.Struct(f"{count}d").pack_into, array.data, 0)


def _not_plain(record: Record) -> None:
    raise TypeError
