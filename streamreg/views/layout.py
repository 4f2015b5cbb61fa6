"""The parts of a page, as assets/page.js reads them. All of their strings are plain text."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import msgspec

Figure = dict[str, Any]  # Plotly's `data` and `layout`


class Tile(msgspec.Struct):
    label: str
    value: str
    note: str = ""


class TableColumn(msgspec.Struct):
    title: str
    kind: Literal["text", "number", "key", "code", "command"] = "text"


class Table(msgspec.Struct):
    columns: Sequence[TableColumn]
    rows: Sequence[Sequence[str]]
    bars: Sequence[float] = ()  # one a row, drawn in proportion behind its first cell


class Panel(msgspec.Struct, omit_defaults=True):
    title: str
    note: str = ""
    figure: Figure | None = None
    table: Table | None = None
    is_alarming: bool = False


class Section(msgspec.Struct):
    title: str
    panels: list[Panel]
    note: str = ""
    size: Literal["wide", "half", "third", "low", "small"] = "half"


class ModelView(msgspec.Struct):
    key: str
    sections: list[Section]


class RunView(msgspec.Struct):
    name: str
    about: str
    notice: str
    tiles: Sequence[Tile] = ()
    sections: Sequence[Section] = ()
    keys: Sequence[str] = ()
    models: Sequence[ModelView] = ()


class Page(msgspec.Struct):
    title: str
    runs: list[RunView]
    comparison: Sequence[Section] = ()
    best: int = 0  # the run that it opens on


def present(panels: Iterable[Panel | None]) -> list[Panel]:
    return [panel for panel in panels if panel]


def sentence(message: str | None) -> str:
    return f"{message[0].upper()}{message[1:]}." if message else ""


def rule_name(rule: str) -> str:
    """The baseline's rule, for a sentence."""
    return f"the label of {rule}" if rule.endswith("ago") else f"the {rule}"


def number(value: float | None) -> str:
    if value is None:
        return "–"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def percent(share: float | None) -> str:
    """With as many digits as it takes to tell the share from none and from all."""
    if share is None:
        return "–"
    margin = min(share, 1 - share)
    digits = -math.floor(math.log10(margin)) - 1 if 1e-12 < margin < 0.001 else 1
    return f"{share:.{digits}%}"
