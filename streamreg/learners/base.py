"""What every learner is: mathematics over arrays that someone else owns.

A learner holds settings and the list of features, and never changes. Models live in stacked
arrays with one slot per key. Three invariants make a stream replayable:

- The arrays and the predictions depend on the events and their order, never on how the events
  are cut into calls, on which slot a model has, or on whether the arrays were saved in between.
- Predicting changes no array, and gives the same bits whether or not the row is also learned.
- Widening is padding: in one step or several, early or late, it gives the same bits, and a
  feature that no row has used leaves the other features' results alone.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from streamreg.compiled import Bools, Flags, Floats, Ints
from streamreg.settings import Settings

# AGAIN comes with LEARN, on all but the last of several predictions that one label answers. Each is
# learned, and only that last one enters the label in any history.
# PLAN is on a stream's record that has no label, under --horizon: its fields are kept for its step.
PREDICT, LEARN, AGAIN, PLAN = 1, 2, 4, 8
NEW_NUMBERS, NEW_INDICATORS = range(2)  # the columns of `Events.unseen`

SOURCE_SHIFT = 52  # in `Sparse.hashes`, the bits from here on are the feature of the cell's field

# The kinds of a candidate's cells, in the high bits of their codes: its id, a number and a token.
OF_CANDIDATE = 5 << 60, 6 << 60, 7 << 60

Arrays = dict[str, Floats]
Shared = Any  # arrays by name, unless the learner says how to save it
Outputs = Mapping[str, Any]  # by name: arrays of samples × targets, but for the quantiles
Rows = tuple[Floats, Floats, Floats, Ints, Flags, Floats]  # see `unpacked`


class Kind(IntEnum):
    INTERCEPT = 0  # always 1, and first
    NUMBER = 1
    INDICATOR = 2  # 1 for one value of a category, else 0
    CATEGORY = 3  # for a learner that summarises: the hash of the field's value, or NaN
    TIME = 4  # for such a learner: days since 1970
    ACTIVITY = 5  # for such a learner: a number that says what an entity has been doing


class Feature(NamedTuple):
    name: str
    kind: Kind


class Sparse(NamedTuple):
    """The sparse block, for a learner that is `hashed`."""

    hashes: Ints  # events × the most cells of any: those of its categories and words, then zeros
    keys: Ints
    times: Floats  # local seconds, or NaN
    moments: Floats  # the same in UTC
    lags: Floats  # each target a day before, then each a week before, as known when predicted


class Offers(NamedTuple):
    """Each event's candidates, as a run of cells, for a learner that decides."""

    rows: Ints  # events × (its first code, its first number, how many, and the seed of its draw)
    logged: Floats  # events × (the action that was taken or else 0, and its propensity or NaN)
    codes: Ints
    numbers: Floats


class Events(NamedTuple):
    """Rows for a kernel to walk in order. Every array is C-contiguous, with a row per event.

    On PREDICT the kernel fills `out[i]`. On LEARN, `out[origins[i]]` is the prediction that was
    issued for the sample, however long ago; with both flags, `origins[i]` is `i`.
    """

    phi: Floats  # events × features
    targets: Floats  # events × targets; 1 or 0 for yes/no; read only on LEARN
    slots: Ints
    flags: Flags
    origins: Ints
    out: Floats  # events × Learner.out_width
    # Σφ² over the features that learning the row would add. Their weights are still the prior's,
    # so they widen a prediction and do not move it.
    unseen: Floats
    weights: Floats  # how much each sample counts: above 0, and read only on LEARN
    sparse: Sparse | None = None
    offers: Offers | None = None

    def take(self, rows: "slice | Ints") -> "Events":
        """Those events, with their origins as they were."""
        arrays: list[Any] = [array[rows] for array in self[:-2]]
        sparse = self.sparse and Sparse._make(array[rows] for array in self.sparse)
        if offers := self.offers:
            offers = offers._replace(rows=offers.rows[rows], logged=offers.logged[rows])
        return Events(*arrays)._replace(sparse=sparse, offers=offers)


class Learned(NamedTuple):
    """Samples for another pass."""

    phi: Floats  # as `Learner.rows` gives them
    targets: Floats
    weights: Floats


@dataclass(frozen=True)
class Weights:
    """A model in the user's units."""

    mean: Floats  # targets × features
    covariance: Floats | None = None  # targets × features × features
    figures: dict[str, float] = field(default_factory=dict)  # alpha, beta, log_evidence, ...
    variance: Floats | None = None  # targets × features, where there is no full covariance
    typical: Floats | None = None  # what a learner that takes missing features puts in their place
    is_shared: Bools | None = None  # the features whose weights a key has from other keys alone
    # How much each feature matters, and the roles "key", "time" and "target" (its history).
    importance: dict[int | str, float] | None = None


def untaught(means: Floats) -> Bools:
    """The features, on the last axis, whose weights no sample has moved from zero."""
    return np.count_nonzero(means.reshape(-1, means.shape[-1]), axis=0) == 0


