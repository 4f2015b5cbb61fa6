"""Compiles every kernel ahead of time, as for a container's image.

A kernel's types are known only once it is called. So small jobs of every kind are run, through the
same doors as real ones: a worker that is started twice, a live model, and a replay.
"""

import logging
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from streamreg import learners
from streamreg.brokers import connect
from streamreg.configure import configure_job
from streamreg.live_model import LiveModel
from streamreg.model.model import Model
from streamreg.offline.fit import fit
from streamreg.offline.replay import replay
from streamreg.producer import Producer
from streamreg.runtime.worker import Worker
from streamreg.targets import SETTLED

Options = dict[str, Any]

_RECORDS, _BEFORE_RESTART = SETTLED + 300, SETTLED + 200
_LABELS = {"number": "amount", "yes-no": "is_large"}  # the field for each family
# Of these options, each takes another kernel, or the same one with other types.
_VARIANTS: list[Options] = [
    *({"half_life": 50}, {"window": 20}, {"step": 0.01}, {"alpha": 1, "beta": 1}),
    {"prior": {"mean": {"x": 0}, "precision": 1}},
]
_REFINED: list[Options] = [{"model": "bpm", "window": 20}, {"model": "sparse-bpm"}]
_JOINED = {"id": "id", "time": "at", "scored": True}


def jobs() -> Iterator[Options]:
    for name in learners.MODELS:
        learner = learners.named(name)
        job = {"model": name, "target": _LABELS[learner.family]}
        yield from (job, job | {"key": "shop", "time": "at", "max_keys": 2})
        yield from (job | more for more in _VARIANTS if more.keys() <= set(learner.options))
    for target in "amount", "is_large", "size", "ends", "rare_count", "amount,rare_count":
        yield {"target": target, "key": "shop"} | _JOINED
    yield {"target": "amount", "model": "lms", "features": ["user"]}  # a crowded category
    yield {"target": "rare_count", "target_type": "count"}
    yield {"target": "is_large", "label_on_expiry": "false", "expire_after": "1h"} | _JOINED
    yield {"target": "amount", "key": "shop", "time": "at", "horizon": 3}
    yield {
        "target": "is_large",
        "entity": ["user"],
        "numeric": ["x"],
        "weight": "rare_count",
    } | _JOINED
    yield {"target": "amount", "action": "shop", "id": "id", "time": "at"}
    yield {"target": "amount", "basis": ["poly:x:2"]}


def call_every_kernel(progress: Callable[[int, float], object] = lambda *_: None) -> None:
    table, planned = _table(), list(jobs())
    with tempfile.TemporaryDirectory() as scratch, _silence():
        for number, options in enumerate(planned):
            progress(number, number / len(planned))
            _work(table, f"{scratch}/{number}.db", options)
        table.write_csv(path := Path(scratch, "table.csv"))
        replay(path, Path(scratch, "replayed"), target="amount", time="at", delay="5")
        for more in _REFINED:
            fit(path, Path(scratch, "fitted"), overwrite=True, target="is_large", **more)


@contextmanager
def _silence() -> Iterator[None]:
    """The jobs' warnings and alerts are of no concern to the user."""
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


def _work(table: pl.DataFrame, address: str, options: Options) -> None:
    settings, runtime = configure_job(**{"features": ["x", "twin", "colour", "note"]} | options)
    assert settings
    merges = not settings.key and Model(settings, {}).learner.merges
    records = table.to_dicts()
    if "id" in options:  # each label comes a little later
        labels = table.select("id", "at", *options["target"].split(",")).to_dicts()
        features = table.drop(options["target"].split(",")).to_dicts()
        pairs = zip(features[5:], labels, strict=False)
        records = features[:5] + [record for pair in pairs for record in pair]
    cut = len(records) * _BEFORE_RESTART // _RECORDS
    with closing(connect(address)) as broker:
        for some in records[:cut], records[cut:]:
            with Producer("records", address, partitions=1 + merges) as producer:
                producer.send_many(some)
            worker = Worker(broker, "job", "records", settings, partitioned=merges, runtime=runtime)
            worker.run(until_idle=True)
    with LiveModel("job", address) as model:
        model.predict(records[0])
        model.explain(records[0])


def _table() -> pl.DataFrame:
    """Curved enough for trees, with a column that repeats another, and a fault near the end."""
    random, rows = np.random.default_rng(0), np.arange(_RECORDS)
    x, seconds = random.normal(size=_RECORDS), 1_700_000_000 + 600 * rows
    amount = np.sin(3 * x) + random.normal(0, 0.1, _RECORDS) + 9 * (rows > _RECORDS - 50)
    return pl.DataFrame(
        {
            "id": rows,
            "at": seconds,
            "shop": [f"shop {row // 7 % 3}" for row in rows],
            "user": [f"user{row % 400}" for row in rows],
            "x": x,
            "twin": x,
            "colour": random.choice(["red", "green", 'a "blue", of sorts'], _RECORDS),
            "note": [f"these are the words of note {row % 5}" for row in rows],
            "amount": amount,
            "is_large": amount > 0,
            "size": np.array(["small", "middling", "large"])[np.digitize(amount, [-0.5, 0.5])],
            "ends": [datetime.fromtimestamp(at + 900, UTC).isoformat() for at in seconds.tolist()],
            "rare_count": (amount > 0) * (1 + (rows > SETTLED + 100)),
        }
    )
