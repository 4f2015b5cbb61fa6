"""Traces and figures in the pages' style, as the plain data that Plotly takes."""

import html
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from streamreg.views.layout import Figure

Trace = dict[str, Any]

# After Okabe and Ito's palette, whose colours stay apart for colour-blind readers.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a51a3", "#222222")
BLUE, ORANGE = PALETTE[:2]
INK, GREY, _GRID = "#1f2933", "#8a94a0", "#edf0f3"
_BAND = "rgba(0,114,178,0.16)"
_LABEL_LENGTH, _TICK_END = 60, 11
_FEW_POINTS = 8  # of which the first would be much of the plot


def label(text: str) -> str:
    """Plotly reads tags and entities in every label, so users' text goes through here."""
    short = text if len(text) <= _LABEL_LENGTH else "…" + text[-_LABEL_LENGTH:]
    return html.escape(short, quote=False)


def values(numbers: ArrayLike) -> list[Any]:
    return np.asarray(numbers, float).tolist()


def line(x: ArrayLike, y: ArrayLike, name: str, colour: str = BLUE, **style: Any) -> Trace:
    mode = "lines" if np.size(x) > 1 else "markers"
    trace = {"type": "scatter", "mode": mode, "x": values(x), "y": values(y), "name": label(name)}
    return trace | {"line": {"color": colour, "width": 2} | style}


def dots(x: ArrayLike, y: ArrayLike, name: str, colour: str = INK, **style: Any) -> Trace:
    marker = {"color": colour, "size": 4, "opacity": 0.7} | style
    return line(x, y, name) | {"mode": "markers", "marker": marker}


def band(x: ArrayLike, low: ArrayLike, high: ArrayLike, name: str, **style: Any) -> list[Trace]:
    """Nothing where there are no bounds. Across a gap it has no width."""
    x, low, high = (np.asarray(numbers, float) for numbers in (x, low, high))
    if not (known := np.isfinite(x + low + high)).any():
        return []
    edges = known & ~(np.r_[True, known[:-1]] & np.r_[known[1:], True])
    rows = np.repeat(np.arange(len(x)), known * (1 + 2 * edges))
    x, low, high = x[rows], low[rows], high[rows]
    opens, closes = np.diff(rows, prepend=-1) > 1, np.diff(rows, append=len(known)) > 1
    high = np.where(opens | closes, low, high)
    shared = {"legendgroup": "band", "mode": "lines"}
    return [
        line(x, low, name, width=0, **style) | shared | {"showlegend": False},
        line(x, high, name, width=0, **style) | shared | {"fill": "tonexty", "fillcolor": _BAND},
    ]


def axis(title: str = "", **more: Any) -> dict[str, Any]:
    plain = {"gridcolor": _GRID, "zeroline": False, "automargin": True, "ticklabelstandoff": 4}
    plain |= {"exponentformat": "B", "minexponent": 5, "separatethousands": True}
    titled = {"title": {"text": label(title), "standoff": 8, "font": {"size": 12}}} if title else {}
    return plain | titled | more


def count_axis(title: str = "", **more: Any) -> dict[str, Any]:
    return axis(title, minexponent=3, hoverformat=",d", **more)


def named_axis(names: Sequence[str], title: str = "", **more: Any) -> dict[str, Any]:
    """A name at each of 0, 1, 2 and so on. As data, Plotly would take some for numbers or dates."""
    texts = [
        label(f"{n[:_TICK_END]}…{n[-_TICK_END:]}" if n[2 * _TICK_END + 1 :] else n) for n in names
    ]
    ticks = {"tickvals": list(range(len(names))), "ticktext": texts}
    return axis(title, **{"range": [-0.5, len(names) - 0.5]} | ticks | more)


def settled_range(x: ArrayLike, *series: ArrayLike) -> list[float] | None:
    """Room for all but the first fifth, whose wild start would flatten the rest."""
    x = np.asarray(x, float)
    if len(x) < _FEW_POINTS:
        x = np.zeros(len(x))
    is_late = x >= np.fmin.reduce(x) + (np.fmax.reduce(x) - np.fmin.reduce(x)) / 5
    late = np.concatenate([np.asarray(y, float)[is_late] for y in series])
    return padded_range(late[np.isfinite(late)], 0.15)


def padded_range(numbers: np.ndarray, share: float) -> list[float] | None:
    if not len(numbers) or not (margin := share * np.ptp(numbers)):
        return None
    return [float(numbers.min() - margin), float(numbers.max() + margin)]


def figure(traces: list[Trace], x: dict[str, Any], y: dict[str, Any], **more: Any) -> Figure:
    layout = {
        "xaxis": x,
        "yaxis": y,
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": "#52606d"},
        "margin": {"l": 8, "r": 8, "t": 8, "b": 8},
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "traceorder": "normal"},
        "hovermode": "closest",
    }
    return {"data": traces, "layout": layout | more}
