"""What a model of one or two inputs looks like, by asking it for predictions on a grid."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamreg.data.batch import Record
from streamreg.errors import SettingsError
from streamreg.features.fields import Field
from streamreg.model.model import Model
from streamreg.views.figures import style
from streamreg.views.figures.samples import by_answer, interval_name
from streamreg.views.figures.style import ORANGE, Trace, axis, band, dots, figure, line
from streamreg.views.layout import Panel
from streamreg.views.progress import Sample, column
from streamreg.views.run import FittedModel, Run, of_key

_CURVE_POINTS, _SURFACE_POINTS, _DRAWS, _SAMPLES = 120, 40, 8, 600


def shape(run: Run, fitted: FittedModel) -> Panel | None:
    if not (model := fitted.model) or model.target.has_classes:
        return None
    kinds = model.vocabulary.kinds()
    if len(kinds) > 1 + run.binary or set(kinds.values()) != {"number"}:
        return None
    fields = [model.schema.field(name) or Field(name) for name in kinds]
    own = of_key(run.reported.samples, fitted.key)[-_SAMPLES:]
    points = _CURVE_POINTS if len(fields) == 1 else _SURFACE_POINTS
    # Every key's inputs set the range, since a rare key has few of its own.
    seen = run.reported.samples
    grids = [_grid(column(seen, f"input_{n}"), field, points) for n, field in enumerate(fields, 1)]
    if not all(map(len, grids)):
        return None
    key = {field: fitted.key} if (field := model.settings.key) else {}
    inputs = zip(*(mesh.ravel().tolist() for mesh in np.meshgrid(*grids)), strict=True)
    names = [field.name for field in fields]
    records = [key | dict(zip(names, point, strict=True)) for point in inputs]
    if len(fields) == 2:
        return _surface(run, model, records, names, grids, own)
    return _curve(run, model, records, names[0], grids[0], own)


def _grid(seen: np.ndarray, field: Field, points: int) -> np.ndarray:
    if not (ends := style.padded_range(seen[np.isfinite(seen)], 0.04)):
        return np.zeros(0)
    return np.linspace(ends[0], ends[1], points).clip(-field.bound, field.bound)


def _predicted(run: Run, model: Model, records: Sequence[Record], *names: str) -> np.ndarray:
    """Outputs × records, for the first target."""

    def first(value: Any) -> Any:
        return value[run.targets[0]] if isinstance(value, dict) else value

    predictions = map(model.predict, records)
    return np.array([[first(one.get(name)) for name in names] for one in predictions], float).T


def _curve(
    run: Run,
    model: Model,
    records: Sequence[Record],
    name: str,
    x: np.ndarray,
    samples: Sequence[Sample],
) -> Panel:
    output = "probability" if run.binary else "mean"
    middle, lower, upper = _predicted(run, model, records, output, "lower", "upper")
    outcome = column(samples, "outcome")
    traces = [
        *([] if run.binary else band(x, lower, upper, interval_name(run))),
        dots(column(samples, "input_1"), outcome, "outcome", opacity=0.45),
        *([] if run.binary else _draws(model, records, x)),
        line(x, middle, output, width=2.5),
    ]
    inner = np.c_[middle, lower, upper][len(x) // 20 : -len(x) // 20]  # a polynomial's ends fly off
    shown = style.padded_range(np.r_[outcome, inner[np.isfinite(inner)]], 0.1)
    plot = figure(traces, axis(name), axis(run.targets[0], range=shown))
    return Panel("Fitted curve", "The latest model, over recent samples.", plot)


def _draws(model: Model, records: Sequence[Record], x: np.ndarray) -> list[Trace]:
    random = np.random.default_rng(0)  # so that the curves move only when the model does
    try:
        curves = [model.draw(records, random)[:, 0] for _ in range(_DRAWS)]
    except SettingsError:  # the model has no posterior
        return []
    shared = {"legendgroup": "draws", "opacity": 0.55, "hoverinfo": "skip"}
    return [
        line(x, curve, "posterior draws", ORANGE, width=1) | shared | {"showlegend": n == 0}
        for n, curve in enumerate(curves)
    ]


def _surface(
    run: Run,
    model: Model,
    records: Sequence[Record],
    names: Sequence[str],
    grids: Sequence[np.ndarray],
    samples: Sequence[Sample],
) -> Panel:
    probability = _predicted(run, model, records, "probability").reshape(len(grids[1]), -1)
    surface = {
        "type": "contour",
        "x": style.values(grids[0]),
        "y": style.values(grids[1]),
        "z": style.values(probability.round(4)),
        "contours": {"start": 0.1, "end": 0.9, "size": 0.1},
        "line": {"width": 0},
        "colorscale": [[0, "#f3bd94"], [0.5, "#ffffff"], [1, "#8fc1e0"]],
        "colorbar": {"thickness": 10, "tickformat": ".0%", "outlinewidth": 0},
        "hovertemplate": "%{z:.1%} at %{x:.4g}, %{y:.4g}<extra></extra>",
    }
    traces = by_answer(*(column(samples, name) for name in ("input_1", "input_2", "outcome")))
    x_axis, y_axis = (
        axis(name, range=style.values(grid[[0, -1]]))
        for name, grid in zip(names, grids, strict=True)
    )
    note = f"The latest model's probability of {run.targets[0]}, under recent samples."
    return Panel("Probability surface", note, figure([surface, *traces], x_axis, y_axis))
