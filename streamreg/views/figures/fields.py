"""Which fields matter to a model, and how its predictions have gone with each field.

A curve is of the predictions that were given. To ask the model about made-up records instead would
hold the earlier labels still, and those carry much of what a field such as the weather tells.
"""

import calendar
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from streamreg.views.figures import style, timeline
from streamreg.views.figures.style import INK, PALETTE, axis, dots, figure, line, named_axis
from streamreg.views.layout import Panel, Section, Table, TableColumn, percent
from streamreg.views.progress import Sample, column
from streamreg.views.run import FittedModel, Run, of_key

_LISTED, _CURVES, _CLASSES = 20, 9, 5
_POINTS, _VALUES, _LEAST_SAMPLES = 16, 10, 5  # the last is of one point
_LEAST_SPAN = 0.4  # of the widest curve's, so that a field without effect looks flat
_ENOUGH = 200  # samples, for a key to have curves of its own
_HOUR, _DAY = 3_600_000, 86_400_000
_THURSDAY = 3  # the first of January 1970


class Curve(NamedTuple):
    title: str
    groups: dict[Any, list[Sample]]  # by a number, or by a category's value
    is_ordered: bool = True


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
    examples = _settled(run.reported.examples)
    own = of_key(examples, fitted.key)
    examples = own if len(own) >= _ENOUGH else examples
    dated = _settled(
        of_key(run.reported.series if fitted.key else run.reported.samples, fitted.key)
    )
    found = [*_of_calendar(run, dated), *islice(_of_fields(run, fitted, examples), _CURVES)]
    note = "The mean of the predictions that were given, and of their outcomes, by each field."
    note += " The fields' curves are of all keys." * (len(own) < len(examples))
    outputs = _outputs(run, fitted, examples)
    if run.has_classes:
        note = "How often each of the commonest classes was predicted, by each field."
    found = [curve for curve in found if outputs and _tells(curve)]
    means = [{name: _means(curve, of) for name, of in outputs.items()} for curve in found]
    least = _LEAST_SPAN * max((np.ptp([*own.values()]) for own in means), default=0)
    panels = [_panel(run, *pair, least) for pair in zip(found, means, strict=True)]
    return Section("Learned curves", panels, note, "third")


def _shares(fitted: FittedModel) -> dict[str, float]:
    shares = fitted.weights[-1].get("importance", {})
    return {name: share for name, share in shares.items() if share}


def _settled(samples: Sequence[Sample]) -> list[Sample]:
    """Without the first eighth of the stream, whose predictions were those of a beginner."""
    numbered = [(one.sample, one) for one in samples if one.sample]
    first = max((number for number, _ in numbered), default=0) / 8
    return [one for number, one in numbered if number > first]


