"""Long streams of numbers through the production Task, from arrays."""

import numpy as np

from streamreg.configure import configure
from streamreg.data.batch import Batch
from streamreg.data.column import Column
from streamreg.pipeline.task import Task

FIELDS = "mean", "std", "lower", "upper"


def predicted(x, y, keys=0, times=None, **options):
    """What was issued for each row, as a record array."""
    columns = {f"x{j}": column for j, column in enumerate(x.T)} | {"y": y}
    if np.ndim(keys):
        columns["k"], options["key"] = keys, "k"
    if times is not None:
        columns["t"], options["time"] = 1.7e9 // 86400 * 86400 + times, "t"
    batch = Batch(len(y), {n: Column.of_numbers(np.array(c, float)) for n, c in columns.items()})
    pieces = Task(configure(target="y", **options), {}).process(batch).predictions
    return np.rec.fromarrays([np.concatenate([p[n] for p in pieces]) for n in FIELDS], names=FIELDS)


def mae(out, y):
    return np.abs(out["mean"] - y).mean()


def coverage(out, y):
    return np.mean((out["lower"] <= y) & (y <= out["upper"]))
