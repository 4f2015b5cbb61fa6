"""The topics that a worker writes. Task t writes to partition t of each."""

from typing import NamedTuple

from streamreg.brokers.protocol import Broker, BrokerError
from streamreg.errors import suggestion

_COMPACTED = ("models", "claims", "state")


class Topics(NamedTuple):
    predictions: str
    weights: str
    rejected: str
    status: str
    commits: str
    models: str
    claims: str
    state: str  # last, so that a worker whose state topic exists has all the others

    @classmethod
    def of(cls, name: str) -> "Topics":
        return cls(*(f"{name}.{suffix}" for suffix in cls._fields))

    def create(self, broker: Broker, tasks: int) -> None:
        counts = broker.topics()
        for suffix, topic in self._asdict().items():
            if counts.get(topic, tasks) < tasks:
                raise BrokerError(
                    f"{topic} needs {tasks} partitions, one for each task, and has {counts[topic]}"
                )
            if suffix != "claims" or tasks > 1:
                broker.create(topic, tasks, compacted=suffix in _COMPACTED)


def count_tasks(broker: Broker, name: str) -> int:
    """How many tasks a worker that has run before has."""
    counts = broker.topics()
    if Topics.of(name).state not in counts:
        workers = [topic.removesuffix(".state") for topic in counts if topic.endswith(".state")]
        raise BrokerError(f"no worker named {name!r} has run here{suggestion(name, workers)}")
    return counts[Topics.of(name).state]
