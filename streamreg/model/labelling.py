"""The one check of labels: it numbers the classes, and refuses what the target's type cannot be."""

from functools import cache
from typing import TYPE_CHECKING
from unicodedata import normalize

import numpy as np
import polars as pl

from streamreg import limits
from streamreg.compiled import Bools, Floats, Ints
from streamreg.data.batch import LABEL
from streamreg.features.intake import BAD_FEATURES, HAS_FEATURES, HAS_TARGET, UNUSABLE, Intake
from streamreg.learners.base import LEARN
from streamreg.model.samples import Samples
from streamreg.targets import Target, Undecided
from streamreg.targets.labels import (
    ANSWER,
    BLANK,
    KINDS,
    LETTER,
    NAUGHT,
    NONE,
    WORD,
    answer_places,
    coded,
    is_blank_word,
    kind_of,
)

if TYPE_CHECKING:
    from streamreg.model.model import Model


def check(model: "Model", intake: Intake, start: int, stop: int) -> tuple[int, type[Target] | None]:
    """From `start` to the end of a run of records, which it returns. That is `stop` at most.

    A label that brings a class starts a run. One that changes the type is a run of its own, and
    then the new type is returned too.
    """
    unfit = UNUSABLE if model.settings.id else UNUSABLE | BAD_FEATURES
    codes, target = intake.block.heads["label_code"][start:stop], model.target
    kinds = np.where(intake.status[start:stop] & unfit, NONE, kind_of(codes))
    is_blank = kinds >= BLANK
    shown = _shown(model, intake, start, kinds) if is_blank.any() else kinds
    classes = _number(model, intake, start, _may_be_classes(model, kinds))
    size, changed = model.warm_up.follow(shown[: len(classes)])
    kinds, classes, kind = kinds[:size], classes[:size], changed or target
    if changed and changed.has_classes:
        classes = _number(model, intake, start, np.ones(1, bool))
    if len(blanks := np.flatnonzero(is_blank[:size])):
        kinds[blanks] = codes[blanks] = WORD if kind.has_classes else NONE
        _settle_blanks(intake, blanks + start, kind.has_classes)
    if (classes >= 0).any():
        codes[:size] = coded(kind_of(codes[:size]), classes)
    fits = classes >= 0 if kind.has_classes else _takes(kind.takes)[kinds]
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
        model.warm_up.settle()  # or a single record could never take the quick route


def class_number(model: "Model", name: str) -> int:
    """Of a label that is or may become a class: −1 if there is no room for it."""
    name = normalize("NFC", name)
    if name not in (classes := _numbers(model)) and len(model.target.classes) < limits.CLASSES:
        classes[name] = len(model.target.classes)
        model.target.classes.append(name)
        if is_blank_word(name):
            model.warm_up.notices.append(
                f"the label {name!r} is learned as a class: if it means no label, leave it empty"
            )
        if model.target.has_classes:
            model.widen()
    return classes.get(name, -1)


def _numbers(model: "Model") -> dict[str, int]:
    """By name, with accents composed: a Mac and a browser may spell one class in two ways."""
    names = enumerate(model.target.classes)
    return {normalize("NFC", name): number for number, name in reversed([*names])}


@cache
def _takes(kinds: tuple[int, ...]) -> Bools:
    return np.isin(np.arange(KINDS), kinds)


def _shown(model: "Model", intake: Intake, start: int, kinds: Ints) -> Ints:
    """The kinds as they bear on the type. A blank does not, unless it is None and comes first.

    Even then, a record that could wait for a label may only be saying that it has none yet.
    """
    is_word = (kinds == NAUGHT) & isinstance(model.target, Undecided)
    rows = slice(start, start + len(kinds))
    is_word &= (intake.ids[rows] == 0) | (intake.status[rows] & HAS_FEATURES == 0)
    return np.where(is_word, WORD, np.where(kinds >= BLANK, NONE, kinds))


def _settle_blanks(intake: Intake, rows: Ints, are_classes: bool) -> None:
    if are_classes:
        intake.status[rows] |= HAS_TARGET
    elif (roles := intake.batch.roles) is not None:
        for row in rows[roles[rows] == LABEL].tolist():
            intake.refuse(row, "a label needs the target")


def _may_be_classes(model: "Model", kinds: Ints) -> Bools:
    """Answers are numbered for as long as other words may yet make classes of them."""
    if model.target.has_classes:
        return kinds != NONE
    return ((kinds == ANSWER) | (kinds == LETTER)) & model.warm_up.type_may_change


def _number(model: "Model", intake: Intake, start: int, chosen: Bools) -> Ints:
    """The class of each chosen record and −1 for the rest, up to the next that brings one."""
    classes = np.full(len(chosen), -1)
    if not len(rows := np.flatnonzero(chosen)):
        return classes
    classes[rows] = _known(model, intake, rows + start)
    if chosen[0] and classes[0] < 0:
        class_number(model, _names(model, intake, rows[:1] + start)[0])
        classes[rows] = _known(model, intake, rows + start)
    new = rows[classes[rows] < 0]
    return classes[: new[0]] if len(new) and len(model.target.classes) < limits.CLASSES else classes


def _known(model: "Model", intake: Intake, rows: Ints) -> Ints:
    """Until there are classes, yes and no go by their values, which are far quicker to read."""
    known, classes = model.target.classes, np.full(len(rows), -1)
    by_name = np.ones(len(rows), bool)
    if not model.target.has_classes:
        by_name = kind_of(intake.block.heads["label_code"][rows]) != ANSWER
        classes = np.array(answer_places(known))[(intake.block.labels[rows, 0] == 1).astype(int)]
    if by_name.any():
        names, numbers = _names(model, intake, rows[by_name]), _numbers(model)
        classes[by_name] = names.replace_strict(numbers, default=-1).to_numpy() if known else -1
    return classes


def _names(model: "Model", intake: Intake, rows: Ints) -> pl.Series:
    return intake.batch.column(model.settings.target[0])[rows].names().str.normalize("NFC")
