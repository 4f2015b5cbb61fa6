"""The only door to a model: it predicts, learns, explains and gives weights.

Predicting never writes. A batch and a single record are read by one schema and take one route, so
they give the same bits.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from streamreg import learners, limits, migrate, targets
from streamreg.compiled import Bools, Floats
from streamreg.data.batch import Batch, Record
from streamreg.data.column import name_of
from streamreg.errors import InputError, StateError
from streamreg.features import candidates, history
from streamreg.features.activity import Activity
from streamreg.features.bases import Terms
from streamreg.features.block import UNKEYED, Block
from streamreg.features.candidates import Offer
from streamreg.features.extension import extended
from streamreg.features.intake import BAD_FEATURES, HAS_TARGET, UNUSABLE, Intake
from streamreg.features.sample_weights import UsualWeight
from streamreg.features.schema import Schema
from streamreg.features.vocabulary import Saved, Vocabulary
from streamreg.hashing import hash_name
from streamreg.learners.base import LEARN, PREDICT, Learner
from streamreg.model import decisions, explanation, labelling, saving, weights
from streamreg.model.decisions import Decisions
from streamreg.model.keys import Keys
from streamreg.model.samples import Samples
from streamreg.model.single import Single
from streamreg.model.span import Span
from streamreg.model.warm_up import WarmUp
from streamreg.settings import Settings
from streamreg.state import serialization
from streamreg.state.serialization import Store
from streamreg.targets import Target
from streamreg.targets.labels import kind_of


class Model:
    def __init__(
        self,
        settings: Settings,
        store: Store,
        max_keys: int = limits.LIVE_KEYS,
        generation: int = 0,
    ) -> None:
        """A store that holds a model is taken to match the settings. It also keeps cold keys."""
        header, arrays = saving.unpack(store)
        self.settings, self.schema = settings, Schema(settings)
        self.warm_up = WarmUp(self, store)
        self.revision: int = header.get("revision", 0)  # how often the job has been rebuilt
        self.on_learning: Callable[[Span], None] | None = None
        self._store, self._max_keys = store, max_keys
        self._single: Single | None = None
        self.activity = None
        if settings.entity:
            self.activity = Activity(self.schema, learners.chosen(settings).hashed)
        self.decisions = (
            Decisions(settings, header.get("actions", ())) if settings.decides else None
        )
        kind = targets.BY_NAME.get(header.get("type", "")) or self.warm_up.declared
        self.begin(
            (kind or targets.Undecided)(settings, header.get("classes", [])),
            header.get("generation", generation),
            (header["vocabulary"], arrays) if header else None,
        )
        saving.restore(self, header, arrays)

    @classmethod
    def open(cls, store: Store, max_keys: int = limits.LIVE_KEYS) -> "Model":
        migrate.upgrade(store)
        saved = serialization.unpack(store[saving.PART])[0]["settings"]
        return cls(msgspec.convert(saved, Settings), store, max_keys)

    @property
    def name(self) -> str:
        return self.settings.model or learners.DEFAULT

    @property
    def learner(self) -> Learner:
        return self.keys.learner

    def read(self, batch: Batch) -> Samples:
        """The batch as samples, for a caller who would rather hear of a bad record than lose it."""
        intake = self._checked(batch)
        flags = np.where(intake.status & HAS_TARGET, PREDICT | LEARN, PREDICT)
        return Samples.of(intake.block, flags, self.learner.out_width)

    def observe(
        self, samples: Samples, moves: Bools | bool, offers: Sequence[Offer | None] = ()
    ) -> Samples:
        """With the activity of their entities, which they may also move, and their candidates.

        `offers` are those of the records of their batch.
        """
        block, flags, origins = samples.block, samples.flags, samples.origins
        if self.activity:
            block = self.activity.extend(block, flags, moves, origins)
        if offers:
            added = candidates.as_block(offers)[samples.rows]
            block = extended(block, added, flags & PREDICT != 0, origins)
        return samples._replace(block=block)

    def run(self, samples: Samples) -> None:
        """Predict and learn in order, filling in each prediction."""
        if self.settings.weight:
            samples.flags[samples.block.heads["weight"] == 0] &= PREDICT
        self.warm_up.run(samples)

    def predict(self, record: Record) -> dict[str, Any]:
        """The fields of a prediction, with its `version`."""
        if self.decisions:
            return decisions.of_record(self, record)
        out, version = self._predict(record)
        stamp = weights.versioned(self, int(version))
        if self.settings.target[1:] or self.target.has_classes or self.settings.quantiles:
            found = stamp | self.target.prediction(self.learner.split(np.array([out])))
        else:
            fields = self.target.fields(dict(zip(self.learner.outputs, out, strict=False)))
            found = stamp | {n: float(v) if v == v else None for n, v in fields.items()}
        if self.target.is_dated:
            found |= self.target.dated(found["mean"], self._roles_of(record)[1])
        return found

    def answer(self, batch: Batch) -> tuple[Intake, Samples]:
        """Predict a batch, and change nothing. Any target that it holds is left out."""
        intake = self._as_question(batch)
        if self.decisions:
            intake.block.heads["record"] = decisions.seeds(batch.size)
        samples = Samples.of(intake.block, PREDICT, self.learner.out_width)
        self.run(samples := self.observe(samples, False, intake.offers))
        return intake, samples

    def predict_point(self, record: Record) -> float:
        """Just the mean, or the probability, of a model of one target."""
        return self.target.point(self._predict(record)[0][0])

    def learn(self, record: Record, labels: Sequence[float], code: int) -> None:
        """For a model without keys. `labels` are as its learner takes them."""
        if kind_of(code) not in self.target.takes:
            raise InputError(self.target.refusal(labels))
        if not (self.warm_up.is_over and (self._single or self.single).run(record, labels)):
            samples = self.read_records([record])
            labelling.give(self, samples, np.array([labels]), np.array([code]))
            self.run(samples)

    def explain(self, record: Record) -> dict[str, Any]:
        """Each field's contribution. With the base, they add up to the prediction or its score."""
        if self.decisions:
            return explanation.explain(self, decisions.to_explain(self, record))
        return explanation.explain(self, self.read_records([record]).block)

    def weights(self, key: int = UNKEYED) -> dict[str, Any]:
        return weights.message(self, key)

    def forecasts(self, keys: Iterable[int]) -> list[dict[str, Any]]:
        """Under --horizon, the next steps of each of these series that has any."""
        if not self.settings.horizon:
            return []
        from streamreg.model import forecasts  # only such a job loads its learner

        return [found for key in keys if (found := forecasts.message(self, key))]

    def importance(self) -> dict[str, float]:
        """Each field's share of the spread of the predictions, if the learner knows it."""
        return weights.importance(self) if self.learner.summarises else {}

    def draw(self, records: Sequence[Record], random: np.random.Generator) -> Floats:
        """wᵀφ, records × targets, under one draw of w. The records have one key."""
        return weights.draw(self, self.read_records(records), random)

    def key_of(self, record: Record) -> int:
        return self._roles_of(record)[0]

    def key_named(self, value: object) -> int:
        """The key whose model a user asks for. Raises if there is none."""
        if not (field := self.settings.key):
            if value is not None:
                raise StateError(f"there is no model for the key {value!r}: the job has no --key")
            return UNKEYED
        if value is None:
            raise StateError(f"there is a model for each {field!r}: say whose")
        if not self.keys.has(key := hash_name(name_of(value) or "")):
            raise StateError(f"there is no model for the key {value!r}")
        return key

    def read_by(self, **options: Any) -> None:
        """Change options that bear only on how later records are read."""
        self.settings = msgspec.structs.replace(self.settings, **options)
        self.schema, self._single = Schema(self.settings), None

    # For the stages of this package.

    @property
    def single(self) -> Single:
        self._single = self._single or Single(self)
        return self._single

    def read_records(self, records: Sequence[Record]) -> Samples:
        """As questions. Any target that they hold is left out."""
        block = Block.joined([intake.block for intake in self.take_in(records)])
        return self.observe(Samples.of(block, PREDICT, self.learner.out_width), moves=False)

    def take_in(self, records: Sequence[Record]) -> Iterator[Intake]:
        return map(
            self._as_question, Batch(len(records), {}).flattening(records, self.schema.wants)
        )

    def begin(self, target: Target, generation: int, saved: Saved | None = None) -> None:
        """With blank weights for this type of target, and the vocabulary that was saved, if any."""
        kind, schema = learners.chosen(self.settings, target.family), self.schema
        self.target, self.vocabulary = target, Vocabulary(schema, kind, saved)
        known, self.lags = self.vocabulary, history.blank_lags(len(self.settings.target))
        self.usual_weight = UsualWeight()
        known.derived = self.activity.names if self.activity else ()
        self.terms = Terms.of(schema.terms, known.terms, known.fields) if schema.terms else None
        self.keys = Keys(
            self._as_wide(kind), len(known.fields), self._store, self._max_keys, generation
        )

    def renew_keys(self, target: Target) -> None:
        """With blank weights for this type of target, and the vocabulary and lags as they are."""
        self.target, fields, generation = target, len(self.vocabulary.fields), self.keys.generation
        learner = self._as_wide(learners.chosen(self.settings, target.family))
        self.keys = Keys(learner, fields, self._store, self._max_keys, generation + 1)

    def widen(self) -> None:
        """Make the learner as wide as the vocabulary and the classes."""
        self.keys.widen(self._as_wide(type(self.learner)), len(self.vocabulary.fields))

    def _as_wide(self, kind: type[Learner]) -> Learner:
        classes = len(self.target.classes) * self.target.has_classes
        return kind(self.settings, self.vocabulary.features, classes)

    def _as_question(self, batch: Batch) -> Intake:
        columns = {n: c for n, c in batch.columns.items() if n not in self.settings.target}
        return self._checked(Batch(batch.size, columns, faults=batch.faults))

    def _checked(self, batch: Batch) -> Intake:
        intake = self.schema.read(batch)
        if self.decisions:
            self.decisions.complete(intake, learns=False)
        labelling.check(self, intake, 0, batch.size)
        if len(bad := np.flatnonzero(intake.status & (UNUSABLE | BAD_FEATURES))):
            raise RecordError(intake.faults[row := int(bad[0])], row)
        return intake

    def _predict(self, record: Record) -> tuple[Sequence[float], int]:
        if (single := self._single or self.single).run(record):
            return single.out, single.versions[0]
        self.run(samples := self.read_records([record]))
        return samples.out[0].tolist(), samples.versions[0]

    def _roles_of(self, record: Record) -> tuple[int, float]:
        """Its key and its time."""
        try:
            return self.schema.read_roles(record)[:2]
        except InputError:  # a batch names the fault, or finds that there is none
            (head,) = self.read_records([record]).block.heads
            return int(head["key"]), float(head["time"])


class RecordError(InputError):
    """A record that a job would reject."""

    def __init__(self, reason: str, row: int = 0) -> None:
        super().__init__(reason)
        self.row = row
