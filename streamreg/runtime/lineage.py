"""Where a task's state came from, and its older states: what a rebuild starts from."""

from collections.abc import Sequence
from typing import Literal

import msgspec
import numpy as np

from streamreg.compiled import Floats
from streamreg.formats.framing import Schemas
from streamreg.settings import Runtime, Settings

Stretches = Sequence[tuple[float, float]]  # of time, in order
_MOST_STRETCHES = 8


class Mark(msgspec.Struct):
    """A place in a task's commit log."""

    sequence: int = 0  # of the next commit
    offset: int = 0  # that commit's, or an earlier one
    topic_ids: dict[str, str] = {}  # of the input
    decided: int = 0  # the offset of its first prediction or an earlier one, if the job decides


class Base(msgspec.Struct):
    """The state from which, with the commits from `mark` on and its skips, a task's follows.

    It is `blank`; or `given`, by `--start-from` or a migration; or learned from such input before
    the mark as was `left` by retention.
    """

    kind: Literal["blank", "given", "left"]
    mark: Mark
    settings: Settings  # without skips
    runtime: Runtime
    schemas: Schemas = {}
    options_from: int = 0  # the first commit whose change of options counts
    left: tuple[tuple[str, int, int, int], ...] = ()  # topic, partition, first offset and end
    labels: tuple[str, ...] = ()  # those of these topics that hold labels


class Snapshot(msgspec.Struct):
    """A whole state on a topic, as pieces named `NAME/N` at `first` or later."""

    name: str
    first: int
    pieces: int
    time: float  # when it was taken, which is also its id
    mark: Mark
    base: Base
    skip: tuple[str, ...]
    seen: Stretches  # that hold every record since its base
    positions: Sequence[tuple[str, int, int]] = ()  # in the input

    @property
    def read(self) -> int:
        return sum(at for _, _, at in self.positions)


class Lineage(msgspec.Struct):
    base: Base | None = None
    snapshots: list[Snapshot] = []
    answered: int = -1  # the offset of the last request for a rebuild that this task dealt with


def widened(seen: Stretches, moments: Floats) -> Stretches:
    """A few stretches, so that one stray date does not make a state seem to have seen all times."""
    if not len(moments := moments[np.isfinite(moments)]):
        return seen
    low, high = float(moments.min()), float(moments.max())
    if any(start <= low and high <= stop for start, stop in seen):
        return seen
    moments, known = np.sort(moments), np.reshape(seen, (-1, 2))
    starts, stops = np.r_[known[:, 0], moments], np.r_[known[:, 1], moments]
    order = np.argsort(starts, kind="stable")
    starts, stops = starts[order], np.maximum.accumulate(stops[order])
    gaps = starts[1:] - stops[:-1]
    widest = np.argpartition(-gaps, min(_MOST_STRETCHES, len(gaps)) - 1) if len(gaps) else order[:0]
    cuts = np.sort([cut for cut in widest[: _MOST_STRETCHES - 1] if gaps[cut] > 0]).astype(np.int64)
    return list(
        zip(starts[np.r_[0, cuts + 1]].tolist(), stops[np.r_[cuts, -1]].tolist(), strict=True)
    )


def overlap(some: Stretches, others: Stretches) -> bool:
    return any(a <= d and c <= b for a, b in some for c, d in others)
