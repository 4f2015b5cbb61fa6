"""The layers of `auto` in order, and the loop that takes events through them."""

from collections.abc import Mapping
from itertools import accumulate
from typing import Any, NamedTuple, TypeVar

import numpy as np

from streamreg.compiled import Floats, Ints, Struct, inlined, kernel
from streamreg.compiled.records import as_matrix, placed, width
from streamreg.compiled.struct import within
from streamreg.learners.auto.layer import BLOCK, TIERS, Job, Layer, Place, Row
from streamreg.learners.auto.layers.activity import Activity
from streamreg.learners.auto.layers.autoregression import Autoregression
from streamreg.learners.auto.layers.blend import BaseBlend, Blend, FinalBlend, LinearBlend
from streamreg.learners.auto.layers.bursts import Bursts
from streamreg.learners.auto.layers.centroids import Centroids
from streamreg.learners.auto.layers.changes import Changes
from streamreg.learners.auto.layers.crosses import Crosses
from streamreg.learners.auto.layers.crowding import Crowding
from streamreg.learners.auto.layers.doubts import Doubts
from streamreg.learners.auto.layers.extrapolation import Extrapolation
from streamreg.learners.auto.layers.frame import Frame
from streamreg.learners.auto.layers.history import History
from streamreg.learners.auto.layers.interval import Interval
from streamreg.learners.auto.layers.label_trees import LabelTrees
from streamreg.learners.auto.layers.line import Line
from streamreg.learners.auto.layers.network import Network
from streamreg.learners.auto.layers.new_classes import NewClasses
from streamreg.learners.auto.layers.outliers import Outliers
from streamreg.learners.auto.layers.probabilities import Probabilities
from streamreg.learners.auto.layers.random_effects import RandomEffects
from streamreg.learners.auto.layers.rare_events import RareEvents
from streamreg.learners.auto.layers.ratios import Ratios
from streamreg.learners.auto.layers.relative import Relative
from streamreg.learners.auto.layers.rushes import Rushes
from streamreg.learners.auto.layers.scale import Scale
from streamreg.learners.auto.layers.sleep import Sleep
from streamreg.learners.auto.layers.slopes import Slopes
from streamreg.learners.auto.layers.spread import Spread
from streamreg.learners.auto.layers.tally import Tally
from streamreg.learners.auto.layers.target_encoding import TargetEncoding
from streamreg.learners.auto.layers.tree_inputs import TreeInputs
from streamreg.learners.auto.layers.trees import Trees
from streamreg.learners.auto.layers.wide import Wide
from streamreg.learners.base import AGAIN, LEARN, PREDICT, Events

# The base never reads the top. So a block of rows can pass the base first, and then the trees can
# put each of their questions to all of those rows at once.
BASE: list[type[Layer]] = [
    *(Tally, Frame, Scale, History, TargetEncoding, Changes),
    *(Line, Autoregression, Activity, LinearBlend),
    *(RandomEffects, Slopes, Wide, Ratios, Relative, Centroids, BaseBlend),
    *(Doubts, Bursts, Rushes, Outliers, Crowding, NewClasses, TreeInputs),
]
TOP: list[type[Layer]] = [
    *(Trees, LabelTrees, Network, Crosses, FinalBlend, Sleep),
    *(Extrapolation, RareEvents, Spread, Interval, Probabilities),
]

Found = TypeVar("Found", bound=Layer)


class Layout(NamedTuple):
    """A prediction is its outputs, each layer's context, and then the experts' scores.

    For classes, those are too many to keep, and each class's probability has their place.
    """

    places: dict[type[Layer], Place]  # of the layers that suit the job, in order
    end: Place
    blank_key: Floats

    @classmethod
    def of(cls, job: Job, outputs: int) -> "Layout":
        layers = [layer for layer in BASE + TOP if layer.suits(job)]
        keys = [layer.blank_key(job) for layer in layers]
        *starts, end = map(
            Place,
            accumulate((layer.EXPERTS for layer in layers), initial=0),
            accumulate(map(len, keys), initial=0),
            accumulate((width(layer.CONTEXT) for layer in layers), initial=outputs),
        )
        return cls(dict(zip(layers, starts, strict=True)), end, np.concatenate(keys))

    def key_parts(self, keys: Floats) -> dict[type[Layer], Floats]:
        """Each layer's columns of some keys' numbers."""
        cuts = [place.key for place in self.places.values()][1:]
        return dict(zip(self.places, np.split(keys, cuts, axis=1), strict=True))


