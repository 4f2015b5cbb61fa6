"""The user's properties, checked once for both clients."""

import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from streamreg.brokers.properties import (
    COMPACTED_TOPIC,
    LENIENT_COMPACTED_TOPICS,
    PLAIN_TOPIC,
    SESSION_TIMEOUT_MS,
    integer,
)
from streamreg.brokers.protocol import BrokerError

REACH_SECONDS = 4.0  # to make first contact

# What the guarantees rest on, with the values that agree with streamreg's own.
RESERVED: dict[str, tuple[str, ...]] = {
    "acks": ("all", "-1"),
    "request.required.acks": ("all", "-1"),
    "enable.idempotence": ("true",),
    "isolation.level": ("read_committed",),
    "enable.auto.commit": ("false",),
    "auto.commit.enable": ("false",),
    "enable.auto.offset.store": ("false",),
    "allow.auto.create.topics": ("false",),
    "api.version": (),
    "auto.offset.reset": (),
    "cleanup.policy": (),
    "delivery.report.only.error": (),
    "enable.partition.eof": (),
    "group.id": (),
    "group.instance.id": (),
    "group.protocol": (),
    "max.in.flight": (),
    "max.in.flight.requests.per.connection": (),
    "message.send.max.retries": (),
    "partition.assignment.strategy": (),
    "partitioner": (),
    "retries": (),
    "transactional.id": (),
}
PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
PASSWORD_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
MECHANISMS = (*PASSWORD_MECHANISMS, "OAUTHBEARER", "AWS_MSK_IAM", "GSSAPI")
# Azure Event Hubs may hold a request for 20 seconds, and asks for a longer session.
_EVENT_HUBS = {"default.api.timeout.ms": "60000", "session.timeout.ms": "30000"}
_EVENT_HUBS_HOST = re.compile(r"\.servicebus\.(windows\.net|chinacloudapi\.cn|usgovcloudapi\.net):")
_FILES = ("ssl.ca.location", "ssl.certificate.location", "ssl.key.location", "ssl.crl.location")
_SECRET = re.compile(r"password|passphrase|secret|key\.pem|jaas|oauthbearer\.config|proxy")


class KafkaSettings:
    """Not a dataclass, whose repr would show the passwords."""

    def __init__(self, servers: str, properties: Mapping[str, Any]) -> None:
        self.servers = servers
        self.batch_bytes = 256 << 10  # a broker holds a whole batch to the limit of a message
        given: dict[str, Any] = dict(
            _EVENT_HUBS if _EVENT_HUBS_HOST.search(servers.lower()) else {}, **properties
        )
        self.oauth_callback = given.pop("oauth_cb", None)
        if not (self.oauth_callback is None or callable(self.oauth_callback)):
            raise BrokerError("oauth_cb is a function, which only a Python program can give")
        given = {name: value for name, value in given.items() if _is_open(name, value)}
        self._secrets = [value for name, value in given.items() if value and _SECRET.search(name)]
        self.timeout = integer(given, "default.api.timeout.ms", 15_000, least=1000) / 1000
        self.session_ms = integer(given, "session.timeout.ms", SESSION_TIMEOUT_MS)
        self.heartbeat_ms = integer(given, "heartbeat.interval.ms", max(1, self.session_ms // 12))
        if 3 * self.heartbeat_ms > self.session_ms:
            raise BrokerError("heartbeat.interval.ms must be at most a third of session.timeout.ms")
        self.plain_topic = {name: given.pop(name) for name in PLAIN_TOPIC if name in given}
        own = {name: given.pop(name) for name in COMPACTED_TOPIC if name in given}
        self.compacted_topics = [
            {"cleanup.policy": "compact"} | {name: str(n) for name, n in defaults.items()} | own
            for defaults in (COMPACTED_TOPIC, *LENIENT_COMPACTED_TOPICS)
        ]
        given.pop("default.api.timeout.ms", None)
        self.properties = {
            "client.id": "streamreg",
            "reconnect.backoff.max.ms": "1000",
            # Azure and others silently drop a connection that has been idle for four minutes.
            "connections.max.idle.ms": "180000",
            "metadata.max.age.ms": "180000",
            "session.timeout.ms": str(self.session_ms),
            "heartbeat.interval.ms": str(self.heartbeat_ms),
            "max.poll.interval.ms": str(max(60_000, self.session_ms)),
        } | _secured(given)

    def redact(self, text: str) -> str:
        """A client's words, on one line and without secrets."""
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return " ".join(text.split())[:300]


def client_log() -> logging.Logger:
    """Silent unless the program has given it a level: errors are raised, not logged."""
    log = logging.getLogger("kafka")
    if log.level == logging.NOTSET:
        log.setLevel(logging.CRITICAL + 1)
    return log


def _is_open(name: str, value: Any) -> bool:
    """Whether the property is the user's to set. Raises if it contradicts streamreg."""
    if callable(value):
        raise BrokerError(f"the property {name} is a function, and only oauth_cb may be one")
    if name in ("bootstrap.servers", "metadata.broker.list"):
        raise BrokerError(f"the property {name} is not used: give it as the broker's address")
    agreeing = RESERVED.get(name.removeprefix("topic."))  # librdkafka takes both spellings
    if agreeing is not None and value.lower() not in agreeing:
        raise BrokerError(f"remove the property {name}: streamreg sets it, to keep exactly-once")
    return agreeing is None


def _secured(given: dict[str, str]) -> dict[str, str]:
    if "sasl.mechanisms" in given:  # librdkafka's spelling
        given["sasl.mechanism"] = given.pop("sasl.mechanisms")
    protocol = given["security.protocol"] = given.get("security.protocol", "PLAINTEXT").upper()
    if protocol not in PROTOCOLS:
        raise BrokerError(f"security.protocol must be one of {', '.join(PROTOCOLS)}")
    for name in given:
        # Both clients would ignore the property, and talk in the clear.
        layer = name.partition(".")[0].upper()
        if layer in ("SSL", "SASL") and layer not in protocol:
            raise BrokerError(
                f"{name} is set, but security.protocol is {protocol}, without {layer}"
            )
    if "SASL" in protocol:
        if "sasl.mechanism" not in given:
            raise BrokerError(f"set sasl.mechanism, to one of {', '.join(MECHANISMS)}")
        given["sasl.mechanism"] = given["sasl.mechanism"].upper()
        for name in "sasl.username", "sasl.password":
            if given["sasl.mechanism"] in PASSWORD_MECHANISMS and not given.get(name):
                raise BrokerError(f"{given['sasl.mechanism']} needs the property {name}")
    for name in given.keys() & _FILES:
        try:
            given[name] = str(Path(given[name]).expanduser().resolve(strict=True))
        except OSError as error:  # the value is not quoted: it may be the key itself
            raise BrokerError(f"cannot open the file that {name} names: {error.strerror}") from None
    return given
