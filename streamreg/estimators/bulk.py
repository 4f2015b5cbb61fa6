"""Arrays and data frames through a model, each row as if it came alone."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamreg import limits
from streamreg.compiled import Floats
from streamreg.errors import InputError
from streamreg.features import fields
from streamreg.learners.base import LEARN
from streamreg.pipeline.bank import VERSION
from streamreg.pipeline.keys import UNKEYED
from streamreg.pipeline.model import Model
from streamreg.pipeline.samples import Samples
from streamreg.pipeline.single import Single

_SPAN_CELLS = 1 << 15


def run(single: Single, table: Any, flags: int, targets: Floats | None = None) -> Floats:
    """The learner's `out`, a row per row. An array's columns are named x0, x1 and so on."""
    if targets is not None and len(targets) != len(table):
        raise InputError(f"there are {len(table)} rows and {len(targets)} targets")
    if hasattr(table, "columns"):
        columns = {str(name): np.asarray(table[name]) for name in table.columns}
        names, values = list(columns), list(columns.values())
        if any(column.dtype.kind not in "biuf" for column in values) or not _all_numbers(
            single.model, names
        ):
            return _run_rows(single, names, values, flags, targets)
        matrix = np.column_stack(values).astype(np.float64, copy=False)
    else:
        matrix = np.asarray(table, np.float64)
        if matrix.ndim != 2:
            raise InputError(f"X must have a row per sample, and its shape is {matrix.shape}")
        names = [f"x{c}" for c in range(matrix.shape[1])]
        if not _all_numbers(single.model, names):
            return _run_rows(single, names, list(matrix.T), flags, targets)
    is_new = bool(single.model.layout.unknown(names))
    return _run_matrix(
        single.fork(UNKEYED) if is_new and targets is None else single,
        names,
        matrix,
        flags,
        targets,
    )


def _all_numbers(model: Model, names: Sequence[str]) -> bool:
    known, declared = model.layout.fields, model.settings.categorical
    return all(
        known[name].kind == "number" if name in known else not fields.covers(declared, name)
        for name in names
    )


def _run_rows(
    single: Single, names: list[str], columns: list[np.ndarray], flags: int, targets: Floats | None
) -> Floats:
    single = single if targets is not None else single.fork(UNKEYED)
    out = np.empty((len(columns[0]), single.model.bank.learner.out_width))
    for i, values in enumerate(zip(*(column.tolist() for column in columns), strict=True)):
        record = dict(zip(names, values, strict=True))
        out[i] = single.run(record, flags, () if targets is None else targets[i].tolist())
    return out


def _run_matrix(
    single: Single, names: list[str], matrix: Floats, flags: int, targets: Floats | None
) -> Floats:
    model, layout = single.model, single.model.layout
    _require_bounded(matrix, names, model)
    if new := sorted(layout.unknown(names), key=fields.natural_order):
        if len(new) > layout.room:
            raise InputError(f"the columns would pass {limits.FEATURES} features")
        single.add_fields([fields.Field(name, "number") for name in new])
    column_of = {name: c for c, name in enumerate(names)}
    sources = [f for f, name in enumerate(layout.fields) if name in column_of]
    columns = [column_of[name] for name in layout.fields if name in column_of]
    learner, slot = model.bank.learner, model.keys.slot(UNKEYED)
    out = np.zeros((len(matrix), learner.out_width))
    size = max(_SPAN_CELLS // max(learner.width, 1), 1)
    order, slots, keys = np.arange(size), np.full(size, slot), np.full(size, UNKEYED)
    all_flags, no_targets = np.full(size, flags, np.uint8), np.zeros((size, learner.targets))
    for start in range(0, len(matrix), size):
        rows = slice(start, start + size)
        n = len(out[rows])
        if list(layout.fields) == names:
            raw = matrix[rows].copy()
        else:
            raw = np.full((n, len(layout.fields)), np.nan)
            raw[:, sources] = matrix[rows, columns]
        labels = no_targets[:n] if targets is None else targets[rows]
        predictions = order[:n], out[rows], no_targets[:n]
        span = Samples(order[:n], all_flags[:n], keys[:n], raw, labels, *predictions)
        model.step(span, slots[:n])
    model.bank.tallies[slot, VERSION] += len(matrix) * bool(flags & LEARN)
    return out


def _require_bounded(matrix: Floats, names: list[str], model: Model) -> None:
    """Before any row is learned, so that a bad array changes nothing."""
    known = model.layout.fields
    bounds = [known[name].bound if name in known else limits.MAGNITUDE for name in names]
    with np.errstate(over="ignore"):
        if np.vdot(matrix, matrix) ** 0.5 <= min(bounds, default=0):  # one quick pass
            return
    if len(wrong := np.argwhere(np.abs(matrix) > bounds)):
        row, column = wrong[0]
        raise InputError(f"{names[column]!r} is beyond ±{bounds[column]:.3g} in row {row}")
