"""confluent-kafka's producer."""

import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer, TopicPartition

from streamreg.brokers.kafka.client import GroupMetadata
from streamreg.brokers.kafka.confluent.connection import Connector
from streamreg.brokers.topics import Routed
from streamreg.message import Partition


class ConfluentProducer:
    def __init__(self, connector: Connector, transactional_id: str | None) -> None:
        self._errors, self._timeout = connector.errors, connector.settings.timeout
        failures: list[KafkaError] = []
        self._failures = failures
        self._topics: set[str] = set()
        config = {
            "enable.idempotence": True,
            "delivery.report.only.error": True,
            "on_delivery": lambda error, _: failures.append(error),
            "linger.ms": 50,  # each send ends in a flush, which does not linger
            "batch.size": connector.settings.batch_bytes,
        }
        if transactional_id:
            # A transaction that closely follows another is told to retry, and waits this long.
            config |= {"transactional.id": transactional_id, "retry.backoff.ms": 2}
        self._producer = connector.make(Producer, config)
        if transactional_id:
            with self._errors(f"claim the transactional id {transactional_id!r}"):
                # With no connection yet, the search for the coordinator would sleep for 0.5 s.
                self._producer.cluster_id(self._timeout)
                self._producer.init_transactions(self._timeout)

    def begin(self) -> None:
        with self._errors("begin a transaction"):
            self._producer.begin_transaction()

    def send(self, routed: Routed) -> None:
        topics = {partition.topic for partition in routed}
        with self._errors(f"write to {', '.join(sorted(map(repr, topics)))}"):
            for topic in topics - self._topics:  # or its first message waits for a 1 s timer
                self._producer.list_topics(topic, self._timeout)
                self._topics.add(topic)
            produce = self._producer.produce
            for (topic, number), messages in routed.items():
                for _, value, key, _, time_ms, headers in messages:
                    # To this client, a timestamp of 0 means now.
                    timestamp = 0 if time_ms is None else time_ms or 1
                    listed: Any = list(headers) if headers else None
                    try:
                        produce(topic, value, key, number, None, None, timestamp, listed)
                    except BufferError:
                        self._flush()
                        produce(topic, value, key, number, None, None, timestamp, listed)
            self._flush()

    def _flush(self) -> None:
        """Wait for as long as the queue keeps shrinking."""
        queued = len(self._producer)
        while (left := self._producer.flush(self._timeout)) and left < queued:
            queued = left
        if self._failures:
            raise KafkaException(self._failures[0])
        if left:
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT))

    def send_offsets(self, positions: Mapping[Partition, int], member: GroupMetadata) -> None:
        offsets = [TopicPartition(*partition, at) for partition, at in positions.items()]
        with self._errors("record positions"):
            self._await(self._producer.send_offsets_to_transaction, offsets, member)

    def commit(self) -> None:
        with self._errors("commit"):
            self._await(self._producer.commit_transaction)

    def abort(self) -> None:
        with self._errors("abort"):
            self._await(self._producer.abort_transaction)

    def _await(self, call: Callable[..., object], *arguments: object) -> None:
        """After a restart of the broker, a call may ignore its time-out and never return."""
        outcome: Future[object] = Future()

        def run() -> None:
            try:
                outcome.set_result(call(*arguments, self._timeout))
            except Exception as error:
                outcome.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        try:
            outcome.result(self._timeout + 1)
        except TimeoutError:
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT)) from None

    def close(self) -> None:
        # Its own close flushes and aborts, with no time-out.
        self._producer.purge(blocking=False)
        del self._producer
