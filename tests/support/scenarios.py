"""Seeded streams shaped like production's, with a known truth, and what a model gets wrong.

A seed draws a kind of label, keys and their sizes, an event, and how labels arrive. The faults are
things that a user would notice. Every limit leaves room for sampling error.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from streamreg.configure import configure
from streamreg.data.batch import Batch
from streamreg.data.column import Column
from streamreg.pipeline.task import Task

DAYS, A_DAY, EVENT_DAY, JUDGED_FROM = 50, 400, 30, 40
START = 1_767_571_200  # a Monday
CONTINUOUS = "amounts", "skewed", "additive", "negative", "signed", "curved"
NUMBERS = *CONTINUOUS, "counts", "mostly zero"
LABELS = *NUMBERS, "yes/no", "classes"
PASSING = "a rush", "a backfill", "a wrong unit", "an outage", "an offset", "some keys go wrong"
EVENTS = "none", "announced sales", "lasting growth", "a new unit", *PASSING
ARRIVALS = "at once", "late", "updated rows"


class Shape(NamedTuple):
    labels: str
    event: str = "none"
    keys: int = 1
    spread: float = 0.3  # of the log of the keys' sizes
    arrival: str = "at once"


def draw(seed):
    pick = np.random.default_rng([seed, 0]).choice
    labels, event, arrival = (str(pick(each)) for each in (LABELS, EVENTS, ARRIVALS))
    return Shape(labels, event, int(pick([1, 12, 150])), float(pick([0.3, 1.5])), arrival)


def stream(seed, shape):
    """Rows with each label's true `mean` and `sd`. For classes, those are of being class 0."""
    random, rows = np.random.default_rng([seed, 1]), DAYS * A_DAY
    day, key = np.arange(rows) / A_DAY, random.integers(shape.keys, size=rows)
    x, z, kind = *random.normal(size=(2, rows)), random.integers(3, size=rows)
    size = np.exp(shape.spread * random.normal(size=shape.keys) * (shape.keys > 1))[key]
    sale = (day.astype(int) % 6 == 2) & (shape.event == "announced sales")
    score = x / 4 + np.array([0, 0.3, -0.2])[kind] + 0.3 * np.sin(2 * np.pi * day)
    score += 1.8 * sale + 0.7 * (day >= EVENT_DAY) * (shape.event == "lasting growth")
    noise = np.array([1, 2, 5])[kind]
    y, mean, sd = _labels(shape.labels, random, size, score, z, noise)
    if shape.event == "a new unit" and shape.labels in NUMBERS:
        y, mean, sd = (values * np.where(day >= EVENT_DAY, 1 / 60, 1) for values in (y, mean, sd))
    today = day.astype(int) == EVENT_DAY
    today &= key % 4 == 0 if shape.event == "some keys go wrong" else True
    if shape.event in PASSING:
        y[today] = _spoilt(shape, y, random)[today]
        key[today] = -1 if shape.event == "a backfill" else key[today]
    fields = {"time": START + day * 86400, "key": key, "x": x, "z": z, "kind": kind, "sale": sale}
    return pl.DataFrame(fields | {"y": y, "day": day, "size": size, "mean": mean, "sd": sd})


def _labels(kind, random, size, score, z, noise):
    level, normal = size * np.exp(score), random.normal(size=len(size))
    if kind == "skewed":
        return level * np.exp(0.7 * normal - 0.245), level, 0.795 * level
    if kind == "counts":
        return random.poisson(level).astype(float), level, np.sqrt(level)
    if kind == "mostly zero":
        y = (random.random(len(size)) < 0.1) * 40 * level * random.gamma(4, 0.25, len(size))
        return y, 4 * level, 40 * level * np.sqrt(0.115)
    if kind in ("yes/no", "classes"):
        odds = np.c_[level / 5, np.ones(len(size)), np.exp(z) * (kind == "classes")]
        p = odds / odds.sum(axis=1, keepdims=True)
        y = (random.random((len(size), 1)) > p.cumsum(axis=1)).sum(axis=1)
        return y.astype(float), p[:, 0], np.sqrt(p[:, 0] * (1 - p[:, 0]))
    mean, sd = {
        "amounts": (50 * level, 2.5 * level * noise),
        "additive": (200 + 20 * np.log(size) + 30 * score + 3 * z, noise),
        "negative": (-20 + 10 * np.log(size) + 30 * score - 3 * z, noise),
        "signed": (size * (20 * score + 5 * z), size * noise),
        "curved": (100 + 10 * np.log(size) + 20 * score + 10 * np.abs(z), noise),
    }[kind]
    return mean + sd * normal, mean, sd * 1.0


def _spoilt(shape, y, random):
    if shape.labels not in NUMBERS:
        return np.where(random.random(len(y)) < 0.7 * (shape.event != "an outage"), 0.0, 1.0)
    if shape.event == "an offset":
        return y + 20 * y.std()
    return y * {"a rush": 8, "a backfill": 30, "an outage": 0}.get(shape.event, 100)


