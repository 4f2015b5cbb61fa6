"""The one route through a model, for a batch and for a single record.

block -> encoder -> history -> learner, with each key's model in a slot
"""

from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from streamreg.compiled import Flags, Ints, direct
from streamreg.features import candidates
from streamreg.features.block import UNKEYED, Block
from streamreg.features.encoder import Encoder
from streamreg.features.history import LOSS, History
from streamreg.learners.base import AGAIN, LEARN, PLAN, PREDICT, Events, Sparse
from streamreg.learners.exact.copies import as_copies
from streamreg.model.samples import Samples

if TYPE_CHECKING:
    from streamreg.model.model import Model

_SPAN_CELLS = 1 << 19  # of Φ, so that it is still in the processor's cache when it is read
_LEAST_SPAN = 16


def run(model: "Model", samples: Samples) -> None:
    """A feature exists from the sample that earns it, so spans end wherever the model grows."""
    start, rows = 0, samples.size
    tokens = _own(model, samples.block).most_tokens * model.learner.hashed
    while start < samples.size:
        most = max(_SPAN_CELLS // max(model.learner.width + tokens, 1), 1)
        if model.settings.key:
            most = min(most, model.keys.capacity)
        taken = _run_until_growth(model, samples.span(start, start + min(rows, most)), tokens)
        start, rows = start + taken, max(2 * taken, _LEAST_SPAN)


def _run_until_growth(model: "Model", samples: Samples, tokens: int) -> int:
    """Up to and with the first sample that earns features. Returns how many that is."""
    if model.settings.key:
        slots = model.keys.slots(samples.block.heads["key"].copy())
    else:
        slots = np.full(samples.size, model.keys.slot(UNKEYED))
    span = Span(model, samples, slots, tokens)
    if (row := span.encode()) == samples.size:
        span.step()
        return row
    # That sample is predicted by the model as it is, like a record that has no label.
    flags = samples.flags[: row + 1].copy()
    flags[row] &= PREDICT
    if size := row + bool(flags[row]):
        span.cut(flags[:size])
        span.step()
    grower = samples.span(row, row + 1)
    grower = grower._replace(flags=grower.flags & np.uint8(LEARN | AGAIN | PLAN))
    model.vocabulary.grow(_own(model, grower.block))
    model.widen()
    _run_until_growth(model, grower, tokens)
    return row + 1


def _own(model: "Model", block: Block) -> Block:
    """The cells that are the records' own."""
    return candidates.without_candidates(block) if model.settings.decides else block


class Span:
    """Samples, bound to a model's kernels until it grows or its keys move.

    One that is `reused` is refilled and run again and again, and takes longer to bind.
    """

    def __init__(
        self, model: "Model", samples: Samples, slots: Ints, tokens: int, reused: bool = False
    ) -> None:
        learner, block, size, settings = model.learner, samples.block, samples.size, model.settings
        self._model, self.samples, self.learns = model, samples, samples.flags.max() >= LEARN
        self._first_slot = int(slots[0])
        self._bind: Callable[[partial[Any]], Any] = direct if reused else lambda call: call
        self.encoder = encoder = Encoder(
            learner.width,
            tallies=model.vocabulary.tallies,
            block=block if reused else _own(model, block),
            flags=samples.flags,
            slots=slots,
            totals=model.keys.totals,
            intercept=settings.intercept,
            hashed=learner.hashed,
            phi=np.empty((size, learner.width)),
            unseen=np.empty((size, 2)),
            tokens=np.empty((size, tokens), np.int64),
        )
        times = np.full(size, np.nan)
        if settings.time:
            times = model.schema.clock.local(block.heads["time"], block.heads["utc_offset"])
        self.history = history = History(
            tallies=model.keys.tallies,
            lags=model.lags,
            averages=not model.target.has_classes,
            flags=samples.flags,
            slots=slots,
            origins=samples.origins,
            keys=block.heads["key"].copy(),
            times=times,
            targets=model.target.encode(block.labels, block.heads),
            heads=block.heads,
            versions=samples.versions,
            rules=samples.baseline,
            issued_lags=np.full((size, 2 * learner.targets * learner.hashed), np.nan),
        )
        moments = block.heads["time"].copy()
        sparse = Sparse(encoder.tokens, history.keys, times, moments, history.issued_lags)
        self.events = Events(
            *(encoder.phi, history.targets, slots, samples.flags, samples.origins, samples.out),
            encoder.unseen,
            block.heads["weight"].copy(),
            sparse if learner.hashed else None,
            candidates.offers_in(block, encoder.block) if settings.decides else None,
        )
        self.encode = self._bind(partial(Encoder.encode, encoder, model.terms))
        self._advance_tallies = self._bind(partial(History.advance_tallies, history))
        self._advance_lags = settings.time and self._bind(partial(History.advance_lags, history))

    def cut(self, flags: Flags) -> None:
        """Keep as many of the samples as there are flags, with those."""
        self.samples = self.samples.span(0, len(flags))._replace(flags=flags)
        self.history.flags, self.learns = flags, flags.max() >= LEARN
        self.events = self.events.take(slice(len(flags)))._replace(flags=flags)

    def recall(self) -> None:
        self._advance_tallies()
        while self._advance_lags and self._advance_lags():
            self.history.lags.make_room()

    def step(self) -> None:
        """Once the samples are encoded."""
        self.recall()
        if self.learns and self._model.settings.weight:
            self._learn_weighted()
        else:
            self._learner()
        if self.learns:
            model = self._model
            if model.settings.key:
                self._credit_keys()
            else:
                model.keys.learned_alone(self._first_slot)
            if model.on_learning:
                model.on_learning(self)

    @cached_property
    def _learner(self) -> Callable[[], None]:
        keys = self._model.keys
        return self._bind(keys.learner.prepare(keys.models, keys.shared, self.events))

    def _learn_weighted(self) -> None:
        keys, events = self._model.keys, self.events
        if not keys.learner.counts_weights:
            self._model.usual_weight.divide(events.weights, events.flags)
        copies, firsts = as_copies(events) if keys.learner.needs_copies else (events, None)
        keys.learner.step(keys.models, keys.shared, copies)
        if copies is not events:
            events.out[:] = copies.out[firsts]

    def _credit_keys(self) -> None:
        keys, target, samples = self._model.keys, self._model.target, self.samples
        changed, learned = samples.where(LEARN | PLAN), samples.where(LEARN)

        def literals(rows: Ints) -> list[str]:
            spellings = samples.block.heads["key_spelling"][changed][rows]
            found = samples.block.spellings.find(spellings)
            return [found[spelling] for spelling in spellings.tolist()]

        keys.learned(self.events.slots[changed], literals)
        issued = keys.learner.split(samples.out[samples.origins[learned]])
        scores = target.score(issued, self.events.targets[learned])
        losses = scores[target.measures.index(target.loss)].mean(1)
        np.add.at(keys.tallies[:, LOSS], self.events.slots[learned], losses)