class Learner(ABC):
    options: ClassVar[tuple[str, ...]] = ()  # the learner options that it uses
    family: ClassVar[str] = "number"  # of the targets that it predicts
    # The fields of a prediction. Field f of target k is `out[i, f * targets + k]`; NaN is null.
    outputs: ClassVar[tuple[str, ...]] = ("mean",)
    # Whether missing numbers reach the kernel as NaN, rather than as their field's mean.
    takes_missing: ClassVar[bool] = False
    # Whether categories and words come in the sparse block, and `weights_at` publishes the weights.
    hashed: ClassVar[bool] = False
    # Whether it is also given a feature for each field of categories, and the words of any text.
    summarises: ClassVar[bool] = False
    live_memory: ClassVar[float] = 1  # for its keys' models, as a multiple of the usual limit
    # Whether a sample's weight is a count of samples, rather than relative to the usual weight.
    counts_weights: ClassVar[bool] = True
    refines: ClassVar[bool] = False  # whether `refine` improves on one pass

    def __init__(self, settings: Settings, features: Sequence[Feature], classes: int = 0) -> None:
        self.settings, self.classes = settings, classes
        self.features = tuple(features)
        self.width = len(self.features)
        self.targets = len(settings.target)
        self.quantiles = (settings.quantiles or ()) * ("quantiles" in self.options)

    @property
    def out_width(self) -> int:
        """Numbers kept per prediction: the outputs, then any that the kernel wants back."""
        return len(self.outputs) * self.targets

    @property
    def merges(self) -> bool:
        """Whether models of separate partitions can be added up by `absorb`."""
        return False

    @property
    def needs_copies(self) -> bool:
        """Whether a weight of 2 equals a sample twice only if the sample is learned twice."""
        return False

    @abstractmethod
    def blank(self, slots: int) -> Arrays:
        """Models that have learned nothing. The first axis of each array is the slot."""

    def blank_shared(self) -> Shared:
        """What all keys have in common, before any label."""
        return {}

    def step(self, models: Arrays, shared: Shared, events: Events) -> None:
        """Predict and learn each event in turn, in place. A learner defines this or `prepare`."""
        self.prepare(models, shared, events)()

    def prepare(self, models: Arrays, shared: Shared, events: Events) -> partial[None]:
        """`step`, for a caller that refills these very arrays and calls it again."""
        return partial(self.step, models, shared, events)

    @abstractmethod
    def weights(self, models: Arrays, shared: Shared, slot: int) -> Weights:
        """One model's weights. Changes nothing."""

    def weights_at(self, shared: Shared, key: int, values: Ints) -> Weights:
        """A hashed learner's weights: for its features, then for the values with these hashes."""
        raise NotImplementedError

    def draw(
        self, models: Arrays, shared: Shared, events: Events, random: np.random.Generator
    ) -> Floats:
        """A hashed learner's wᵀφ, events × targets, under one draw of w."""
        raise NotImplementedError

    def complaint(self, shared: Shared) -> str | None:
        """What the user should hear, if the settings have not suited the stream."""
        return None

    def warning(self, shared: Shared) -> str | None:
        """The same, of something that may be as they intend."""
        return None

    def scores(self, shared: Shared) -> dict[str, Any]:
        """For the summary: those of any predictions that it has made of its own accord."""
        return {}

    def rows(self, events: Events) -> Floats:
        """Each event's features in one row, as `refine` takes them."""
        return events.phi

    def refine(
        self, models: Arrays, shared: Shared, slot: int, learned: Learned, passes: int
    ) -> dict[str, float]:
        """Replace a model by `passes` passes over all the rows it has learned; return figures."""
        return {}

    def absorb(
        self, models: Arrays, slot: int, other_models: Arrays, other_slot: int, columns: Ints
    ) -> None:
        """Add the rows of a model with the same settings, whose feature j is `columns[j]` here."""
        raise NotImplementedError

    def widen(self, models: Arrays, narrow: "Learner") -> Arrays:
        """Models of `narrow`, whose features are the first of this learner's."""
        return overlay(self.blank(max(map(len, models.values()), default=0)), models)

    def widen_shared(self, shared: Shared, narrow: "Learner") -> Shared:
        return overlay(self.blank_shared(), shared)

    def convert(self, models: Arrays, shared: Shared, earlier: "Learner") -> Arrays:
        """Models of yes or no as ones of a number, once `widen_shared` has given `shared`."""
        raise NotImplementedError

    def saved_shared(self, shared: Shared, to_learn: bool) -> Arrays:
        """Unless it is `to_learn` on, only what predictions need."""
        return shared

    def restored_shared(self, arrays: Arrays) -> Shared:
        return self.blank_shared() | arrays

    def split(self, out: Floats) -> Outputs:
        count = self.targets
        found = {name: out[:, f * count : (f + 1) * count] for f, name in enumerate(self.outputs)}
        return found | {"quantiles": self.quantiles_in(out)} if self.quantiles else found

    def quantiles_in(self, out: Floats) -> Floats:
        """Samples × levels × targets. Unless a learner says otherwise, they follow its outputs."""
        start, shape = len(self.outputs) * self.targets, (len(self.quantiles), self.targets)
        return out[:, start : start + math.prod(shape)].reshape(len(out), *shape)


class Untaught(Learner):
    """Stands in until the first label shows which learner is needed."""

    takes_missing = True

    def blank(self, slots: int) -> Arrays:
        return {}

    def step(self, models: Arrays, shared: Shared, events: Events) -> None:
        events.out[events.flags & PREDICT != 0] = 0.0

    def weights(self, models: Arrays, shared: Shared, slot: int) -> Weights:
        return Weights(np.zeros((self.targets, self.width)))


def unpacked(events: Events) -> Rows:
    """Events without their origins, as a plain tuple, which numba takes faster than a named one."""
    return events.phi, events.targets, events.weights, events.slots, events.flags, events.out


def overlay(blank: Arrays, narrow: Arrays) -> Arrays:
    """Write each narrow array into the leading corner of its blank one."""
    for name, array in narrow.items():
        blank[name][tuple(np.s_[:size] for size in array.shape)] = array
    return blank
