"""Which classes a model takes for which."""

from collections import Counter

import numpy as np

from streamreg.views.figures import style
from streamreg.views.figures.style import BLUE, figure, named_axis
from streamreg.views.layout import Panel, Table, TableColumn, percent
from streamreg.views.run import Run

_CLASSES, _NAME_LENGTH, _ROWS, _MISTAKES = 10, 16, 100, 20


def confusions(run: Run) -> Panel | None:
    """A matrix if it can be read on a phone, and else a row for each class."""
    if not (pairs := run.reported.confusions):
        return None
    labels = _labels(run)
    names = [name for name, _ in labels.most_common()]
    if len(names) > _CLASSES or max(map(len, names)) > _NAME_LENGTH:
        return _by_class(run, labels)
    counts = np.array([[pairs.get((label, said), 0) for said in names] for label in names])
    heatmap = {
        "type": "heatmap",
        "z": style.values(counts / [[labels[name]] for name in names]),
        "zmin": 0,
        "zmax": 1,
        "text": [[f"{count:,}" if count else "" for count in row] for row in counts.tolist()],
        "texttemplate": "%{text}",
        "customdata": [[style.label(f"{label} as {said}") for said in names] for label in names],
        "hovertemplate": "%{customdata}: %{z:.1%}<extra></extra>",
        "colorscale": [[0, "#ffffff"], [0.1, "#d3e7f4"], [1, BLUE]],
        "showscale": False,
        "xgap": 1,
        "ygap": 1,
    }
    x_axis = named_axis(names, "predicted", showgrid=False)
    y_axis = named_axis(names, "label", showgrid=False, range=[len(names) - 0.5, -0.5])
    note = "Samples by label and predicted class, shaded by their share of the label's."
    return Panel("Confusions", note, figure([heatmap], x_axis, y_axis))


def _by_class(run: Run, labels: Counter[str]) -> Panel:
    pairs, rows = run.reported.confusions, []
    rivals = {
        label: said for (label, said), _ in Counter(pairs).most_common()[::-1] if said != label
    }
    for name, count in labels.most_common(_ROWS):
        right = percent(pairs[name, name] / count) if (name, name) in pairs else percent(None)
        rows.append([name, f"{count:,}", right, rivals.get(name, "")])
    numbers = TableColumn("Samples", "number"), TableColumn("Right", "number")
    columns = [TableColumn("Label"), *numbers, TableColumn("Most often taken for")]
    note = f"The {len(rows)} commonest of {len(labels):,} classes." * (len(labels) > len(rows))
    return Panel("Confusions", note, table=Table(columns, rows))


def mistakes(run: Run) -> Panel | None:
    wrong = Counter(
        {pair: count for pair, count in run.reported.confusions.items() if pair[0] != pair[1]}
    )
    if not (shown := wrong.most_common(_MISTAKES)):
        return None
    columns = [TableColumn("Label"), TableColumn("Predicted")]
    columns += [TableColumn("Samples", "number"), TableColumn("Of the label's", "number")]
    labels = _labels(run)
    rows = [[*pair, f"{count:,}", percent(count / labels[pair[0]])] for pair, count in shown]
    return Panel("Commonest mistakes", table=Table(columns, rows, [count for _, count in shown]))


def _labels(run: Run) -> Counter[str]:
    """The confusions leave out the rarest pairs, and may be newer than a pooled summary."""
    listed = Counter[str]()
    for (label, _), count in run.reported.confusions.items():
        listed[label] += count
    listed |= Counter[str](run.summary.get("label_counts", {}))
    return listed
