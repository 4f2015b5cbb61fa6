"""The whole pipeline, as one pure object.

What a Task puts out, and the state that it reaches, depend on the records and their order alone:
never on how they were batched, nor on whether it was saved and restored in between. After
`process` raises, the Task is spent.
"""

from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple

import msgspec
import numpy as np

from streamreg import learners, limits
from streamreg.compiled import Ints
from streamreg.data.batch import TOMBSTONE, Batch
from streamreg.data.column import TEXT
from streamreg.errors import InputError, SettingsError, StateError
from streamreg.learners.base import PREDICT
from streamreg.pipeline import advice, model, outcome, routing
from streamreg.pipeline.glimpse import Glimpse
from streamreg.pipeline.keys import part_name
from streamreg.pipeline.model import Model
from streamreg.pipeline.outcome import Outcome, Rejection
from streamreg.pipeline.records import UNUSABLE, Records, names_in, yes_or_no
from streamreg.pipeline.samples import Samples
from streamreg.pipeline.scores import Scores
from streamreg.pipeline.weights import weights_message
from streamreg.settings import Settings
from streamreg.state import serialization

PART = "task"
_SETTLED = 1000  # numeric labels, after which a yes/no is a bad record rather than a wrong model


class Publication(NamedTuple):
    keys: list[int]
    weights: list[dict[str, Any]]


