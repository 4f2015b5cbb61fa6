"""A model's working parts, and the one way in which samples go through them.

cells -> vocabulary and design matrix -> history -> learner, with each key's model in a slot
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamreg.compiled import Flags, Floats, Ints
from streamreg.features import history
from streamreg.features.bases import Terms
from streamreg.features.design_matrix import Blocks, encode
from streamreg.features.history import LOSS
from streamreg.features.schema import Schema
from streamreg.features.values import UNKEYED, Heads, Values
from streamreg.features.vocabulary import Vocabulary
from streamreg.learners.base import LEARN, PREDICT, Events, Learner, Sparse
from streamreg.pipeline.model_store import ModelStore
from streamreg.pipeline.samples import Samples
from streamreg.targets import Target

_SPAN_CELLS = 1 << 17  # of Φ, so that it is still in the processor's cache when it is read
_LEAST_SPAN = 16


class Bound(NamedTuple):
    """A span as the kernels take it."""

    events: Events
    encode: partial[int]
    keys: Ints
    times: Floats  # local
    recalled: tuple[Ints, Floats, Floats]  # versions, the simple rules, and lags


class Engine:
    def __init__(
        self, schema: Schema, target: Target, vocabulary: Vocabulary, store: ModelStore
    ) -> None:
        self.settings, self.target, self.vocabulary, self.store = (
            schema.settings,
            target,
            vocabulary,
            store,
        )
        self.clock, self.lags = schema.clock, history.blank_lags(len(schema.settings.target))
        self.revision = 0  # how often the job has been rebuilt
        self.on_step: Callable[[Heads, Events], None] | None = None
        self._terms = (
            Terms.of(schema.terms, vocabulary.terms, vocabulary.fields) if schema.terms else None
        )

    @property
    def learner(self) -> Learner:
        return self.store.learner

    def run(self, samples: Samples) -> None:
        """A feature exists from the sample that earns it, so spans end wherever the model grows."""
        start, rows = 0, samples.size
        widest = int((samples.heads["last"] - samples.heads["first"]).max(initial=0))
        while start < samples.size:
            most = max(_SPAN_CELLS // max(self.learner.width + widest * self.learner.hashed, 1), 1)
            if self.settings.key:
                # The models outweigh Φ, and a longer span fetches each less often.
                most = min(4 * most, self.store.capacity)
            taken = self._run_span(samples.span(start, start + min(rows, most)), widest)
            start, rows = start + taken, max(2 * taken, _LEAST_SPAN)

    def bind(self, span: Samples, slots: Ints, widest: int) -> Bound:
        learner, size, timed = self.learner, span.size, bool(self.settings.time)
        hashes = np.empty((size, widest * learner.hashed), np.int64)
        blocks = Blocks(np.empty((size, learner.width)), np.empty((size, 2)), hashes)
        keys = span.heads["key"].copy()
        times = self.clock.local(span.heads["time"].copy()) if timed else np.full(size, np.nan)
        lags = np.full((size, 2 * learner.targets * learner.hashed), np.nan)
        sparse = Sparse(hashes, keys, times, lags) if learner.hashed else None
        targets = self.target.encode(span.labels, span.heads["label_code"])
        events = Events(
            blocks.phi, targets, slots, span.flags, span.origins, span.out, blocks.unseen, sparse
        )
        cells = span.heads, span.flags, slots, span.values.codes, span.values.numbers
        state = self.vocabulary.tables, self.store.totals, self._terms
        encode_rows = partial(
            encode, *cells, *state, blocks, self.settings.intercept, learner.hashed
        )
        return Bound(events, encode_rows, keys, times, (span.versions, span.baseline, lags))

    def recalling(self, bound: Bound) -> partial[int]:
        """The call that advances the keys' history, from a given event on."""
        rest = not self.target.has_classes, self.store.tallies, self.lags, bound.recalled
        return partial(
            history.advance, bound.events._replace(sparse=None), bound.keys, bound.times, *rest
        )

    def grow(self, head: Any, values: Values) -> None:
        """Add the features that this record has earned."""
        cells = slice(head["first"], head["last"])
        self.vocabulary.grow(Values(values.codes[cells], values.numbers[cells], values.spellings))
        self.widen()

    def widen(self) -> None:
        """Make the learner as wide as the vocabulary and the classes."""
        classes = len(self.target.classes) * self.target.has_classes
        learner = type(self.learner)(self.settings, self.vocabulary.features, classes)
        self.store.widen(learner, len(self.vocabulary.fields))

    def _run_span(self, span: Samples, widest: int) -> int:
        """Up to and with the first sample that earns features. Returns how many that is."""
        if self.settings.key:
            slots = self.store.slots(span.heads["key"].copy())
        else:
            slots = np.full(span.size, self.store.slot(UNKEYED))
        bound = self.bind(span, slots, widest)
        if (row := bound.encode()) == span.size:
            self._step(span, bound)
            return row
        # That sample is predicted by the model as it is, like a record that has no label.
        flags = span.flags[: row + 1].copy()
        flags[row] &= PREDICT
        if size := row + bool(flags[row]):
            first = bound._replace(events=_first(bound.events, flags[:size]))
            self._step(span.span(0, size)._replace(flags=flags[:size]), first)
        self.grow(span.heads[row], span.values)
        self._run_span(span.span(row, row + 1)._replace(flags=np.full(1, LEARN, np.uint8)), widest)
        return row + 1

    def _step(self, span: Samples, bound: Bound) -> None:
        store, events, done = self.store, bound.events, 0
        while done < span.size:
            done = self.recalling(bound)(done)
            self.lags = self.lags.with_room()
        self.learner.step(store.models, store.shared, events)
        if self.on_step:
            self.on_step(span.heads, events)
        learned = span.where(LEARN)
        slots = events.slots[learned]
        if not self.settings.key:
            store.learned(slots[:1], lambda _: ["null"])
        elif len(slots):
            store.learned(
                slots, partial(_literals, span.heads["key_spelling"][learned], span.values)
            )
            issued = self.learner.split(span.out[span.origins[learned]])
            losses = self.target.score(issued, events.targets[learned])[
                self.target.measures.index(self.target.loss)
            ].mean(axis=1)
            np.add.at(store.tallies[:, LOSS], slots, losses)


def _first(events: Events, flags: Flags) -> Events:
    """As many events as there are flags, with those."""
    arrays: list[Any] = [array[: len(flags)] for array in events[:-1]]
    sparse = events.sparse and Sparse._make(array[: len(flags)] for array in events.sparse)
    return Events(*arrays)._replace(flags=flags, sparse=sparse)


def _literals(spellings: Ints, values: Values, rows: Ints) -> list[str]:
    found = values.spellings.find(spellings[rows])
    return [found[spelling] for spelling in spellings[rows].tolist()]
