"""The latest samples of a stream that is still young, kept so that they can be learned again.

That is needed when the labels show another type of target, and when one of the first records
brought a crowd of fields that no other has.
"""

import numpy as np

from streamreg.compiled import Floats, Ints
from streamreg.features import values
from streamreg.features.values import HEAD, KIND, Heads, Values
from streamreg.features.vocabulary import TRIAL, UNPROVEN
from streamreg.pipeline.samples import Samples
from streamreg.state import serialization
from streamreg.targets import SETTLED, Target
from streamreg.targets.labels import KINDS, class_of, kind_of

PART = "opening"
_MOST_CELLS, _FEW_CELLS = 1 << 18, 1 << 12


class Opening:
    def __init__(self, targets: int, saved: bytes | None) -> None:
        self.label_counts: Ints = np.zeros(KINDS, np.int64)
        self._heads, self._values = np.zeros(0, HEAD), Values.empty()
        self._labels = np.zeros((0, targets))
        self._added: list[tuple[Heads, Values, Floats]] = []
        if saved:
            header, arrays = serialization.unpack(saved)
            self._heads, self._values = values.restored(header["texts"], arrays)
            self.label_counts, self._labels = arrays["label_counts"], arrays["labels"]

    @property
    def is_open(self) -> bool:
        return bool(len(self._heads) or self._added)

    @property
    def saved_bytes(self) -> int:
        return self._heads.nbytes + 2 * self._values.codes.nbytes

    def add(self, samples: Samples) -> None:
        heads, labels = samples.learned()
        heads, own = heads[-SETTLED:].copy(), samples.values
        heads["record"] = 0  # or records that were only predicted would leave a trace
        if len(heads):
            kept = own.take(heads) if len(own.codes) > _FEW_CELLS else (heads, own)
            self._added.append((*kept, labels[-SETTLED:].copy()))
        if len(self._added) > 64:
            self._gather()

    def close(self) -> None:
        self._added = []
        self._keep(slice(0))

    def keep_only(self, target: type[Target]) -> int:
        """Drop the samples whose labels are of other kinds, and count them."""
        self._gather()
        codes = self._heads["label_code"]
        fits = np.isin(kind_of(codes), target.takes) & (
            class_of(codes) >= 0 if target.has_classes else True
        )
        self._keep(fits)
        return int(np.count_nonzero(~fits))

    def drop_stray_fields(self) -> bool:
        """Take out the fields that hardly any of the first samples have, if they are many."""
        self._gather()
        if len(self._heads) < TRIAL:
            return False
        fields, trial = self._values.codes & ~KIND, self._heads[:TRIAL]
        by_sample = [np.unique(fields[head["first"] : head["last"]]) for head in trial]
        seen, counts = np.unique(np.concatenate(by_sample), return_counts=True)
        if len(strays := seen[counts <= TRIAL // 4]) <= UNPROVEN:
            return False
        kept = ~np.isin(fields, strays)
        kept[trial["last"][-1] :] = True
        places = np.r_[0, np.cumsum(kept)]
        for end in "first", "last":
            self._heads[end] = places[self._heads[end]]
        codes, numbers, spellings = self._values
        self._values = Values(codes[kept], numbers[kept], spellings)
        return True

    def samples(self, flags: int, out_width: int) -> Samples:
        self._gather()
        return Samples.of(self._values, self._heads, flags, self._labels, out_width)

    def pack(self) -> bytes:
        self._gather()
        texts, arrays = values.saved(self._heads, self._values)
        own = {"labels": self._labels, "label_counts": self.label_counts}
        return serialization.pack({"texts": texts}, arrays | own)

    def _gather(self) -> None:
        if self._added:
            pieces = [(self._heads, self._values, self._labels), *self._added]
            self._heads, self._values = Values.joined([piece[:2] for piece in pieces])
            self._labels, self._added = np.concatenate([piece[2] for piece in pieces]), []
            cells = np.cumsum((self._heads["last"] - self._heads["first"])[::-1])
            fitting = int(np.searchsorted(cells, _MOST_CELLS, "right"))
            self._keep(slice(-min(max(fitting, TRIAL), SETTLED), None))

    def _keep(self, rows: slice | np.ndarray) -> None:
        self._heads, self._values = self._values.take(self._heads[rows])
        self._labels = self._labels[rows]
