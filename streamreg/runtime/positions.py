"""Where a task goes on reading its input, and what it does about a gap.

The state is the authority, since a group's offsets expire. A position holds only in the topic that
it was taken from: one that is deleted and made again has another id.
"""

import logging
import math
import time
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress

from streamreg.brokers.protocol import Broker, OffsetGone, Topic
from streamreg.data.times import Clock
from streamreg.errors import SettingsError, StateError
from streamreg.formats.messages import PLAIN, decode
from streamreg.message import Partition
from streamreg.runtime.changelog import Changelog
from streamreg.runtime.job import Job
from streamreg.runtime.topics import Heartbeat, read_all
from streamreg.settings import duration
from streamreg.state import offsets
from streamreg.state.offsets import LastRead

log = logging.getLogger("streamreg.worker")


def resume(
    broker: Broker,
    job: Job,
    changelog: Changelog,
    partitions: Sequence[Partition],
    topics: Mapping[str, Topic],
) -> dict[Partition, int]:
    """The position in each partition. One that is new to the task is read whole."""
    for name in job.sources:
        # A state of release 0.1 has no ids, and takes those that it finds.
        if changelog.head.topic_ids.get(name, topics[name].id) != topics[name].id:
            _accept_gap(job, f"the topic {name} was deleted and made again", "its start")
            changelog.positions = {
                p: at for p, at in changelog.positions.items() if p.topic != name
            }
        changelog.head.topic_ids[name] = topics[name].id
    saved, changelog.head.labels = changelog.positions, job.labels
    new = [partition for partition in partitions if partition not in saved]
    starts = broker.bounds(new) if new else {}
    return {p: saved[p] if p in saved else starts[p].start for p in partitions}


def skip_gap(job: Job, changelog: Changelog, gone: OffsetGone) -> None:
    if gone.position < gone.start:
        cause = f"offsets {gone.position} to {gone.start - 1} were removed before they were read"
    else:
        cause = "it was truncated, or deleted and made again"
    _accept_gap(job, f"{gone}: {cause}", gone.start)
    changelog.positions[gone.partition] = gone.start


def parse_start(text: str | None, timezone: str | None) -> float | None:
    """`--from` as seconds since the epoch."""
    if text in (None, "earliest", "latest"):
        return math.inf if text == "latest" else None
    with suppress(SettingsError):
        return time.time() - duration("from", str(text))
    if math.isnan(seconds := Clock(None, timezone).read_one(text)):
        raise SettingsError(
            f"--from is latest, a time such as 2026-01-31T09:30, or an age such as 6h: not {text!r}"
        )
    return seconds


def at_time(
    broker: Broker, partitions: Sequence[Partition], seconds: float
) -> dict[Partition, int]:
    """By the broker's timestamps."""
    if seconds == math.inf:
        return {p: end for p, (_, end) in broker.bounds(partitions, committed=True).items()}
    return dict(broker.offsets_at(partitions, math.ceil(1000 * seconds)))


def after_recording(
    broker: Broker, job: Job, recorded: Mapping[Partition, LastRead], heartbeat: Heartbeat
) -> dict[Partition, int]:
    """The positions after what a replay has read of the job's own topics."""
    positions: dict[Partition, int] = {}
    for name, topic in broker.describe(job.sources).items():
        own = {p: last for p, last in recorded.items() if p.topic == name}
        if all(
            p.number < topic.partitions and _may_hold(broker, job, p, last, heartbeat)
            for p, last in own.items()
        ):
            positions |= {p: last.offset + 1 for p, last in own.items()}
        else:
            log.warning("%s is not the topic that was recorded, so it is read whole", name)
    return positions


def _may_hold(
    broker: Broker, job: Job, partition: Partition, last: LastRead, heartbeat: Heartbeat
) -> bool:
    """Whether the record is in its place, or else retention or compaction has removed it."""
    if last.offset >= broker.bounds([partition])[partition].end:
        return False
    with closing(read_all(broker, partition, first=last.offset, heartbeat=heartbeat)) as messages:
        message = next(messages, None)
    if message is None or message.offset > last.offset:
        return True
    batches = decode([message], (), PLAIN, job.schemas.needed([message], {}, keys=False))
    rows = [batch[row : row + 1] for batch in batches for row in range(batch.size)]
    if not rows[last.row - 1 :] or offsets.last_in(rows[last.row - 1])[partition] != last:
        return False
    if last.row < len(rows):
        raise StateError(
            f"the replay stopped inside the message at offset {last.offset} of {partition.topic}:"
            " finish it with --resume"
        )
    return True


def _accept_gap(job: Job, cause: str, onward: int | str) -> None:
    if not job.skip_gaps:
        raise StateError(f"{cause}; --skip-gaps goes on from {onward}") from None
    log.warning("%s; going on from %s", cause, onward)