def _of_calendar(run: Run, samples: Sequence[Sample]) -> Iterator[Curve]:
    if not (dated := [one for one in samples if one.time is not None]):
        return
    times = timeline.on_the_clock(run, column(dated, "time"))
    if not (run.settings and run.settings.timezone):  # as the model's own calendar goes
        times += 1000 * np.nan_to_num(column(dated, "utc_offset"))
    span = np.ptp(np.quantile(times, [0.01, 0.99]))
    if span > 2 * _DAY and len(set(hours := (times // _HOUR % 24).tolist())) > 2:
        yield Curve("Hour of the day", _grouped(hours, dated))
    if span > 14 * _DAY:
        days = _grouped(((times // _DAY + _THURSDAY) % 7).astype(int).tolist(), dated)
        yield Curve("Day of the week", {calendar.day_abbr[day]: days[day] for day in days})


def _of_fields(run: Run, fitted: FittedModel, examples: Sequence[Sample]) -> Iterator[Curve]:
    """Of those that hold numbers or categories, the most important first."""
    kinds = fitted.model.vocabulary.kinds() if fitted.model else {}
    times = [run.settings and run.settings.time, *(n for n in kinds if kinds[n] == "time")]
    for name in (n for n in _shares(fitted) if n not in times):
        held = [(one.record[name], one) for one in examples if one.record and name in one.record]
        pairs = [(v, one) for own, one in held for v in (own if isinstance(own, list) else [own])]
        numbers = [pair for pair in pairs if isinstance(pair[0], float)]
        if 2 * len(numbers) > len(pairs):
            values, samples = zip(*numbers, strict=True)
            groups = _grouped(_binned(np.array(values)), samples)
        else:
            counts = Counter(value for value, _ in pairs if isinstance(value, str))
            commonest = dict(counts.most_common(_VALUES))
            kept = [pair for pair in pairs if isinstance(pair[0], str) and pair[0] in commonest]
            groups = _grouped([value for value, _ in kept], [one for _, one in kept])
        if len(groups) > 1:
            yield Curve(name, groups, is_ordered=2 * len(numbers) > len(pairs))


def _binned(values: np.ndarray) -> list[float]:
    """Each as the mean of its bin. Bins are of distinct values, lest zeros take every one."""
    distinct, count = np.unique(values), min(_POINTS, len(values) // (4 * _LEAST_SAMPLES) + 1)
    edges = np.quantile(distinct, np.arange(1, count) / count, method="higher")
    bins = np.unique(np.searchsorted(edges, values, "right"), return_inverse=True)[1]
    return (np.bincount(bins, values) / np.bincount(bins))[bins].tolist()


def _grouped(values: Sequence[Any], samples: Sequence[Sample]) -> dict[Any, list[Sample]]:
    groups = defaultdict(list)
    for value, sample in zip(values, samples, strict=True):
        groups[value].append(sample)
    return {value: own for value, own in sorted(groups.items()) if len(own) >= _LEAST_SAMPLES}


Output = Callable[[Sequence[Sample]], np.ndarray]


def _outputs(run: Run, fitted: FittedModel, examples: Sequence[Sample]) -> dict[str, Output]:
    """What each line of a plot is the mean of."""
    if not run.has_classes:
        names = "probability" if run.binary else "mean", "outcome"
        return {name: partial(column, name=name) for name in names}
    if not fitted.model:
        return {}
    classes, counts = fitted.model.target.classes, Counter(one.outcome for one in examples)
    commonest = sorted(int(n) for n, _ in counts.most_common(_CLASSES) if n is not None)
    return {classes[n]: partial(_is_predicted, n) for n in commonest if n < len(classes)}


def _is_predicted(number: int, samples: Sequence[Sample]) -> np.ndarray:
    return column(samples, "predicted_class") == number


def _tells(curve: Curve) -> bool:
    """A small sample of rare events may hold none of them."""
    outcomes = {one.outcome for own in curve.groups.values() for one in own}
    return len(curve.groups) > 1 and len(outcomes) > 1


def _means(curve: Curve, of: Output) -> np.ndarray:
    return np.array([np.ma.masked_invalid(of(own)).mean() or 0 for own in curve.groups.values()])


def _panel(run: Run, curve: Curve, means: dict[str, np.ndarray], least: float) -> Panel:
    grid, low, high = list(curve.groups), np.min([*means.values()]), np.max([*means.values()])
    colours = dict(zip(means, PALETTE, strict=False)) | (
        {} if run.has_classes else {"outcome": INK}
    )
    shown = style.padded_range(np.r_[low, high, (low + high + np.r_[-least, least]) / 2], 0.1)
    scale = axis(run.targets[0], range=shown, nticks=6)
    if run.is_classifier:
        title = "share of predictions" if run.has_classes else f"share of {run.targets[0]}"
        scale = axis(title, range=shown, nticks=6, tickformat="~%", hoverformat=".1%")
    if curve.is_ordered:
        named = isinstance(grid[0], str)
        x = range(len(grid)) if named else grid
        traces = [(dots if colours[n] == INK else line)(x, means[n], n, colours[n]) for n in means]
        # A year has no comma.
        x_axis = named_axis(grid) if named else axis(curve.title, separatethousands=False)
        return Panel(curve.title, figure=figure(traces, x_axis, scale))
    order = np.argsort(next(iter(means.values())))
    values = [grid[place] for place in order]
    traces = [
        dots(
            own[order], range(len(values)), name, colours[name], size=4 + 5 * (colours[name] != INK)
        )
        | {"text": list(map(style.label, values)), "hovertemplate": "%{text}: %{x}"}
        for name, own in means.items()
    ]
    note = f"Its {_VALUES} commonest values." if len(values) == _VALUES else ""
    return Panel(curve.title, note, figure(traces, scale, named_axis(values)))
