"""Several models' errors on the same samples, from running each over its job's recent input."""

from collections import deque
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
import polars as pl

from streamreg.audit.job_state import TaskState
from streamreg.brokers.protocol import Broker
from streamreg.compiled import Floats
from streamreg.data.batch import Batch
from streamreg.message import Partition
from streamreg.pipeline.results import Results

RECENT_OFFSETS = 20_000  # how far back a run for comparison begins, at least
_MOST_SAMPLES, _MOST_RECORDS = 50_000, 2_000_000


class Comparison(NamedTuple):
    samples: int
    scores: list[dict[str, float]]  # for each model, by measure. Of the first target
    is_fading: bool = False  # each model's own recent scores, over about so many samples


class Losses:
    """The latest samples' losses, by the place of the record that was predicted."""

    def __init__(self, ends: Mapping[Partition, int] | None = None) -> None:
        """With `ends`, it takes no notice of later input."""
        self._ends = ends
        self._places = deque[
            tuple[int, np.ndarray]
        ]()  # of each batch: the records before, and hashes
        self._frames = deque[pl.DataFrame]()

    def add(self, batch: Batch, results: Results) -> None:
        assert batch.places is not None
        hashes = batch.places.hash_rows().to_numpy().copy()
        for partition, end in (self._ends or {}).items():
            topic, number, offset = map(pl.col, ("topic", "partition", "offset"))
            is_later = (topic == partition.topic) & (number == partition.number) & (offset >= end)
            hashes[batch.places.select(is_later).to_series().to_numpy()] = 0
        if self._places and results.records_before < self._places[-1][0]:  # another task's
            self._places.clear()
        self._places.append((results.records_before, hashes))
        while results.records_before - self._places[0][0] > _MOST_RECORDS:
            self._places.popleft()
        for scored in results.scores:
            places = np.zeros(len(scored.records), np.uint64)
            for before, known in self._places:
                if before + len(known) >= scored.records.min():
                    own = (scored.records > before) & (scored.records <= before + len(known))
                    places[own] = known[scored.records[own] - before - 1]
            losses = dict(zip(scored.measures, scored.ours[:, :, 0], strict=True))
            columns = {"place": places, "weight": scored.weights} | losses
            self._frames.append(pl.DataFrame(columns).filter(places != 0))
        while (
            sum(map(len, self._frames)) - len(self._frames[0] if self._frames else ())
            > _MOST_SAMPLES
        ):
            self._frames.popleft()

    def frame(self) -> pl.DataFrame:
        blank = pl.DataFrame(schema={"place": pl.UInt64, "weight": pl.Float64})
        return pl.concat([blank, *self._frames], how="diagonal")


def compare(models: Sequence[Sequence[Losses]], most: int) -> Comparison:
    """Each model has a `Losses` for each task. On the latest `most` samples that all have."""
    frames = [[losses.frame() for losses in tasks] for tasks in models]
    places = reduce(
        np.intersect1d, (pl.concat(f["place"] for f in tasks).to_numpy() for tasks in frames)
    )
    is_shared = pl.col("place").is_in(pl.Series(places).implode())
    latest = pl.concat(
        f.filter(is_shared).tail(most // len(frames[0]) + 1)["place"] for f in frames[0]
    )
    is_chosen = pl.col("place").is_in((latest := latest.tail(most)).implode())
    losses, weight = pl.exclude("place", "weight"), pl.col("weight")
    mean = (losses * weight).mean() / (losses.is_not_null() * weight).sum() * losses.count()
    means = [pl.concat(tasks, how="diagonal").filter(is_chosen).select(mean) for tasks in frames]
    rows = [mean.row(0, named=True) if mean.width else {} for mean in means]
    shared = [name for name in rows[0] if all(row.get(name) is not None for row in rows)]
    scores = [_scores({name: row[name] for name in shared}) for row in rows]
    return Comparison(len(latest) * bool(shared), scores)


def compare_recent(models: Sequence[Sequence[Mapping[str, Floats]]]) -> Comparison:
    """From each task's `recent_losses`, which need no past. All have read equally far."""
    names = dict.fromkeys(name for tasks in models for task in tasks for name in task)
    sums = [
        {n: sum((t[n] for t in tasks if n in t), np.zeros(2)) for n in names} for tasks in models
    ]
    shared = [name for name in names if all(own[name][0] for own in sums)]
    scores = [_scores({n: float(own[n][1] / own[n][0]) for n in shared}) for own in sums]
    counts = [own[name][0] for own in sums for name in shared]
    return Comparison(round(min(counts, default=0)), scores, is_fading=True)


def _scores(mean_losses: Mapping[str, float]) -> dict[str, float]:
    return {name: mean ** (0.5 if name == "rmse" else 1) for name, mean in mean_losses.items()}


def rerun(broker: Broker, task: TaskState, ends: Mapping[Partition, int] | None = None) -> Losses:
    """The task's own model, over the input before `ends` or else before its last commit."""
    losses = Losses(ends)
    read = sum(min(at, (ends or {}).get(p, at)) for p, at in task.positions.items())
    with task.past(task.base, task.settings.skip, read - RECENT_OFFSETS) as past:
        past.on_batch = losses.add
        past.advance(broker, task.log, task.sequence)
    return losses


def compare_jobs(broker: Broker, names: Sequence[str]) -> Comparison:
    """On the latest stretch of input that all of them have read."""
    jobs, ends = [TaskState.all_of(broker, name) for name in names], dict[Partition, int]()
    for partition, at in (item for job in jobs for task in job for item in task.positions.items()):
        ends[partition] = min(at, ends.get(partition, at))
    return compare([[rerun(broker, task, ends) for task in job] for job in jobs], RECENT_OFFSETS)
