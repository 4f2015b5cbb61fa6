"""What a stream's labels have shown: the type of its target, and the names of its classes."""

import numpy as np

from streamreg import learners, limits, targets
from streamreg.compiled import Bools, Ints
from streamreg.data.column import Column
from streamreg.errors import SettingsError, suggestion
from streamreg.features.schema import BAD_FEATURES, UNUSABLE, Records
from streamreg.settings import Settings
from streamreg.targets import SETTLED, Target
from streamreg.targets.labels import ANSWER, KINDS, NONE, WORD, coded, kind_of, read_column


def declared_type(settings: Settings) -> type[Target] | None:
    """None where the labels are to show it."""
    if name := settings.target_type:
        if name not in targets.DECLARABLE:
            raise SettingsError(f"no --target-type {name!r}{suggestion(name, targets.DECLARABLE)}")
        return targets.BY_NAME[name]
    if settings.model not in (None, learners.DEFAULT):
        return targets.BY_NAME[learners.named(settings.model).family]
    return targets.Number if len(settings.target) > 1 else None


def require_fitting_default(settings: Settings) -> None:
    if (default := settings.label_on_expiry) is not None:
        kind, target = (
            read_column(Column.of_values([default], {str}))[0][0],
            declared_type(settings),
        )
        if kind == NONE:
            raise SettingsError(f"--label-on-expiry {default!r} reads as missing: use another word")
        if target and kind not in target.takes:
            raise SettingsError(f"--label-on-expiry must be {target.expected}, not {default!r}")


class Labelling:
    def __init__(self, settings: Settings, counts: Ints, classes: list[str]) -> None:
        """`counts` has the first labels by kind. It and `classes` are added to in place."""
        self.declared, self.classes = declared_type(settings), classes
        self._settings, self._counts = settings, counts

    def may_change(self, target: Target) -> bool:
        return not self.declared and (self._counts.sum() < SETTLED or target.is_provisional)

    def check(
        self, target: Target, records: Records, start: int
    ) -> tuple[int, type[Target] | None]:
        """Number the classes, and refuse labels of other types, from `start` to the end of a run.

        Returns that end. A label that brings a class starts a run. One that changes the type is a
        run of its own, and then the new type is returned too.
        """
        unfit = UNUSABLE if self._settings.id else UNUSABLE | BAD_FEATURES
        codes = records.heads["label_code"][start:]
        kinds, changed = np.where(records.status[start:] & unfit, NONE, kind_of(codes)), None
        classes = self._number(records, start, self._may_be_classes(target, kinds))
        size = len(classes)
        if self.may_change(target):
            size, changed = targets.follow(target, self._counts, kinds[:size])
            size, changed = (size, None) if size else (1, changed)
            self.count(changed or target, kinds[:size])
        kinds, classes, kind = kinds[:size], classes[:size], changed or target
        if (classes >= 0).any():
            codes[:size] = coded(kind_of(codes[:size]), classes)
        fits = classes >= 0 if kind.has_classes else np.isin(np.arange(KINDS), kind.takes)[kinds]
        for row in (np.flatnonzero(~fits & (kinds != NONE)) + start).tolist():
            records.refuse(row, target.refusal(records.batch, row))
        return start + size, changed

    def count(self, target: Target | type[Target], kinds: Ints) -> None:
        counted = kinds[kinds != NONE]
        if not target.is_provisional:  # or the state would show the batching
            counted = counted[: max(SETTLED - self._counts.sum(), 1)]
        self._counts += np.bincount(counted, minlength=KINDS)

    def number_of(self, name: str) -> int:
        """The class's number, or −1 if there is no room for it."""
        if name not in self.classes and len(self.classes) < limits.CLASSES:
            self.classes.append(name)
        return self.classes.index(name) if name in self.classes else -1

    def _may_be_classes(self, target: Target, kinds: Ints) -> Bools:
        if target.has_classes:
            return kinds != NONE
        if self.declared or self._counts.sum() >= SETTLED:
            return np.zeros(len(kinds), bool)
        is_early = self._counts.sum() + np.cumsum(kinds != NONE) <= SETTLED
        return is_early & ((kinds == ANSWER) | (kinds == WORD))

    def _number(self, records: Records, start: int, chosen: Bools) -> Ints:
        """The class of each chosen record and −1 for the rest, up to the next that brings one."""
        classes = np.full(len(chosen), -1)
        if not len(rows := np.flatnonzero(chosen)):
            return classes
        names = records.batch.column(self._settings.target[0])[rows + start].names()
        if chosen[0]:
            self.number_of(names[0])
        if self.classes:
            numbers = {name: number for number, name in enumerate(self.classes)}
            classes[rows] = names.replace_strict(numbers, default=-1).to_numpy()
        new = rows[classes[rows] < 0]
        return classes[: new[0]] if len(new) and len(self.classes) < limits.CLASSES else classes
