"""One record at a time, through the same layout and kernels as a batch, at a fraction of the cost.

Plain values in known fields are read directly. Anything else takes the batch path.
"""

import copy
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from streamreg.data import times
from streamreg.data.batch import Batch, field_of, flatten
from streamreg.data.column import Column, name_of
from streamreg.errors import InputError
from streamreg.features import fields, hashing, vocabulary
from streamreg.features.fields import Field
from streamreg.learners.base import LEARN, PREDICT
from streamreg.pipeline.bank import VERSION
from streamreg.pipeline.express import Express
from streamreg.pipeline.keys import UNKEYED, part_name
from streamreg.pipeline.model import Model, Witness
from streamreg.pipeline.samples import Samples

Record = Mapping[Any, Any]
_STRANGER = 2  # the key whose blank model answers for all keys that have none


class Single:
    def __init__(self, model: Model) -> None:
        self.model = model
        self._slots = np.zeros(1, np.int64)
        self._read_layout()

    def predict(self, record: Record) -> dict[str, Any]:
        """What a Task would predict for the record now, with its `version`. Changes nothing."""
        single, out = self._predicted(record)
        bank, targets = single.model.bank, self.model.settings.target
        values: list[Any] = [None if math.isnan(value) else value for value in out]
        if len(targets) > 1:
            starts = range(0, len(values), len(targets))
            values = [dict(zip(targets, values[start:], strict=False)) for start in starts]
        version = int(bank.tallies[single._slots[0], VERSION])
        return {"version": version} | dict(zip(bank.learner.outputs, values, strict=False))

    def first_output(self, record: Record) -> float:
        """Just the `mean` or the `probability`, for a model of one target."""
        if self._express and self._express.run(record, PREDICT):
            return self._express.out[0]
        return self._predicted(record)[1][0]

    def run(self, record: Record, flags: int, targets: Sequence[float] = ()) -> Sequence[float]:
        """The learner's `out` for the record. Unlike `predict`, this lets the layout grow."""
        if self._express and self._express.run(record, flags, targets):
            return self._express.out
        if not self._read(record):
            self.add_fields(self.model.layout.arrivals(_as_batch(record)))
            self._read(record)
        if len(self.model.layout.vocabulary.fields):
            self._sample.flags[0] = PREDICT
            for _ in self.model.grow(self._sample, _Spelling(record)):
                pass
        if flags & LEARN:
            self._sample.targets[0] = targets
        self._step(self.key_of(record), flags)
        if flags & LEARN:
            self.model.bank.tallies[self._slots[0], VERSION] += 1
        return self._sample.out[0].tolist()

    def add_fields(self, new: Iterable[Field]) -> None:
        self.model.add_fields(new)
        self._read_layout()

    def key_of(self, record: Record) -> int:
        if not (field := self.model.settings.key):
            return UNKEYED
        if (name := name_of(field_of(record, field))) is None:
            raise InputError(f"the record has no {field!r}, which --key names")
        return hashing.hash_name(name)

    def slot_key(self, key: int) -> int:
        """Unknown keys share one slot, so that asking about them takes no memory."""
        return key if key == UNKEYED or part_name(key) in self.model.keys.store else _STRANGER

    def fork(self, key: int, witness: Witness | None = None) -> "Single":
        """A model to predict with for this key, whose layout may grow without touching ours."""
        key = self.slot_key(key)
        fork = Model(self.model.settings, {part_name(key): self.model.keys.pack(key)})
        fork.adopt(copy.deepcopy(self.model.layout), self.model.bank.shared)
        fork.witness = witness
        return Single(fork)

    def _read_layout(self) -> None:
        known, learner = self.model.layout.fields, self.model.bank.learner
        self._fields = {name: (source, field) for source, (name, field) in enumerate(known.items())}
        self._gaps = [math.nan] * len(known)
        self._sample = Samples.empty(1, len(known), learner.targets, learner.out_width)
        self._sample.rows[0] = self._sample.origins[0] = 0
        self._express = Express.of(self.model)

    def _read(self, record: Record) -> bool:
        """Fill the sample's raw values, and say whether the layout knows all of its fields."""
        raw = self._read_plain(record)
        if raw is None:
            reading = self.model.layout.read(_as_batch(record))
            if reading.faults:
                raise InputError(reading.faults[0])
            self._sample.raw[0] = reading.raw[0]
            return not reading.novel[0]
        self._sample.raw[0] = raw
        return True

    def _read_plain(self, record: Record, flat: bool = False) -> list[float] | None:
        raw, known = self._gaps.copy(), self._fields
        for name, value in record.items():
            if name in known:
                source, field = known[name]
                if field.kind == "number" and isinstance(value, (float, int)):
                    if abs(value) > field.bound:
                        return None
                    raw[source] = value
                    continue
                if (worded := _read_word(field, value)) is not None:
                    raw[source] = worded
                    continue
            elif self._is_left_out(name, value):
                continue
            return None if flat else self._read_plain(flatten(record), flat=True)
        return raw

    def _is_left_out(self, name: object, value: object) -> bool:
        if not isinstance(name, str) or isinstance(value, (dict, list)):
            return False
        return value is None or not fields.is_feature(name, self.model.settings)

    def _would_grow(self) -> bool:
        known, sample = self.model.layout.vocabulary, self._sample
        if not len(known.fields) or self.model.layout.hashed:
            return False
        sample.flags[0], room = PREDICT, self.model.layout.room > 0
        cell, _ = vocabulary.scan(
            sample.raw, sample.flags, known.fields.copy(), known.table, 0, room
        )
        return cell < len(known.fields)

    def _step(self, key: int, flags: int) -> None:
        self._slots[0] = self.model.keys.slot(self.slot_key(key))
        self._sample.keys[0], self._sample.flags[0] = key, flags
        self.model.step(self._sample, self._slots)

    def _predicted(self, record: Record) -> tuple["Single", Sequence[float]]:
        """The learner's `out`, with the model that gave it."""
        if self._express and self._express.run(record, PREDICT):
            return self, self._express.out
        key = self.key_of(record)
        if self._read(record) and not self._would_grow():
            self._step(key, PREDICT)
            return self, self._sample.out[0].tolist()
        fork = self.fork(key)
        return fork, fork.run(record, PREDICT)


class _Spelling:
    def __init__(self, record: Record) -> None:
        self._record = record

    def value(self, field: str, row: int) -> str:
        return name_of(flatten(self._record)[field]) or ""


def _read_word(field: Field, value: object) -> float | None:
    """None where the batch path must decide."""
    if value is None:
        return math.nan
    if field.kind == "category" and isinstance(value, (str, int, float)):
        return _category(field.name, value)
    if field.kind == "time" and isinstance(value, str) and "-" in value[1:]:
        return None if math.isnan(seconds := times.iso_seconds(value)) else seconds
    return None


@lru_cache(maxsize=4096, typed=True)
def _category(field: str, value: str | float) -> float:
    if (name := name_of(value)) is None:
        return math.nan
    return float(hashing.salted(np.array([hashing.hash_name(name)]), hashing.hash_name(field))[0])


def _as_batch(record: Record) -> Batch:
    flat = {n: v.item() if isinstance(v, np.generic) else v for n, v in flatten(record).items()}
    return Batch(1, {name: Column.of_values([v], {type(v)}) for name, v in flat.items()}, bytes)
