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
KINDS = WORD + 1
NUMBERS: tuple[int, ...] = ZERO, ONE, MINUS_ONE, WHOLE, NUMBER
CLASS_SHIFT = 8  # a label's code has its kind, and above that 1 + the number of its class

Codes = TypeVar("Codes", int, Ints)

_QUANTITY = r"^\W{0,2}[0-9][0-9.,]*([.,][0-9]+ ?|\s)[^\s0-9]{1,3}$"
_SMALL: dict[float, int] = {0: ZERO, 1: ONE, -1: MINUS_ONE}
_ANSWERS = {"yes": 1.0, "y": 1.0, "t": 1.0, "no": 0.0, "n": 0.0, "f": 0.0}


def read_labels(
    batch: Batch, targets: Sequence[str], faults: dict[int, str]
) -> tuple[Ints, Floats]:
    """Each record's kind of label, and its labels, records × targets. Adds to `faults`."""
    read = [read_column(batch.column(name)) for name in targets]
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


def opposite(label: str) -> str | None:
    """Of a yes or a no."""
    pairs = ("false", "true"), ("no", "yes"), ("0", "1")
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
    if len(rows := np.flatnonzero(column.marks >= marks.TEXT)):
        words, numbers = column[rows].names().str.to_lowercase(), numbers.copy()
        numbers[rows] = words.replace_strict(_ANSWERS, default=np.nan).to_numpy()
        others = np.where(words.str.contains(_QUANTITY).to_numpy(), QUANTITY, WORD)
        kinds[rows] = np.where(np.isnan(numbers[rows]), others, ANSWER)
    return kinds, numbers
