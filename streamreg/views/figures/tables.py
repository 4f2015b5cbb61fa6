"""Headline figures, and the lists that read better as tables than as plots."""

from collections.abc import Sequence

from streamreg.audit.compare import Comparison
from streamreg.pipeline.warnings import one_class
from streamreg.views.figures import decisions, ranking
from streamreg.views.layout import Panel, Table, TableColumn, Tile, number, percent
from streamreg.views.outputs import FAIR_SAMPLES
from streamreg.views.run import Run, score

_REASONS = 20


def tiles(run: Run) -> list[Tile]:
    summary, target = run.summary, run.targets[0]
    suffix = f": {target}" if len(run.targets) > 1 else ""
    found = [Tile("Learned", f"{summary['learned']:,}", f"of {summary['records']:,} records")]
    rule = score(summary, target, "baseline", "rule")
    found += decisions.tiles(run) if run.decides else []
    for place, (name, title) in enumerate({} if run.decides else _scores(run).items()):
        named = f" ({rule})" if rule and not place else ""  # it is the best by the first score
        spell = percent if name == "accuracy" else number
        ours, baseline = score(summary, target, name), score(summary, target, "baseline", name)
        shown = (
            ("–", "only one class")
            if one_class(summary)
            else (spell(ours), f"baseline {spell(baseline)}{named}")
        )
        found.append(Tile(title + suffix, *shown))
    if summary.get("auc") is not None:
        rare = ranking.share_of_true(run)
        found.append(Tile("AUC", number(summary["auc"]), "baseline 0.5"))
        found.append(
            Tile(
                "Average precision",
                number(summary["average_precision"]),
                f"baseline {number(rare)}",
            )
        )
    if "coverage" in summary and not run.is_classifier:  # that of 0/1 labels is mostly 0 to 1
        promised = f"promised {run.level * 100:g}%" if run.level else ""
        covered = percent(score(summary, target, "coverage"))
        found.append(Tile("Coverage" + suffix, covered, promised))
    if run.throughput:
        now = run.throughput[-1]
        found.append(Tile("Throughput", f"{now.rows_per_second:,.0f}", "records a second"))
        found.append(Tile("Lag", f"{now.lag:,}", "offsets of input"))
    if "waiting" in summary:
        expired = f"{summary['expired']:,} expired"
        found.append(Tile("Waiting for a label", f"{summary['waiting']:,}", expired))
    share = percent(summary["rejected"] / max(summary["records"], 1))
    return [*found, Tile("Rejected", f"{summary['rejected']:,}", f"{share} of records")]


def ranked(runs: Sequence[Run], target: str, found: Comparison | None = None) -> list[Run]:
    """Runs of the same kind of target, the best first: on the same samples, if those were found."""
    main = next(iter(_scores(runs[0])))
    losses = [own[main] for own in found.scores] if found else []
    losses = losses or [score(run.summary, target, main) or 0 for run in runs]
    return [runs[place] for place in sorted(range(len(runs)), key=losses.__getitem__)]


def comparison(runs: Sequence[Run], target: str) -> Panel:
    """Of runs that are `ranked`."""
    first, scores = runs[0], _scores(runs[0])
    main = next(iter(scores))
    titles = ["Learned", *scores.values(), f"Baseline's {scores[main]}"]
    titles += [] if first.is_classifier else ["Coverage"]
    ranks = {"auc": "AUC", "average_precision": "Average precision"} if first.binary else {}
    rows = []
    for run in runs:
        summary = run.summary
        loss, second = (score(summary, target, name) for name in scores)
        row = [run.name, summary["model"], f"{summary['learned']:,}", number(loss)]
        row += [percent(second) if run.is_classifier else number(second)]
        row += [number(score(summary, target, "baseline", main))]
        row += [] if run.is_classifier else [percent(score(summary, target, "coverage"))]
        rows.append(row + [number(summary.get(name)) for name in ranks])
    columns = [
        TableColumn("Run"),
        TableColumn("Model"),
        *(TableColumn(title, "number") for title in (*titles, *ranks.values())),
    ]
    unequal = len({run.summary["learned"] for run in runs}) > 1
    note = f"The best is {first.name}, by {scores[main]}."
    note += " They learned different numbers of samples, so compare with care." * unequal
    return Panel(f"Scores on {target}", note, table=Table(columns, rows))


def on_the_same_samples(runs: Sequence[Run], target: str, found: Comparison | str) -> Panel:
    """`found` may say why there are no scores."""
    if isinstance(found, str) or not found.samples:
        cause = found if isinstance(found, str) else "they have learned no samples in common"
        return Panel(f"Scores on {target}", f"The jobs cannot be compared: {cause}.")
    titles = _scores(runs[0])
    by_name = dict(zip((run.name for run in runs), found.scores, strict=True))
    rows = [
        [
            run.name,
            run.summary["model"],
            *((percent if n == "accuracy" else number)(by_name[run.name][n]) for n in titles),
        ]
        for run in ranked(runs, target, found)
    ]
    columns = [TableColumn("Job"), TableColumn("Model")]
    columns += [TableColumn(title, "number") for title in titles.values()]
    note = f"The best is {rows[0][0]}, on the latest {found.samples:,} samples that all learned."
    return Panel(f"Scores on {target}", note, table=Table(columns, rows))


def unranked(runs: Sequence[Run]) -> Panel | None:
    """The runs whose scores are missing, or not those of the whole input."""
    if not (rows := [[run.name, run.notice] for run in runs if run.notice]):
        return None
    table = Table([TableColumn("Run"), TableColumn("What happened")], rows)
    return Panel("Runs that failed or did not finish", table=table)


def nearest_key(key: str) -> Panel:
    return Panel("The nearest key", table=Table([TableColumn("Key", "key")], [[key]]))


def worst_keys(run: Run) -> Panel | None:
    if not (run.worst_keys and run.summaries):  # a live view may have heard of the keys first
        return None
    columns = [
        TableColumn("Key", "key"),
        TableColumn(run.loss_name, "number"),
        TableColumn("Samples", "number"),
    ]
    rows = [[key, number(loss), f"{samples:,}"] for key, samples, loss in run.worst_keys]
    table = Table(columns, rows, [one.loss for one in run.worst_keys])
    return Panel("Worst keys", f"Keys with under {FAIR_SAMPLES} samples come last.", table=table)


def rejected(run: Run) -> Panel | None:
    if not (shown := run.reasons[:_REASONS]):
        return None
    columns = [
        TableColumn("Reason"),
        TableColumn("Records", "number"),
        TableColumn("The latest", "code"),
    ]
    rows = [[reason.text, f"{reason.count:,}", reason.example] for reason in shown]
    counted = sum(reason.count for reason in shown)
    total = max(run.summary["rejected"], counted) if run.summaries else counted
    note = f"These are {counted:,} of {total:,}." if counted < total else ""
    table = Table(columns, rows, [reason.count for reason in shown])
    return Panel("Rejected records by reason", note, table=table)


def _scores(run: Run) -> dict[str, str]:
    if run.is_classifier:
        return {"log_loss": "Log loss", "accuracy": "Accuracy"}
    return {"rmse": "RMSE", "mae": "MAE"}
