"""Which values of a category have a feature of their own. The rest share one, `(other)`.

A field's first values get theirs at first sight, so that a small category is exactly one-hot.
Later values must prove common. A field that has never repeated a value, like an id, gets few.
"""

import numpy as np

from streamreg import limits
from streamreg.compiled import Flags, Floats, Ints, kernel
from streamreg.features import hashing
from streamreg.learners.base import PREDICT

MOST_VALUES = 256
AT_SIGHT, AT_SIGHT_WITHOUT_REPEATS = 64, 12
WINDOW, COMMON, CANDIDATES = 2048, 6, 512  # common: 6 sightings within a window of 2,048 rows

# A row of `Vocabulary.fields`, followed by the candidates' hashes and then their counts.
SOURCE, DECLARED, VALUES, REPEATS, ROWS, OTHER, HEAD = range(7)
NONE = -1


class Vocabulary:
    def __init__(self, fields: Ints | None = None, known: Ints | None = None) -> None:
        self.fields = np.zeros((0, HEAD + 2 * CANDIDATES), np.int64) if fields is None else fields
        self.known = np.zeros((0, 2), np.int64) if known is None else known  # hash, feature
        hashes, features = self.known.T.copy()
        self.table = hashing.table_of(hashes, features, limits.FEATURES)

    def add_field(self, source: int, declared: bool) -> None:
        row = np.zeros((1, self.fields.shape[1]), np.int64)
        row[0, [SOURCE, DECLARED, OTHER]] = source, declared, NONE
        self.fields = np.concatenate([self.fields, row])

    def add_value(self, category: int, hashed: int, feature: int) -> None:
        self.known = np.concatenate([self.known, [[hashed, feature]]])
        self.fields[category, VALUES] += 1
        hashing.put(self.table, hashed, feature)


@kernel
def is_open(fields: Ints, c: int) -> bool:
    """Whether the category's next new value gets a feature at first sight."""
    allowed = AT_SIGHT if fields[c, REPEATS] else AT_SIGHT_WITHOUT_REPEATS
    return fields[c, VALUES] < (MOST_VALUES if fields[c, DECLARED] else allowed)


@kernel
def _proves_common(fields: Ints, c: int, hashed: int) -> bool:
    """A majority vote (Boyer and Moore) among the values that hash to one cell."""
    name = HEAD + hashed % CANDIDATES
    count = name + CANDIDATES
    if fields[c, count] == 0:
        fields[c, name] = hashed
    if fields[c, name] != hashed:
        fields[c, count] -= 1
        return False
    fields[c, count] += 1
    fields[c, REPEATS] |= fields[c, count] > 1
    return fields[c, count] >= COMMON


@kernel
def scan(
    raw: Floats, flags: Flags, fields: Ints, table: Ints, start: int, room: bool
) -> tuple[int, bool]:
    """Count values from cell `start` on, row by row, up to one that needs a new feature.

    Returns that cell's number, and whether the feature is the value's own or `(other)`.
    """
    categories = len(fields)
    for i in range(start // categories, len(raw)):
        for c in range(max(start - i * categories, 0), categories):
            value = raw[i, fields[c, SOURCE]]
            if not flags[i] & PREDICT or np.isnan(value):
                continue
            fields[c, ROWS] += 1
            if fields[c, ROWS] % WINDOW == 0:
                fields[c, HEAD:] = 0
            if hashing.get(table, int(value)) != hashing.MISSING:
                fields[c, REPEATS] = 1
                continue
            earns = is_open(fields, c) or _proves_common(fields, c, int(value))
            own = earns and room and fields[c, VALUES] < MOST_VALUES
            if own or fields[c, OTHER] == NONE:
                return i * categories + c, own
    return len(raw) * categories, False


@kernel
def indicate(raw: Floats, fields: Ints, table: Ints, phi: Floats) -> None:
    for i in range(len(raw)):
        for c in range(len(fields)):
            value = raw[i, fields[c, SOURCE]]
            if not np.isnan(value):
                feature = hashing.get(table, int(value))
                phi[i, fields[c, OTHER] if feature == hashing.MISSING else feature] = 1.0
