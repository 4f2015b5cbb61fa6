"""A Task's results as messages."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from typing import Any

from streamreg.brokers.protocol import MESSAGE_BYTES
from streamreg.data.column import name_of
from streamreg.formats.encode import json_line, prediction_keys, prediction_lines, rejection_line
from streamreg.message import Outgoing, Partition
from streamreg.pipeline.results import Results
from streamreg.runtime.chunks import value_bytes

_REJECTED_BYTES = 64 << 10
_BULKY = ("covariance", "feature_means", "std", "weights", "importance")


def predictions_of(results: Results) -> list[bytes]:
    return prediction_lines(results).splitlines()


def alerts_of(alerts: Iterable[dict[str, Any]]) -> list[bytes]:
    return list(map(json_line, alerts))


def rejections_of(results: Results, room: int) -> list[bytes]:
    cut = min(_REJECTED_BYTES, room // 8)  # JSON may spell a byte in six
    return [rejection_line(one, cut) for one in results.rejections]


def prediction_messages(
    results: Results, partition: Partition, rows: int, room: int
) -> list[Outgoing]:
    """A message holds up to `rows` predictions, and has a key only if `rows` is 1."""
    lines = predictions_of(results)
    if rows == 1:
        return addressed(partition, lines, prediction_keys(results))
    return packed_messages(lines, partition, rows, room)


def packed_messages(
    lines: list[bytes], partition: Partition, rows: int, room: int
) -> list[Outgoing]:
    groups = (lines[start : start + rows] for start in range(0, len(lines), rows))
    return addressed(partition, (value for group in groups for value in _joined(group, room)))


def weights_messages(
    weights: Sequence[dict[str, Any]], partition: Partition, room: int
) -> list[Outgoing]:
    return addressed(partition, (weights_line(one, room) for one in weights), _keys(weights))


def forecast_messages(
    forecasts: Sequence[dict[str, Any]], partition: Partition, room: int
) -> list[Outgoing]:
    return addressed(partition, (forecast_line(one, room) for one in forecasts), _keys(forecasts))


def forecast_line(forecast: dict[str, Any], room: int) -> bytes:
    """The message, less its furthest steps if they can't fit. It then counts them as `omitted`."""
    steps = kept = forecast["forecasts"]
    while len(line := json_line(forecast)) > value_bytes(room) and kept:
        kept = kept[: len(kept) * 7 // 8]
        forecast = forecast | {"forecasts": kept, "omitted": len(steps) - len(kept)}
    return line


def weights_line(weights: dict[str, Any], room: int = MESSAGE_BYTES) -> bytes:
    """The message, less its largest fields if they can't fit. It then lists them as `omitted`."""
    while len(line := json_line(weights)) > value_bytes(room):
        largest = next(name for name in _BULKY if name in weights)
        kept = {name: value for name, value in weights.items() if name != largest}
        weights = kept | {"omitted": [*weights.get("omitted", ()), largest]}
    return line


def status_line(status: dict[str, Any], room: int) -> bytes:
    """The message, less what only the plots need if it can't fit."""
    line = json_line(status)
    for name in "series", "samples", "confusions", "fields", "alerts":
        if len(line) > value_bytes(room) and name in (summary := status["summary"]):
            line = json_line(
                status := status | {"summary": summary | {name: type(summary[name])()}}
            )
    return line


def addressed(
    partition: Partition, values: Iterable[bytes], keys: Iterable[bytes | None] = repeat(None)
) -> list[Outgoing]:
    topic, number = map(repeat, partition)
    fields = zip(topic, values, keys, number, repeat(None), repeat(()), strict=False)
    # Outgoing(...) would run Python code for each one.
    return list(map(tuple.__new__, repeat(Outgoing), fields))


def _keys(messages: Iterable[dict[str, Any]]) -> Iterator[bytes | None]:
    names = (name_of(one.get("key")) for one in messages)
    return (None if name is None else name.encode() for name in names)


def _joined(lines: list[bytes], room: int) -> Iterator[bytes]:
    if len(value := b"\n".join(lines)) <= value_bytes(room) or len(lines) == 1:
        yield value
    else:
        yield from _joined(lines[: len(lines) // 2], room)
        yield from _joined(lines[len(lines) // 2 :], room)
