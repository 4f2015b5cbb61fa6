"""`--scored`: each label beside the prediction that was issued, and how rare so large a miss is.

That is the miss's rank among those of the last several thousand samples, so it is calibrated
whatever the errors' shape: about one in a hundred is under 0.01.
"""

import math
from collections.abc import Collection, Sequence

import msgspec
import numpy as np

from streamreg.compiled import Floats, allocating_kernel
from streamreg.model.model import Model
from streamreg.pipeline.metrics import Scored
from streamreg.state import serialization

PART = "scoring"
_PER_OCTAVE, _LEAST_OCTAVE, _BINS = 32, -24, 2048
_MEMORY = 20_000.0  # misses, at which all counts are halved


class Scorer:
    def __init__(self, targets: int, saved: bytes | None) -> None:
        header, arrays = serialization.unpack(saved) if saved else ({}, {})
        self._issued = {number: line.encode() for number, line in header.get("issued", ())}
        self._counts = arrays.get("counts", np.zeros((targets, _BINS + 1)))

    @property
    def size(self) -> int:
        return len(self._issued)

    def keep(self, numbers: Sequence[int], lines: Sequence[bytes]) -> None:
        """Predictions, by the numbers of their records."""
        self._issued.update(zip(numbers, lines, strict=True))

    def keep_only(self, numbers: Collection[int]) -> None:
        self._issued = {n: self._issued[n] for n in sorted(self._issued.keys() & numbers)}

    def forget_misses(self) -> None:
        self._counts[:] = 0

    def score(self, scored: Scored, model: Model) -> list[bytes]:
        """A line for each sample, unless it was predicted before the job had `--scored`."""
        target, lines = model.target, []
        tails = _tails(self._counts, target.misses(scored.outputs, scored.labels))
        columns = scored.records.tolist(), target.spelt(scored.labels), target.by_target(tails)
        for number, label, tail in zip(*columns, strict=True):
            if issued := self._issued.pop(number, None):
                more = msgspec.json.encode({"label": label, "tail_probability": tail})
                lines.append(b"%s,%s" % (issued[:-1], more[1:]))
        return lines

    def pack(self) -> bytes:
        issued = [(number, line.decode()) for number, line in self._issued.items()]
        return serialization.pack({"issued": issued}, {"counts": self._counts})


@allocating_kernel
def _tails(counts: Floats, misses: Floats) -> Floats:
    """Each row of `counts` is a Fenwick tree over the sizes of misses, the largest first."""
    tails = np.empty(misses.shape)
    for i in range(len(misses)):
        for t, tree in enumerate(counts):
            octave = math.log2(misses[i, t]) if misses[i, t] > 0 else -math.inf
            place = _BINS - int(min(max((octave - _LEAST_OCTAVE) * _PER_OCTAVE, 0.0), _BINS - 1.0))
            as_large, node = 0.0, place
            while node:
                as_large, node = as_large + tree[node], node & (node - 1)
            tails[i, t] = (as_large + 1) / (tree[_BINS] + 1)
            while place <= _BINS:
                tree[place] += 1
                place += place & -place
            if tree[_BINS] >= _MEMORY:
                for node in range(len(tree)):
                    tree[node] /= 2
    return tails
