"""The only door to a model: predict, learn, weights, draw. Predicting never writes.

Batches go through `run`, and single records through `predict` and `learn`. Both read by one schema
and end in the same kernels, so they give the same bits.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from streamreg import learners, limits, targets
from streamreg.compiled import Floats, Ints
from streamreg.data.batch import Batch, Record
from streamreg.errors import InputError
from streamreg.features import vocabulary
from streamreg.features.schema import Records, Schema
from streamreg.features.values import UNKEYED, Heads, Values
from streamreg.features.vocabulary import TRIAL, Vocabulary
from streamreg.learners.base import LEARN, PREDICT, Events, Learner, Weights
from streamreg.pipeline import explanation, migrate, opening, saving, weights
from streamreg.pipeline.engine import Engine
from streamreg.pipeline.join import Reissue, at_once
from streamreg.pipeline.labelling import Labelling, declared_type, require_fitting_default
from streamreg.pipeline.model_store import ModelStore, part_name
from streamreg.pipeline.opening import Opening
from streamreg.pipeline.predictor import Predictor
from streamreg.pipeline.samples import Samples
from streamreg.pipeline.saving import PART
from streamreg.settings import Settings
from streamreg.state import deltas, serialization
from streamreg.state.deltas import DeltaWriter
from streamreg.state.serialization import Store
from streamreg.targets import Outputs, Target
from streamreg.targets.labels import NONE, NUMBER, coded, kind_of


class Model:
    def __init__(
        self,
        settings: Settings,
        store: Store,
        max_keys: int = limits.LIVE_KEYS,
        generation: int = 0,
    ) -> None:
        """A store that holds a model is taken to match the settings. It also keeps cold keys."""
        self.settings, self.schema, self._store = settings, Schema(settings), store
        self._max_keys, self._opening = (
            max_keys,
            Opening(len(settings.target), store.get(opening.PART)),
        )
        header, arrays = saving.unpack(store)
        self._labelling = Labelling(settings, self._opening.label_counts, header.get("classes", []))
        kind = targets.BY_NAME.get(
            header.get("type", ""), self._labelling.declared or targets.Undecided
        )
        target, known, learner = self._parts_for(
            kind, (header["vocabulary"], arrays) if header else None
        )
        models = ModelStore(
            learner, len(known.fields), store, max_keys, header.get("generation", generation)
        )
        self._engine = Engine(self.schema, target, known, models)
        saving.restore(self._engine, arrays)
        self.revision = header.get("revision", 0)
        self._saved, self._published = DeltaWriter(), DeltaWriter()
        self._predictor: Predictor | None = None
        self._keeps_samples = self._is_young
        self.notices: list[str] = []  # for the user; whoever tells them takes them out

    @classmethod
    def open(cls, store: Store, max_keys: int = limits.LIVE_KEYS) -> "Model":
        migrate.upgrade(store)
        settings = msgspec.convert(serialization.unpack(store[PART])[0]["settings"], Settings)
        return cls(settings, store, max_keys)

    @staticmethod
    def require_usable(settings: Settings) -> None:
        kind = declared_type(settings) or targets.Number
        require_fitting_default(settings)
        learners.require_suited(settings, kind.family)
        learner = learners.chosen(settings, kind.family)
        learner(settings, Vocabulary(Schema(settings), learner).features)

    @property
    def target(self) -> Target:
        return self._engine.target

    @property
    def name(self) -> str:
        return self.settings.model or learners.DEFAULT

    @property
    def revision(self) -> int:
        return self._engine.revision

    @revision.setter
    def revision(self, revision: int) -> None:
        self._engine.revision = revision

    @property
    def may_change(self) -> bool:
        """Whether the type of target may."""
        return self._labelling.may_change(self.target)

    @property
    def out_width(self) -> int:
        return self._engine.learner.out_width

    @property
    def merges(self) -> bool:
        return self._engine.learner.merges

    @property
    def refines(self) -> bool:
        return self._engine.learner.refines

    def fields(self) -> dict[str, str]:
        """The kind of each field that has features."""
        return self._engine.vocabulary.kinds()

    def first_numbers(self, count: int) -> list[str]:
        """The first fields that have held numbers."""
        known = self._engine.vocabulary
        return [
            known.fields[f]
            for f in np.flatnonzero(known.tables.fields[:, vocabulary.NUMBERS])[:count]
        ]

    def warnings(self) -> Iterable[tuple[object, str]]:
        """What a user should hear about how the stream suits the model, each with its subject."""
        yield from self._engine.vocabulary.warnings()
        if complaint := self.complaint():
            yield "learner", complaint

    def complaint(self) -> str | None:
        return self._engine.learner.complaint(self._engine.store.shared)

    # Batches

    def check_labels(self, records: Records, start: int) -> tuple[int, type[Target] | None]:
        """Where the run of records from `start` ends, and any type for `change_type` after it."""
        found = self._labelling.check(self.target, records, start)
        self._make_room_for_classes()
        return found

    def label_code(self, kind: int, name: str) -> int:
        """For a caller that reads labels itself: the code of one that is or may become a class."""
        number = self._labelling.number_of(name)
        self._make_room_for_classes()
        return int(coded(np.array(kind), np.array(number)))

    def run(self, samples: Samples, deciding: bool = False) -> None:
        """Predict and learn in order, filling in each prediction."""
        if (due := TRIAL - self._samples_learned) > 0:
            learned = np.flatnonzero(samples.flags & LEARN)
            if len(learned) >= due:
                self._run(samples.span(0, cut := int(learned[due - 1]) + 1), keep=True)
                if self._opening.drop_stray_fields():
                    self._learn_again(type(self.target))
                samples = samples.span(cut, samples.size)
        self._run(samples, keep=deciding or self._is_young)
        self._keeps_samples = self._is_young
        if self._predictor and self._predictor.is_stale:
            self._predictor = None

    def change_type(self, kind: type[Target]) -> Reissue:
        """Go on under another type of target, from the samples that fit it."""
        if kind.family == self.target.family:
            self._engine.target = kind(self.settings, self._labelling.classes)
            return lambda out, baseline: (out, baseline)
        dropped = self._opening.keep_only(kind)
        if dropped:
            self.notices.append(
                f"the labels are now taken for {kind.expected}, and {dropped:,} earlier ones that"
                " are not have been unlearned: --target-type says what they are"
            )
        self._opening.drop_stray_fields()
        return self._learn_again(kind)

    def read_by(self, **options: Any) -> None:
        """Change options that bear only on how later records are read."""
        self.settings = msgspec.structs.replace(self.settings, **options)
        self.schema, self._predictor = Schema(self.settings), None
        self._engine.settings, self._engine.clock = self.settings, self.schema.clock

    def replaced(self, settings: Settings) -> "Model":
        """A blank model with other settings, in the same store."""
        self._store.pop(PART, None)
        self._store.pop(opening.PART, None)
        return Model(settings, self._store, self._max_keys, self._engine.store.generation + 1)

    def reissue(self) -> Reissue:
        """While the model is blank: earlier predictions count as its own, but for their answers."""
        blank = Samples.blank(Values.empty(), 1, count := len(self.settings.target), self.out_width)
        blank.heads["key"], blank.heads["time"], blank.flags[0] = UNKEYED, np.nan, PREDICT
        self._engine.run(blank)

        def reissue(out: Floats, baseline: Floats) -> tuple[Floats, Floats]:
            fresh = np.repeat(blank.out, len(out), axis=0)
            fresh[:, :count] = self.target.reissue(out[:, :count])
            return fresh, np.where(np.isnan(baseline), np.nan, self.target.reissue(baseline))

        return reissue

    def split(self, out: Floats) -> Outputs:
        """The learner's outputs, each as samples × targets."""
        return self._engine.learner.split(out)

    def outputs(self, out: Floats) -> Outputs:
        """The fields of these predictions, likewise."""
        return self.target.fields(self.split(out))

    def teach(self, samples: Samples, labels: Floats, codes: Ints) -> None:
        """Run samples that were read without labels. Those of code NONE are only predicted."""
        samples.labels[:], samples.heads["label_code"] = labels, codes
        samples.flags[codes != NONE] |= LEARN
        if self.may_change:
            self._labelling.count(self.target, kind_of(codes))
        self.run(samples)

    def read(self, batch: Batch) -> Samples:
        """The batch as samples, for a caller who would rather hear of a bad record than lose it."""
        records = self.schema.read(batch)
        self.check_labels(records, 0)
        samples, rejected = at_once(records, slice(0, batch.size), self.out_width)
        if rejected.any():
            raise RecordError(records.faults[row := int(rejected.argmax())], row)
        return samples

    # Single records

    def predict(self, record: Record) -> dict[str, Any]:
        """The fields of a prediction, with its `version`."""
        short = self._predictor or self._short_path()
        if short.run(record, PREDICT):
            out, version = short.out.tolist(), short.version
        else:
            self.run(samples := self._read([record]))
            out, version = samples.out[0].tolist(), int(samples.versions[0])
        stamp = weights.versioned(self._engine, version)
        if self.settings.target[1:] or self.target.has_classes:
            return stamp | self.target.prediction(self.split(np.array([out])))
        fields = self.target.fields(dict(zip(self._engine.learner.outputs, out, strict=False)))
        return stamp | {n: float(v) if v == v else None for n, v in fields.items()}

    def predict_first(self, record: Record) -> float:
        """Just the learner's first output, for a model of one target."""
        short = self._predictor or self._short_path()
        if short.run(record, PREDICT):
            return short.out[0]
        return self.predict(record)[self._engine.learner.outputs[0]]

    def learn(self, record: Record, labels: Sequence[float], code: int = NUMBER) -> None:
        """For a model without keys, whose type suits `labels`: as its learner takes them."""
        short = self._predictor or self._short_path()
        if self._keeps_samples or not short.run(record, PREDICT | LEARN, labels):
            self.teach(self._read([record]), np.array([labels]), np.array([code]))

    def explain(self, record: Record) -> dict[str, Any]:
        """Each field's contribution. With the base, they add up to the prediction or its score."""
        found = explanation.explain(self._engine, self._read([record]))
        by_target = {
            t: {n: float(v[k]) for n, v in found.items()}
            for k, t in enumerate(self.settings.target)
        }
        return by_target if self.settings.target[1:] else by_target[self.settings.target[0]]

    def key_of(self, record: Record) -> int:
        try:
            return self.schema.read_roles(record)[0]
        except InputError:  # the batch path names the fault, or finds that there is none
            return int(self._read([record]).heads["key"][0])

    def draw(self, records: Sequence[Record], random: np.random.Generator) -> Floats:
        """wᵀφ, records × targets, under one draw of w. The records have one key."""
        samples = self._read(records)
        engine, key = self._engine, int(samples.heads["key"][0])
        if not engine.learner.hashed:
            # In a copy, so that a new value has a weight to draw: a new arm must get its chance.
            engine = Model(self.settings, self.parts([key]))._engine
            for head in samples.heads:
                engine.grow(head, samples.values)
        slots = np.full(samples.size, engine.store.slot(key))
        bound = engine.bind(
            samples, slots, int((samples.heads["last"] - samples.heads["first"]).max())
        )
        bound.encode()
        engine.recalling(bound)(0)
        return weights.draw(engine, key, bound.events, random)

    # Weights

    def has(self, key: int) -> bool:
        return self._engine.store.has(key)

    def weights(self, key: int = UNKEYED) -> dict[str, Any]:
        return weights.message(self._engine, key)

    def posterior(self, key: int = UNKEYED) -> tuple[list[str], Weights]:
        return weights.named(self._engine, key)

    @staticmethod
    def merged_weights(partitions: Sequence[Mapping[str, bytes]]) -> dict[str, Any]:
        return weights.merged([Model.open(dict(parts))._engine for parts in partitions])

    def take_unpublished(self, limit: int | None) -> list[int]:
        """Keys whose models have changed, those that have waited longest first."""
        return self._engine.store.take_unpublished(limit)

    def mark_published(self, keys: Iterable[int]) -> None:
        self._engine.store.mark_published(keys)

    def mark_unpublished(self, keys: Iterable[int]) -> None:
        self._engine.store.unpublished |= dict.fromkeys(keys)

    def unpublished(self) -> list[int]:
        return list(self._engine.store.unpublished)

    def saved_keys(self) -> list[int]:
        return self._engine.store.saved()

    # Several passes

    def watch(self, on_learning: Callable[[int, Ints, Floats, Floats], None]) -> None:
        """Have each span's learned rows shown: the generation, their keys, features and targets."""

        def on_step(heads: Heads, events: Events) -> None:
            engine, learned = self._engine, events.flags >= LEARN
            rows = engine.learner.rows(events)[learned]
            on_learning(
                engine.store.generation, heads["key"][learned], rows, events.targets[learned]
            )

        self._engine.on_step = on_step

    def refine(self, key: int, rows: Floats, labels: Floats, passes: int) -> dict[str, float]:
        """Replace a key's model by several passes over all its rows, as `watch` showed them."""
        store = self._engine.store
        store.learned(np.array([slot := store.slot(key)]), lambda _: [])
        return store.learner.refine(store.models, store.shared, slot, rows, labels, passes)

    # State

    @property
    def unsaved_key_bytes(self) -> int:
        return self._engine.store.unsaved_bytes

    @property
    def unsaved_bytes(self) -> int:
        shared, store = saving.expected_bytes(self._engine, self._saved), self._engine.store
        return shared + 8 * len(store.unpublished) + self._opening.saved_bytes + store.unsaved_bytes

    def parts(self, keys: Iterable[int]) -> dict[str, bytes]:
        """What it takes to predict for these keys elsewhere."""
        return saving.pack(self._engine, to_learn=False) | self.key_parts(keys)

    def publication(self, keys: Iterable[int]) -> dict[str, bytes]:
        """The same, for a reader who has the earlier publications."""
        return saving.pack(self._engine, to_learn=False, writer=self._published) | self.key_parts(
            keys
        )

    def key_parts(self, keys: Iterable[int]) -> dict[str, bytes]:
        return {part_name(key): self._engine.store.pack(key) for key in keys}

    def whole(self) -> dict[str, bytes]:
        """All of a model without keys, for `open`."""
        own = self.key_parts([UNKEYED]) | {opening.PART: self._opening.pack()}
        return saving.pack(self._engine, to_learn=True) | own

    def checkpoint(self, incremental: bool = False) -> list[str]:
        """Bring the store up to date, and name every part that changed since the last call.

        Only if it is not `incremental` are the bytes the same whenever earlier checkpoints fell.
        """
        if not incremental:
            self._saved = DeltaWriter()
            deltas.discard(self._store)
        changed = saving.pack(
            self._engine, to_learn=True, writer=self._saved if incremental else None
        )
        self._store.update(changed := changed | {opening.PART: self._opening.pack()})
        return [*changed, *self._engine.store.save()]

    def _make_room_for_classes(self) -> None:
        if self.target.has_classes and len(self.target.classes) > self._engine.learner.classes:
            self._engine.widen()
            self._predictor = None

    @property
    def _samples_learned(self) -> int:
        return int(self._engine.vocabulary.tables.registers[vocabulary.SAMPLES])

    @property
    def _is_young(self) -> bool:
        return self.may_change or self._samples_learned < TRIAL

    def _run(self, samples: Samples, keep: bool) -> None:
        self._engine.run(samples)
        if keep:
            self._opening.add(samples)
        elif self._opening.is_open:
            self._opening.close()

    def _parts_for(
        self, kind: type[Target], saved: vocabulary.Saved | None = None
    ) -> tuple[Target, Vocabulary, Learner]:
        learner, classes = learners.chosen(self.settings, kind.family), self._labelling.classes
        known = Vocabulary(self.schema, learner, saved)
        return (
            kind(self.settings, classes),
            known,
            learner(self.settings, known.features, len(classes) * kind.has_classes),
        )

    def _learn_again(self, kind: type[Target]) -> Reissue:
        before, (target, known, learner) = self._engine, self._parts_for(kind)
        self._engine = Engine(
            self.schema, target, known, before.store.anew(learner, len(known.fields))
        )
        self._engine.on_step, self.revision, self._predictor = before.on_step, before.revision, None
        reissue = self.reissue()
        self._engine.run(self._opening.samples(PREDICT | LEARN, self.out_width))
        return reissue

    def _short_path(self) -> Predictor:
        self._predictor = Predictor(self.schema, self._engine)
        return self._predictor

    def _read(self, records: Sequence[Record]) -> Samples:
        """Any target that the records hold is left out."""
        pieces = []
        for batch in Batch(len(records), {}).flattening(records, self.schema.wants):
            columns = {n: c for n, c in batch.columns.items() if n not in self.settings.target}
            read = self.read(Batch(batch.size, columns, faults=batch.faults))
            pieces.append((read.heads, read.values))
        heads, values = Values.joined(pieces)
        labels = np.zeros((len(heads), len(self.settings.target)))
        return Samples.of(values, heads, PREDICT, labels, self.out_width)


class RecordError(InputError):
    """A record that a job would reject."""

    def __init__(self, reason: str, row: int = 0) -> None:
        super().__init__(reason)
        self.row = row
