"""Faults upstream, each of which spoils a record, and the alert that should name it."""

import statistics
from collections.abc import Callable
from typing import NamedTuple


class Fault(NamedTuple):
    spoil: Callable  # of a record and a `random.Random`
    kinds: str  # any of which will do
    field: str | None

    def names(self, alert):
        is_own = alert["kind"] in self.kinds.split() and alert.get("field") == self.field
        return is_own and alert["state"] == "raised"


def changed(field, change):
    """A value that is missing stays so."""
    return lambda r, draw: r | ({} if r.get(field) is None else {field: change(r[field], draw)})


def renamed(field, name):
    return lambda record, _: {name if n == field else n: value for n, value in record.items()}


def of_a_number(field, records):
    mean, std = _moments(field, records)
    changes = {
        "shift": (lambda x, _: x + 3 * std, "shift unit"),
        "stuck": (lambda *_: round(mean + std, 2), "shift"),
        "unit": (lambda x, _: 1000 * x, "unit"),
        "a tenth is -999": (lambda x, draw: -999 if draw.random() < 0.1 else x, "shift"),
        "spread": (lambda x, _: mean + 4 * (x - mean), "shift unit"),
        "kind": (lambda x, _: f"{x:.0f} km", "kind"),
        "missing": (lambda *_: None, "missing"),
    }
    faults = {name: Fault(changed(field, f), kinds, field) for name, (f, kinds) in changes.items()}
    return faults | {"renamed": Fault(renamed(field, "how far"), "renamed", field)}


def of_a_category(field):
    return {"recoded": Fault(changed(field, lambda v, _: f"new{v}"[::-1]), "shift", field)}


def of_any_label():
    return {
        "no labels": Fault(changed("y", lambda *_: None), "labels_stopped", "y"),
        "one label": Fault(changed("y", lambda y, _: type(y)(0)), "one_class", "y"),
    }


def of_a_numeric_label(records):
    mean, std = _moments("y", records)
    changes = {
        "noisy labels": (lambda y, draw: y + draw.gauss(0, 4 * std), "error"),
        "label's unit": (lambda y, _: 60 * y, "unit"),
        "label's shift": (lambda y, _: y + 6 * std, "shift"),
        "unrelated": (lambda _, draw: draw.gauss(mean, std), "baseline error"),
    }
    faults = {name: Fault(changed("y", f), kinds, "y") for name, (f, kinds) in changes.items()}
    garbled = changed("y", lambda y, draw: "?!" if draw.random() < 0.3 else y)
    return faults | {"rejections": Fault(garbled, "rejections", None)}


def of_yes_or_no():
    lost = changed("y", lambda y, draw: None if y and draw.random() < 0.8 else y)
    return {"yeses lost": Fault(lost, "shift", "y")}


def _moments(field, records):
    values = [record[field] for record in records if record.get(field) is not None]
    return statistics.fmean(values), statistics.pstdev(values)
