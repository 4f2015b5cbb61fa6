"""confluent-kafka as a `Client`, and its admin calls."""

import struct
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager

from confluent_kafka import (
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewTopic,
    OffsetSpec,
    ResourceType,
)

from streamreg.brokers.kafka.client import Admin, Edge, Member, OnAssignment, Producer
from streamreg.brokers.kafka.confluent.connection import Connector
from streamreg.brokers.kafka.confluent.consumers import ConfluentMember, ConfluentReader
from streamreg.brokers.kafka.confluent.producer import ConfluentProducer
from streamreg.brokers.kafka.errors import unreachable
from streamreg.brokers.kafka.settings import REACH_SECONDS, KafkaSettings
from streamreg.brokers.protocol import Reader, Topic, Unavailable
from streamreg.message import Partition


class ConfluentClient:
    def __init__(self, settings: KafkaSettings) -> None:
        self._connector = Connector(settings)

    def admin(self) -> Admin:
        return ConfluentAdmin(self._connector)

    def producer(self, transactional_id: str | None) -> Producer:
        return ConfluentProducer(self._connector, transactional_id)

    def reader(self, positions: Mapping[Partition, int]) -> Reader:
        return ConfluentReader(self._connector, positions)

    def member(self, group: str, topic: str, on_assignment: OnAssignment) -> Member:
        return ConfluentMember(self._connector, group, topic, on_assignment)


@contextmanager
def _unless_missing() -> Iterator[None]:
    try:
        yield
    except KafkaException as error:
        missing = KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError.GROUP_ID_NOT_FOUND
        if error.args[0].code() not in missing:
            raise


class ConfluentAdmin:
    def __init__(self, connector: Connector) -> None:
        self._errors, self._timeout = connector.errors, connector.settings.timeout
        self._reports: list[KafkaError] = []
        self._admin = connector.make(AdminClient, {"error_cb": self._reports.append})
        self._reach(connector)

    def _reach(self, connector: Connector) -> None:
        """Calls only time out. Why a connection failed is told to the error callback."""
        answer = self._admin.describe_cluster(request_timeout=REACH_SECONDS)
        detail = "no answer"
        while not answer.done():
            time.sleep(0.002)
            self._admin.poll(0)
            for report in self._reports:
                if not isinstance(error := connector.explain("connect", report), Unavailable):
                    raise error
                if report.code() != KafkaError._ALL_BROKERS_DOWN:
                    detail = report.str()
            self._reports.clear()
        if answer.exception():
            raise unreachable(connector.settings, detail)

    def topics(self) -> dict[str, int]:
        with self._errors("list topics"):
            topics = self._admin.list_topics(timeout=self._timeout).topics
        return {name: len(topic.partitions) for name, topic in topics.items()}

    def describe(self, topics: Collection[str]) -> dict[str, Topic]:
        self._admin.poll(0)  # which also renews an OAuth token
        found = {}
        request = TopicCollection(list(topics))
        with self._errors("describe topics"):
            answers = self._admin.describe_topics(request, request_timeout=self._timeout)
        for name, answer in answers.items():
            with self._errors(f"describe {name!r}"), _unless_missing():
                uuid = (topic := answer.result()).topic_id
                halves = uuid.get_most_significant_bits(), uuid.get_least_significant_bits()
                found[name] = Topic(len(topic.partitions), struct.pack(">qq", *halves).hex())
        return found

    def create(self, topic: str, partitions: int, config: Mapping[str, str]) -> bool:
        request = [NewTopic(topic, partitions, config=dict(config))]
        with self._errors(f"create {topic!r}"):
            try:
                self._admin.create_topics(request, request_timeout=self._timeout)[topic].result()
            except KafkaException as error:
                if error.args[0].code() == KafkaError.TOPIC_ALREADY_EXISTS:
                    return False
                raise
        return True

    def config(self, topic: str) -> dict[str, str | None]:
        resource = ConfigResource(ResourceType.TOPIC, topic)
        with self._errors(f"read the configuration of {topic!r}"):
            answers = self._admin.describe_configs([resource], request_timeout=self._timeout)
            return {name: entry.value for name, entry in answers[resource].result().items()}

    def alter(self, topic: str, config: Mapping[str, str]) -> None:
        operation = AlterConfigOpType.SET
        entries = [ConfigEntry(*each, incremental_operation=operation) for each in config.items()]
        resource = ConfigResource(ResourceType.TOPIC, topic, incremental_configs=entries)
        with self._errors(f"alter {topic!r}"):
            answers = self._admin.incremental_alter_configs(
                [resource], request_timeout=self._timeout
            )
            answers[resource].result()

    def offsets(self, partitions: Collection[Partition], edge: Edge) -> dict[Partition, int]:
        self._admin.poll(0)  # reports and log lines queue up until they are served
        self._reports.clear()
        spec = OffsetSpec.earliest() if edge == "start" else OffsetSpec.latest()
        spec = OffsetSpec.for_timestamp(edge) if isinstance(edge, int) else spec
        committed = edge == "committed end"
        level = IsolationLevel.READ_COMMITTED if committed else IsolationLevel.READ_UNCOMMITTED
        with self._errors("list offsets"):
            answers = self._admin.list_offsets(
                {TopicPartition(*partition): spec for partition in partitions},
                isolation_level=level,
                request_timeout=self._timeout,
            )
            found = {Partition(p.topic, p.partition): a.result().offset for p, a in answers.items()}
            if min(found.values()) < -isinstance(
                edge, int
            ):  # a time-out is reported as success, at offset -1001
                raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
        return found

    def members(self, group: str) -> int:
        with self._errors(f"describe the group {group!r}"), _unless_missing():
            answers = self._admin.describe_consumer_groups([group], request_timeout=self._timeout)
            return len(answers[group].result().members)
        return 0

    def delete(self, topic: str) -> None:
        with self._errors(f"delete {topic!r}"), _unless_missing():
            self._admin.delete_topics([topic], request_timeout=self._timeout)[topic].result()

    def delete_group(self, group: str) -> None:
        with self._errors(f"delete the group {group!r}"), _unless_missing():
            self._admin.delete_consumer_groups([group], request_timeout=self._timeout)[
                group
            ].result()

    def close(self) -> None:
        del self._admin  # it has no other way to close