class Task:
    def __init__(
        self,
        settings: Settings | None,
        store: serialization.Store,
        max_keys: int = limits.LIVE_KEYS,
    ) -> None:
        """Go on from the state in `store`, if any. The store also keeps the cold keys."""
        self.store, self._max_keys = store, max_keys
        if model.PART in store:
            if PART not in store:
                raise StateError("the state is damaged: a part is missing")
            self._start(Model.saved_in(store, max_keys), *serialization.unpack(store[PART]))
            if settings:
                settings.require_same(self.settings)
        elif settings:
            self._start(Model(settings, store, max_keys), {}, {})
        else:
            raise SettingsError("--target must name the field to predict")

    def _start(self, started: Model, header: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        self.model, self.settings, learner = started, started.settings, started.bank.learner
        nothing = dict.fromkeys(("records", "predicted", "rejected", "tombstones"), 0)
        self.counts: dict[str, int] = header.get("counts", nothing)
        self.scores = Scores(learner, arrays)
        self.advice = advice.Advice(header.get("unseen", advice.named_fields(started.layout)))
        self.glimpse = Glimpse()
        started.keys.unpublished = dict.fromkeys(np.ravel(arrays.get("unpublished", [])).tolist())
        self.waiting: routing.Waiting | None = None
        if self.settings.id or self.settings.delay:
            saved = self.store.get(routing.PART)
            self.waiting = routing.Waiting(self.settings, learner.out_width, saved)

    def process(self, batch: Batch) -> Outcome:
        if self.settings.model is None:
            self._choose_model(batch)
        self.advice.observe(batch)
        result, start, window = Outcome(), 0, batch.size
        while start < batch.size:
            taken = self._take(batch[start : start + window], result)
            # Whatever follows a new field is read again, so look only a little way ahead.
            start, window = start + taken, max(2 * taken, 16)
        result.notices = self.notices(patient=self.counts["records"] < advice.PATIENCE)
        return result

    def _choose_model(self, batch: Batch) -> None:
        """By the target of the first record that is fit to say."""
        target = batch.column(self.settings.target[0])
        answers = ~np.isnan(yes_or_no(target))
        fit = answers | (target.marks != TEXT)
        fit[list(batch.faults)] = False
        if batch.roles is not None:
            fit &= batch.roles != TOMBSTONE
        if fit.any():
            name = learners.DEFAULT_BINARY if answers[fit.argmax()] else learners.DEFAULT
            settings = msgspec.structs.replace(self.settings, model=name)
            for stale in (model.PART, routing.PART):
                self.store.pop(stale, None)
            header = {"counts": self.counts, "unseen": self.advice.unseen}
            self._start(Model(settings, self.store, self._max_keys), header, {})

    def _take(self, batch: Batch, result: Outcome) -> int:
        """Process records up to the first that brings new fields, and add those."""
        learner, before = self.model.bank.learner, self.counts["records"]
        records = Records(batch, self.model.layout, learner.binary)
        if self.waiting:
            samples, rejected = self.waiting.route(records)
        else:
            samples, rejected = routing.at_once(records, learner.out_width)
        taken = len(rejected)
        self._check_kinds(records, samples, rejected)
        if len(samples.flags):
            versions = self._run(samples, records)
            if self.waiting:
                self.waiting.keep_predictions(samples)
            result.pieces.append(outcome.predictions(records, samples, versions, learner, before))
            self.counts["predicted"] += result.pieces[-1].height
        faults = np.flatnonzero(rejected & ~records.tombstones[:taken]).tolist()
        reasons = {row: records.reason(row) for row in faults}
        self.counts["tombstones"] += int(np.count_nonzero(rejected)) - len(faults)
        if taken < batch.size:
            try:
                self.model.add_fields(self.model.layout.arrivals(batch[taken : taken + 1]))
            except InputError as error:
                reasons[taken] = str(error)
                taken += 1
        result.rejections += [Rejection.of(batch, *fault, before) for fault in reasons.items()]
        self.counts["rejected"] += len(reasons)
        self.counts["records"] += taken
        return taken

    def _run(self, samples: Samples, spelling: model.Spelling) -> Ints:
        versions = []
        for span, slots in self.model.run(samples, spelling):
            versions.append(self.scores.add(span, slots, self.model.bank.tallies))
            self.glimpse.add(span, self.model, self.scores.learned)
        return np.concatenate(versions)

    def _check_kinds(self, records: Records, samples: Samples, rejected: np.ndarray) -> None:
        """Stop rather than reject a whole stream because its first record misled."""
        if len(answers := np.flatnonzero(records.answers[: len(rejected)])):
            learned = np.count_nonzero((samples.flags != PREDICT) & (samples.rows < answers[0]))
            if self.scores.learned + learned < _SETTLED:
                raise InputError(
                    f"the target is yes/no, but {self.settings.model} predicts numbers:"
                    f" pass --model {learners.DEFAULT_BINARY} (to a worker, with a new --name)"
                )
        counted = np.zeros(records.batch.size, bool)
        counted[: len(rejected)] = rejected & (records.status[: len(rejected)] & UNUSABLE == 0)
        counted[samples.rows[samples.flags & PREDICT != 0]] = True
        for name, field in self.model.layout.fields.items():
            if column := records.batch.columns.get(name):
                field.tally(column, counted)

    def release_delayed(self) -> None:
        """Deliver the labels that `--delay` still holds, as the end of the input would."""
        if self.waiting and self.settings.delay and self.waiting.size:
            empty = Records(Batch(0, {}, bytes), self.model.layout, binary=False)
            self._run(self.waiting.release(), empty)

    def require_target_seen(self) -> None:
        """At the end of a stream, raise for a mistake in the options that only then is certain."""
        if self.counts["records"] > self.counts["tombstones"]:
            self.advice.require_seen()
        for field in self.model.layout.fields.values():
            if field.disagreeing > max(field.agreeing, 2):
                raise field.wrong_kind()

    def notices(self, patient: bool = False) -> list[str]:
        return self.advice.news(self.model.layout, self.waiting, patient)

    def publish(self, limit: int | None) -> Publication:
        """Weights of the models that changed, those that have waited longest first."""
        keys = list(islice(self.model.keys.unpublished, limit))
        self.mark_published(keys)
        return Publication(keys, [weights_message(self.model, key) for key in keys])

    def mark_published(self, keys: Iterable[int]) -> None:
        for key in keys:
            self.model.keys.published(key)

    def republish(self) -> None:
        """Queue every saved model, for readers who have seen none of them."""
        self.model.keys.unpublished |= dict.fromkeys(sorted(self.model.keys.saved()))

    def model_parts(self, keys: Iterable[int]) -> dict[str, bytes]:
        """What it takes to predict for these keys elsewhere."""
        own = {part_name(key): self.model.keys.pack(key) for key in keys}
        return {model.PART: self.model.pack()} | own

    @property
    def unsaved_key_bytes(self) -> int:
        return self.model.keys.unsaved_bytes

    @property
    def unsaved_bytes(self) -> int:
        shared = (*self.model.bank.shared.values(), self.model.layout.vocabulary.fields)
        names = 100 * len(self.model.layout.features) + 8 * len(self.model.keys.unpublished)
        waiting = self.waiting.saved_bytes if self.waiting else 0
        return sum(array.nbytes for array in shared) + names + waiting + self.unsaved_key_bytes

    def checkpoint(self) -> list[str]:
        """Bring the store up to date, and name every part that changed since the last call."""
        header = {"counts": self.counts, "unseen": self.advice.unseen}
        unpublished = np.array(list(self.model.keys.unpublished), np.int64)
        changed = {
            PART: serialization.pack(header, self.scores.saved() | {"unpublished": unpublished}),
            model.PART: self.model.pack(),
        }
        if self.waiting:
            changed[routing.PART] = self.waiting.pack()
        self.store.update(changed)
        return [*changed, *self.model.keys.save()]

    def summary(self) -> dict[str, Any]:
        counts = self.counts | {"learned": self.scores.learned}
        if self.waiting:
            joins = self.waiting.counts()
            labels = counts["records"] - sum(counts[n] for n in ("predicted", "rejected"))
            counts |= {"labels": labels - counts["tombstones"]} | joins
        kinds = {name: field.kind for name, field in self.model.layout.fields.items()}
        about = {"model": self.settings.model, "target": ",".join(self.settings.target)}
        return about | counts | self.scores.summary() | {"fields": kinds}

    def progress(self) -> dict[str, Any]:
        """The summary, with what plots need: the latest samples since the last call."""
        plots: dict[str, Any] = {"samples": self.glimpse.take(self.model)}
        if self.scores.binary:
            plots["reliability"] = self.scores.reliability.tolist()
        return self.summary() | plots

    def key_hashes(self, batch: Batch) -> Ints:
        return names_in(batch, self.settings.key)[0]

    def id_hashes(self, batch: Batch) -> Ints:
        return names_in(batch, self.settings.id)[0]
