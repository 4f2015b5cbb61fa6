"""kafka-python's consumer, once as a reader and once as a member of a group."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from itertools import chain
from typing import Any

from kafka import ConsumerRebalanceListener, KafkaConsumer, TopicPartition, errors
from kafka.consumer.fetcher import Fetcher
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor

from streamreg.brokers.kafka.client import OnAssignment
from streamreg.brokers.kafka.errors import OutOfRange
from streamreg.brokers.kafka.pure.connection import Connector
from streamreg.message import Message, Partition

_FIXED = {
    "enable_auto_commit": False,
    "auto_offset_reset": "none",
    "isolation_level": "read_committed",
}


class PureReader:
    def __init__(self, connector: Connector, positions: Mapping[Partition, int]) -> None:
        self._connector = connector
        self._places = {partition: TopicPartition(*partition) for partition in positions}
        self._doing = f"read {', '.join(sorted({repr(p.topic) for p in positions}))}"
        # A partition that resumes has to wait for the fetch that is under way.
        wait_ms = 500 if len(positions) == 1 else 100
        self._consumer = connector.make(
            KafkaConsumer, **_FIXED, fetch_max_wait_ms=wait_ms, fetch_max_bytes=16 << 20
        )
        self._consumer._fetcher.PartitionRecords = _Records
        self._consumer.assign(list(self._places.values()))
        for partition, position in positions.items():
            self._consumer.seek(self._places[partition], max(0, position))
        self._consumer._manager.refresh()

    def poll(self, timeout: float, limit: int) -> list[Message]:
        try:
            fetched = self._consumer.poll(1000 * max(0, timeout), limit)
        except errors.OffsetOutOfRangeError as error:
            raise OutOfRange(Partition(*next(iter(error.args[0])))) from None
        except errors.LogTruncationError as error:
            raise OutOfRange(Partition(*next(iter(error.divergent_offsets)))) from None
        except errors.RetriableError:
            return []
        except (errors.KafkaError, RuntimeError) as error:
            raise self._connector.explain(self._doing, error) from None
        # Message(...) would run Python code for each one.
        new = tuple.__new__
        return [
            new(
                Message,
                (r.topic, r.partition, r.offset, r.timestamp, r.key, r.value, (*r.headers,)),
            )
            for r in chain.from_iterable(fetched.values())
        ]

    def positions(self) -> Mapping[Partition, int]:
        # position() goes to the network after a change of leader, and may swallow a truncation.
        states = self._consumer._subscription.assignment
        return {p: states[place].position.offset for p, place in self._places.items()}

    def pause(self, partitions: Collection[Partition]) -> None:
        for partition, place in self._places.items():
            (self._consumer.pause if partition in partitions else self._consumer.resume)(place)

    def close(self) -> None:
        self._consumer.close(autocommit=False, timeout_ms=1000)


class _Records(Fetcher.PartitionRecords):
    def _contains_abort_marker(self, batch: Any) -> bool:
        """Compaction can leave a marker's batch empty, on which the client would fail for ever."""
        return batch.records_count > 0 and super()._contains_abort_marker(batch)


class PureMember:
    def __init__(
        self, connector: Connector, group: str, topic: str, on_assignment: OnAssignment
    ) -> None:
        self._errors, self._group = connector.errors, group
        observer = _Observer(on_assignment)
        self._consumer = observer.consumer = connector.make(
            KafkaConsumer, **_FIXED, group_id=group, partition_assignment_strategy=[observer]
        )
        self._consumer.subscribe([topic], listener=observer)
        self._consumer._manager.refresh()  # a leader without metadata would assign nothing

    def poll(self, timeout: float) -> None:
        coordinator = self._consumer._coordinator
        # Only a join starts heartbeats that an error has ended. And no poll would finish a join
        # that new metadata set off, if that outlasted the poll before.
        if coordinator.rejoining or coordinator._heartbeat_loop_future is None:
            coordinator.request_rejoin()
        with self._errors(f"join the group {self._group!r}"):
            self._consumer.poll(1000 * timeout)

    def close(self) -> None:
        with suppress(errors.KafkaError):
            self._consumer.close(autocommit=False, timeout_ms=1000)


class _Observer(CooperativeStickyAssignor, ConsumerRebalanceListener):
    """Runs on the client's IO thread, where it only takes notes.

    A listener hears nothing of a generation that moves no partition. The assignor hears of each.
    """

    def __init__(self, on_assignment: OnAssignment) -> None:
        super().__init__()
        self._tell = on_assignment
        self.consumer: KafkaConsumer

    def on_assignment(self, assignment: Any, generation: int) -> None:
        super().on_assignment(assignment, generation)
        places = assignment.partitions()
        self.consumer.pause(*places)
        for place in places:
            self.consumer.seek(place, 0)  # or the client would look for a position
        metadata = self.consumer.group_metadata()
        is_member = metadata.generation_id >= 0  # the broker does not fence generation -1
        self._tell(frozenset(place.partition for place in places) if is_member else None, metadata)

    def on_partitions_lost(self, lost: object) -> None:
        self.member_assignment = None  # or it would claim them from their new owner
        self._tell(None, None)

    def on_partitions_assigned(self, assigned: object) -> None:
        """`on_assignment` has told of it."""

    def on_partitions_revoked(self, revoked: object) -> None:
        """`on_assignment` has told of it."""
