"""Properties, under Kafka's dotted names, from the config file and the environment."""

from collections.abc import Mapping
from typing import Any

from streamreg.brokers.protocol import BrokerError

ENVIRONMENT_PREFIX = "STREAMREG_KAFKA_"
SESSION_TIMEOUT_MS = 6000  # the least that Kafka allows by default

# These describe the topics that streamreg creates, and never reach a client.
PLAIN_TOPIC = ("retention.ms", "retention.bytes")
COMPACTED_TOPIC = {
    # A restore reads all that is not yet compacted, and the open segment never is.
    "segment.bytes": 16 << 20,
    "segment.ms": 600_000,
    "delete.retention.ms": 3_600_000,
}
# What to ask for next, where a cluster's policy refuses those: Confluent Cloud's least, or nothing.
LENIENT_COMPACTED_TOPICS: tuple[dict[str, int], ...] = (
    COMPACTED_TOPIC | {"segment.bytes": 50 << 20, "segment.ms": 14_400_000},
    {},
)


def gather(
    given: Mapping[str, object], environment: Mapping[str, str], prefix: str = ENVIRONMENT_PREFIX
) -> dict[str, Any]:
    """As text, but for callbacks. STREAMREG_KAFKA_SASL_PASSWORD is sasl.password, unless given."""
    inherited = {
        name.removeprefix(prefix).lower().replace("_", "."): value
        for name, value in environment.items()
        if name.startswith(prefix) and value
    }
    return inherited | _flatten(given)


def _flatten(table: Mapping[str, object], prefix: str = "") -> dict[str, Any]:
    """TOML reads an unquoted `sasl.username` as a table within a table."""
    flat: dict[str, Any] = {}
    for name, value in table.items():
        if isinstance(value, Mapping):
            flat |= _flatten(value, f"{prefix}{name}.")
        elif callable(value):
            flat[prefix + name] = value
        else:
            flat[prefix + name] = str(value).lower() if isinstance(value, bool) else str(value)
    return flat


def integer(properties: Mapping[str, str], name: str, default: int, least: int = 1) -> int:
    try:
        value = int(properties.get(name, default))
    except ValueError:
        raise BrokerError(f"the property {name} must be a whole number") from None
    if not least <= value < 1 << 63:
        raise BrokerError(f"the property {name} must be at least {least}, and below 2^63")
    return value
