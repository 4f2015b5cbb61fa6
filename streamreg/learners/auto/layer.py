"""The contract of a layer of `auto`, and the row that passes through the layers."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from streamreg.compiled import Floats, Ints, Record, Saved, Struct, inlined, kernel
from streamreg.compiled.records import placed, record_type, width
from streamreg.compiled.vectors import copy
from streamreg.learners.auto.likelihood import Likelihood
from streamreg.learners.base import Kind

if TYPE_CHECKING:
    from streamreg.learners.auto.stack import Stack

Below: TypeAlias = "Stack"  # as a layer is built, the stack has just the layers below it

BLOCK = 64  # rows that pass each stage together
MOST_LINEAR = 64  # features that go to the filters, with their full covariance
SPAN_MARGIN = 0.1  # of the labels' range, by which an expert may leave it
TIERS = 6  # of keys by the size of their labels: the stream's, a quarter of that, and so on
Owner = int | str  # a feature, or the role "key", "time" or "target" (its history)


class Job(NamedTuple):
    """What the layers are built for."""

    likelihood: Likelihood
    kinds: Ints  # of the features
    keyed: bool
    timed: bool
    has_entities: bool
    scores: int  # one, or one for each class
    level: float  # of the intervals
    quantiles: tuple[float, ...]

    @property
    def own(self) -> Ints:
        """The features that are a record's own: neither the intercept, nor activity."""
        return np.flatnonzero(self.kinds != Kind.ACTIVITY)[1:]

    @property
    def linear(self) -> Ints:
        return self.own[:MOST_LINEAR]


class Place(NamedTuple):
    """Where a layer's share begins: of the experts, of a key's numbers, and of a context."""

    expert: int
    key: int
    context: int


class Row(Struct):
    """One event. A layer leaves here what many later ones need."""

    likelihood: Likelihood
    place: int  # in its block
    predicts: bool
    has_label: bool
    is_again: bool  # whether its label also answers a later prediction, which enters it in history
    y: float  # the label as it came
    weight: float  # of its sample, where the usual one is 1
    phi: Floats
    tokens: Ints  # its categories and words, and then zeros
    places: Ints  # in the table of tokens: of the bias, the key, the calendar and then those
    first_own: int  # the first of those
    identity: int  # of its key
    time: float
    lags: Floats  # the label a day before, and a week before
    key: Floats
    out: Floats
    issued: Floats  # its prediction, as it was given

    # A late label is learned with the context of its prediction, and its experts' scores then.
    context: Floats
    is_fresh: bool  # whether the context is to be filled in now
    is_voting: bool  # whether the experts' scores are
    experts: Floats  # × scores
    scores: Floats  # of the final blend

    count: float  # of the labels learned so far
    classes: int
    delay: float  # labels that have come since its prediction
    usual_delay: float
    origin: float  # of the frame. From here on, every number is in that
    scale: float = 1.0
    has_scale: bool  # whether the labels had varied when it was predicted
    unit: float = 1.0  # the scale of its key's errors
    overall: float = 1.0  # and of the stream's
    key_unit: float = 1.0  # the first, but no more than the size of a small key's labels
    own_unit: float  # and of this record's, as far as the base can tell
    blend_unit: float = 1.0  # in which the blends measure its error
    tier: int
    zeros: float  # their share of the labels
    low: float = -math.inf  # of the labels that were learned
    high: float = math.inf
    latest: float  # label, learned or not
    steady: float  # what the steady line expects of it now
    mean: float  # of the answer for a number
    std: float
    lacking: float  # the variance that the trees owe to values which it lacks
    answer_origin: float  # the user gets answer_origin + gain · mean, and stretch · std
    gain: float
    stretch: float
    is_led: bool  # by the rule of a burst

    label: float
    error: float  # of the base
    least_error: float  # of the base and the settled experts, in size
    miss: float  # its square in the record's own unit, or in logs if that is more
    is_explained: bool  # by a burst
    calm_label: float  # as it would have been without
    is_held: bool  # whether the layers only glimpse its label
    pull: float  # and then the most units of its error that count

    @inlined
    def active(self) -> int:
        """How many of the scores are in use."""
        return self.likelihood.scores(self.classes)

    @inlined
    def framed(self, y: float) -> float:
        return (y - self.origin) / self.scale

    @inlined
    def clamp(self, value: float, margin: float) -> float:
        """Near the range of the labels seen, and not below 0 if none has been."""
        reach = margin * (self.high - self.low)
        low = max(self.low - reach, 0.0) if self.low >= 0 else self.low - reach
        return min(max(value, min(low, self.latest)), max(self.high + reach, self.latest))

    @kernel
    def vote(self, expert: int, scores: Floats, margin: float) -> None:
        """Give an expert's scores, if they are asked for, within a margin of the labels' range."""
        for k in range(self.active() if self.is_voting else 0):
            self.experts[expert, k] = self.clamp(scores[k], margin)


