"""A model's working parts, and the one way in which samples go through them.

cells -> vocabulary and design matrix -> learner, with each key's model in a slot
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from streamreg.compiled import Flags, Floats, Ints, lean_kernel
from streamreg.features.bases import Terms
from streamreg.features.design_matrix import Blocks, encode
from streamreg.features.schema import Schema
from streamreg.features.values import UNKEYED, Heads, Values
from streamreg.features.vocabulary import Vocabulary
from streamreg.learners.base import LEARN, PREDICT, Events, Learner, Sparse
from streamreg.pipeline.model_store import LOSS, SUMS, VERSION, ModelStore
from streamreg.pipeline.samples import Samples
from streamreg.targets import Target

_SPAN_CELLS = 1 << 17  # of Φ, so that it is still in the processor's cache when it is read
_LEAST_SPAN = 16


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

    def events(self, span: Samples, slots: Ints, widest: int) -> tuple[Events, partial[Any]]:
        """The span as the learner takes it, and the call that encodes its rows."""
        learner, size = self.learner, span.size
        hashes = np.empty((size, widest * learner.hashed), np.int64)
        blocks = Blocks(np.empty((size, learner.width)), np.empty((size, 2)), hashes)
        sparse = Sparse(hashes, span.heads["key"]) if learner.hashed else None
        targets = self.target.encode(span.labels)
        events = Events(
            blocks.phi, targets, slots, span.flags, span.origins, span.out, blocks.unseen, sparse
        )
        cells = span.heads, span.flags, slots, span.values.codes, span.values.numbers
        state = self.vocabulary.tables, self.store.totals, self._terms
        return events, partial(
            encode, *cells, *state, blocks, self.settings.intercept, learner.hashed
        )

    def grow(self, head: Any, values: Values) -> None:
        """Add the features that this record has earned."""
        cells = slice(head["first"], head["last"])
        self.vocabulary.grow(Values(values.codes[cells], values.numbers[cells], values.spellings))
        learner = type(self.learner)(self.settings, self.vocabulary.features)
        self.store.widen(learner, len(self.vocabulary.fields))

    def _run_span(self, span: Samples, widest: int) -> int:
        """Up to and with the first sample that earns features. Returns how many that is."""
        if self.settings.key:
            slots = self.store.slots(span.heads["key"].copy())
        else:
            slots = np.full(span.size, self.store.slot(UNKEYED))
        events, encode_rows = self.events(span, slots, widest)
        if (row := encode_rows()) == span.size:
            self._step(span, events)
            return row
        # That sample is predicted by the model as it is, like a record that has no label.
        flags = span.flags[: row + 1].copy()
        flags[row] &= PREDICT
        if size := row + bool(flags[row]):
            self._step(
                span.span(0, size)._replace(flags=flags[:size]), _first(events, flags[:size])
            )
        self.grow(span.heads[row], span.values)
        self._run_span(span.span(row, row + 1)._replace(flags=np.full(1, LEARN, np.uint8)), widest)
        return row + 1

    def _step(self, span: Samples, events: Events) -> None:
        store = self.store
        self.learner.step(store.models, store.shared, events)
        if self.on_step:
            self.on_step(span.heads, events)
        predictions = span.baseline, span.versions
        _count(
            events.flags,
            events.slots,
            events.targets,
            self.target.prior,
            store.tallies,
            *predictions,
        )
        learned = span.where(LEARN)
        slots = events.slots[learned]
        if not self.settings.key:
            store.learned(slots[:1], lambda _: ["null"])
        elif len(slots):
            store.learned(
                slots, partial(_literals, span.heads["key_spelling"][learned], span.values)
            )
            issued = span.out[span.origins[learned], : self.learner.targets]
            losses = self.target.score(issued, events.targets[learned])[0].mean(axis=1)
            np.add.at(store.tallies[:, LOSS], slots, losses)


def _first(events: Events, flags: Flags) -> Events:
    """As many events as there are flags, with those."""
    arrays: list[Any] = [array[: len(flags)] for array in events[:-1]]
    sparse = events.sparse and Sparse(*(array[: len(flags)] for array in events.sparse))
    return Events(*arrays)._replace(flags=flags, sparse=sparse)


def _literals(spellings: Ints, values: Values, rows: Ints) -> list[str]:
    found = values.spellings.find(spellings[rows])
    return [found[spelling] for spelling in spellings[rows].tolist()]


@lean_kernel
def _count(
    flags: Flags,
    slots: Ints,
    targets: Floats,
    prior: tuple[float, float],
    tallies: Floats,
    baseline: Floats,
    versions: Ints,
) -> None:
    """Each prediction's version, and the baseline's prediction: the mean of the key's labels."""
    for i in range(len(flags)):
        tally = tallies[slots[i]]
        if flags[i] & PREDICT:
            versions[i] = tally[VERSION]
            for k in range(targets.shape[1]):
                baseline[i, k] = (tally[SUMS + k] + prior[0]) / max(tally[VERSION] + prior[1], 1.0)
        if flags[i] & LEARN:
            tally[VERSION] += 1
            for k in range(targets.shape[1]):
                tally[SUMS + k] += targets[i, k]
