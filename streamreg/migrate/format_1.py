"""A state of format 1 as one of format 2.

The bookmark is the same in both formats. So is a key's part, but for arrays that start blank.
"""

from typing import Any

import numpy as np

from streamreg.features.bases import parse
from streamreg.features.block import CATEGORY, NUMBER, TIME, UNKEYED, field_code
from streamreg.features.history import RULES
from streamreg.features.tallies import FIELD, NONE, TRIAL, UNDER_BASIS, WINDOW
from streamreg.migrate import adaptive_2
from streamreg.state.serialization import Store, pack, unpack
from streamreg.targets import labels

Header = dict[str, Any]
Arrays = dict[str, np.ndarray]

_RUNTIME = "expire_after", "max_waiting"
_LABELS_TO_SHOW_SIGNS = 100
_FEATURES = 1  # what an entry that waits for its label holds
_YES_NO_MODELS = "adaptive-bpm", "bpm", "sparse-bpm"


def upgrade(store: Store) -> None:
    header, arrays = unpack(store["model"])
    settings, fields = header["settings"], header["layout"]["fields"]
    runtime = {name: settings.pop(name) for name in _RUNTIME if name in settings}
    family = "yes-no" if settings.get("model") in _YES_NO_MODELS else "number"
    family = family if "model" in settings or len(settings["target"]) > 1 else "undecided"
    learned = TRIAL
    if "task" in store:
        store["task"] = pack(*(task := _task(*unpack(store["task"]), runtime, family)))
        learned = task[0]["learned"]
    if "waiting" in store:
        store["waiting"] = pack(*_waiting(unpack(store["waiting"])[1], fields, family, store))
    known, tables = _vocabulary(header["layout"], arrays, settings, learned)
    shared = {name: array for name, array in arrays.items() if name.startswith("shared/")}
    if settings.get("model") == "adaptive":
        _doubt_signs(shared, store, settings)
    store["model"] = pack(
        {"settings": settings, "type": family, "vocabulary": known}, tables | shared
    )


def _vocabulary(
    layout: Header, arrays: Arrays, settings: Header, learned: int
) -> tuple[Header, Arrays]:
    names, terms = [field["name"] for field in layout["fields"]], parse(settings.get("basis", ()))
    feature_of = {name: place for place, (name, _) in enumerate(layout["features"])}
    rows = np.zeros(len(names), FIELD)
    rows[["feature", "other", "unlike_counts"]] = UNDER_BASIS, NONE, 1
    for row, field in zip(rows, layout["fields"], strict=True):
        counted = {"number": "numbers", "time": "times", "category": "texts"}[field["kind"]]
        row[counted], row["declared"] = max(field["agreeing"], WINDOW), field["kind"] == "time"
    for source, feature in layout["copies"]:
        rows["feature"][source] = feature
    of_a_category = rows[["feature", "declared", "values", "repeats", "other"]]
    for source, declared, count, repeats, _, other in arrays["categories"][:, :6]:
        of_a_category[source] = NONE, declared, count, repeats, other
    known = {name: layout[name] for name in ("features", "value_names")}
    known |= {"fields": names, "terms": [feature_of[term.name] for term in terms]}
    known["reserved"] = layout["reserved"]
    registers = np.array([max(learned, TRIAL) * bool(names), 0, 0])
    return known, {
        "fields": rows[:, None].view(np.int64),
        "values": arrays["values"],
        "registers": registers,
    }


def _doubt_signs(shared: Arrays, store: Store, settings: Header) -> None:
    """Format 1 did not note whether a label had been negative, so the next ones must show it."""
    seen = np.tile([-_LABELS_TO_SHOW_SIGNS, 0.0], (1, len(settings["target"]), 1))
    if "key" in settings:
        shared["shared/seen"] = seen
    elif (name := _part_name(UNKEYED)) in store:
        header, arrays = unpack(store[name])
        # A part that is packed again counts as one of today's.
        store[name] = pack(header, adaptive_2.ensemble(arrays) | {"seen": seen})