class Stack(Struct):
    _base: tuple[Any, ...]
    _top: tuple[Any, ...]
    _base_downwards: tuple[Any, ...]
    _top_downwards: tuple[Any, ...]
    _tally: Tally
    _row: Row
    _rows: Ints  # the memory of a block of them
    _experts: Floats  # of each of those, if a context does not keep them
    _experts_start: int
    is_due: bool  # whether the walk has stopped for `attend`
    is_prepared: bool

    def __init__(self, job: Job, layout: Layout) -> None:
        self.job, self.layout, self._experts_start = job, layout, layout.end.context
        self.scores = np.zeros(job.scores)
        self._experts = np.zeros((BLOCK, layout.end.expert, job.scores))
        self._row = Row(  # its arrays only give the fields their types
            **dict.fromkeys(("phi", "lags", "key", "out", "issued", "context"), self.scores),
            **dict.fromkeys(("tokens", "places"), np.zeros(0, np.int64)),
            scores=self.scores,
            likelihood=job.likelihood,
            experts=self._experts[0],
        )
        self._rows = np.tile(self._row.words, (BLOCK, 1))
        self.layers: dict[type[Layer], Layer] = {}
        self.weights = np.zeros((layout.end.expert, TIERS))  # of each expert in its blend
        self.shares, self.latest_blend = self.weights[:, 0], 0
        for kind in self.layout.places:
            self.layers[kind] = layer = kind(self)
            self.latest_blend = layer.first if isinstance(layer, Blend) else self.latest_blend
        self._base = tuple(layer for kind, layer in self.layers.items() if kind in BASE)
        self._top = tuple(layer for kind, layer in self.layers.items() if kind in TOP)
        self._base_downwards, self._top_downwards = self._base[::-1], self._top[::-1]
        self._tally = self[Tally]

    def __getitem__(self, kind: type[Found]) -> Found:
        return self.layers[kind]  # type: ignore[return-value]

    @property
    def rich_share(self) -> float:
        """Of the answer, what does not come from the steady line alone."""
        return 1 - self[Extrapolation].line_share(0) if Extrapolation in self.layers else 1.0

    @property
    def tree_share(self) -> float:
        return self.share_of(self[Trees]) + self.label_share

    @property
    def label_share(self) -> float:
        return self.share_of(self[LabelTrees])

    @property
    def top_share(self) -> float:
        return self.rich_share * (1 - self.shares[self[Trees].base])

    def share_of(self, layer: Layer) -> float:
        """Of the answer, what comes from a layer of the top."""
        return self.rich_share * self.shares[layer.first :][: layer.EXPERTS].sum()

    def saved(self, to_learn: bool) -> dict[str, np.ndarray]:
        return {
            f"{kind.__name__}.{name}": array
            for kind, layer in self.layers.items()
            for name, array in layer.state().items()
            if to_learn or name not in kind.ONLY_TO_LEARN
        }

    def load(self, arrays: Mapping[str, np.ndarray]) -> None:
        for kind, layer in self.layers.items():
            layer.load(within(arrays, kind.__name__))

    def prepare(self) -> None:
        for layer in self.layers.values():
            layer.prepare()
        self.is_prepared = True

    def attend(self) -> None:
        for kind in self.layout.places:
            self[kind].attend(self)
        self.is_due = self.is_prepared = False

    @kernel
    def walk(self, keys: Floats, events: Events, start: int) -> int:
        """From `start` to the end, or until a label leaves something to attend to. Says where."""
        while start < len(events.flags) and not self.is_due:
            rows = 0
            while rows < BLOCK and start + rows < len(events.flags) and not self.is_due:
                self._through_base(self._open(keys, events, start + rows, rows))
                rows += 1
            self._top.survey(rows)  # type: ignore[attr-defined]
            for place in range(rows):
                self._through_top(placed(self._row, self._rows[place], 0))
            start += rows
        return start

    @inlined
    def _through_base(self: Any, row: Row) -> None:
        self._base.predict(row)
        if row.has_label:
            self._base.judge(row)
        self._top.look_up(row)
        if row.has_label:
            if row.is_held:
                self._base_downwards.glimpse(row)
            else:
                self._base_downwards.learn(row)
            self.is_due = self._base.is_due() or self._top.is_due()

    @inlined
    def _through_top(self: Any, row: Row) -> None:
        self._top.predict(row)
        if row.has_label and row.is_held:
            self._top_downwards.glimpse(row)
        elif row.has_label:
            self._top_downwards.learn(row)

    @inlined
    def _open(self, keys: Floats, events: Any, i: int, place: int) -> Row:
        row, sparse = placed(self._row, self._rows[place], 0), events.sparse
        row.place, row.key, row.out = place, keys[events.slots[i]], events.out[i]
        row.predicts, row.has_label = events.flags[i] & PREDICT != 0, events.flags[i] & LEARN != 0
        row.phi, row.tokens, row.lags = events.phi[i], sparse.hashes[i], sparse.lags[i]
        row.identity, row.time = sparse.keys[i], sparse.times[i]
        row.is_again, row.is_held = events.flags[i] & AGAIN != 0, False
        row.y = row.label = events.targets[i, 0]
        row.weight = events.weights[i]
        row.context = row.issued = events.out[events.origins[i]]
        row.is_fresh = row.predicts or self._tally.is_stale(row)
        if row.is_fresh:
            row.context = row.out
        if row.likelihood.has_classes:
            row.is_voting, row.experts = True, self._experts[place]
        else:
            row.is_voting = row.is_fresh
            row.experts = as_matrix(row.context[self._experts_start :], 1)
        return row
