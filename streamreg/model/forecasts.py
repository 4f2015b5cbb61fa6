"""A series' next steps, as a message, and its past on the calendar."""

from functools import lru_cache
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
import polars as pl

from streamreg.compiled import Floats
from streamreg.data.times import Clock, as_datetimes, spelt_exactly
from streamreg.features.history import VERSION
from streamreg.learners.forecast.learner import Forecast
from streamreg.learners.forecast.steps import DAY, HOUR, MINUTE, MONTH, WEEK
from streamreg.model import weights

if TYPE_CHECKING:
    from streamreg.model.model import Model

_UNITS = {"mo": MONTH, "w": WEEK, "d": DAY, "h": HOUR, "m": MINUTE}


def message(model: "Model", key: int) -> dict[str, Any] | None:
    """None until the series has a label, and a step is known."""
    learner, keys, slot = model.learner, model.keys, model.keys.slot(key)
    assert isinstance(learner, Forecast)
    time, moment, step = learner.newest(keys.models, keys.shared, slot)
    if not step:
        return None
    local, spelt = _ahead(model.schema.clock, time, moment, step, learner.horizon)
    fields = dict(
        model.target.fields(learner.split(learner.ahead(keys.models, keys.shared, slot, local)))
    )
    levels = [f"{level}" for level in learner.quantiles]
    quantiles = fields.pop("quantiles")[:, :, 0].tolist()
    names, columns = ["time", *fields], [spelt, *(own[:, 0].tolist() for own in fields.values())]
    steps = [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
    for own, values in zip(steps, quantiles, strict=True):
        own["quantiles"] = dict(zip(levels, values, strict=True))
    found = {"key": msgspec.json.decode(keys.literals[slot])} if model.settings.key else {}
    found |= weights.versioned(model, int(keys.tallies[slot, VERSION]))
    return found | {"time": spelt_exactly(moment), "step": _name(step), "forecasts": steps}


def past(model: "Model", key: int) -> tuple[Floats, Floats]:
    """The times in UTC and the labels of its recent steps, oldest first."""
    learner, keys, slot = model.learner, model.keys, model.keys.slot(key)
    assert isinstance(learner, Forecast)
    labels, newest = learner.past(keys.models, slot), learner.newest(keys.models, keys.shared, slot)
    return _steps(model.schema.clock, *newest, np.arange(1 - len(labels), 1))[1], labels[::-1]


@lru_cache(maxsize=256)  # most series of a job are at the same step
def _ahead(
    clock: Clock, time: float, moment: float, step: float, horizon: int
) -> tuple[Floats, list[str | None]]:
    local, moments = _steps(clock, time, moment, step, np.arange(1, horizon + 1))
    return local, list(map(spelt_exactly, moments.tolist()))


def _steps(
    clock: Clock, time: float, moment: float, step: float, leads: Any
) -> tuple[Floats, Floats]:
    """Their local times, and those in UTC. Days follow the local clock, and months the calendar."""
    if step < DAY:
        moments = moment + leads * step
        return clock.local(moments, time - moment), moments
    local = (
        _months_from(time, leads * round(step / MONTH))
        if _name(step).endswith("mo")
        else time + leads * step
    )
    return local, clock.universal(local, time - moment)


def _months_from(time: float, months: Any) -> Floats:
    """From the last day of a month, they are last days too."""
    is_last = as_datetimes(np.array([time + DAY])).dt.day().item() == 1
    start = as_datetimes(np.full(len(months), time + DAY * is_last))
    later = start.dt.offset_by(pl.Series(months).cast(pl.String) + "mo")
    return later.dt.epoch("us").cast(float).to_numpy() / 1e6 - DAY * is_last


def _name(step: float) -> str:
    whole = (
        f"{round(step / s)}{unit}"
        for unit, s in _UNITS.items()
        if abs(step / s - round(step / s)) < 1e-9 and step >= s
    )
    return next(whole, f"{step:g}s")
