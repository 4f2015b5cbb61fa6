"""Which fields matter to a model, and how its prediction moves with each of the strongest.

A curve is a partial dependence: the mean prediction for recent records, with one field replaced.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from streamreg.data.batch import Record
from streamreg.errors import InputError
from streamreg.model.model import Model
from streamreg.views.figures import style
from streamreg.views.figures.style import PALETTE, axis, dots, figure, line, named_axis
from streamreg.views.layout import Panel, Section, Table, TableColumn, percent
from streamreg.views.run import FittedModel, Run

_LISTED, _CURVES = 20, 6
_POINTS, _VALUES, _RECORDS, _CLASSES = 24, 10, 24, 5
_LEAST_SPAN = 0.1  # of the widest curve's scale, so that a field without effect looks flat
_MOST_CELLS = 1024  # of the records that are averaged over, lest wide ones take long


class Curve(NamedTuple):
    field: str
    grid: list[Any]  # numbers, or a category's values
    means: dict[str, np.ndarray]  # by class, or of the one output


def importance(fitted: FittedModel) -> Panel | None:
    if not (shares := _shares(fitted)):
        return None
    shown = dict(islice(shares.items(), _LISTED))
    note = "Each field's share of the spread of the predictions."
    note += " (history) is the earlier labels." if "(history)" in shown else ""
    note += f" The first {len(shown)} of {len(shares):,}." if len(shares) > len(shown) else ""
    columns = [TableColumn("Field"), TableColumn("Importance", "number")]
    rows = [[name, percent(share)] for name, share in shown.items()]
    return Panel("Fields by importance", note, table=Table(columns, rows, list(shown.values())))


def curves(run: Run, fitted: FittedModel) -> Section:
    """All with the same classes, so that a colour means one thing."""
    if not (model := fitted.model) or not (found := list(islice(_curves(run, fitted), _CURVES))):
        return Section("", [])
    movement = {name: sum(np.ptp(c.means[name]) for c in found) for name in found[0].means}
    outputs = sorted(sorted(movement, key=lambda name: -movement[name])[:_CLASSES])
    found = [curve._replace(means={o: curve.means[o] for o in outputs}) for curve in found]
    least = _LEAST_SPAN * max(np.ptp(list(curve.means.values())) for curve in found)
    note = "The mean prediction for recent records, as one field varies. Each has its own scale."
    note += f" The {_CLASSES} classes that move most." if len(movement) > _CLASSES else ""
    has_classes = model.target.has_classes
    panels = [_panel(c, _scale(run, c, least, has_classes), has_classes) for c in found]
    return Section("Learned curves", panels, note, "third")


def _shares(fitted: FittedModel) -> dict[str, float]:
    shares = fitted.weights[-1].get("importance", {})
    return {name: share for name, share in shares.items() if share}


def _curves(run: Run, fitted: FittedModel) -> Iterator[Curve]:
    """Of the fields that hold numbers or categories, the most important first."""
    if not (model := fitted.model) or not run.records:
        return
    count = int(np.clip(_MOST_CELLS // max(len(run.records[-1]), 1), 4, _RECORDS))
    places = np.unique(np.linspace(0, len(run.records) - 1, count).astype(int))
    key = {model.settings.key: fitted.key} if model.settings.key else {}
    records, kinds = [run.records[place] | key for place in places], model.vocabulary.kinds()
    kinds |= dict.fromkeys(model.vocabulary.derived, "number")
    for name in _shares(fitted):
        if grid_of := {"number": _numbers, "category": _commonest}.get(kinds.get(name, "")):
            grid = grid_of([record[name] for record in run.records if name in record])
            if grid[1:] and (means := _dependence(run, model, records, name, grid)):
                yield Curve(name, grid, means)


def _scale(run: Run, curve: Curve, least: float, has_classes: bool) -> dict[str, Any]:
    means = np.concatenate(list(curve.means.values()))
    middle = (means.min() + means.max()) / 2
    shown = style.padded_range(np.r_[means, middle - least / 2, middle + least / 2], 0.08)
    if not run.is_classifier:
        return axis(run.targets[0], range=shown, nticks=6)
    title = "probability" if has_classes else f"probability of {run.targets[0]}"
    return axis(title, range=shown, nticks=6, tickformat="~%", hoverformat=".1%")


def _panel(curve: Curve, scale: dict[str, Any], legend: bool) -> Panel:
    name, grid, means = curve
    coloured = list(zip(means, PALETTE, strict=False))
    if not isinstance(grid[0], str):
        traces = [line(grid, means[output], output, colour) for output, colour in coloured]
        x_axis = axis(name, separatethousands=False)  # a year has no comma
        return Panel(name, figure=figure(traces, x_axis, scale, showlegend=legend))
    order = np.argsort(next(iter(means.values())))
    values = [grid[place] for place in order]
    traces = [
        dots(means[output][order], range(len(values)), output, colour, size=9, opacity=0.9)
        | {"text": list(map(style.label, values)), "hovertemplate": "%{text}: %{x}"}
        for output, colour in coloured
    ]
    note = f"Its {_VALUES} commonest values." if len(values) == _VALUES else ""
    return Panel(name, note, figure(traces, scale, named_axis(values), showlegend=legend))


def _numbers(seen: Sequence[Any]) -> list[Any]:
    """Values that have come, but for outliers. Each counts once, lest zeros take every point."""
    if not (numbers := [value for value in seen if isinstance(value, float)]):
        return []
    distinct = np.unique(np.clip(numbers, *np.quantile(numbers, [0.01, 0.99], method="nearest")))
    return np.unique(np.quantile(distinct, np.linspace(0, 1, _POINTS), method="nearest")).tolist()


def _commonest(seen: Sequence[Any]) -> list[Any]:
    values = (value for held in seen for value in (held if isinstance(held, list) else [held]))
    counts = Counter(value for value in values if isinstance(value, str))
    return [value for value, _ in counts.most_common(_VALUES)]


def _dependence(
    run: Run, model: Model, records: Sequence[Record], name: str, grid: Sequence[Any]
) -> dict[str, np.ndarray]:
    """The mean of the first target's prediction at each point, or of each class's probability."""

    def outputs(prediction: Mapping[str, Any]) -> Mapping[str, float]:
        if model.target.has_classes:
            return prediction["probabilities"]
        value = prediction[output := "probability" if "probability" in prediction else "mean"]
        return {output: value[run.targets[0]] if isinstance(value, dict) else value}

    rows = []
    for record in records:
        with suppress(InputError):  # anyone may write to a status topic
            rows.append([outputs(model.predict({**record, name: point})) for point in grid])
    return {
        output: np.array([[one.get(output, 0) for one in row] for row in rows], float).mean(axis=0)
        for output in (rows[0][0] if rows else ())
    }
