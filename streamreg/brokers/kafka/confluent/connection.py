"""Makes confluent-kafka's clients, and translates what they raise."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from confluent_kafka import KafkaError, KafkaException, Producer

from streamreg.brokers.kafka.confluent import sasl
from streamreg.brokers.kafka.errors import SASL_AUTHENTICATION_FAILED, explain, tls_failed
from streamreg.brokers.kafka.settings import KafkaSettings, client_log
from streamreg.brokers.protocol import BrokerError

T = TypeVar("T")

# librdkafka's own codes are negative. Of those, only these will not pass with time.
_LASTING = {
    KafkaError._BAD_COMPRESSION,
    KafkaError._BAD_MSG,
    KafkaError._INVALID_ARG,
    KafkaError._NOT_CONFIGURED,
    KafkaError._NOT_IMPLEMENTED,
    KafkaError._UNSUPPORTED_FEATURE,
}
_PASSING = {
    KafkaError.BROKER_NOT_AVAILABLE,
    KafkaError.CONCURRENT_TRANSACTIONS,
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.FENCED_LEADER_EPOCH,
    KafkaError.KAFKA_STORAGE_ERROR,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.NETWORK_EXCEPTION,
    KafkaError.NOT_CONTROLLER,
    KafkaError.NOT_COORDINATOR,
    KafkaError.NOT_ENOUGH_REPLICAS,
    KafkaError.NOT_ENOUGH_REPLICAS_AFTER_APPEND,
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.OFFSET_NOT_AVAILABLE,
    KafkaError.REBALANCE_IN_PROGRESS,
    KafkaError.REPLICA_NOT_AVAILABLE,
    KafkaError.REQUEST_TIMED_OUT,
    KafkaError.UNKNOWN_LEADER_EPOCH,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
}
_AS_BROKER_CODE = {
    KafkaError._AUTHENTICATION: SASL_AUTHENTICATION_FAILED,
    KafkaError._FENCED: KafkaError.PRODUCER_FENCED,
}
# A peer that merely hangs up may be a broker that is restarting.
_HUNG_UP = re.compile(r"disconnected|connection reset|unexpected eof|broken pipe", re.IGNORECASE)


class Connector:
    def __init__(self, settings: KafkaSettings) -> None:
        self.settings, self._given = settings, sasl.with_tokens(settings)
        self._log = client_log().getChild("librdkafka")
        # With no servers this opens nothing, but refuses a bad property at once.
        self.make(Producer, {"bootstrap.servers": ""})

    def make(self, kind: Callable[[dict[str, Any]], T], defaults: Mapping[str, Any]) -> T:
        """The user's properties win over `defaults`: those that must not are already refused."""
        config = {
            "bootstrap.servers": self.settings.servers,
            "allow.auto.create.topics": False,
            "enable.metrics.push": False,
            "socket.nagle.disable": True,
            "logger": self._log,
        }
        try:
            return kind(config | dict(defaults) | self._given)
        except (KafkaException, TypeError, ValueError) as error:
            detail = error.args[0].str() if isinstance(error, KafkaException) else str(error)
            raise BrokerError(
                f"confluent-kafka refuses a property: {self.settings.redact(detail)}"
            ) from None

    @contextmanager
    def errors(self, doing: str) -> Iterator[None]:
        try:
            yield
        except (KafkaException, SystemError) as error:
            # A fatal error that arrives among callbacks comes wrapped in SystemErrors.
            cause: BaseException | None = error
            while isinstance(cause, SystemError):
                cause = cause.__cause__
            if not isinstance(cause, KafkaException):
                raise
            raise self.explain(doing, cause.args[0]) from None

    def explain(self, doing: str, error: KafkaError) -> BrokerError:
        code, detail = error.code(), error.str()
        hung_up = bool(_HUNG_UP.search(detail))
        if (code == KafkaError._SSL and not hung_up) or "SSL alert number" in detail:
            return tls_failed(self.settings, detail)
        passing = error.retriable() or code in _PASSING or (code < -1 and code not in _LASTING)
        if not hung_up:
            code = _AS_BROKER_CODE.get(code, code)
        return explain(self.settings, doing, code, detail, passing=passing)
