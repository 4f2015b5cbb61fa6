"""kafka-python's producer, with deadlines, and no failure that passes unseen.

Its own transaction calls wait for ever, so these ask its transaction manager directly.
"""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from kafka import KafkaProducer, TopicPartition, errors
from kafka.structs import OffsetAndMetadata

from streamreg.brokers.kafka.client import GroupMetadata
from streamreg.brokers.kafka.pure.connection import Connector
from streamreg.brokers.topics import Routed
from streamreg.message import Outgoing, Partition


class PureProducer:
    def __init__(self, connector: Connector, transactional_id: str | None) -> None:
        self._connector = connector
        self._timeout = connector.settings.timeout
        self._producer = connector.make(
            KafkaProducer,
            transactional_id=transactional_id,
            enable_idempotence=True,
            max_block_ms=int(1000 * self._timeout),
            batch_size=connector.settings.batch_bytes,
            linger_ms=50,  # each send ends in a flush, which does not linger
            # A transaction that closely follows another is told to retry, and sleeps this long.
            retry_backoff_ms=2 if transactional_id else 100,
        )
        self._manager = self._producer._transaction_manager
        if transactional_id:
            try:
                with self._errors(f"claim the transactional id {transactional_id!r}"):
                    self._producer.init_transactions()
            except BaseException:
                self.close()
                raise

    def begin(self) -> None:
        with self._errors("begin a transaction"):
            self._producer.begin_transaction()

    def send(self, routed: Routed) -> None:
        with self._errors(f"write to {', '.join(sorted({repr(p.topic) for p in routed}))}"):
            futures = [future for batch in routed.items() for future in self._enqueue(*batch)]
            with suppress(errors.UnknownError):  # a batch was split, and its futures moved
                self._flush(futures)
            # Neither the flush nor the commit reports a message that failed.
            for future in futures:
                if not future.succeeded():
                    future.get(self._timeout)

    def _flush(self, futures: list[Any]) -> None:
        """Wait for as long as messages keep arriving, as they do slowly under a quota."""
        done = 0
        while True:
            try:
                return self._producer.flush(self._timeout)
            except errors.KafkaTimeoutError:
                if done == (done := sum(future.is_done for future in futures)):
                    raise

    def _enqueue(self, partition: Partition, messages: list[Outgoing]) -> Iterator[Any]:
        """The client's `send`, less the checks and logging that it repeats for each message."""
        place, sender = TopicPartition(*partition), self._producer._sender
        self._producer.partitions_for(place.topic)  # waits for its metadata
        if self._manager.is_transactional():
            self._manager.maybe_add_partition_to_transaction(place)
        append, now = self._producer._accumulator.append, time.monotonic()
        for _, value, key, _, timestamp, headers in messages:
            if headers:  # the client cannot send a null one
                headers = tuple((name, content or b"") for name, content in headers)
            future, _, is_new_batch, _ = append(place, timestamp, key, value, headers, now)
            if is_new_batch:
                sender.wakeup()
                now = time.monotonic()
            yield future

    def send_offsets(self, positions: Mapping[Partition, int], member: GroupMetadata) -> None:
        offsets = {TopicPartition(*p): OffsetAndMetadata(at, "", -1) for p, at in positions.items()}
        with self._errors("record positions"):
            self._await(self._manager.send_offsets_to_transaction(offsets, member))

    def commit(self) -> None:
        with self._errors("commit"):
            self._await(self._manager.begin_commit())

    def abort(self) -> None:
        with self._errors("abort"):
            self._await(self._manager.begin_abort())

    def close(self) -> None:
        # Its own close flushes first, and leaves the thread running if that times out.
        self._producer._sender.force_close()
        self._producer._sender.join(1)
        with suppress(errors.KafkaError):
            self._producer.close(timeout=0)

    def _await(self, result: Any) -> None:
        self._producer._sender.wakeup()
        if not result.wait(1000 * self._timeout):
            raise errors.KafkaTimeoutError(f"no answer in {self._timeout:g} s")

    @contextmanager
    def _errors(self, doing: str) -> Iterator[None]:
        try:
            yield
        except errors.KafkaError as error:
            raise self._connector.explain(doing, self._manager.last_error or error) from None