def _task(header: Header, arrays: Arrays, runtime: Header, family: str) -> tuple[Header, Arrays]:
    """A row of `sums` had: the count; our two measures; the baseline's; intervals, those that
    covered; and the recent count, loss, baseline's loss, intervals and covered."""
    sums, counts = np.pad(arrays.pop("sums"), ((0, 0), (0, 1))), header["counts"]
    loss, second = ("log_loss", "accuracy") if family == "yes-no" else ("mae", "rmse")
    columns = {
        loss: [[0, 1, 7, 8], [0, 3, 7, 9]],
        second: [[0, 2, -1, -1], [0, 4, -1, -1]],
        "coverage": [[5, 6, 10, 11], [-1] * 4],
    }
    for measure, places in columns.items():
        arrays[measure] = np.pad(
            sums[:, places].swapaxes(0, 1), ((0, len(RULES) - 1), (0, 0), (0, 0))
        )
    if family == "yes-no":
        arrays["rule_hits"] = np.zeros((len(RULES), 3))
        arrays["rule_hits"][0, 0] = sums[0, 0]
    warnings = header["unseen"], counts["records"] - counts["tombstones"]
    return {
        "runtime": runtime,
        "counts": counts,
        "learned": int(sums[0, 0]),
        "warnings": warnings,
    }, arrays


def _waiting(
    held: Arrays, fields: list[Header], family: str, store: Store
) -> tuple[Header, Arrays]:
    """Each record had a number for every field, NaN where it had none, and its key's hash."""
    raw, (ids, keys, holds, ticks) = held["raw"], held["entries"].T
    names = [field["name"] for field in fields]
    kinds = [
        {"number": NUMBER, "time": TIME, "category": CATEGORY}[field["kind"]] for field in fields
    ]
    codes = np.array([field_code(name) for name in names], np.int64)
    present = ~np.isnan(raw) & (holds == _FEATURES)[:, None]
    ends, label_code = (
        np.cumsum(present.sum(axis=1)),
        labels.ANSWER if family == "yes-no" else labels.NUMBER,
    )
    heads = np.zeros((len(raw), 7), np.int64)
    heads[1:, 0], heads[:, 1], heads[:, 2], heads[:, 3] = ends[:-1], ends, keys, keys
    heads[:, 4], heads[:, 5] = label_code, held["stamps"].view(np.int64)
    # Format 1 saved a model for every key that it had predicted, and that has the key's spelling.
    parts = {key: store.get(_part_name(key)) for key in np.unique(keys).tolist()}
    literals = {key: unpack(part)[0]["key"] for key, part in parts.items() if part}
    texts, spelt = [*names, *literals.values()], np.array([*codes, *literals], np.int64)
    cells = (codes | np.array(kinds, np.int64))[np.nonzero(present)[1]]
    arrays = {"heads": heads, "codes": cells, "numbers": raw[present], "spelt": spelt}
    targets = held["labels"].shape[1]
    # The notes that followed a prediction's fields have changed, and the learner makes them anew.
    issued = held["issued"][:, :-targets][:, : 1 if family == "yes-no" else 4 * targets]
    rules = np.full((len(issued), len(RULES) * targets), np.nan)
    rules[:, :targets] = held["issued"][:, -targets:]
    if family == "undecided":
        issued, rules = np.zeros((len(raw), 1)), np.zeros_like(rules)
    return {"texts": texts}, arrays | {
        "entries": np.column_stack([ids, holds, ticks]),
        "registers": np.insert(np.append(held["registers"], 0), 3, 0),
        "departed": np.pad(held["departed"], ((0, 0), (0, 2))),
        "departed_labels": np.zeros((len(held["departed"]), targets)),
        "label_signatures": np.zeros(0, np.int64),
        **{name: held[name] for name in ("stamps", "labels", "clock")},
        "issued": issued,
        "baseline": rules,
    }


def _part_name(key: int) -> str:
    return f"key/{key % 2**64:016x}"
