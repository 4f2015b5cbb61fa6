"""What every type of target says: which labels it takes, what a prediction holds, and its loss.

To add a type, write one file beside this one and name its class in `TYPES`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import polars as pl

from streamreg.compiled import Bools, Floats, Ints, Records, allocating_kernel
from streamreg.data.column import name_of
from streamreg.learners.base import Outputs
from streamreg.settings import Settings
from streamreg.targets.labels import read_label

__all__ = ["Outputs", "Rules", "Target", "follow_rules", "surprise"]

_SHOWN_LENGTH = 60


class Rules(NamedTuple):
    """The simple rules, on some samples that have been learned."""

    said: Floats  # samples × each rule's prediction of each target; NaN where it had none
    apply: int  # how many of the rules do
    is_new: Bools  # whether the label counts: only once, where it answers several predictions
    memory: dict[str, Floats]  # what they keep of earlier labels


class Target(ABC):
    name: ClassVar[str]
    family: ClassVar[str]  # what a learner must be able to predict
    takes: ClassVar[tuple[int, ...]]  # the kinds of label
    expected: ClassVar[str]  # those, in words
    measures: ClassVar[tuple[str, ...]]  # the scores of a summary, in order
    loss: ClassVar[str] = "log_loss"  # the one that `recent` and a key's weights show
    watched: ClassVar[tuple[str, str]] = ("log_loss", "log_loss")  # the losses that alerts read
    is_provisional: ClassVar[bool] = False  # whether it may change at any age
    has_classes: ClassVar[bool] = False
    is_dated: ClassVar[bool] = False  # whether a prediction also has a time

    def __init__(self, settings: Settings, classes: list[str]) -> None:
        """`classes` has the labels that came as words, in the order in which they first did."""
        self.settings, self.classes = settings, classes

    @classmethod
    def support(cls, counts: Ints) -> Ints:
        """For each row of counts by kind of label, the case for this type. The best one wins."""
        return counts[:, cls.takes].sum(axis=1)

    @classmethod
    def can_go_on_from(cls, other: "Target") -> bool:
        """Whether what was learned under the other type holds under this one."""
        return (cls.family, cls.is_dated) == (other.family, other.is_dated)

    def refusal(self, labels: Sequence[Any]) -> str:
        """Why a record's labels, one for each target, are not of this type."""
        named = list(zip(self.settings.target, labels, strict=True))
        wrong = (pair for pair in named if read_label(pair[1])[0] not in self.takes)
        name, label = next(wrong, named[0])
        shown = str(name_of(label))[:_SHOWN_LENGTH]
        return f"the target {name!r} is not {self.expected}: {shown!r}"

    def encode(self, labels: Floats, heads: Records) -> Floats:
        """Labels as a learner takes them."""
        return labels

    def fields(self, outputs: Outputs) -> Outputs:
        """A prediction's fields. They may also be plain floats, for one target of one record."""
        return outputs

    def point(self, first: float) -> float:
        """The first of those fields, from the learner's first output."""
        return first

    def columns(self, outputs: Outputs) -> Iterator[tuple[slice, dict[str, Any]]]:
        """The fields as a frame's columns, for each stretch of predictions that has the same."""
        names = self.settings.target

        def column(values: Floats) -> Any:
            if values.ndim > 2:
                return pl.DataFrame(self.by_level(values, column)).to_struct()
            by_target = dict(zip(names, values.T, strict=True))
            return pl.DataFrame(by_target).to_struct() if names[1:] else values[:, 0]

        yield slice(None), {field: column(own) for field, own in self.fields(outputs).items()}

    def prediction(self, outputs: Outputs) -> dict[str, Any]:
        """The fields of one prediction, as plain values."""

        def plain(values: Floats) -> Any:
            if values.ndim > 2:
                return self.by_level(values, plain)
            own = [None if math.isnan(value) else value for value in values[0].tolist()]
            return dict(zip(self.settings.target, own, strict=True)) if own[1:] else own[0]

        return {field: plain(values) for field, values in self.fields(outputs).items()}

    def by_level(self, quantiles: Floats, convert: Callable[[Floats], Any]) -> dict[str, Any]:
        levels = enumerate(self.settings.quantiles or ())
        return {f"{level}": convert(quantiles[:, n]) for n, level in levels}

    def dated_columns(self, means: Floats, times: Floats) -> dict[str, Any]:
        """The further fields of a target that `is_dated`, for records of these times."""
        raise NotImplementedError

    def dated(self, mean: float | None, time: float) -> dict[str, Any]:
        """Those of one prediction, as plain values."""
        raise NotImplementedError

    def explained(self, outputs: Outputs) -> Floats:
        """What the fields' contributions add up to, samples × targets."""
        return outputs["mean"]

    def misses(self, outputs: Outputs, labels: Floats) -> Floats:
        """How far each label is from its prediction, in any measure that ranks them."""
        return np.ascontiguousarray(self.score(outputs, labels)[0])

    def spelt(self, labels: Floats) -> list[Any]:
        """Encoded labels as JSON's values."""
        return self.by_target(labels)

    def by_target(self, values: Floats) -> list[Any]:
        names = self.settings.target
        if not names[1:]:
            return values[:, 0].tolist()
        return [dict(zip(names, row, strict=True)) for row in values.tolist()]

    def label_counts(self, memory: Mapping[str, Floats]) -> dict[str, int]:
        """How many labels had each value, where those are few."""
        return {}

    def take_counts(self, counts: Mapping[str, int], memory: dict[str, Floats]) -> None:
        """Go on from the `label_counts` of another type."""
        memory.pop("class_counts", None)

    @abstractmethod
    def score(self, outputs: Outputs, labels: Floats) -> Floats:
        """Measures × samples × targets."""

    @abstractmethod
    def score_rules(self, rules: Rules, labels: Floats) -> Floats:
        """The same for each rule that applies."""

    @abstractmethod
    def reissue(self, earlier: Floats) -> Floats:
        """What the first output of a prediction under another type counts as under this one."""


def follow_rules(hits: Bools, shares: Floats, rules: Rules) -> Floats:
    """The probability that each rule gave each label. The first rule is just the `shares`.

    The others name a class, and are trusted by how far their hits so far have exceeded chance.
    """
    record = rules.memory.setdefault("rule_hits", np.zeros((len(hits), 3)))
    return _follow_rules(hits, shares, rules.is_new, record)


@allocating_kernel
def _follow_rules(hits: Bools, shares: Floats, is_new: Bools, record: Floats) -> Floats:
    given = np.empty(hits.shape)
    for rule in range(len(hits)):
        count, right, by_chance = record[rule]
        for i, share in enumerate(shares):
            trust = max(right - by_chance, 0.0) / (count - by_chance + 1) if rule else 0.0
            given[rule, i] = trust * hits[rule, i] + (1 - trust) * share
            if is_new[i]:
                count, right, by_chance = count + 1, right + hits[rule, i], by_chance + share
        record[rule] = count, right, by_chance
    return given


@allocating_kernel
def surprise(given: Floats, least: float) -> Floats:
    """−log of each probability. Compiled, since NumPy may round by a value's place in its array."""
    losses = np.empty(given.shape)
    for place, p in np.ndenumerate(given):
        losses[place] = -math.log(max(p, least))
    return losses
