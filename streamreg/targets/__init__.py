"""The types of target, and which of them a stream's labels show."""

import numpy as np

from streamreg.compiled import Ints
from streamreg.targets.base import Outputs, Rules, Target
from streamreg.targets.classes import Classes
from streamreg.targets.labels import KINDS, NONE
from streamreg.targets.number import Count, Number
from streamreg.targets.reward import Reward
from streamreg.targets.time import Time
from streamreg.targets.yes_no import YesNo, ZeroOne

__all__ = [
    "Classes",
    "Number",
    "Outputs",
    "Reward",
    "Rules",
    "Target",
    "Time",
    "Undecided",
    "YesNo",
]


class Undecided(Number):
    """Before any label, a prediction holds the fields of every type."""

    name = family = "undecided"
    takes = ()
    expected = "a number, yes/no or a class"
    is_provisional = True

    def fields(self, outputs: Outputs) -> Outputs:
        zero = outputs["mean"]
        unknown = dict.fromkeys(("std", "lower", "upper"), zero * np.nan)
        if levels := self.settings.quantiles:
            unknown["quantiles"] = np.full((len(zero), len(levels), 1), np.nan)
        return {"mean": zero} | unknown | {"probability": zero + 0.5}


# In order of preference, where the labels fit several equally well.
TYPES: tuple[type[Target], ...] = Undecided, ZeroOne, Number, YesNo, Time, Classes, Count
BY_NAME: dict[str, type[Target]] = {kind.name: kind for kind in TYPES} | {Reward.name: Reward}
DECLARABLE = [kind.name for kind in TYPES if not kind.is_provisional]
SETTLED = 1000  # labels, after which a type changes only to a wider one, that all of them fit
WIDER: dict[type[Target], type[Target]] = {ZeroOne: Number, YesNo: Classes}


def follow(current: Target, counts: Ints, kinds: Ints) -> tuple[int, type[Target] | None]:
    """The first of these labels that changes the type, and the new type; or their number, and None.

    `counts` has the earlier labels by kind. A label of kind NONE counts for nothing.
    """
    present = set(np.flatnonzero(np.bincount(kinds)).tolist())
    if counts.sum() >= SETTLED and present <= {NONE, *current.takes}:
        return len(kinds), None
    after = counts + np.cumsum(kinds[:, None] == np.arange(KINDS), axis=0)
    best = np.argmax([kind.support(after) for kind in TYPES], axis=0)
    is_young = after[:, 1:].sum(axis=1) <= SETTLED
    may_change = is_young | isinstance(current, Undecided)
    if wider := WIDER.get(type(current)):
        may_change |= (best == TYPES.index(wider)) & ~np.isin(kinds, current.takes)
    changes = np.flatnonzero((best != TYPES.index(type(current))) & may_change & (kinds != NONE))
    return (int(changes[0]), TYPES[best[changes[0]]]) if len(changes) else (len(kinds), None)
