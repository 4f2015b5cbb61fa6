"""Repeated measurements, and how they are shown."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any


def spread(values: Sequence[float]) -> dict[str, float]:
    return {"median": statistics.median(values), "low": min(values), "high": max(values)}


def ratio(above: Sequence[float], below: Sequence[float], target: object = None) -> dict[str, Any]:
    """Of measurements that were taken in pairs."""
    return spread([a / b for a, b in zip(above, below, strict=True)]) | {"target": target}


def lines(figures: Mapping[str, Any], depth: int = 0) -> Iterator[str]:
    for name, value in figures.items():
        label = "  " * depth + str(name)
        if isinstance(value, Mapping) and "median" in value:
            rest = (f"  {k} {_shown(v)}" for k, v in list(value.items())[3:] if v is not None)
            low, high = _shown(value["low"]), _shown(value["high"])
            yield f"{label:<52}{_shown(value['median']):>11}  ({low} to {high}){''.join(rest)}"
        elif isinstance(value, Mapping):
            yield label
            yield from lines(value, depth + 1)
        else:
            yield f"{label:<52}{_shown(value):>11}"


def _shown(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    return str(value)
