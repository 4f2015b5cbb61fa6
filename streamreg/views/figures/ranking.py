"""What a yes/no job would catch, and how often it would be right, at each threshold."""

from streamreg.views.figures import style
from streamreg.views.figures.scores import Coloured
from streamreg.views.figures.style import axis, figure, line
from streamreg.views.layout import Panel, Table, TableColumn, percent
from streamreg.views.run import Run

_COLUMNS = "flagged", "precision", "recall"


def share_of_true(run: Run) -> float:
    return run.summary["by_threshold"]["0"]["precision"]


def thresholds(run: Run) -> Panel | None:
    if not (shown := _rows(run)):
        return None
    columns = [TableColumn("Threshold"), *(TableColumn(n.capitalize(), "number") for n in _COLUMNS)]
    rows = [[name, *(percent(row[n]) for n in _COLUMNS)] for name, row in shown.items()]
    note = "If every record were flagged whose probability is at least the threshold."
    note += f" Shares are of {run.settings.weight}." if run.settings and run.settings.weight else ""
    return Panel("Precision and recall by threshold", note, table=Table(columns, rows))


def curve(runs: Coloured) -> Panel | None:
    traces = [
        line(_column(rows, "recall"), _column(rows, "precision"), run.name, colour)
        | {
            "mode": "lines+markers",
            "customdata": style.values([*map(float, rows)]),
            "hovertemplate": "from %{customdata:.3g}: precision %{y:.1%}, recall %{x:.1%}",
        }
        for run, colour in runs
        if (rows := _rows(run))
    ]
    if not traces:
        return None
    scale = {"range": [-0.04, 1.04], "tickformat": ".0%"}
    return Panel(
        "Precision and recall",
        "Of the flagged, the share that were yes; and of all that were yes, the share flagged.",
        figure(traces, axis("recall", **scale), axis("precision", **scale)),
    )


def _column(rows: dict[str, dict[str, float]], name: str) -> list[float]:
    return [row[name] for row in rows.values()]


def _rows(run: Run) -> dict[str, dict[str, float]]:
    """Without thresholds that flag nothing, or just what the next one does."""
    rows = [*run.summary.get("by_threshold", {}).items()]
    higher = [row["flagged"] for _, row in rows[1:]] + [0.0]
    return {
        name: row for (name, row), more in zip(rows, higher, strict=False) if row["flagged"] > more
    }
