"""The live models: a learner, and its stacked arrays with a slot per key."""

from typing import Any

import numpy as np

from streamreg import learners
from streamreg.features.layout import Layout
from streamreg.learners.base import Arrays, Learner, overlay
from streamreg.state import serialization

# A row of `Bank.tallies`, which goes on with the sum of each target.
VERSION, LOSS, SUMS = range(3)


class Bank:
    def __init__(self, layout: Layout, slots: int = 1) -> None:
        self.learner = learners.chosen(layout.settings)(layout.settings, layout.features)
        self.models = self.learner.blank(slots)
        self.shared = self.learner.blank_shared()
        self.tallies = np.zeros((slots, SUMS + self.learner.targets))
        self.totals = self._blank_totals(slots, len(layout.fields))  # see design.impute
        self._narrower: dict[int, Learner] = {}
        self._blank = self.learner.blank(1)

    @property
    def slots(self) -> int:
        return len(self.tallies)

    @property
    def slot_bytes(self) -> int:
        return sum(array[0].nbytes for array in self._stacked().values())

    def widen(self, layout: Layout) -> None:
        """Make room for the fields and features that the layout has gained."""
        if len(layout.features) > self.learner.width:
            narrow = self.learner
            self.learner = type(narrow)(layout.settings, layout.features)
            self.models = self.learner.widen(self.models, narrow)
            self.shared = self.learner.widen_shared(self.shared, narrow)
            self._blank = self.learner.blank(1)
        totals = self._blank_totals(self.slots, len(layout.fields))
        totals[:, : self.totals.shape[1]] = self.totals
        self.totals = totals

    def resize(self, slots: int) -> None:
        """Keep the leading slots. Any further ones are blank."""
        kept = {name: array[:slots] for name, array in self.models.items()}
        self.models = overlay(self.learner.blank(slots), kept)
        extra = max(slots - self.slots, 0)
        self.tallies = np.pad(self.tallies[:slots], ((0, extra), (0, 0)))
        self.totals = np.pad(self.totals[:slots], ((0, extra), (0, 0), (0, 0)))

    def clear(self, slot: int) -> None:
        self._fill(slot, self._blank)

    def pack(self, slot: int, key: str) -> bytes:
        arrays = {name: array[slot : slot + 1] for name, array in self._stacked().items()}
        return serialization.pack({"key": key, "width": self.learner.width}, arrays)

    def unpack(self, slot: int, part: bytes) -> Any:
        """Fill the slot, and return its key. The model may have been packed when narrower."""
        header, arrays = serialization.unpack(part)
        tallies, totals = arrays.pop("/tallies"), arrays.pop("/totals")
        if (width := header["width"]) < self.learner.width:
            if width not in self._narrower:
                features = self.learner.features[:width]
                self._narrower[width] = type(self.learner)(self.learner.settings, features)
            arrays = self.learner.widen(arrays, self._narrower[width])
        self._fill(slot, arrays)
        self.tallies[slot] = tallies[0]
        self.totals[slot, : totals.shape[1]] = totals[0]
        return header["key"]

    def _fill(self, slot: int, model: Arrays) -> None:
        for name, array in model.items():
            self.models[name][slot] = array[0]
        self.tallies[slot] = self.totals[slot] = 0

    def _stacked(self) -> Arrays:
        return {**self.models, "/tallies": self.tallies, "/totals": self.totals}

    def _blank_totals(self, slots: int, fields: int) -> np.ndarray:
        return np.zeros((slots, 0 if self.learner.takes_missing else fields, 2))
