"""What the model is to do, in order: predict a row, learn one, or both."""

from typing import Any, NamedTuple

import numpy as np

from streamreg.compiled import Flags, Floats, Ints
from streamreg.features.history import RULES
from streamreg.features.values import HEAD, Heads, Values
from streamreg.learners.base import LEARN


class Samples(NamedTuple):
    values: Values  # where the heads point
    heads: Heads
    rows: Ints  # the record of the batch that brought it about
    flags: Flags
    labels: Floats
    origins: Ints  # the sample that holds its prediction: itself, unless it only learns
    # The model fills these for each sample that it predicts.
    out: Floats
    baseline: Floats  # what each simple rule says of each target
    versions: Ints

    @classmethod
    def of(
        cls, values: Values, heads: Heads, flags: Any, labels: Floats, out_width: int
    ) -> "Samples":
        """Samples that are each their own record and their own origin."""
        size = len(heads)
        rows, flags = np.arange(size), np.full(size, flags, np.uint8)
        predictions = (
            np.zeros((size, out_width)),
            np.zeros((size, len(RULES) * labels.shape[1])),
            np.zeros(size, np.int64),
        )
        return cls(values, heads, rows, flags, labels, rows.copy(), *predictions)

    @classmethod
    def blank(cls, values: Values, size: int, targets: int, out_width: int) -> "Samples":
        """All zeros, which take no time until they are written: a join asks for ample room."""
        rows, origins, versions = (np.zeros(size, np.int64) for _ in range(3))
        labels, out, baseline = (
            np.zeros((size, n)) for n in (targets, out_width, len(RULES) * targets)
        )
        heads, flags = np.zeros(size, HEAD), np.zeros(size, np.uint8)
        return cls(values, heads, rows, flags, labels, origins, out, baseline, versions)

    @property
    def size(self) -> int:
        return len(self.flags)

    def where(self, flag: int) -> "Ints | slice":
        """The samples that have the flag, as a slice if all do."""
        chosen = self.flags & flag != 0
        return slice(None) if chosen.all() else np.flatnonzero(chosen)

    def learned(self) -> tuple[Heads, Floats]:
        rows = self.where(LEARN)
        return self.heads[rows], self.labels[rows]

    def span(self, start: int, stop: int) -> "Samples":
        """A view that stands alone, once every sample before `start` has been run."""
        arrays: list[Any] = [array[start:stop] for array in self[1:]]
        view = Samples(self.values, *arrays)
        if not start:
            return view
        origins = view.origins - start
        earlier = np.flatnonzero(origins < 0)
        view.out[earlier] = self.out[view.origins[earlier]]
        view.baseline[earlier] = self.baseline[view.origins[earlier]]
        origins[earlier] = earlier
        return view._replace(origins=origins)
