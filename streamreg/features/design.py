"""Raw values to the design matrix Φ."""

import numpy as np

from streamreg.compiled import Flags, Floats, Ints, kernel
from streamreg.features import bases, hashing, vocabulary
from streamreg.features.layout import Layout
from streamreg.learners.base import LEARN


class Design:
    """A layout, as it stands now, in arrays that kernels can walk."""

    def __init__(self, layout: Layout) -> None:
        self.width = len(layout.features)
        self.intercept = layout.settings.intercept
        self.vocabulary = layout.vocabulary
        self.hashed = layout.hashed
        self.copies = np.array(layout.copies, np.int64).reshape(-1, 2)
        kinds = [field.kind for field in layout.fields.values()]
        self.numeric = np.array([f for f, kind in enumerate(kinds) if kind == "number"], np.int64)
        self.terms = _term_arrays(layout) if layout.terms else None
        in_order = [(f, f + self.intercept) for f in range(len(kinds))]
        # Whether φ is just the intercept and the raw values.
        self.is_plain = layout.copies == in_order and self.width == len(kinds) + self.intercept
        self.is_plain &= not self.hashed
        named = [feature.name for feature in layout.features] if self.hashed else []
        self.feature_hashes = np.array([hashing.hash_name(name) for name in named], np.int64)

    def phi(self, raw: Floats, keys: Ints) -> Floats:
        phi = np.zeros((len(raw), self.width))
        _copy(raw, self.copies, self.intercept, phi)
        if self.terms:
            bases.evaluate(raw, *self.terms, phi)
        if self.hashed:
            return self._pairs(raw, keys, phi)
        if len(self.vocabulary.fields):
            vocabulary.indicate(raw, self.vocabulary.fields, self.vocabulary.table, phi)
        return phi

    def _pairs(self, raw: Floats, keys: Ints, numbers: Floats) -> Floats:
        """Each feature as (hash, value), the hash made particular to the row's key."""
        categories = raw[:, self.vocabulary.fields[:, vocabulary.SOURCE]]
        named = np.broadcast_to(self.feature_hashes, numbers.shape)
        hashes = np.hstack([named, np.nan_to_num(categories).astype(np.int64)])
        values = np.hstack([numbers, ~np.isnan(categories)])
        return np.stack([hashing.salted(hashes, keys[:, None]), values], 2).reshape(len(raw), -1)


def _term_arrays(layout: Layout) -> tuple[Ints, Floats, Ints, Floats]:
    source_of = {name: source for source, name in enumerate(layout.fields)}
    rows, sources, slopes = [], list[int](), list[float]()
    for term, feature in layout.terms:
        rows.append((feature, term.shape, len(sources), len(sources) + len(term.slopes)))
        sources += [source_of[name] for name, _ in term.slopes]
        slopes += [slope for _, slope in term.slopes]
    constants = np.array([(term.offset, term.order) for term, _ in layout.terms], np.float64)
    return np.array(rows, np.int64), constants, np.array(sources, np.int64), np.array(slopes)


@kernel
def _copy(raw: Floats, copies: Ints, intercept: bool, phi: Floats) -> None:
    for i in range(len(raw)):
        if intercept:
            phi[i, 0] = 1.0
        for c in range(len(copies)):
            phi[i, np.uint64(copies[c, 1])] = raw[i, np.uint64(copies[c, 0])]


@kernel
def impute(raw: Floats, slots: Ints, flags: Flags, numeric: Ints, totals: Floats) -> None:
    """Give each missing number its field's mean over the rows that the slot has learned.

    `totals[slot, field]` is the sum and the count of those values.
    """
    for i in range(len(raw)):
        slot, learns = np.uint64(slots[i]), flags[i] & LEARN
        for k in range(len(numeric)):
            f = np.uint64(numeric[k])  # unsigned indices need no check for negatives
            if np.isnan(raw[i, f]):
                raw[i, f] = totals[slot, f, 0] / max(totals[slot, f, 1], 1.0)
            elif learns:
                totals[slot, f, 0] += raw[i, f]
                totals[slot, f, 1] += 1.0
