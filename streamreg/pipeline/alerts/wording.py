"""From raised gauges to alerts, each of which says what has changed and what to do."""

import difflib
import math
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from streamreg.compiled import Records
from streamreg.data.times import spelt
from streamreg.model.model import Model
from streamreg.pipeline.alerts import fields as f
from streamreg.pipeline.alerts import watch as w
from streamreg.pipeline.alerts.gauge import STRIKES, WINDOW
from streamreg.pipeline.alerts.harm import STUCK

Alert = dict[str, Any]
Subject = tuple[str, str | None]
Finding = tuple[str, str | None, str]  # its kind, its field and its message

KINDS = (
    *("error", "baseline", "shift", "unit", "kind", "missing", "renamed"),
    *("labels_stopped", "one_class", "corrections", "rejections"),
)
_OF_A_FIELD = "shift", "unit", "kind", "missing", "renamed"
_UNDO = "if that is a mistake upstream, mend it and then undo it with `streamreg rebuild --skip`"
_STUCK_ON = "is stuck on"
_UNIT = math.log2(2.5)
_ALIKE = 0.6  # of two names, by difflib's ratio
_CLEARED = {
    "error": "the error on {} is no longer unusual",
    "baseline": "the model of {} is ahead of the baseline again",
    "labels_stopped": "labels for {} are coming again",
    "one_class": "the labels of {} vary again",
    "corrections": "the labels of {} no longer change after they are learned",
    "rejections": "rejections have fallen back",
}


def subject(alert: Alert) -> Subject:
    """What stays the same for as long as an alert is open."""
    return "field" if alert["kind"] in _OF_A_FIELD else alert["kind"], alert.get("field")


def cleared(alert: Alert) -> Alert:
    text = _CLEARED.get(alert["kind"], "{} is as it was, or has stayed so long enough to be usual")
    return alert | {"state": "cleared", "message": text.format(repr(alert.get("field")))}


def conditions(
    watch: w.Watch, names: Mapping[int, str], reason: str, model: Model, known: Sequence[Alert]
) -> list[Alert]:
    """All that should be open now. One that is `known` keeps the words with which it was raised."""
    earlier = {subject(alert): alert for alert in known}
    alerts: dict[Subject, Alert] = {}
    runs = {"labels_stopped": watch.gap, "one_class": watch.same, "corrections": watch.corrections}
    for kind, field, message in _findings(watch, names, reason, model, earlier):
        alert: Alert = {"kind": kind, "state": "raised", "message": message}
        alert |= {"field": field} if field else {}
        is_label = kind == "shift" and field == model.settings.target[0]
        run = watch.dearth if is_label and _has_dearth(watch, model) else runs.get(kind)
        windows = w.OF_LABELS if field in model.settings.target else w.OF_FEATURES
        earliest = watch.began[windows if field else w.OF_RECORDS, 0]
        began = earliest if run is None else float(run["time"])
        if model.settings.time and (since := spelt(began)):
            alert["since"] = since
        alerts.setdefault(subject(alert), earlier.get(subject(alert), alert))
    return [*alerts.values()]


def _findings(
    watch: w.Watch, names: Mapping[int, str], reason: str, model: Model, earlier: Container[Subject]
) -> Iterator[Finding]:
    panel, targets = watch.features, model.settings.target
    codes, decides = panel.codes.tolist(), model.settings.decides
    for row in np.flatnonzero(panel.fields["alerts"][: len(codes)]).tolist():
        name = names[codes[row]]
        if panel.gauges[row, f.PRESENCE]["raised"]:
            yield _absence(name, panel.gauges[row], _heir(name, panel, names, STRIKES + 1))
        else:
            kind, change = _change(panel, row)
            yield kind, name, f"{name!r} {change}: {_UNDO}"
    if (same := watch.same)["raised"]:
        text = f"the last {same['length'] + 1:,.0f} labels of {targets[0]!r} are all the same"
        yield "one_class", targets[0], f"{text}, and the model is learning just that: {_UNDO}"
    for t, target in enumerate(targets):
        if not t and _has_dearth(watch, model):
            dearth, what = watch.dearth, "yes" if model.target.family == "yes-no" else "not 0"
            now, usual = dearth["yeses"] / dearth["length"], dearth["share"]
            text = f"{_share(now)} of the labels of {target!r} are {what}, and {_share(usual)} were"
            yield "shift", target, f"{text} before: check that none are being lost"
        elif watch.labels.fields[t]["alerts"] and not (decides and _has_risen(watch.labels, t)):
            kind, change = _change(watch.labels, t)
            is_stuck = change.startswith(_STUCK_ON) or ("one_class", target) in earlier
            kind = "one_class" if is_stuck else kind
            yield kind, target, f"the label {target!r} {change}: {_UNDO}"
        if decides:  # its errors move with its own choices, and are not what it is judged by
            continue
        if watch.errors[t]["raised"]:
            usual, now = watch.errors[t][["mean", "value"]].tolist()
            text = f"the error on {target!r} is up from {usual:.3g} to {now:.3g}"
            yield "error", target, f"{text}: look for a change in the input, and {_UNDO}"
        if watch.duels[t]["is_slow"] or watch.duels[t]["is_sudden"]:
            text = f"the model of {target!r} is doing no better than the best simple rule"
            yield "baseline", target, f"{text}: check that the features still bear on the label"
    if (gap := watch.gap)["raised"]:
        heir = _heir(targets[0], panel, names, gap["length"] / WINDOW + 1)
        cause = f"if {heir!r} is its new name, have it renamed" if heir else "check what sends them"
        text = f"no label for {targets[0]!r} has come in the last {gap['length']:,.0f} records"
        yield "labels_stopped", targets[0], f"{text}, so the model is not learning: {cause}"
    if watch.corrections["raised"] and model.settings.label_on_expiry is None:
        text = f"labels of {targets[0]!r} keep changing from one value after they are learned"
        advice = "if that value only means 'not yet', give it to --label-on-expiry"
        yield "corrections", targets[0], f"{text}: {advice}, which learns each id's last label"
    if (rejections := watch.rejections)["raised"]:
        text = (
            f"{rejections['value']:.0%} of records are being rejected, the latest because {reason}"
        )
        yield "rejections", None, f"{text}: see the rejected records, and mend what sends them"


