"""The one check of labels: it numbers the classes, and refuses what the target's type cannot be."""

from typing import TYPE_CHECKING

import numpy as np

from streamreg import limits
from streamreg.compiled import Bools, Floats, Ints
from streamreg.features.schema import BAD_FEATURES, UNUSABLE, Intake
from streamreg.learners.base import LEARN
from streamreg.model.samples import Samples
from streamreg.targets import SETTLED, Target
from streamreg.targets.labels import ANSWER, KINDS, NONE, WORD, coded, kind_of

if TYPE_CHECKING:
    from streamreg.model.model import Model


def check(model: "Model", intake: Intake, start: int) -> tuple[int, type[Target] | None]:
    """From `start` to the end of a run of records, which it returns.

    A label that brings a class starts a run. One that changes the type is a run of its own, and
    then the new type is returned too.
    """
    unfit = UNUSABLE if model.settings.id else UNUSABLE | BAD_FEATURES
    codes, target = intake.block.heads["label_code"][start:], model.target
    kinds = np.where(intake.status[start:] & unfit, NONE, kind_of(codes))
    classes = _number(model, intake, start, _may_be_classes(model, kinds))
    size, changed = model.warm_up.follow(kinds[: len(classes)])
    kinds, classes, kind = kinds[:size], classes[:size], changed or target
    if (classes >= 0).any():
        codes[:size] = coded(kind_of(codes[:size]), classes)
    fits = classes >= 0 if kind.has_classes else np.isin(np.arange(KINDS), kind.takes)[kinds]
    for row in (np.flatnonzero(~fits & (kinds != NONE)) + start).tolist():
        columns = (intake.batch.columns[name][row : row + 1] for name in model.settings.target)
        intake.refuse(row, target.refusal([column.names().item() for column in columns]))
    return start + size, changed


def give(model: "Model", samples: Samples, labels: Floats, codes: Ints) -> None:
    """Add labels, that the caller has read, to samples that had none. Code NONE is no label."""
    samples.block.labels[:], samples.block.heads["label_code"] = labels, codes
    samples.flags[codes != NONE] |= LEARN
    if model.warm_up.type_may_change:
        model.warm_up.count(kind_of(codes))


def class_number(model: "Model", name: str) -> int:
    """Of a label that is or may become a class: −1 if there is no room for it."""
    classes = model.target.classes
    if name not in classes and len(classes) < limits.CLASSES:
        classes.append(name)
        if model.target.has_classes:
            model.widen()
    return classes.index(name) if name in classes else -1


def _may_be_classes(model: "Model", kinds: Ints) -> Bools:
    if model.target.has_classes:
        return kinds != NONE
    if model.warm_up.declared or model.warm_up.labels >= SETTLED:
        return np.zeros(len(kinds), bool)
    is_early = model.warm_up.labels + np.cumsum(kinds != NONE) <= SETTLED
    return is_early & ((kinds == ANSWER) | (kinds == WORD))


def _number(model: "Model", intake: Intake, start: int, chosen: Bools) -> Ints:
    """The class of each chosen record and −1 for the rest, up to the next that brings one."""
    classes, known = np.full(len(chosen), -1), model.target.classes
    if not len(rows := np.flatnonzero(chosen)):
        return classes
    names = intake.batch.column(model.settings.target[0])[rows + start].names()
    if chosen[0]:
        class_number(model, names[0])
    if known:
        numbers = {name: number for number, name in enumerate(known)}
        classes[rows] = names.replace_strict(numbers, default=-1).to_numpy()
    new = rows[classes[rows] < 0]
    return classes[: new[0]] if len(new) and len(known) < limits.CLASSES else classes
