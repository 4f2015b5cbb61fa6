"""The alerts that are open, and those that have cleared, each with its stretch of time."""

from streamreg.views.layout import Panel, Table, TableColumn, sentence
from streamreg.views.outputs import Alert
from streamreg.views.run import Run


def still_open(run: Run) -> Panel | None:
    if not (alerts := run.summary.get("alerts")):
        return None
    rows = [[sentence(alert["message"]), alert.get("since", "")] for alert in alerts]
    table = Table([TableColumn("What has changed"), TableColumn("Since", "command")], rows)
    return Panel("Open alerts", "Each clears by itself.", table=table, is_alarming=True)


def cleared(run: Run) -> Panel | None:
    rows, raised = [], dict[tuple[str, str], Alert]()
    for alert in run.alerts:
        if alert.state == "raised":
            raised[alert.kind, alert.field] = alert
        else:
            first = raised.pop((alert.kind, alert.field), None)
            rows.append([sentence((first or alert).message), _stretch(first, alert)])
    if not rows:
        return None
    table = Table([TableColumn("Alert"), TableColumn("Stretch", "command")], rows[::-1])
    note = "The latest first. If one was a mistake upstream, `rebuild` with its --skip undoes it."
    return Panel("Alerts that have cleared", note, table=table)


def _stretch(raised: Alert | None, cleared: Alert) -> str:
    if cleared.since and cleared.time:
        return f"--skip {cleared.since}..{cleared.time}"
    return f"from {_place(raised)} to {_place(cleared)}" if raised else f"to {_place(cleared)}"


def _place(alert: Alert) -> str:
    if alert.offset is not None:
        return f"offset {alert.offset:,}"
    return f"row {alert.row:,}" if alert.row else f"revision {alert.revision}"