def _has_dearth(watch: w.Watch, model: Model) -> bool:
    """Of yeses, or of numbers where most are 0."""
    dearth = watch.dearth
    are_events = model.target.family == "yes-no" or dearth["share"] < 0.5
    return bool(dearth["raised"] and are_events)


def _has_risen(panel: f.Panel, row: int) -> bool:
    """As rewards do while a policy learns, and by no wild value."""
    level, wild = panel.gauges[row, [f.LEVEL, f.WILD]]
    return bool(level["value"] > level["mean"] and not wild["strikes"])


def _absence(name: str, gauges: Records, heir: str | None) -> Finding:
    if heir:
        text = f"{name!r} has stopped coming, and {heir!r} has begun"
        return (
            "renamed",
            name,
            f"{text}: a new name is a new field to the model, so keep the old one",
        )
    now, usual = gauges[f.PRESENCE]["value"], gauges[f.PRESENCE]["mean"]
    text = f"{name!r} is in {now:.0%} of records, and used to be in {usual:.0%}"
    return "missing", name, f"{text}: check what sends it"


def _change(panel: f.Panel, row: int) -> tuple[str, str]:
    """Its kind, and what was seen."""
    gauges, sight, known = panel.gauges[row], panel.sights[row], panel.ranges[row]
    numeric, mode, level, size = gauges[[f.NUMERIC, f.MODE, f.LEVEL, f.SIZE]]
    strange = gauges[f.STRANGE if gauges[f.STRANGE]["strikes"] else f.WILD]
    is_number = numeric["value"] > 0.5
    value = f"{sight['mode']:,.10g}" if is_number else "one value"
    if numeric["raised"]:
        now, then = ("numbers", "text") if numeric["raised"] > 0 else ("text", "numbers")
        return "kind", f"has {now} where it had {then}"
    if mode["strikes"] and mode["value"] >= STUCK:
        return "shift", f"{_STUCK_ON} {value}"
    if mode["raised"] and mode["strikes"] and is_number:
        return "shift", f"is {value} in {_share(mode['value'])} of records, far more than usual"
    growth = size["value"] - size["mean"]
    if size["value"] and abs(growth) >= _UNIT and sight["variance"] and level["held_square"]:
        widening = (math.log2(sight["variance"]) - math.log2(level["held_square"])) / 2
        has_turned = strange["strikes"] and sight["strangest"] < 0 <= known["low"]
        if 0.5 < widening / growth < 2 and not has_turned:  # or something was added
            factor = float(f"{2 ** min(abs(growth), 900):.2g}")
            way = "larger" if growth > 0 else "smaller"
            return "unit", f"is about {factor:,g} times {way} than usual, and so is its spread"
    if is_number and strange["strikes"] and not (strange["value"] > 0.5 and level["strikes"]):
        usual = f"its usual range of {known['low']:,.4g} to {known['high']:,.4g}"
        share, example = _share(strange["value"]), f"such as {sight['strangest']:,.6g}"
        return "shift", f"has {share} of its values far outside {usual}, {example}"
    if is_number:
        return "shift", f"has a mean of {level['value']:,.4g}, and had one of {level['mean']:,.4g}"
    return "shift", "has other values than it used to"


def _share(share: float) -> str:
    return f"{float(f'{100 * share:.2g}'):g}%"


def _heir(name: str, panel: f.Panel, names: Mapping[int, str], windows: float) -> str | None:
    """Of the common fields that began in those last windows, the one of the nearest name."""
    count, now = panel.count, panel.windows
    born, shares = panel.fields["born"][:count], panel.gauges["value"][:count, f.PRESENCE]
    is_new = (born >= max(now - windows, 1)) & (shares >= 0.25)
    new = [names[code] for code in panel.codes[is_new].tolist()]

    def likeness(other: str) -> float:
        return difflib.SequenceMatcher(None, name.casefold(), other.casefold()).ratio()

    best = max(sorted(new), key=likeness, default=None)
    return best if best and (len(new) == 1 or likeness(best) >= _ALIKE) else None
