"""What a page shows of a run, whether it was read from a folder or from a worker's topics."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, NamedTuple

from streamreg.features.block import UNKEYED
from streamreg.hashing import hash_name
from streamreg.model.model import Model
from streamreg.model.weights import named
from streamreg.pipeline.metrics import scored_samples
from streamreg.pipeline.warnings import one_class
from streamreg.settings import Settings
from streamreg.views.outputs import Alert, KeyScore, Summary
from streamreg.views.progress import GAP, Confusions, ProgressHistory, Sample
from streamreg.views.rejections import RejectionCount

WORST_KEYS = 10


class Throughput(NamedTuple):
    time: float
    rows_per_second: float
    lag: int
    waiting: int | None


@dataclass(frozen=True)
class FittedModel:
    """One key's model."""

    key: str
    weights: Sequence[Mapping[str, Any]]  # messages, oldest first
    model: Model | None  # None without a state
    nearest: str | None = None  # a key that has a model, if this one has none

    def shared_features(self) -> set[str]:
        """Those that this key's samples say nothing of, so that their weights are other keys'."""
        if not self.model:
            return set()
        names, weights = named(self.model, key_hash(self.key))
        return set() if weights.is_shared is None else set(compress(names, weights.is_shared))


@dataclass(frozen=True)
class Reported:
    """What the tasks' reports add up to. Each sequence has its oldest first."""

    revisions: Sequence[Sequence[Summary]] = ()
    samples: Sequence[Sample] = ()  # from all along the stream
    series: Sequence[Sample] = ()  # the latest, with a GAP wherever some are missing
    examples: Sequence[Sample] = ()  # that have their record
    words: Counter[tuple[str, str]] = field(default_factory=Counter)
    reliability: Sequence[Sequence[float]] = ()
    confusions: Confusions = field(default_factory=dict)

    @classmethod
    def of(cls, task: ProgressHistory) -> "Reported":
        revisions = [series.items for series in task.by_revision.values()]
        samples = [*task.samples], [*task.series], [*task.examples]
        return cls(revisions, *samples, task.words, task.reliability, task.confusions)


@dataclass(frozen=True)
class Run:
    name: str
    notice: str
    settings: Settings | None  # None without a state
    reported: Reported
    reasons: Sequence[RejectionCount]
    worst_keys: Sequence[KeyScore]
    keys: Sequence[str]  # to choose from
    models: Sequence[FittedModel]
    throughput: Sequence[Throughput] = ()
    alerts: Sequence[Alert] = ()  # the latest that were raised or cleared, oldest first

    @property
    def summaries(self) -> Sequence[Summary]:
        """Of the latest revision; none if nothing has been reported."""
        return self.reported.revisions[-1] if self.reported.revisions else ()

    @property
    def summary(self) -> Summary:
        return self.summaries[-1]

    @property
    def is_scored(self) -> bool:
        """Whether it has scores that can be set beside another run's."""
        return bool(self.summaries and scored_samples(self.summary) and not one_class(self.summary))

    @property
    def targets(self) -> list[str]:
        return list(loss) if isinstance(loss := self.summary[self.loss], dict) else [self.target]

    @property
    def target(self) -> str:
        return self.summary["target"]

    @property
    def is_classifier(self) -> bool:
        """Of yes/no, or of classes."""
        return "log_loss" in self.summary

    @property
    def decides(self) -> bool:
        return "policy_value" in self.summary

    @property
    def binary(self) -> bool:
        return self.is_classifier and not self.has_classes

    @property
    def scored(self) -> list[Sample]:
        """The samples but for the first, which were predicted before any label had come."""
        first = self.summary.get("warm_up", {}).get("samples", 0)
        return [one for one in self.reported.samples if (one.sample or 0) > first]

    @property
    def has_classes(self) -> bool:
        return bool(self.reported.confusions)

    @property
    def loss(self) -> str:
        return "log_loss" if self.is_classifier else "mae"

    @property
    def loss_name(self) -> str:
        return "Log loss" if self.is_classifier else "Mean absolute error"

    @property
    def level(self) -> float | None:
        return self.settings.value("level") if self.settings else None


def of_key(samples: Sequence[Sample], key: str) -> list[Sample]:
    """With any gaps among them."""
    hashed = key_hash(key)
    return [one for one in samples if one is GAP or (one.key_hash or UNKEYED) == hashed]


def key_hash(key: str) -> int:
    return hash_name(key) if key else UNKEYED


def score(summary: Summary, target: str, *path: str) -> Any:
    """The figure at `path`, such as "baseline", "mae", for one of however many targets."""
    value: Any = summary
    for name in path:
        value = (value or {}).get(name)
    return value[target] if isinstance(value, dict) else value