class Layer(Struct):
    """Its state is its `Saved` fields, a record for each key, and a record in each context.

    It defines those of these kernels that it needs:

    predict(row)   From the first layer to the last. It changes no state, and writes its context
                   only if the row `is_fresh`, and its experts' scores only if that `is_voting`.
    judge(row)     Before any layer learns a label, say how surprising it is, or hold it back.
    learn(row)     From the last layer to the first, so each finds those below as they predicted.
    glimpse(row)   In place of that for a label that is held back, which may pull only a little.
    look_up(row)   In the top stage, just before the base learns the row. Only here may it read what
                   the base has at hand, or add to a table.
    survey(rows)   In the top stage, before so many rows of a block.
    is_due()       Whether the label just learned calls for `attend`.
    """

    EXPERTS: ClassVar[int] = 0  # how many scores it offers to the next blend
    PRIOR: ClassVar[float] = 1.0  # their weight there at first, as against an ordinary expert's
    IN_OWN_SCALE: ClassVar[bool] = False  # whether those suit keys of any size
    KEY: ClassVar[np.dtype] = record_type()
    CONTEXT: ClassVar[np.dtype] = record_type()
    ONLY_TO_LEARN: ClassVar[tuple[str, ...]] = ()  # state that no prediction needs

    first: int  # of its experts
    base: int  # the expert that it builds on: the latest blend
    _key_start: int
    _context_start: int
    _key: Record  # these two stand for their types
    _context: Record

    def __init__(self, stack: Below) -> None:
        self.first, self._key_start, self._context_start = stack.layout.places[type(self)]
        self.base = stack.latest_blend
        self._key, self._context = np.zeros((), self.KEY), np.zeros((), self.CONTEXT)

    @classmethod
    def suits(cls, job: Job) -> bool:
        return True

    @classmethod
    def blank_key(cls, job: Job) -> Floats:
        """It may grow at its end, as the features do."""
        return np.zeros(width(cls.KEY))

    @inlined
    def key(self, row: Row) -> Record:
        return placed(self._key, row.key, self._key_start)

    @inlined
    def context(self, row: Row) -> Record:
        return placed(self._context, row.context, self._context_start)

    def key_in(self, numbers: Floats) -> Record:
        """`key`, for Python."""
        return np.frombuffer(numbers, self.KEY, 1, 8 * self._key_start)[0]

    def context_in(self, out: Floats) -> Record:
        return np.frombuffer(out, self.CONTEXT, 1, 8 * self._context_start)[0]

    def inherit(self, narrow: "Layer") -> None:
        """Take the place of the same layer for fewer features or classes."""
        self.load(narrow.state())

    def prepare(self) -> None:
        """Before it learns, when it is new and after each `attend`."""

    def attend(self, stack: Below) -> None:
        """Do what no kernel can, such as allocate. It must look for itself whether that is due."""

    def importance(self, stack: Below) -> Iterator[tuple[Owner, float]]:
        """The variance of the scores that it owes to each feature or role."""
        return iter(())


class Sleeper(Layer):
    """A costly expert of the top. While it sleeps, it does nothing but repeat the base."""

    EXPERTS = 1
    PRIOR: ClassVar[float] = 0.04  # it starts with no say
    TRIAL: ClassVar[int]  # labels that it may need, to show its worth

    is_asleep: Saved[bool]
    until: Saved[float]  # the count at which its sleep ends, or its trial
    # Sums over the recent labels: of the loss that it saved the blend, its square, and the loss.
    gain: Saved[float]
    square: Saved[float]
    loss: Saved[float]

    def __init__(self, stack: Below) -> None:
        super().__init__(stack)
        self.until = self.TRIAL
        self.leans_on: Sleeper | None = None  # which stays awake for as long as this one does

    @property
    def is_ready(self) -> bool:
        """To wake, once its sleep is over."""
        return True

    def fall_asleep(self) -> None:
        """Let go of what would be of no use when it wakes."""

    def wake(self) -> None:
        """Its trial begins."""

    def rouse(self, count: float) -> None:
        """The errors have risen."""
        self.until = count if self.is_asleep else self.until

    @inlined
    def is_awake(self) -> bool:
        return not self.is_asleep

    @inlined
    def abstain(self, row: Row) -> None:
        for n in range(self.EXPERTS if row.is_voting else 0):
            copy(row.experts[self.first + n], row.experts[self.base, : row.active()])

    @inlined
    def weigh(self, row: Row, mix: Any, loss: float) -> None:
        if not self.is_asleep:
            gain = row.weight * (mix.loss_without(row, self.first, self.EXPERTS) - loss)
            self.gain, self.square = self.gain + gain, self.square + gain**2
            self.loss += row.weight * loss


class NumberLayer(Layer):
    @classmethod
    def suits(cls, job: Job) -> bool:
        return job.likelihood.is_number


@inlined
def shrunk(count: float, mean: float, prior: float, rows: float) -> float:
    """A mean of `count` labels, drawn towards a prior that counts for so many rows."""
    return prior + (mean - prior) * count / (count + rows)
