"""A state of format 2 as one of format 3."""

from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from streamreg import learners, migrate, targets
from streamreg.compiled import Floats
from streamreg.features.block import HEAD, Block, Spellings
from streamreg.learners.base import Feature, Kind
from streamreg.settings import Settings
from streamreg.state.deltas import Series, unpacked
from streamreg.state.serialization import Store, pack, unpack

Header = dict[str, Any]
Arrays = dict[str, np.ndarray]

_SEGMENT, _LABEL = 1 << 13, 2
_REPEATS, _RAISED = 2, 7  # one of a field's gauges, and one of its numbers
_MEASURES = {"rmse", "mae", "log_loss", "accuracy", "coverage"}


def upgrade(store: Store) -> None:
    header, arrays = unpack(store["model"])
    arrays |= _large_arrays(store, *header.pop("deltas", (0, 0)))
    shared = {n.removeprefix("shared/"): arrays.pop(n) for n in [*arrays] if "shared/" in n}
    settings, kind = msgspec.convert(header["settings"], Settings), targets.BY_NAME[header["type"]]
    features = [Feature(name, Kind(k)) for name, k in header["vocabulary"]["features"]]
    classes = len(header.get("classes", ())) * kind.has_classes
    learner = learners.chosen(settings, kind.family)(settings, features, classes)
    contexts: Callable[[Floats], Floats] = np.asarray
    if step := migrate.learner_step(learner):
        shared, contexts = step.shared_arrays(shared, learner), step.contexts(learner)
    if "opening" in store:
        texts, own = unpack(store["opening"])
        store["opening"] = pack(texts, own | {"heads": _heads(own["heads"]).view(np.int64)})
    if "task" in store:
        described, own = unpack(store["task"])
        store["task"] = pack(described, _scores(described, own, kind.family))
    if "alerts" in store:
        described, own = unpack(store["alerts"])
        store["alerts"] = pack(described, _alerts(own))
    if "waiting" in store:
        _waiting(store, contexts)
    if "lags" in arrays:
        arrays["lags.rows"] = arrays.pop("lags")
    store["model"] = pack(header, arrays | {f"shared.{name}": a for name, a in shared.items()})


def _large_arrays(store: Store, checksum: int, parts: int) -> Arrays:
    """Each delta has every array's shape, and its changed rows with their places."""
    arrays: Arrays = {}
    for header, changes in unpacked(store, Series(checksum, parts)):
        before, arrays = arrays, {}
        for name, shape in header["shapes"].items():
            rows = changes[f"{name}:rows"]
            array = arrays[name] = np.zeros(shape, rows.dtype)
            if name in before and before[name].shape[1:] == array.shape[1:]:
                array[: len(before[name])] = before[name][: len(array)]
            array.reshape(-1, rows.shape[1])[changes[f"{name}:places"]] = rows
    return arrays


def _heads(words: np.ndarray) -> np.ndarray:
    """A head had: its first cell and its last, key, spelling, label's code, time and record."""
    rows = words.reshape(-1, 7)
    cells, rest = rows[:, 1] - rows[:, 0], np.tile([1.0, 0, 0], (len(rows), 1)).view(np.int64)
    return np.c_[rows[:, 0], rows[:, 0], cells, rows[:, 2:], rest].view(HEAD).ravel()


def _scores(task: Header, old: Arrays, family: str) -> Arrays:
    """A measure had no rows for the warm-up and for first predictions. Its sums stay whole."""
    new = {name: np.pad(old[name], ((0, 2), (0, 0), (0, 0))) for name in _MEASURES & old.keys()}
    if family == "yes-no" and "reliability" in old:
        count, _, true = old["reliability"].sum(axis=0)
        new["class_counts"] = np.array([count - true, true])
    if not task["learned"]:
        new["cohorts.warm_up_end"] = np.array(task["counts"]["records"] + 1)
    return old | dict(sorted(new.items()))


def _alerts(old: Arrays) -> Arrays:
    names = (
        "records",
        "rejected",
        "time",
        "first_time",
        "last_label",
        "features.mark",
        "labels.mark",
    )
    new = dict(zip(names, old.pop("stream")[0], strict=True))
    new["gap"], new["same"] = old.pop("runs")
    new["rejections"] = old.pop("rejections")[0]
    for panel in "features", "labels":
        counts = old.pop(f"{panel}.registers")
        new |= {f"{panel}.{name}": counts[n] for n, name in enumerate(("count", "row", "windows"))}
        old[f"{panel}.gauges"] = gauges = old[f"{panel}.gauges"].copy()
        fields = old[f"{panel}.fields"]
        old[f"{panel}.fields"] = np.c_[fields, gauges[: len(fields), :, _RAISED].any(axis=1)]
        repeats = gauges[:, _REPEATS]  # it now reads the commonest value's share
        repeats[repeats[:, _RAISED] == 0] = 0
    old["labels.buckets"] = old["labels.buckets"][old["labels.fields"][:, 3] != 0]
    return {name: np.asarray(array) for name, array in (old | new).items()}


def _waiting(store: Store, contexts: Callable[[np.ndarray], np.ndarray]) -> None:
    """It was one part, with a row for each entry, oldest first."""
    header, old = unpack(store["waiting"])
    cells = old["codes"], old["numbers"], Spellings.of(old["spelt"], header["texts"])
    block, (ids, holds, ticks) = (
        Block(_heads(old["heads"]), old["labels"], *cells),
        old["entries"].T,
    )
    segments = np.unique(ticks // _SEGMENT).tolist()
    for number in segments:
        own = slice(*np.searchsorted(ticks, [number * _SEGMENT, (number + 1) * _SEGMENT]))
        entries = {
            "id": ids,
            "tick": ticks,
            "record": block.heads["record"],
            "stamp": old["stamps"],
        }
        entries |= {
            "holds": holds,
            "label_code": block.heads["label_code"],
            "labels": old["labels"],
        }
        store[f"waiting/{number}"] = pack({}, {name: a[own] for name, a in entries.items()})
        rows = own.start + np.flatnonzero(holds[own] != _LABEL)
        records = block[rows]
        records.labels[:] = records.heads["label_code"] = 0
        texts, arrays = records.saved()
        arrays |= {"ticks": ticks[rows], "out": contexts(old["issued"][rows])}
        arrays["baseline"] = old["baseline"][rows]
        store[f"waiting/{number}.records"] = pack({"texts": texts}, arrays)
    registers = dict(
        zip(("ticks", "departures", "times_seen", "witnesses"), old["registers"], strict=False)
    )
    index = {
        name: old[name] for name in ("departed", "departed_labels", "label_signatures", "clock")
    }
    index |= {name: np.array(count) for name, count in registers.items()}
    header = {"size": len(ids), "segments": segments}
    store["waiting"] = pack(header, index | {"counts": old["registers"][len(registers) :]})
