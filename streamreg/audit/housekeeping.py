"""The jobs on a broker: listing them, and deleting one."""

import logging
from contextlib import closing, suppress
from typing import Any

import msgspec

from streamreg.brokers.protocol import Broker, Forbidden
from streamreg.errors import StateError
from streamreg.message import Message, Partition
from streamreg.runtime.changelog import ChangelogHead
from streamreg.runtime.chunks import ChunkAssembler, decompress, is_chunk
from streamreg.runtime.status import pooled
from streamreg.runtime.topics import Topics, count_tasks, read_all

log = logging.getLogger("streamreg.jobs")

# A field that each of a job's messages has, by topic. Its other topics hold chunks.
_FIELDS = {"predictions": "version", "weights": "version", "rejected": "reason"}
_FIELDS |= {"status": "summary", "alerts": "state", "scored": "tail_probability"}
_FIELDS |= {"forecasts": "forecasts"}
_UNREADABLE = StateError, msgspec.DecodeError, KeyError, TypeError


def jobs(broker: Broker) -> list[dict[str, Any]]:
    """Each job's name, workers, tasks and lag, and the summary of its last status."""
    topics = broker.topics()
    names = sorted(topic.removesuffix(".state") for topic in topics if topic.endswith(".state"))
    found = [
        name for name in names if {Topics.of(name).commits, Topics.of(name).status} <= topics.keys()
    ]
    described = []
    for name in found:
        try:
            described.append(_described(broker, name, topics[Topics.of(name).state]))
        except Forbidden as error:  # on a shared cluster, it may well be another team's
            log.warning("%s is left out: %s", name, error)
    return described


def own_topics(broker: Broker, name: str) -> list[str]:
    """Raises if the job is running. A topic that holds anything else merely has such a name."""
    count_tasks(broker, name)
    if workers := broker.members(name):
        raise StateError(f"{name!r} is running, with {workers} worker(s): stop it first")
    topics = Topics.of(name)
    existing = topics.existing(broker, among=topics)
    own = [
        t
        for s, t in topics._asdict().items()
        if t in existing and _is_own(broker, t, s, existing[t])
    ]
    if topics.state not in own:
        raise StateError(f"{topics.state} was not written by streamreg, so {name!r} is no job")
    return own


def delete(broker: Broker, name: str) -> list[str]:
    """The state goes last, so that a deletion which was cut short can be repeated."""
    topics = own_topics(broker, name)
    broker.delete_group(name)
    for topic in topics:
        broker.delete(topic)
    return topics


def _is_own(broker: Broker, topic: str, suffix: str, partitions: int) -> bool:
    for number in range(partitions):
        with closing(read_all(broker, Partition(topic, number))) as messages:
            if value := next((message.value for message in messages if message.value), None):
                return (
                    f'"{_FIELDS[suffix]}":'.encode() in value
                    if suffix in _FIELDS
                    else is_chunk(value)
                )
    return True


def _described(broker: Broker, name: str, tasks: int) -> dict[str, Any]:
    summaries = []
    for number in range(tasks):
        with suppress(*_UNREADABLE):
            if status := _last(broker, Partition(Topics.of(name).status, number)):
                summaries.append(msgspec.json.decode(status.value or b"")["summary"])
    together = pooled(summaries) if summaries else {}
    summary = {n: value for n, value in together.items() if n not in ("samples", "series")}
    about = {"name": name, "workers": broker.members(name), "tasks": tasks}
    return about | {"lag": lag(broker, name, tasks)} | summary


def lag(broker: Broker, name: str, tasks: int) -> int:
    """Offsets of input that the job has yet to process, whether or not it is running."""
    positions = dict[Partition, int]()
    for number in range(tasks):
        with suppress(*_UNREADABLE):
            # Each commit ends with the head.
            last = _last(broker, Partition(Topics.of(name).state, number))
            if last and (whole := ChunkAssembler().add(last)) and whole[1]:
                head = msgspec.json.decode(decompress(whole[1]), type=ChangelogHead)
                positions |= {Partition(topic, n): at for topic, n, at in head.positions}
    inputs = broker.describe({partition.topic for partition in positions})
    bounds = broker.bounds([p for p in positions if p.topic in inputs], committed=True)
    return sum(max(end - positions[partition], 0) for partition, (_, end) in bounds.items())


def _last(broker: Broker, partition: Partition) -> Message | None:
    start, end = broker.bounds([partition], committed=True)[partition]
    back = 4  # markers and aborted messages take offsets too
    while not (found := list(read_all(broker, partition, first=max(end - back, start)))):
        if end - back <= start:
            return None
        back *= 8
    return found[-1]
