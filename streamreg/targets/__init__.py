"""The types of target, and which of them a stream's labels show."""

import numpy as np

from streamreg.compiled import Ints
from streamreg.targets.base import Outputs, Target
from streamreg.targets.classes import Classes
from streamreg.targets.labels import KINDS
from streamreg.targets.number import Count, Number
from streamreg.targets.yes_no import YesNo, ZeroOne

__all__ = ["Classes", "Number", "Outputs", "Target", "Undecided", "YesNo"]


class Undecided(Number):
    """Before any label, a prediction holds the fields of every type."""

    name = family = "undecided"
    takes = ()
    expected = "a number, yes/no or a class"
    is_provisional = True

    def fields(self, outputs: Outputs) -> Outputs:
        zero = outputs["mean"]
        unknown = dict.fromkeys(("std", "lower", "upper"), zero * np.nan)
        return {"mean": zero} | unknown | {"probability": zero + 0.5}


# In order of preference, where the labels fit several equally well.
TYPES: tuple[type[Target], ...] = Undecided, ZeroOne, Number, YesNo, Classes, Count
BY_NAME = {kind.name: kind for kind in TYPES}
DECLARABLE = [kind.name for kind in TYPES if not kind.is_provisional]
SETTLED = 1000  # labels, after which a type that is not provisional stays


def follow(current: Target, counts: Ints, kinds: Ints) -> tuple[int, type[Target] | None]:
    """The first of these labels that changes the type, and the new type; or their number, and None.

    `counts` has the earlier labels by kind. A label of kind NONE counts for nothing.
    """
    after = counts + np.cumsum(kinds[:, None] == np.arange(KINDS), axis=0)
    best = np.argmax([kind.support(after) for kind in TYPES], axis=0)
    # An old stream changes only from zeros and ones to numbers, for which all of its labels fit.
    is_young = after[:, 1:].sum(axis=1) <= SETTLED
    may_change = is_young | isinstance(current, Undecided)
    may_change |= current.is_provisional & (best == TYPES.index(Number))
    changes = np.flatnonzero((best != TYPES.index(type(current))) & may_change & (kinds != 0))
    return (int(changes[0]), TYPES[best[changes[0]]]) if len(changes) else (len(kinds), None)
