"""What the models are to do, in order: predict a row, learn one, or both."""

from typing import Any, NamedTuple

import numpy as np

from streamreg.compiled import Flags, Floats, Ints


class Samples(NamedTuple):
    rows: Ints  # the record of the batch that brought it about
    flags: Flags
    keys: Ints
    raw: Floats
    targets: Floats
    origins: Ints  # where in `out` the sample's prediction is, or will be
    out: Floats
    naive: Floats  # the baseline's predictions, which are issued with those in `out`

    @classmethod
    def empty(cls, size: int, fields: int, targets: int, out_width: int) -> "Samples":
        return cls(
            np.empty(size, np.int64),
            np.empty(size, np.uint8),
            np.empty(size, np.int64),
            np.empty((size, fields)),
            np.empty((size, targets)),
            np.empty(size, np.int64),
            np.zeros((size, out_width)),
            np.empty((size, targets)),
        )

    def span(self, start: int, stop: int) -> "Samples":
        """A view that stands alone, once every sample before `start` has been run."""
        arrays: list[Any] = [array[start:stop] for array in self]
        view = Samples(*arrays)
        if not start:
            return view
        origins = view.origins - start
        earlier = np.flatnonzero(origins < 0)
        view.out[earlier] = self.out[view.origins[earlier]]
        view.naive[earlier] = self.naive[view.origins[earlier]]
        origins[earlier] = earlier
        return view._replace(origins=origins)
