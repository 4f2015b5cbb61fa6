"""What commands show on standard error, and how they stop. Users' text stays text."""

import json
import logging
import os
import signal
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from streamreg.views.layout import number, percent, rule_name

_COUNTS = {
    "predicted": "predicted",
    "learned": "learned",
    "rejected": "rejected",
    "tombstones": "tombstones",
    "deletes": "deletes",
    "skipped": "skipped",
    "waiting": "waiting for a label",
    "expired": "expired unlabelled",
    "replaced": "replaced unscored by newer ones",
    "labels_waiting": "labels waiting for features",
    "labels_repeated": "labels repeated",
    "labels_corrected": "labels corrected",
    "labels_too_late": "labels too late",
    "labels_expired": "labels without features",
}
SCORES = {"log_loss": "log loss", "accuracy": "accuracy", "rmse": "RMSE", "mae": "MAE"}
_FIELDS_SHOWN, _ACTIONS_SHOWN, _NOTABLE_SHARE = 12, 5, 0.01
_STOP_SIGNALS = signal.SIGINT, signal.SIGTERM


def printable(text: str) -> str:
    """With control characters spelt out, so that no record can steer the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def say(*lines: str) -> None:
    print(*map(printable, lines), sep="\n", file=sys.stderr, flush=True)


class _Log(logging.Handler):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def emit(self, record: logging.LogRecord) -> None:
        message, level = record.getMessage(), record.levelname.lower()
        if self._as_json:
            time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
            say(json.dumps({"time": time, "level": level, "message": message}))
        else:
            say(message if record.levelno <= logging.INFO else f"{level}: {message}")


@contextmanager
def working(json_logs: bool = False) -> Iterator[threading.Event]:
    """Shows the log, and yields an event that Ctrl-C or SIGTERM sets. A second signal kills."""
    from streamreg.compiled.kernels import announcing_compilation

    stop, log = threading.Event(), logging.getLogger("streamreg")
    log.handlers, log.propagate = [_Log(json_logs)], False
    log.setLevel(logging.INFO)

    def request_stop(*_: object) -> None:
        for signum in _STOP_SIGNALS:
            # The first process of a container is spared each signal's default action.
            signal.signal(signum, _die if os.getpid() == 1 else signal.SIG_DFL)
        # The interrupted code may hold the event's lock, so another thread must set it.
        threading.Thread(target=stop.set).start()

    before = {n: signal.signal(n, request_stop) for n in _STOP_SIGNALS}
    try:
        with announcing_compilation():
            yield stop
    finally:
        for signum, handler in before.items():
            signal.signal(signum, handler)


def _die(signum: int, _: object) -> None:
    os._exit(128 + signum)


@contextmanager
def progress_bar(noun: str = "records") -> Iterator[Callable[[int, float | None], None]]:
    """Takes a count, and the share done where that is known. Silent unless on a terminal."""
    if not sys.stderr.isatty():
        yield lambda count, share: None
        return
    from rich import progress
    from rich.console import Console

    counter = progress.TextColumn("{task.fields[count]:,} " + noun)
    columns = progress.BarColumn(), counter, progress.TimeElapsedColumn()
    with progress.Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task("", total=None, count=0)
        yield lambda count, share: bar.update(
            task, count=count, completed=share, total=None if share is None else 1
        )


def summary_lines(summary: Mapping[str, Any]) -> list[str]:
    if not summary:
        return []
    shown = [name for name in _COUNTS if summary.get(name) or name in ("learned", "rejected")]
    counts = ", ".join(f"{summary[name]:,} {_COUNTS[name]}" for name in shown)
    lines = [f"{summary['records']:,} records: {counts}", *_field_lines(summary["fields"])]
    if (share := summary.get("unscored_share", 0)) >= _NOTABLE_SHARE:
        lines.append(f"{percent(share)} of the predictions were never scored")
    if "policy_value" in summary:
        lines += _decision_lines(summary)
    elif sum(map(bool, summary.get("label_counts", {}).values())) == 1:
        lines.append(f"{summary['model']} on {summary['target']}: no scores, with only one class")
    elif summary["learned"]:
        targets = summary["target"].split(",")
        for target in targets:
            lines += _score_lines(summary, target, several=len(targets) > 1)
    lines += _lead_lines(summary.get("forecasts", {}).get("by_lead", {}))
    return lines + [f"open alert: {alert['message']}" for alert in summary.get("alerts", ())]


def _decision_lines(summary: Mapping[str, Any]) -> list[str]:
    taken = max(sum(summary["actions"].values()), 1)
    commonest = sorted(summary["actions"].items(), key=lambda pair: -pair[1])[:_ACTIONS_SHOWN]
    shares = ", ".join(f"{name} {percent(count / taken)}" for name, count in commonest)
    lines = [f"commonest actions: {shares}"] * bool(commonest)
    if not summary["learned"]:
        return lines
    lines.append(f"mean {summary['target']} of the actions taken: {number(summary['mean_reward'])}")
    return [*lines, policy_line(summary["policy_value"])]


def policy_line(value: Mapping[str, Any]) -> str:
    if value["estimate"] is None:
        return f"no policy value, since {value.get('reason')}"
    estimate, lower, upper, logged = (
        number(value[n]) for n in ("estimate", "lower", "upper", "logged")
    )
    return f"policy value {estimate} (from {lower} to {upper}), against {logged} logged"


def _ranking_lines(summary: Mapping[str, Any]) -> list[str]:
    """With the threshold at which precision and recall are best together."""
    if summary.get("auc") is None:
        return []
    line = f"AUC {summary['auc']:.4g}, average precision {summary['average_precision']:.4g}"
    rows = [(name, row) for name, row in summary["by_threshold"].items() if row["precision"]]
    if not rows:
        return [line]
    threshold, row = min(rows, key=lambda pair: 1 / pair[1]["precision"] + 1 / pair[1]["recall"])
    found = f"precision {percent(row['precision'])}, recall {percent(row['recall'])}"
    return [f"{line}; from a probability of {threshold}: {found}"]


def _lead_lines(by_lead: Mapping[str, Any]) -> list[str]:
    """Of the first lead, the middle one and the last."""
    leads, lines = [lead for lead, scores in by_lead.items() if scores["samples"]], []
    for lead in dict.fromkeys(leads[:1] + leads[(len(leads) - 1) // 2 :][:1] + leads[-1:]):
        ours, naive = by_lead[lead], by_lead[lead]["seasonal_naive"]
        scores = ", ".join(
            f"{label} {number(ours[name])} (seasonal naive {number(naive[name])})"
            for name, label in (("mae", "MAE"), ("quantile_loss", "quantile loss"))
        )
        lines.append(f"at lead {lead}: {scores}, intervals cover {percent(ours['coverage'])}")
    return lines


def _field_lines(kinds: Mapping[str, str]) -> list[str]:
    by_kind = defaultdict(list)
    for name, kind in kinds.items():
        by_kind[f"{kind[:-1]}ies" if kind.endswith("y") else f"{kind}s"].append(name)
    return [
        f"{kind}: {', '.join(names[:_FIELDS_SHOWN])}"
        + (f" and {len(names) - _FIELDS_SHOWN} more" if names[_FIELDS_SHOWN:] else "")
        for kind, names in by_kind.items()
    ]


def _score_lines(summary: Mapping[str, Any], target: str, several: bool) -> list[str]:
    def own(value: Any) -> Any:
        return value[target] if several and value else value

    def apart(part: Mapping[str, Any], which: str) -> list[str]:
        found = {label: own(part.get(name)) for name, label in SCORES.items()}
        scores = [f"{label} {number(value)}" for label, value in found.items() if value is not None]
        if (coverage := own(part.get("coverage"))) is not None:
            scores.append(f"intervals cover {percent(coverage)}")
        return [f"the {part['samples']:,} {which}: {', '.join(scores)}"]

    warm_up, first, others = summary.get("warm_up"), summary.get("first"), list[str]()
    if first and warm_up and 0 < first["samples"] < summary["learned"] - warm_up["samples"]:
        others += apart(first, "first predictions of their ids")
    if warm_up and warm_up["samples"] > 1:
        others += apart(warm_up, "predictions before the first label, counted apart")
    # A task that has had no label adds scores without values to a pooled summary.
    labels = {name: label for name, label in SCORES.items() if own(summary.get(name)) is not None}
    if not labels:
        return others
    scores = [
        f"{label} {number(own(summary[name]))} (baseline {number(own(summary['baseline'][name]))})"
        for name, label in labels.items()
    ]
    if (coverage := own(summary.get("coverage"))) is not None:
        scores.append(f"intervals cover {percent(coverage)}")
    rule, loss = rule_name(own(summary["baseline"]["rule"])), next(iter(labels.values()))
    return [
        f"{summary['model']} on {target}: {', '.join(scores)}",
        f"the baseline is the best simple rule: by {loss}, {rule}",
        *_ranking_lines(summary),
        *others,
    ]
