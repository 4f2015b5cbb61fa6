"""A model as parts of a state.

What all keys share is the part "model". Its arrays and its vocabulary may go beside it, as deltas.
"""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from streamreg.compiled.struct import within
from streamreg.features.block import UNKEYED
from streamreg.learners.base import Arrays
from streamreg.model import warm_up
from streamreg.state import deltas, serialization
from streamreg.state.deltas import DeltaWriter, Series
from streamreg.state.serialization import Store

if TYPE_CHECKING:
    from streamreg.model.model import Model

PART = "model"
PARTS = frozenset({PART, *deltas.NAMES})  # all that a model may need, whatever the key


def unpack(store: Mapping[str, bytes]) -> tuple[dict[str, Any], Arrays]:
    header, arrays = serialization.unpack(store[PART]) if PART in store else ({}, {})
    if "deltas" in header:
        arrays = deltas.read(store, Series(*header["deltas"]))
        header["vocabulary"] = msgspec.json.decode(arrays.pop("vocabulary").tobytes())
    return header, arrays


def restore(model: "Model", header: Mapping[str, Any], arrays: Arrays) -> None:
    if shared := within(arrays, "shared"):
        model.keys.shared = model.learner.restored_shared(shared)
    model.lags.load(within(arrays, "lags"))
    model.usual_weight.load(within(arrays, "usual_weight"))
    if model.activity and header:
        model.activity.load(header["followed"], within(arrays, "activity"))


def discard(store: Store) -> None:
    for name in PART, warm_up.PART:
        store.pop(name, None)


def publisher() -> DeltaWriter:
    """Its series are longer than a state's, since it writes far more often and is not copied."""
    return DeltaWriter(growth=4)


def to_predict(
    model: "Model", keys: Iterable[int], writer: DeltaWriter | None = None
) -> dict[str, bytes]:
    """What it takes to predict for these keys elsewhere, given all that the writer has written."""
    return _shared(model, False, writer) | model.keys.parts(keys)


def whole(model: "Model") -> dict[str, bytes]:
    """All of a model without keys."""
    return _to_learn(model, None) | model.keys.parts([UNKEYED])


def checkpoint(model: "Model", store: Store, writer: DeltaWriter | None) -> list[str]:
    """Bring the store up to date, and name every part that changed since the last call.

    Only with no writer are the bytes the same whenever earlier checkpoints fell.
    """
    if not writer:
        deltas.discard(store)
    store.update(changed := _to_learn(model, writer))
    return [*changed, *model.keys.save()]


def expected_bytes(model: "Model", writer: DeltaWriter) -> int:
    """Of the next checkpoint, going by the last."""
    shared = writer.last_bytes or sum(a.nbytes for a in _arrays(model, to_learn=True).values())
    keys = 8 * len(model.keys.unpublished) + model.keys.unsaved_bytes
    return shared + keys + model.vocabulary.saved_bytes + model.warm_up.saved_bytes


def _to_learn(model: "Model", writer: DeltaWriter | None) -> dict[str, bytes]:
    return _shared(model, True, writer) | {warm_up.PART: model.warm_up.pack()}


def _shared(model: "Model", to_learn: bool, writer: DeltaWriter | None) -> dict[str, bytes]:
    """With a writer, it costs only what has changed since it last wrote."""
    known, own = model.vocabulary.saved()
    arrays = {**own, **_arrays(model, to_learn)}
    header = {"settings": model.settings, "type": model.target.name, "vocabulary": known}
    header |= {"generation": model.keys.generation, "classes": model.target.classes}
    header |= {"revision": model.revision} if model.revision else {}
    header |= {"followed": model.activity.followed} if model.activity else {}
    header |= {"actions": model.decisions.saved()} if model.decisions else {}
    if not writer:
        return {PART: serialization.pack(header, arrays)}
    text = msgspec.json.encode(header.pop("vocabulary"))
    arrays["vocabulary"] = np.frombuffer(text + b" " * (-len(text) % 8), np.int64)
    header["deltas"], parts = writer.write(arrays)
    return parts | {PART: serialization.pack(header, {})}


def _arrays(model: "Model", to_learn: bool) -> Arrays:
    shared = model.learner.saved_shared(model.keys.shared, to_learn)
    lags = model.lags.state() if to_learn or model.learner.summarises else {}
    named = {f"shared.{name}": shared[name] for name in sorted(shared)}
    if model.settings.weight and to_learn:
        named |= {f"usual_weight.{n}": array for n, array in model.usual_weight.state().items()}
    if model.activity:
        named |= {f"activity.{name}": array for name, array in model.activity.state().items()}
    return named | {f"lags.{name}": array for name, array in lags.items()}
