"""Ownership and commits on Kafka.

Two fences stop a former owner. A claim raises the epoch of the task's transactional id, which
ends every earlier producer. And each transaction sends offsets under the generation of the
member's latest assignment, which the broker refuses once the group has moved on without it.
"""

import threading
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress

from streamreg.brokers.kafka.client import Client, GroupMetadata, Member, Producer
from streamreg.brokers.kafka.errors import StaleMember
from streamreg.brokers.kafka.settings import KafkaSettings
from streamreg.brokers.protocol import BrokerError, Fenced, Unavailable
from streamreg.brokers.topics import Routed, Router
from streamreg.message import Outgoing, Partition

POLL_SECONDS = 0.1
LEAVE_SECONDS = 3.0

Tenure = object  # stands for one unbroken ownership of one task


class KafkaMembership:
    """A thread of its own polls the group, so no rebalance waits for a restore or a commit."""

    def __init__(
        self, client: Client, settings: KafkaSettings, router: Router, group: str, topic: str
    ) -> None:
        self._client, self._settings, self._router = client, settings, router
        self._group, self._topic = group, topic
        self._changed = threading.Condition()
        self._tenures: dict[int, Tenure] | None = None
        self._metadata: GroupMetadata = None
        self._failure: Exception | None = None
        self._closed = False
        member = client.member(group, topic, self._note)
        self._polled = self._doubt_until = time.monotonic()
        self._thread = threading.Thread(target=self._attend, args=(member,), daemon=True)
        self._thread.start()

    def owned(self) -> frozenset[int] | None:
        if self._failure is not None:
            raise self._failure
        tenures = self._tenures
        return None if tenures is None or self._in_doubt() else frozenset(tenures)

    def claim(self, task: int) -> "KafkaWriter":
        tenure = (self._tenures or {}).get(task)
        # A claim by a worker that only thinks it is the owner would fence the real one.
        if tenure is None or self._in_doubt():
            raise Fenced(f"this worker does not own task {task} of {self._group!r}")
        producer = self._client.producer(f"{self._group}-{task}")
        writer = KafkaWriter(self, producer, self._router, Partition(self._topic, task), tenure)
        try:
            self.proof(task, tenure)
        except Fenced:
            writer.close()
            raise
        return writer

    def proof(self, task: int, tenure: Tenure, refused: GroupMetadata = None) -> GroupMetadata:
        """The latest assignment's metadata, while the tenure lasts. Waits to better `refused`."""

        def is_over() -> bool:
            return (self._tenures or {}).get(task) is not tenure

        with self._changed:
            renewed = self._changed.wait_for(
                lambda: is_over() or self._metadata is not refused, self._settings.session_ms / 1000
            )
            if is_over() or not renewed:
                raise Fenced(f"task {task} of {self._group!r} has passed to another worker")
            return self._metadata

    def close(self) -> None:
        self._closed = True
        self._note(None, None)
        self._thread.join(LEAVE_SECONDS)

    def _in_doubt(self) -> bool:
        """After a freeze, until heartbeats have had time to tell of an eviction."""
        return self._has_stalled() or time.monotonic() < self._doubt_until

    def _has_stalled(self) -> bool:
        silence_ms = 1000 * (time.monotonic() - self._polled)
        return silence_ms > self._settings.session_ms - self._settings.heartbeat_ms

    def _note(self, tasks: frozenset[int] | None, metadata: GroupMetadata) -> None:
        with self._changed:
            if tasks is None or self._closed:
                self._tenures = None
            else:
                held = self._tenures or {}
                self._tenures = {task: held.get(task, Tenure()) for task in tasks}
                self._metadata = metadata
            self._changed.notify_all()

    def _attend(self, member: Member) -> None:
        try:
            while not self._closed:
                try:
                    member.poll(POLL_SECONDS)
                except (Unavailable, Fenced):  # the client joins again by itself
                    time.sleep(POLL_SECONDS)
                if self._has_stalled():
                    self._doubt_until = time.monotonic() + 2 * self._settings.heartbeat_ms / 1000
                self._polled = time.monotonic()
        except Exception as error:
            self._failure = error
            self._note(None, None)
        finally:
            member.close()


class KafkaWriter:
    def __init__(
        self,
        membership: KafkaMembership,
        producer: Producer,
        router: Router,
        task: Partition,
        tenure: Tenure,
    ) -> None:
        self._membership, self._router, self._task, self._tenure = membership, router, task, tenure
        self._producer: Producer | None = producer

    def commit(self, messages: Iterable[Outgoing], positions: Mapping[Partition, int]) -> None:
        if self._producer is None:
            raise Fenced(f"the writer of task {self._task.number} is spent: claim the task again")
        try:
            # The broker checks the generation only with offsets, so some must always go.
            self._transact(
                self._producer, self._router.route(messages), positions or {self._task: 0}
            )
        except BaseException:
            self.close()
            raise

    def _transact(
        self, producer: Producer, routed: Routed, positions: Mapping[Partition, int]
    ) -> None:
        member = None
        while True:
            member = self._membership.proof(self._task.number, self._tenure, refused=member)
            producer.begin()
            try:
                producer.send(routed)
                producer.send_offsets(positions, member)
            except StaleMember:
                # Any rebalance raises the generation, even one that leaves this task where it is.
                # The same commit goes again, so offsets left over from this try can do no harm.
                producer.abort()
                continue
            except (Unavailable, Fenced):
                raise
            except BrokerError:
                # The worker will stop, and an open transaction would hold up every reader.
                with suppress(BrokerError):
                    producer.abort()
                raise
            return producer.commit()

    def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer is not None:
            producer.close()
