"""Kafka's error codes, which both clients report, as the protocol's errors.

https://kafka.apache.org/protocol#protocol_error_codes
"""

from streamreg.brokers.kafka.settings import KafkaSettings
from streamreg.brokers.protocol import BrokerError, Fenced, Forbidden, Unavailable
from streamreg.message import Partition

SASL_AUTHENTICATION_FAILED = 58

_STALE_MEMBER = {22, 25}  # ILLEGAL_GENERATION, UNKNOWN_MEMBER_ID
# INVALID_PRODUCER_EPOCH, INVALID_TXN_STATE, INVALID_PRODUCER_ID_MAPPING, PRODUCER_FENCED
_FENCED = {47, 48, 49, 90}
# UNKNOWN_SERVER_ERROR, OUT_OF_ORDER_SEQUENCE_NUMBER, UNKNOWN_PRODUCER_ID, TRANSACTION_ABORTABLE
_CURED_BY_A_NEW_CLIENT = {-1, 45, 59, 120}
_REFUSED_CONFIG = {40, 42, 44}  # INVALID_CONFIG, INVALID_REQUEST, POLICY_VIOLATION
_FORBIDDEN = {29, 30, 31, 53}  # on a topic, a group, the cluster, a transactional id
_REMEDIES = {
    10: "a message is larger than the topic's max.message.bytes",
    23: "the group has members that are not streamreg workers: use another name",
    26: "session.timeout.ms is outside the range that the cluster allows",
    29: "a permission on the topic is missing",
    30: "the permission to read as the group is missing",
    31: "a permission on the cluster is missing",
    32: "a message's time is too far from the broker's clock",
    33: "the broker does not offer this sasl.mechanism",
    34: "this listener does not take SASL: check security.protocol",
    53: "the permission to write with the transactional id is missing",
    58: "authentication failed: check sasl.username, sasl.password and sasl.mechanism",
    87: "the topic refuses a message; a compacted topic needs a key on each",
}


class StaleMember(Fenced):
    """The group has moved on to a generation that the commit did not name."""


class RefusedConfig(BrokerError):
    """The cluster does not allow a topic with these settings."""


class OutOfRange(BrokerError):
    """Becomes OffsetGone, once the partition's bounds are known."""

    def __init__(self, partition: Partition) -> None:
        super().__init__(f"the position in {partition.topic}[{partition.number}] is out of range")
        self.partition = partition


def explain(
    settings: KafkaSettings, doing: str, code: int | None, detail: str, *, passing: bool
) -> BrokerError:
    """`doing` completes "cannot ...". `passing` is whether the client expects it to pass."""
    start, detail = f"cannot {doing} on Kafka at {settings.servers}", settings.redact(detail)
    if code in _STALE_MEMBER:
        return StaleMember(f"{start}: this worker has lost its place in the group")
    if code in _FENCED:
        return Fenced(f"{start}: another worker has the task, or the transaction timed out")
    if code in _REFUSED_CONFIG:
        return RefusedConfig(f"{start}: {detail}")
    if code in _REMEDIES:
        kind = Forbidden if code in _FORBIDDEN else BrokerError
        return kind(f"{start}: {_REMEDIES[code]} ({detail})")
    if passing or code in _CURED_BY_A_NEW_CLIENT:
        return Unavailable(f"{start}: the broker is unavailable ({detail})")
    return BrokerError(f"{start}: {detail}")


def unreachable(settings: KafkaSettings, detail: str) -> Unavailable:
    return Unavailable(
        f"cannot reach Kafka at {settings.servers}: check that it is up, its address,"
        f" and security.protocol ({settings.redact(detail)})"
    )


def tls_failed(settings: KafkaSettings, detail: str) -> BrokerError:
    return BrokerError(
        f"TLS with Kafka at {settings.servers} failed: check ssl.ca.location, the host's name,"
        f" and any client certificate ({settings.redact(detail)})"
    )
