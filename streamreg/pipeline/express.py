"""A short cut for the commonest single record: every known field, each a plain number."""

import math
import struct
from collections.abc import Mapping, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from streamreg import limits
from streamreg.compiled import direct
from streamreg.features.design import impute
from streamreg.learners.base import LEARN, Events
from streamreg.pipeline.bank import VERSION
from streamreg.pipeline.keys import UNKEYED
from streamreg.pipeline.model import Model


class Express:
    """Writes a record straight into Φ. It holds until the model's layout grows."""

    def __init__(self, model: Model) -> None:
        bank, names = model.bank, list(model.layout.fields)
        slots, flags = np.full(1, model.keys.slot(UNKEYED)), np.zeros(1, np.uint8)
        phi, targets = np.ones((1, model.design.width)), np.zeros((1, bank.learner.targets))
        raw, out = phi[:, -len(names) :], np.zeros((1, bank.learner.out_width))
        events = Events(phi, targets, slots, flags, np.zeros(1, np.int64), out)
        self._count, self._values_of = len(names), itemgetter(*names)
        self._write = partial(struct.Struct(f"{len(names)}d").pack_into, raw.data, 0)
        self._write_targets = partial(struct.Struct(f"{targets.size}d").pack_into, targets.data, 0)
        self._step = direct(bank.learner.prepare(bank.models, bank.shared, events))
        total = partial(impute, raw, slots, flags, model.design.numeric, bank.totals)
        self._total = None if bank.learner.takes_missing else direct(total)
        # Memory views, since they are quicker than arrays to index.
        self._flags, self._tallies, self.out = flags.data, bank.tallies[slots[0]].data, out[0].data

    @classmethod
    def of(cls, model: Model) -> "Express | None":
        suits = model.design.is_plain and len(model.layout.fields) > 1 and not model.settings.key
        return cls(model) if suits and not model.witness else None

    def run(self, record: Mapping[Any, Any], flags: int, targets: Sequence[float] = ()) -> bool:
        """Fill `out`, or do nothing and say so."""
        try:
            values = self._values_of(record)
            if len(record) != self._count or not math.hypot(*values) <= limits.MAGNITUDE:
                return False
        except (KeyError, TypeError, OverflowError):
            return False
        self._write(*values)
        self._flags[0] = flags
        if flags & LEARN:
            self._write_targets(*targets)
            if self._total:
                self._total()
        self._step()
        if flags & LEARN:
            self._tallies[VERSION] += 1
        return True
