"""For `--entity`: more cells for each record, that say what its entities have been doing.

They are added when the record is predicted, and wait with it. So a late label is learned with the
activity that its prediction saw. From there on they are numbers like any other, with plain names.
"""

from collections.abc import Mapping

import numpy as np

from streamreg.compiled import Bools, Flags, Floats, Ints, kernel
from streamreg.compiled.struct import within
from streamreg.features.block import (
    CATEGORY,
    HEAD,
    KIND,
    NUMBER,
    UNKNOWN,
    Block,
    Spellings,
    field_code,
)
from streamreg.features.entities import ASKS, DAY, HOUR, LABELS, MOVES, SPANS, TEACHES, Entities
from streamreg.features.extension import extended
from streamreg.features.schema import Schema
from streamreg.learners.base import AGAIN, LEARN, PREDICT
from streamreg.targets.labels import MOMENT, kind_of

_SPANS = "10 minutes", "hour", "day", "30 days"


class Activity:
    def __init__(self, schema: Schema, hashed: bool) -> None:
        settings = schema.settings
        self._target = settings.target[0]
        self._spans = _SPANS if settings.time else tuple(f"{span:,.0f} records" for span in SPANS)
        timed, names = bool(settings.time), sorted(set(settings.entity))
        self._entities = {name: Entities(field_code(name), timed) for name in names}
        hidden = [self._entities[n].code for n in names if not schema.learns_each(n, hashed)]
        self._hidden = np.array(hidden, np.int64)
        self.followed: dict[str, list[str]] = {name: [] for name in names}
        self.names: set[str] = set()  # of the cells
        declared = [(NUMBER, settings.numeric), (CATEGORY, settings.categorical)]
        for name, own in self._entities.items():  # so that a wide table's user can choose
            for kind, fields in declared:
                for field in sorted(set(fields)):
                    if own.has_room_for(code := field_code(field) | kind):
                        self._follow(name, field, code)
        self._name_cells()

    @property
    def records(self) -> int:
        """That have moved it."""
        return int(next(iter(self._entities.values())).ticks)

    def state(self) -> dict[str, np.ndarray]:
        each = enumerate(self._entities.values())
        return {f"{n}.{name}": array for n, own in each for name, array in own.state().items()}

    def load(self, followed: dict[str, list[str]], arrays: Mapping[str, np.ndarray]) -> None:
        self.followed = followed
        for n, own in enumerate(self._entities.values()):
            own.load(within(arrays, str(n)))
        self._name_cells()

    def extend(self, block: Block, flags: Flags, moves: Bools | bool, origins: Ints) -> Block:
        """With cells for each sample that is predicted. Any other has those of its origin."""
        asks, teaches = flags & PREDICT != 0, flags & (LEARN | AGAIN) == LEARN
        teaches &= (block.heads["weight"] > 0) & ~np.isnan(block.labels[:, 0])
        teaches &= kind_of(block.heads["label_code"]) != MOMENT
        actions = (asks * ASKS | (asks & moves) * MOVES | teaches * TEACHES).astype(np.uint8)
        descriptions = np.hstack([self._describe(name, block, actions) for name in self._entities])
        heads = np.zeros(block.size, HEAD)
        added = Block.of_matrix(heads, block.labels, self.codes, descriptions, self._spellings)
        wide = extended(block, added, asks, origins)
        _hide(wide.codes, self._hidden)
        return wide

    def append(self, codes: Ints, numbers: Floats, cells: int, time: float) -> None:
        """As `extend`, in place, after the first cells of one record that only asks."""
        own, end = (codes[:cells], numbers[:cells]), cells
        for entities in self._entities.values():
            entities.see(*own, time, False, numbers[end : (end := end + entities.columns)])
        codes[cells:end] = self.codes
        _hide(codes[:cells], self._hidden)

    def _describe(self, name: str, block: Block, actions: Flags) -> Floats:
        own, done = self._entities[name], 0
        found = np.empty((block.size, own.columns))
        while done < block.size:
            done = own.walk(block, actions, done, found)
            own.table.make_room()
            if code := own.wanted:
                (field,) = block.spellings.find(np.array([code & ~KIND])).values()
                self._follow(name, field, code)
                self._name_cells()
                found = np.c_[found, np.full((block.size, own.columns - found.shape[1]), np.nan)]
        return found

    def _follow(self, name: str, field: str, code: int) -> None:
        self._entities[name].follow([code])
        self.followed[name].append(field)

    def _name_cells(self) -> None:
        names = [cell for name in self._entities for cell in self._cells_of(name)]
        self.names.update(names)
        self.codes = np.array([field_code(name) for name in names], np.int64)
        self._spellings = Spellings.of(self.codes, names)

    def _cells_of(self, entity: str) -> list[str]:
        last = [f"this {entity} in the last {span}" for span in self._spans]
        names = [f"records of {span}" for span in last]
        names += [f"time since this {entity}'s last record"]
        names += [f"{self._target} in this {entity}'s last {LABELS:.0f} labels"]
        names += [f"{self._target} of {last[-1]}"]
        codes = self._entities[entity].fields["code"].tolist()
        for field, code in zip(self.followed[entity], codes, strict=True):
            if code & KIND == NUMBER:
                names += [f"{field} beside this {entity}'s usual"]
                names += [f"{field} of {last[span]}" for span in (HOUR, DAY)]
            else:
                names += [f"time since this {entity} first had this {field}"]
                names += [f"new values of {field} for {last[DAY]}"]
        return names


@kernel
def _hide(codes: Ints, hidden: Ints) -> None:
    """To a model, such a cell is a missing value. A late label still finds its entity by it."""
    for code in hidden:
        for c in range(len(codes)):
            codes[c] = code | UNKNOWN if codes[c] & ~KIND == code else codes[c]
