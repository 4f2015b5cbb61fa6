"""Labels, read for what they are. The target's type then says which kinds it takes."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from streamreg import limits
from streamreg.compiled import Floats, Ints
from streamreg.data import column as marks
from streamreg.data import frames
from streamreg.data.batch import Batch
from streamreg.data.column import Column

# ZERO, ONE and MINUS_ONE are numbers that may stand for no and yes, and WHOLE is any larger count.
# An ANSWER is yes or no in words. A QUANTITY is a number with a unit, which is no sign of classes.
NONE, ZERO, ONE, MINUS_ONE, WHOLE, NUMBER, ANSWER, QUANTITY, WORD = range(9)
# A LETTER is an answer such as T, which may as well be a class. A MOMENT is a time. A BLANK is a
# word such as NA, which is a class among classes and else no label. NAUGHT is None, the one blank
# that is more often a class. The check of labels turns those two into a WORD or into NONE.
LETTER, MOMENT, BLANK, NAUGHT = range(WORD + 1, WORD + 5)
KINDS = MOMENT + 1
ANSWERS: tuple[int, ...] = ANSWER, LETTER
NUMBERS: tuple[int, ...] = ZERO, ONE, MINUS_ONE, WHOLE, NUMBER
CLASS_SHIFT = 8  # a label's code has its kind, and above that 1 + the number of its class

Codes = TypeVar("Codes", int, Ints)

_QUANTITY = r"^\W{0,2}[0-9][0-9.,]*([.,][0-9]+ ?|\s)[^\s0-9]{1,3}$"
_SMALL: dict[float, int] = {0: ZERO, 1: ONE, -1: MINUS_ONE}
_ANSWERS = {"yes": 1.0, "y": 1.0, "t": 1.0, "no": 0.0, "n": 0.0, "f": 0.0}
_KINDS = {word: ANSWER if word[1:] else LETTER for word in _ANSWERS}
_KINDS |= {"none": NAUGHT, "na": BLANK, "n/a": BLANK, "-": BLANK}


def read_labels(
    batch: Batch, targets: Sequence[str], faults: dict[int, str]
) -> tuple[Ints, Floats]:
    """Each record's kind of label, and its labels, records × targets. Adds to `faults`."""
    read = [read_column(batch.column(name)) for name in targets]
    if targets[1:]:  # they are never classes
        read = [(np.where(own >= BLANK, NONE, own), numbers) for own, numbers in read]
    kinds = np.max([kinds for kinds, _ in read], axis=0)
    for name, (own, numbers) in zip(targets, read, strict=True):
        wrongs = {
            "is missing": (own == NONE) & (kinds != NONE),
            f"is beyond ±{limits.MAGNITUDE}": np.abs(numbers) > limits.MAGNITUDE,
        }
        for reason, wrong in wrongs.items():
            for row in np.flatnonzero(wrong).tolist():
                faults.setdefault(row, f"the target {name!r} {reason}")
    return kinds, np.column_stack([numbers for _, numbers in read])


def read_label(value: Any) -> tuple[int, float]:
    """`read_column` for one value, which for a plain number is quick."""
    if type(value) is not float and isinstance(value, np.number):
        value = value.item()
    if marks.is_plain_number(value):
        if value > 1:
            return NUMBER if value % 1 else WHOLE, value
        return _SMALL.get(value, NUMBER if value == value else NONE), value
    (kind,), (number,) = read_column(frames.labels([value]))
    return int(kind), float(number)


def answer_places(names: Sequence[str]) -> list[int]:
    """Of the first name that spells no, and of the first that spells yes, or else −1."""
    spellings = ("no", "false"), ("yes", "true")
    return [next((k for k, n in enumerate(names) if n.lower() in own), -1) for own in spellings]


def is_blank_word(name: str) -> bool:
    return _KINDS.get(name.lower(), NONE) >= BLANK


def opposite(label: str, is_yes_no: bool) -> str | None:
    """Of a yes or a no. Unless the target is known to be those, 0 and 1 may be amounts."""
    pairs = [("false", "true"), ("no", "yes"), *[("0", "1")] * is_yes_no]
    return next((pair[pair[0] == label.lower()] for pair in pairs if label.lower() in pair), None)


def kind_of(codes: Codes) -> Codes:
    return codes & ((1 << CLASS_SHIFT) - 1)


def class_of(codes: Codes) -> Codes:
    """−1 for a label that has none."""
    return (codes >> CLASS_SHIFT) - 1


def coded(kinds: Codes, classes: Codes) -> Codes:
    return kinds | (classes + 1) << CLASS_SHIFT


def read_column(column: Column) -> tuple[Ints, Floats]:
    numbers = column.numbers
    kinds = np.select([numbers == 0, numbers == 1, numbers == -1], [ZERO, ONE, MINUS_ONE], NUMBER)
    kinds[(numbers > 1) & (numbers == np.floor(numbers))] = WHOLE
    if column.marks.any():
        kinds[column.marks == marks.BOOLEAN], kinds[~column.has_value] = ANSWER, NONE
    if len(rows := np.flatnonzero(column.marks >= marks.UNKNOWN)):
        words, numbers = column[rows].names().str.to_lowercase(), numbers.copy()
        numbers[rows] = words.replace_strict(_ANSWERS, default=np.nan).to_numpy()
        others = np.where(words.str.contains(_QUANTITY).to_numpy(), QUANTITY, WORD)
        known = words.replace_strict(_KINDS, default=NONE).to_numpy()
        kinds[rows] = np.where(known, known, np.where(column.has_value[rows], others, NONE))
    return kinds, numbers
