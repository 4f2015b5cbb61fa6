"""What a worker is asked to do, and how that divides into tasks."""

from collections.abc import Mapping, MutableMapping
from dataclasses import dataclass, field
from pathlib import Path

from streamreg.brokers.protocol import Broker, Topic
from streamreg.brokers.topics import check_name, existing
from streamreg.errors import InputError, SettingsError, StateError
from streamreg.features.block import UNKEYED
from streamreg.message import Partition
from streamreg.pipeline.task import Task
from streamreg.runtime.registry import SchemaSource
from streamreg.runtime.topics import Topics
from streamreg.settings import Runtime, Settings
from streamreg.state.file import read_state


@dataclass(frozen=True)
class Job:
    name: str
    inputs: tuple[str, ...]
    labels: tuple[str, ...]
    settings: Settings | None
    partitioned: bool
    rows_per_message: int
    skip_gaps: bool
    start_from: Path | None
    runtime: Runtime
    schemas: SchemaSource = field(default_factory=SchemaSource)
    start_at: float | None = None  # a time, or infinity for the latest offsets

    def __post_init__(self) -> None:
        check_name(self.name)
        check_name(self.topics.predictions)
        if not self.inputs:
            raise SettingsError("--input must name a topic to read")
        for topic in self.sources:
            if topic in self.topics:
                raise SettingsError(f"{self.name!r} would read its own output {topic!r}")
            if self.sources.count(topic) > 1:
                raise SettingsError(f"{topic!r} is named twice by --input and --labels")
        if self.rows_per_message < 1:
            raise SettingsError("--rows-per-message must be at least 1")
        if self.partitioned and self.start_from:
            raise SettingsError("--start-from can't be used with --partitioned: it holds one task")
        if self.settings:
            self.require_usable(self.settings)

    @property
    def topics(self) -> Topics:
        return Topics.of(self.name)

    @property
    def sources(self) -> tuple[str, ...]:
        return self.inputs + self.labels

    def set_up(self, broker: Broker) -> Mapping[str, Topic]:
        """Refuse what can't work, and only then create the topics. Returns the input's."""
        sources = existing(broker, self.sources)
        tasks = len(self.tasks(sources))
        if state := broker.describe([self.topics.state]).get(self.topics.state):
            self._require_same_tasks(state.partitions, tasks)
        else:
            self.first_task({})
        self.topics.create(broker, tasks, self.sources)
        self.topics.room(broker, tasks)
        return sources

    def tasks(
        self, sources: Mapping[str, Topic], count: int | None = None
    ) -> list[list[Partition]]:
        """Each task's partitions, features before labels. There must still be `count` tasks."""
        counts = {name: topic.partitions for name, topic in sources.items()}
        if not self.partitioned:
            tasks = [[Partition(t, n) for t in self.sources for n in range(counts[t])]]
        elif len({counts[topic] for topic in self.sources}) > 1:
            sizes = ", ".join(f"{topic} has {counts[topic]}" for topic in self.sources)
            raise InputError(
                f"--partitioned needs topics with equally many partitions, but {sizes}:"
                " repartition them, or run without --partitioned"
            )
        else:
            tasks = [[Partition(t, n) for t in self.sources] for n in range(counts[self.inputs[0]])]
        self._require_same_tasks(count or len(tasks), len(tasks))
        return tasks

    def first_task(self, store: MutableMapping[str, bytes]) -> Task:
        """The Task of a worker that has no state yet, in the empty `store`."""
        if self.start_from:
            read_state(self.start_from, store)
        elif self.settings is None:
            raise SettingsError(f"{self.name!r} has no state yet, so --target must name a field")
        task = Task(self.settings, store, self.runtime)
        self.require_usable(task.settings)
        task.model.keys.mark_unpublished(sorted(task.model.keys.saved()))  # readers have seen none
        if task.settings.decides:  # no reward can come before a decision
            task.model.keys.mark_unpublished([UNKEYED])
        return task

    def require_usable(self, settings: Settings) -> None:
        if self.labels and not settings.id:
            raise SettingsError("--labels needs --id, the field that joins a label to its features")
        if settings.horizon and self.partitioned and not settings.key:
            raise SettingsError(
                "--horizon needs --key under --partitioned: one series has one task"
            )
        if self.partitioned and set(settings.entity) - {settings.key}:
            raise SettingsError(
                "--partitioned would split an --entity's records over tasks, unless it is the --key"
            )
        if settings.delay:
            raise SettingsError("--delay is for backtests: start from a replay without it")

    def _require_same_tasks(self, saved: int, wanted: int) -> None:
        if saved == wanted:
            return
        if not self.partitioned:
            raise StateError(f"{self.name!r} has a state for {saved} partitions: add --partitioned")
        raise StateError(
            f"the number of partitions changed: {self.name!r} has a state for {saved}, and"
            f" {self.inputs[0]} has {wanted}; keys would lose their models, so use a new --name"
        )
