"""Which changes of a field or a label are worth an alert. Most do no harm, as rain does none.

A break is a change that nature seldom makes, such as a field that stops. It counts if the model
leans on the field, or the errors rise with it. Any other change is drift, which counts only in a
field that the model leans on: if the errors have risen, if the labels come too late to tell, or if
the field had always been steady.
"""

import math
from collections.abc import Mapping

import numpy as np

from streamreg.compiled import Bools, Floats, Records
from streamreg.pipeline.alerts import fields as f
from streamreg.pipeline.alerts.gauge import CALM
from streamreg.pipeline.alerts.watch import Watch

STUCK = 0.98  # the share of a field's commonest value
_SELDOM, _MOSTLY = 0.1, 0.8  # the same, where values hardly repeat and where they mostly do
_SLIGHT = 0.12  # of the spread of the predictions
_LATE = 1024  # records


def judge(watch: Watch, names: Mapping[int, str], importance: Mapping[str, float]) -> None:
    """Mark each field that has an alert. It keeps that for as long as any gauge is raised."""
    features, labels, errors = watch.features, watch.labels, watch.errors
    shares = np.array([importance.get(names[code], 0.0) for code in features.codes.tolist()])
    is_used = shares >= _SLIGHT * math.hypot(*importance.values())  # all, if a model cannot say
    have_risen = bool(errors["raised"].any() or errors["strain"].any())
    is_blind = watch.lag > _LATE or bool(watch.gap["raised"])
    _mark(features, shares, is_used, have_risen, is_blind)
    _mark(labels, np.ones(labels.count), np.ones(labels.count, bool), have_risen, False)


def _mark(panel: f.Panel, shares: Floats, is_used: Bools, have_risen: bool, is_blind: bool) -> None:
    gauges, alerts = panel.gauges[: panel.count], panel.fields["alerts"][: panel.count]
    is_changing, level = (gauges["raised"] != 0) & (gauges["strikes"] != 0), gauges[:, f.LEVEL]
    is_steady = (level["high"] - level["low"]) ** 2 < level["variance"]
    is_fresh = is_changing & (gauges["lasted"] <= CALM)
    alerts[:] = gauges["raised"].any(axis=1) & (alerts != 0)
    alerts |= is_used & _breaks(gauges, is_changing, is_steady)
    is_suspect = (
        (is_used & is_changing.any(axis=1) & (have_risen or is_blind))
        | (is_used & is_changing[:, [f.LEVEL, f.STRANGE]].any(axis=1) & is_steady)
        | (_breaks(gauges, is_fresh, is_steady) & have_risen)
    )
    if is_suspect.any() and not alerts.any():  # fields drift together, so one speaks for all
        alerts[np.where(is_suspect, shares, -1.0).argmax()] = True


def _breaks(gauges: Records, is_changing: Bools, is_steady: Bools) -> Bools:
    values, mode = gauges["value"], gauges[:, f.MODE]
    is_repeated = (mode["value"] >= STUCK) | (mode["high"] < _SELDOM)
    is_recoded = is_changing[:, f.STRANGE] & (values[:, f.STRANGE] > 0.5)
    is_new = np.where(values[:, f.NUMERIC] > 0.5, is_changing[:, f.WILD], is_recoded)
    # What comes in spells, such as the month or its day, may well take a new value.
    comes_in_spells = (mode["mean"] >= _MOSTLY) & ~is_steady
    return (
        is_changing[:, [f.PRESENCE, f.NUMERIC]].any(axis=1)
        | (is_changing[:, f.MODE] & is_repeated)
        | (is_new & ~comes_in_spells)
    )