def predicted(rows, shape, **options):
    """The rows with what was said of them. A row that is updated first comes without x."""
    rows = rows.with_row_index("id")
    records = rows.select("id", "time", "key", "x", "z", "kind", "sale", "y").cast(pl.Float64)
    options |= {"target": "y", "key": "key", "time": "time", "categorical": "kind"}
    if shape.labels not in NUMBERS:
        records = records.with_columns(y=1 - pl.col("y")) if shape.labels == "yes/no" else records
        options["target_type"] = "classes" if shape.labels == "classes" else "yes-no"
    if shape.arrival == "updated rows":
        label = records.select("id", "y", time=pl.col("time") + 3600)
        created = records.drop("x", "y")
        updated = records.drop("y").with_columns(pl.col("time") + 600)
        records = pl.concat([created, updated, label], how="diagonal").sort("time", "id")
        options["id"] = "id"
    else:
        records = records.drop("id")
        options |= {"delay": "1d"} if shape.arrival == "late" else {}
    columns = {name: Column.of_numbers(records[name].to_numpy()) for name in records.columns}
    task = Task(configure(**options), {})
    said = pl.concat(
        task.process(Batch(records.height, columns)).predictions, how="diagonal_relaxed"
    )
    if shape.labels == "classes":
        said = said.with_columns(probability=pl.col("probabilities").struct.field("0"))
    point = pl.col("mean" if shape.labels in NUMBERS else "probability").alias("said")
    said = said.select(point, *{"id", "lower", "upper"} & {*said.columns})
    if shape.arrival != "updated rows":
        return rows.hstack(said).with_columns(stage=pl.lit("last"))
    is_last = pl.col("id").is_last_distinct()
    said = said.with_columns(stage=pl.when(is_last).then(pl.lit("last")).otherwise(pl.lit("first")))
    return said.with_columns(pl.col("id").cast(pl.UInt32)).join(
        rows, on="id", maintain_order="left"
    )


def error(part, said="said"):
    """The RMSE that is to be expected, over that of the truth, in each row's own scale."""
    return float(np.sqrt(1 + (((part[said] - part["mean"]) / part["sd"]) ** 2).mean()))


def faults(seed, shape=None, **options):
    shape = shape or draw(seed)
    every = predicted(stream(seed, shape), shape, **options)
    run, day, size = every.filter(stage="last"), pl.col("day"), pl.col("size")
    label = pl.col("y") if shape.labels in NUMBERS else 1.0 * (pl.col("y") == 0)
    # The key's mean, from the event on if that lasts.
    era = (day >= EVENT_DAY) & (shape.event in ("lasting growth", "a new unit"))
    usual = (label.cum_sum() / label.cum_count()).shift().over("key", era).fill_null(0)
    last = run.with_columns(usual=usual).filter(day >= JUDGED_FROM)
    groups = {"all": last}
    if shape.keys > 1 and shape.labels in (*CONTINUOUS, "counts"):
        groups["small keys"] = last.filter(size <= size.quantile(1 / 3))
        groups["large keys"] = last.filter(size >= size.quantile(2 / 3))
    if shape.event == "announced sales":
        groups |= {"sale days": last.filter("sale"), "other days": last.filter(~pl.col("sale"))}
    for name, part in groups.items():
        bias, total = (part["said"] - part["mean"]).sum(), part["mean"].abs().sum()
        if abs(bias) > 0.1 * total + 3 * np.sqrt((part["sd"] ** 2).sum()):
            yield f"{name}: the total is off by {bias / total:.0%}"
    groups |= {f"kind {kind}": last.filter(kind=kind) for kind in range(3)}
    if shape.arrival == "updated rows":
        groups["first predictions"] = every.filter(day >= JUDGED_FROM, stage="first")
    for name, part in groups.items() if shape.labels in CONTINUOUS else ():
        covered = part.select(pl.col("y").is_between("lower", "upper").mean()).item()
        if not 0.84 < covered < 0.96:
            yield f"{name}: {covered:.0%} covered"
    if (ours := error(last)) > 1.05 * (simple := error(last, "usual")):
        yield f"error {ours:.2f} times the truth's, and the key's mean has {simple:.2f}"
    if shape.event != "none" and shape.event != "announced sales":
        calm = shape._replace(event="none")
        calm = predicted(stream(seed, calm), calm, **options).filter(stage="last")
        first = EVENT_DAY + (3 if shape.event in PASSING else 10)
        after = day.is_between(first, first + 7)
        limit = 1.15 if shape.event in PASSING else 1.3
        if (cost := error(run.filter(after)) / error(calm.filter(after))) > limit:
            yield f"days after the event, {cost:.3g} times the error without it"
