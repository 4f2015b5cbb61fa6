"""The logical types of Avro, Kafka Connect and Debezium, as the values that JSON would have."""

from collections.abc import Callable
from datetime import datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np

_EPOCH = datetime(1970, 1, 1)
_MOST_DIGITS = 400  # past any float
MILLI, MICRO, NANO = 10**3, 10**6, 10**9


def moment(count: int, per_second: int, zone: str = "Z") -> str | None:
    """None for what no calendar holds, or a long's limit, which is how databases write infinity."""
    if count in (2**63 - 1, -(2**63)):
        return None
    try:
        return (_EPOCH + timedelta(0, 0, count * MICRO // per_second)).isoformat() + zone
    except OverflowError:
        return None


def day(count: int) -> str | None:
    return (midnight := moment(count * 86400, 1)) and midnight.partition("T")[0]


def decimal(unscaled: bytes, scale: int) -> int | float:
    """Without a scale it stays whole, since it may be an id."""
    if len(unscaled) > _MOST_DIGITS or abs(scale) > _MOST_DIGITS:
        raise ValueError("a decimal has too many digits")
    whole = int.from_bytes(unscaled, signed=True)
    return float(Decimal(whole).scaleb(-scale)) if scale else whole


def single(number: float) -> float:
    """A 32-bit float by way of its digits, so that 0.1 stays 0.1."""
    return float(str(np.float32(number)))


def _seconds(count: int, per_second: int) -> float:
    return count / per_second


def _local(per_second: int) -> Callable[[int], str | None]:
    return partial(moment, per_second=per_second, zone="")


_CONNECT, _DEBEZIUM = "org.apache.kafka.connect.data.", "io.debezium.time."
DECIMAL, VARIABLE_DECIMAL = f"{_CONNECT}Decimal", "io.debezium.data.VariableScaleDecimal"
# Those that are integers, by name. A time of day becomes seconds.
COUNTED: dict[str, Callable[[int], Any]] = {
    **dict.fromkeys(("date", f"{_CONNECT}Date", f"{_DEBEZIUM}Date"), day),
    f"{_CONNECT}Timestamp": partial(moment, per_second=MILLI),
    f"{_CONNECT}Time": partial(_seconds, per_second=MILLI),
    f"{_DEBEZIUM}MicroDuration": partial(_seconds, per_second=MICRO),
}
for _avro, _prefix, _unit in (
    ("millis", "", MILLI),
    ("micros", "Micro", MICRO),
    ("nanos", "Nano", NANO),
):
    COUNTED[f"timestamp-{_avro}"] = partial(moment, per_second=_unit)
    COUNTED[f"local-timestamp-{_avro}"] = COUNTED[f"{_DEBEZIUM}{_prefix}Timestamp"] = _local(_unit)
    COUNTED[f"time-{_avro}"] = partial(_seconds, per_second=_unit)
    COUNTED[f"{_DEBEZIUM}{_prefix}Time"] = COUNTED[f"time-{_avro}"]
