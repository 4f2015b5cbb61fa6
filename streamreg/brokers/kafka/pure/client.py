"""kafka-python as a `Client`, and its admin calls."""

import re
import uuid
from collections.abc import Collection, Mapping
from contextlib import suppress

from kafka import KafkaAdminClient, TopicPartition, errors
from kafka.admin import ConfigResource
from kafka.protocol.consumer import OffsetSpec

from streamreg.brokers.kafka.client import Admin, Edge, Member, OnAssignment, Producer
from streamreg.brokers.kafka.pure.connection import Connector
from streamreg.brokers.kafka.pure.consumers import PureMember, PureReader
from streamreg.brokers.kafka.pure.producer import PureProducer
from streamreg.brokers.kafka.settings import KafkaSettings
from streamreg.brokers.protocol import Reader, Topic
from streamreg.message import Partition


class PureClient:
    def __init__(self, settings: KafkaSettings) -> None:
        self._connector = Connector(settings)

    def admin(self) -> Admin:
        return PureAdmin(self._connector)

    def producer(self, transactional_id: str | None) -> Producer:
        return PureProducer(self._connector, transactional_id)

    def reader(self, positions: Mapping[Partition, int]) -> Reader:
        return PureReader(self._connector, positions)

    def member(self, group: str, topic: str, on_assignment: OnAssignment) -> Member:
        return PureMember(self._connector, group, topic, on_assignment)


class PureAdmin:
    def __init__(self, connector: Connector) -> None:
        self._errors = connector.errors
        self._admin = connector.make(KafkaAdminClient, retry_backoff_ms=20)

    def topics(self) -> dict[str, int]:
        with self._errors("list topics"):
            return {t["name"]: len(t["partitions"]) for t in self._admin.describe_topics()}

    def describe(self, topics: Collection[str]) -> dict[str, Topic]:
        with self._errors("describe topics"):
            answers = self._admin.describe_topics(list(topics))
        found = {}
        for answer in answers:
            name, error = answer["name"], errors.for_code(answer["error_code"])
            with self._errors(f"describe {name!r}"):
                if error is errors.NoError:
                    found[name] = Topic(len(answer["partitions"]), _hex(answer.get("topic_id")))
                elif error is not errors.UnknownTopicOrPartitionError:
                    raise error()
        return found

    def create(self, topic: str, partitions: int, config: Mapping[str, str]) -> bool:
        with self._errors(f"create {topic!r}"):
            request = {topic: {"num_partitions": partitions, "configs": config}}
            (result,) = self._admin.create_topics(request, raise_errors=False)["topics"]
            error = errors.for_code(result["error_code"])
            if error not in (errors.NoError, errors.TopicAlreadyExistsError):
                raise error(result["error_message"])
            return error is errors.NoError

    def config(self, topic: str) -> dict[str, str | None]:
        with self._errors(f"read the configuration of {topic!r}"):
            resource = ConfigResource("TOPIC", topic)
            config = self._admin.describe_configs([resource], config_filter="all")["topic"][topic]
            if not config:  # the client drops the error code
                raise errors.TopicAuthorizationFailedError("DescribeConfigs")
            return {name: entry["value"] for name, entry in config.items()}

    def alter(self, topic: str, config: Mapping[str, str]) -> None:
        with self._errors(f"alter {topic!r}"):
            resource = ConfigResource("TOPIC", topic, dict(config))
            outcome = self._admin.alter_configs([resource], raise_on_unknown=False)["topic"][topic]
            if failure := re.match(r"\[Error (-?\d+)\] \w+:? ?(.*)", outcome):  # it comes as text
                raise errors.for_code(int(failure[1]))(failure[2])

    def offsets(self, partitions: Collection[Partition], edge: Edge) -> dict[Partition, int]:
        spec = OffsetSpec.EARLIEST if edge == "start" else OffsetSpec.LATEST
        spec = edge if isinstance(edge, int) else spec
        isolation = "read_committed" if edge == "committed end" else "read_uncommitted"
        with self._errors("list offsets"):
            request = {TopicPartition(*partition): spec for partition in partitions}
            found = self._admin.list_partition_offsets(request, isolation)
        return {Partition(*place): result.offset for place, result in found.items()}

    def members(self, group: str) -> int:
        with self._errors(f"describe the group {group!r}"):
            found = self._admin.describe_groups([group])[group]
            if found["error"] and errors.GroupIdNotFoundError.__name__ not in found["error"]:
                raise errors.KafkaError(found["error"])
            return len(found["members"])

    def delete(self, topic: str) -> None:
        with self._errors(f"delete {topic!r}"), suppress(errors.UnknownTopicOrPartitionError):
            self._admin.delete_topics([topic])

    def delete_group(self, group: str) -> None:
        with self._errors(f"delete the group {group!r}"):
            outcome = self._admin.delete_groups([group])[group]
            if outcome not in ("OK", errors.GroupIdNotFoundError.__name__):
                raise getattr(errors, outcome)()

    def close(self) -> None:
        self._admin.close()


def _hex(topic_id: object) -> str:
    """A broker from before topic ids sends none, which librdkafka gives as zeros."""
    return uuid.UUID(str(topic_id or uuid.UUID(int=0))).hex
