"""The only door to a model: it predicts, learns, explains and gives weights.

Predicting never writes. A batch and a single record are read by one schema and take one route, so
they give the same bits.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import msgspec
import numpy as np

from streamreg import learners, limits, migrate, targets
from streamreg.compiled import Bools, Floats
from streamreg.data.batch import Batch, Record
from streamreg.errors import InputError
from streamreg.features import history
from streamreg.features.activity import Activity
from streamreg.features.bases import Terms
from streamreg.features.block import UNKEYED, Block
from streamreg.features.entities import ASKS, MOVES, TEACHES
from streamreg.features.sample_weights import UsualWeight
from streamreg.features.schema import BAD_FEATURES, HAS_TARGET, UNUSABLE, Schema
from streamreg.features.vocabulary import Saved, Vocabulary
from streamreg.learners.base import AGAIN, LEARN, PREDICT, Learner
from streamreg.model import explanation, labelling, saving, weights
from streamreg.model.keys import Keys
from streamreg.model.samples import Samples
from streamreg.model.single import Single
from streamreg.model.span import Span
from streamreg.model.warm_up import WarmUp
from streamreg.settings import Settings
from streamreg.state import serialization
from streamreg.state.serialization import Store
from streamreg.targets import Target
from streamreg.targets.labels import MOMENT, kind_of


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
        intake = self.schema.read(batch)
        labelling.check(self, intake, 0, batch.size)
        if len(bad := np.flatnonzero(intake.status & (UNUSABLE | BAD_FEATURES))):
            raise RecordError(intake.faults[row := int(bad[0])], row)
        flags = np.where(intake.status & HAS_TARGET, PREDICT | LEARN, PREDICT)
        return Samples.of(intake.block, flags, self.learner.out_width)

    def observe(self, samples: Samples, moves: Bools | bool) -> Samples:
        """With the activity of their entities, which those that are predicted may also move."""
        if not self.activity:
            return samples
        heads, asks = samples.block.heads, samples.flags & PREDICT != 0
        teaches = (samples.flags & (LEARN | AGAIN) == LEARN) & (heads["weight"] > 0)
        teaches &= ~np.isnan(samples.block.labels[:, 0]) & (kind_of(heads["label_code"]) != MOMENT)
        actions = asks * ASKS | (asks & moves) * MOVES | teaches * TEACHES
        block = self.activity.extend(samples.block, actions.astype(np.uint8), samples.origins)
        return samples._replace(block=block)

    def run(self, samples: Samples) -> None:
        """Predict and learn in order, filling in each prediction."""
        if self.settings.weight:
            samples.flags[samples.block.heads["weight"] == 0] &= PREDICT
        self.warm_up.run(samples)

    def predict(self, record: Record) -> dict[str, Any]:
        """The fields of a prediction, with its `version`."""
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

    def predict_point(self, record: Record) -> float:
        """Just the mean, or the probability, of a model of one target."""
        return self.target.point(self._predict(record)[0][0])

    def learn(self, record: Record, labels: Sequence[float], code: int) -> None:
        """For a model without keys. `labels` are as its learner takes them."""
        if kind_of(code) not in self.target.takes:
            raise InputError(self.target.refusal(labels))
        if not (self.warm_up.is_over and (self._single or self._bind_single()).run(record, labels)):
            samples = self._read_records([record])
            labelling.give(self, samples, np.array([labels]), np.array([code]))
            self.run(samples)

    def explain(self, record: Record) -> dict[str, Any]:
        """Each field's contribution. With the base, they add up to the prediction or its score."""
        return explanation.explain(self, self._read_records([record]).block)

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
        return weights.draw(self, self._read_records(records), random)

    def key_of(self, record: Record) -> int:
        return self._roles_of(record)[0]

    def read_by(self, **options: Any) -> None:
        """Change options that bear only on how later records are read."""
        self.settings = msgspec.structs.replace(self.settings, **options)
        self.schema, self._single = Schema(self.settings), None

    # For the stages of this package.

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

    def _predict(self, record: Record) -> tuple[Sequence[float], int]:
        single = self._single or self._bind_single()
        if single.run(record):
            return single.out, single.versions[0]
        self.run(samples := self._read_records([record]))
        return samples.out[0].tolist(), samples.versions[0]

    def _roles_of(self, record: Record) -> tuple[int, float]:
        """Its key and its time."""
        try:
            return self.schema.read_roles(record)[:2]
        except InputError:  # a batch names the fault, or finds that there is none
            (head,) = self._read_records([record]).block.heads
            return int(head["key"]), float(head["time"])

    def _bind_single(self) -> Single:
        self._single = Single(self)
        return self._single

    def _read_records(self, records: Sequence[Record]) -> Samples:
        """Any target that the records hold is left out."""
        blocks = []
        for batch in Batch(len(records), {}).flattening(records, self.schema.wants):
            columns = {n: c for n, c in batch.columns.items() if n not in self.settings.target}
            blocks.append(self.read(Batch(batch.size, columns, faults=batch.faults)).block)
        samples = Samples.of(Block.joined(blocks), PREDICT, self.learner.out_width)
        return self.observe(samples, moves=False)


class RecordError(InputError):
    """A record that a job would reject."""

    def __init__(self, reason: str, row: int = 0) -> None:
        super().__init__(reason)
        self.row = row
