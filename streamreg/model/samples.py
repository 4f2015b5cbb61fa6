"""What the model is to do, in order: predict a row, learn one, or both."""

from typing import Any, NamedTuple

import numpy as np

from streamreg.compiled import Flags, Floats, Ints
from streamreg.features.block import Block
from streamreg.features.history import RULES


class Samples(NamedTuple):
    block: Block
    rows: Ints  # the record of the batch that brought it about
    flags: Flags
    origins: Ints  # the sample that holds its prediction: itself, unless it only learns
    # The model fills these for each sample that it predicts.
    out: Floats  # the learner's outputs, and then its context
    baseline: Floats  # what each simple rule says of each target
    versions: Ints

    @classmethod
    def of(cls, block: Block, flags: Any, out_width: int) -> "Samples":
        """Samples that are each their own record and their own origin."""
        (size, targets), rows = block.labels.shape, np.arange(block.size)
        predictions = (
            np.zeros((size, out_width)),
            np.zeros((size, len(RULES) * targets)),
            np.zeros(size, np.int64),
        )
        return cls(block, rows, np.full(size, flags, np.uint8), rows.copy(), *predictions)

    @property
    def size(self) -> int:
        return len(self.flags)

    def where(self, flag: int) -> "Ints | slice":
        """The samples that have the flag, as a slice if all do."""
        chosen = self.flags & flag != 0
        return slice(None) if chosen.all() else np.flatnonzero(chosen)

    def span(self, start: int, stop: int) -> "Samples":
        """A view that stands alone, once every sample before `start` has been run."""
        if not start and stop >= self.size:
            return self
        view = Samples._make(part[start:stop] for part in self)
        origins = view.origins - start
        earlier = np.flatnonzero(origins < 0)
        view.out[earlier] = self.out[view.origins[earlier]]
        view.baseline[earlier] = self.baseline[view.origins[earlier]]
        origins[earlier] = earlier
        return view._replace(origins=origins)
