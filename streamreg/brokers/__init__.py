"""One small protocol, with an embedded broker and Apache Kafka behind it."""

import os
import re
from collections.abc import Mapping

from streamreg.brokers.properties import gather
from streamreg.brokers.protocol import Broker, BrokerError
from streamreg.brokers.topics import partitions_of
from streamreg.errors import suggestion

__all__ = ["CLIENTS", "connect", "partitions_of"]

CLIENTS = ("kafka-python", "confluent")
_SERVER = re.compile(r"(?:[\w.-]+|\[[0-9a-fA-F:.]+\]):([0-9]{1,5})")


def connect(
    address: str | None = None,
    *,
    client: str | None = None,
    properties: Mapping[str, object] | None = None,
) -> Broker:
    """The broker at `address`: a path that ends in .db, or Kafka's host:port[,host:port].

    STREAMREG_BROKER, STREAMREG_CLIENT and STREAMREG_KAFKA_* fill in what is not given.
    Nothing is opened before the first call.
    """
    address = address or os.environ.get("STREAMREG_BROKER") or "streamreg.db"
    client = client or os.environ.get("STREAMREG_CLIENT") or CLIENTS[0]
    if client not in CLIENTS:
        raise BrokerError(f"there is no Kafka client {client!r}{suggestion(client, CLIENTS)}")
    gathered = gather(properties or {}, os.environ)
    if "://" not in address and address.endswith(".db"):
        from streamreg.brokers.embedded.broker import EmbeddedBroker

        return EmbeddedBroker(address, gathered)

    servers = _servers(address)
    from streamreg.brokers.kafka.broker import KafkaBroker

    return KafkaBroker(servers, client, gathered)


def _servers(address: str) -> str:
    if "@" in address:  # not quoted, since it may hold a password
        raise BrokerError(
            "a broker's address is host:port alone; set sasl.username and sasl.password instead"
        )
    servers = [server.strip() for server in address.split(",")]
    for server in servers:
        match = _SERVER.fullmatch(server)
        if not match or not 0 < int(match[1]) < 65536:
            raise BrokerError(
                f"{address!r} is not a broker: give host:port[,host:port] for Kafka,"
                " or a path that ends in .db for the embedded broker"
            )
    return ",".join(servers)
