"""The forecaster as a learner. Its keys share the network and the effects' weights."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from streamreg.compiled import Floats, Record
from streamreg.compiled.records import width
from streamreg.errors import SettingsError
from streamreg.learners.base import Arrays, Events, Feature, Learner, Outputs, Weights, overlay
from streamreg.learners.forecast import backtest, series
from streamreg.learners.forecast.backtest import Backtest
from streamreg.learners.forecast.effects import MOST_FIELDS, OWN, Effects
from streamreg.learners.forecast.forecaster import LEAD, OUTPUTS, Forecaster, Models
from streamreg.learners.forecast.series import ADJUSTED, HEAD, RAW, Series, places_for
from streamreg.learners.forecast.steps import SPACING
from streamreg.settings import Settings

_MOST_ROWS = 64  # of the scores by lead. Beyond so many, leads are taken together
_LEAST_PLANS, _FEW_REPLACED = 32, 20
_ONLY_TO_LEARN = "learner.", "network.perceptron.s", "backtest.sums"  # starts of names


class Forecast(Learner):
    options: ClassVar[tuple[str, ...]] = ("level", "quantiles", "horizon")
    takes_missing = hashed = summarises = True
    outputs = OUTPUTS
    live_memory = 2.5  # series come in turn, so if any had to wait on disk, every one would

    def __init__(self, settings: Settings, features: Sequence[Feature], classes: int = 0) -> None:
        super().__init__(settings, features, classes)
        if not settings.intercept:
            raise SettingsError("--horizon needs an intercept: drop --no-intercept")
        self.horizon, self._fields = settings.horizon or 1, min(self.width - 1, MOST_FIELDS)

    @property
    def out_width(self) -> int:
        return len(OUTPUTS) + len(self.quantiles)

    def blank(self, slots: int) -> Arrays:
        fields, plans = self._fields, max(2 * self.horizon, _LEAST_PLANS)
        return {
            "numbers": np.zeros((slots, series.WIDTH)),
            "labels": np.full((slots, 1 + bool(fields), places_for(self.horizon)), np.nan),
            "kept": np.zeros((slots, self.horizon, backtest.BOUNDS + 2 + len(self.quantiles))),
            "own": np.zeros((slots, fields, width(OWN))),
            "plans": np.full((slots, 1 + fields, plans * bool(fields)), np.nan),
        }

    def widen(self, models: Arrays, narrow: Learner) -> Arrays:
        wide = overlay(self.blank(len(models["numbers"])), models)
        if self._fields and narrow.width == 1:
            wide["labels"][:, ADJUSTED] = wide["labels"][:, RAW]
        return wide

    def blank_shared(self) -> Forecaster:
        effects = Effects(np.array([feature.kind for feature in self.features], np.int64))
        tests = Backtest(self.horizon, self.settings.value("level"), self.quantiles)
        return Forecaster(self.horizon, effects, tests)

    def widen_shared(self, shared: Forecaster, narrow: Learner) -> Forecaster:
        return self.restored_shared(shared.state())

    def saved_shared(self, shared: Forecaster, to_learn: bool) -> Arrays:
        return {
            n: a for n, a in shared.state().items() if to_learn or not n.startswith(_ONLY_TO_LEARN)
        }

    def restored_shared(self, arrays: Arrays) -> Forecaster:
        (shared := self.blank_shared()).load(arrays)
        return shared

    def step(self, models: Arrays, shared: Forecaster, events: Events) -> None:
        done = 0
        while done < len(events.flags):
            done = shared.walk(Models(**models), events, done)
            shared.effects.table.make_room()

    def weights(self, models: Arrays, shared: Forecaster, slot: int) -> Weights:
        """The intercept is the series' latest label. A field's effect has no single weight."""
        mean = np.zeros((1, self.width))
        mean[0, 0] = np.nan_to_num(models["labels"][slot, RAW, 0])
        importance: dict[int | str, float] = dict(
            enumerate(shared.effects.fields["importance"].tolist(), 1)
        )
        return Weights(mean, importance=importance)

    def draw(self, *_: Any) -> Floats:
        raise SettingsError("a forecast has no weights to draw from")

    def split(self, out: Floats) -> Outputs:
        found = super().split(out)
        return {"lead": out[:, LEAD : LEAD + 1].astype(np.int64)} | {
            n: found[n] for n in found if n != "lead"
        }

    def ahead(self, models: Arrays, shared: Forecaster, slot: int, times: Floats) -> Floats:
        """A series' predictions for these local times."""
        shared.ahead(Models(**models), slot, times, out := np.empty((len(times), self.out_width)))
        return out

    def newest(self, models: Arrays, shared: Forecaster, slot: int) -> tuple[float, float, float]:
        """The time of a series' newest label, local and in UTC, and its step: 0 if it has none."""
        head, spacing = _records(models, slot)
        step = (spacing["step"] or shared.usual_step) * (head["count"] > 0)
        return float(head["time"]), float(head["moment"]), float(step)

    def warning(self, shared: Forecaster) -> str | None:
        if shared.replaced < max(_FEW_REPLACED, shared.count / 10):
            return None
        return (
            "many steps have several different labels, and only the last of each counts: name the"
            " series with --key, or add up each step's labels before they are sent"
        )

    def past(self, models: Arrays, slot: int) -> Floats:
        """A series' recent labels by step, the newest first."""
        own = Series(self.horizon)
        own.numbers, own.labels = models["numbers"][slot], models["labels"][slot]
        return own.labels[RAW, : min(own.recent(), int(_records(models, slot)[0]["size"]))]

    def scores(self, shared: Forecaster) -> dict[str, Any]:
        sums, together = shared.backtest.sums, math.ceil(self.horizon / _MOST_ROWS)
        rows = np.add.reduceat(sums, np.arange(0, self.horizon, together))
        leads = (
            min(lead, self.horizon) for lead in range(together, 2 * self.horizon + 1, together)
        )
        by_lead = {str(lead): _scores(row) for lead, row in zip(leads, rows, strict=False)}
        return {"forecasts": _scores(sums.sum(axis=0)) | {"by_lead": by_lead}}


def _records(models: Arrays, slot: int) -> tuple[Record, Record]:
    head, spacing = np.split(models["numbers"][slot], [width(HEAD)])
    return head.view(HEAD)[0], spacing.view(SPACING)[0]


def _scores(sums: Floats) -> dict[str, Any]:
    def means(count: float, *totals: float) -> dict[str, float | None]:
        found = [total / count for total in totals] if count else [None] * len(totals)
        named = dict(zip(("rmse", "mae", "quantile_loss", "coverage"), found, strict=True))
        return named | {"rmse": named["rmse"] and math.sqrt(named["rmse"])}

    ours, naive = sums.tolist()
    return {"samples": int(ours[0])} | means(*ours) | {"seasonal_naive": means(*naive)}
