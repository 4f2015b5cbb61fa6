"""A summary in a few lines."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from streamreg.views.layout import number

_COUNTS = {
    "predicted": "predicted",
    "learned": "learned",
    "rejected": "rejected",
    "tombstones": "tombstones",
    "waiting": "waiting for a label",
    "expired": "expired unlabelled",
    "replaced": "replaced by newer features",
    "labels_waiting": "labels waiting for features",
    "labels_repeated": "labels repeated",
    "labels_too_late": "labels too late",
    "labels_expired": "labels without features",
}
_SCORES = {"mae": "MAE", "rmse": "RMSE", "log_loss": "log loss", "accuracy": "accuracy"}
_FIELDS_SHOWN = 12


def summary_lines(summary: Mapping[str, Any]) -> list[str]:
    if not summary:
        return []
    shown = [name for name in _COUNTS if summary.get(name) or name in ("learned", "rejected")]
    counts = ", ".join(f"{summary[name]:,} {_COUNTS[name]}" for name in shown)
    lines = [f"{summary['records']:,} records: {counts}", *_field_lines(summary["fields"])]
    if summary["learned"]:
        targets = summary["target"].split(",")
        for target in targets:
            lines += _score_lines(summary, target, several=len(targets) > 1)
    return lines


def _field_lines(kinds: Mapping[str, str]) -> list[str]:
    by_kind = defaultdict(list)
    for name, kind in kinds.items():
        by_kind["categories" if kind == "category" else f"{kind}s"].append(name)
    return [
        f"{kind}: {', '.join(names[:_FIELDS_SHOWN])}"
        + (f" and {len(names) - _FIELDS_SHOWN} more" if names[_FIELDS_SHOWN:] else "")
        for kind, names in by_kind.items()
    ]


def _score_lines(summary: Mapping[str, Any], target: str, several: bool) -> list[str]:
    def own(value: Any) -> Any:
        return value[target] if several and value else value

    scores = [
        f"{label} {number(own(summary[name]))} (naive {number(own(summary['baseline'][name]))})"
        for name, label in _SCORES.items()
        if name in summary
    ]
    if (coverage := own(summary.get("coverage"))) is not None:
        scores.append(f"intervals cover {coverage:.1%}")
    return [f"{summary['model']} on {target}: {', '.join(scores)}"]
