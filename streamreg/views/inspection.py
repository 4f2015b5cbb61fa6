"""What a state holds, for a person to read."""

import math
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from streamreg.pipeline.task import Task
from streamreg.settings import flag
from streamreg.views.layout import percent

_KEYS_SHOWN = 10


def inspection(task: Task, key: str | None) -> dict[str, Any]:
    """Settings and summary, with one model's weights, or else some keys to choose from."""
    task.checkpoint()
    options = msgspec.to_builtins(task.settings) | {"model": task.model.name}
    found = {"settings": options | msgspec.to_builtins(task.runtime), "summary": task.summary()}
    if key is not None or not task.settings.key:
        return found | {"weights": task.model.weights(task.model.key_named(key))}
    keys = task.model.keys.saved()
    some = [task.model.weights(key)["key"] for key in keys[:_KEYS_SHOWN]]
    return found | {"keys": len(keys), "some_keys": sorted(some, key=str)}


def settings_line(found: Mapping[str, Any]) -> str:
    words = []
    for name, value in found["settings"].items():
        if name == "basis":
            words += [word for spec in value for word in (flag(name), spec)]
        elif name == "prior":
            words += [flag(name), f"over {', '.join(value['features'])}"]
        elif value is False:
            words.append(flag(f"no_{name}"))
        else:
            words += [
                flag(name),
                ",".join(map(str, value)) if isinstance(value, tuple | list) else str(value),
            ]
    return f"settings: {shlex.join(words)}"


def weights_lines(found: Mapping[str, Any]) -> Iterator[str]:
    if "weights" not in found:
        some = ", ".join(map(str, found["some_keys"]))
        yield f"{found['keys']:,} keys, among them {some}; --of-key shows one's weights"
        return
    message = found["weights"]
    figures = (f"{name} {value:.6g}" for name, value in message.items() if type(value) is float)
    yield ", ".join([f"version {message['version']:,}", *figures])
    if shares := message.get("importance"):
        yield "importance:"
        width = max(map(len, shares))
        yield from (f"  {name:<{width}}  {percent(share):>6}" for name, share in shares.items())
        yield "weights of the linear part:"
    yield from _weight_rows(message["weights"], message.get("std", {}))


def _weight_rows(weights: Mapping[str, Any], std: Mapping[str, Any]) -> Iterator[str]:
    width = max(map(len, weights), default=0)
    for name, weight in weights.items():
        if isinstance(weight, Mapping):  # a target's or a class's
            yield f"{name}:"
            yield from _weight_rows(weight, std.get(name, {}))
        else:
            spread = f" ± {std[name]:.3g}" if math.isfinite(std.get(name, math.nan)) else ""
            yield f"  {name:<{width}}  {weight:>12.6g}{spread}"
