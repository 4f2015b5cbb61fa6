"""The commands for a job's later life: rebuild, jobs and delete."""

import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from streamreg.cli.options import BROKER, REBUILT, Values, connected, with_options
from streamreg.cli.terminal import SCORES, policy_line, printable, progress_bar, say, working
from streamreg.errors import SettingsError, StateError
from streamreg.views.layout import number

if TYPE_CHECKING:
    from streamreg.audit.rebuild import Outcome


@with_options(model=REBUILT, broker=BROKER)
def rebuild(
    name: Annotated[str, typer.Option(help="The job. It may be running.")],
    unskip: Annotated[
        list[str] | None, typer.Option(metavar="FROM..TO", help="Take a --skip back, or all.")
    ] = None,
    unset: Annotated[
        list[str] | None, typer.Option(metavar="OPTION", help="Drop a model option. Repeats.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only compare the models.")] = False,
    from_earliest: Annotated[
        bool, typer.Option("--from-earliest", help="Learn from all the input that is left.")
    ] = False,
    withdraw: Annotated[
        bool, typer.Option("--withdraw", help="Cancel a rebuild that has yet to take over.")
    ] = False,
    *,
    model: Values,
    broker: Values,
) -> None:
    """Learn a job's history again, without some of it or with other options.

    It shows the old and the new model's errors, and then the new one takes over. Options that are
    not given stay as they are.

    \b
    Examples:
      streamreg rebuild --name eta --skip 2026-01-31T09:00..2026-01-31T10:00
      streamreg rebuild --name eta --key zone --dry-run
    """
    from streamreg.audit.rebuild import Rebuild

    if withdraw and dry_run:
        raise SettingsError("--withdraw has no --dry-run: give just one")
    if withdraw:
        _withdraw(name, broker)
        return
    changes = {"skip": model.pop("skip") or (), "unskip": unskip or (), "unset": unset or ()}
    with working() as stop, connected(broker) as live, progress_bar() as progress:
        outcome = Rebuild(live, name, from_earliest=from_earliest, **changes, **model).run(
            dry_run=dry_run,
            show=show_comparison,
            progress=lambda count: progress(count, None),
            stop=stop,
        )
    if outcome.has_taken_over:
        say(f"revision {outcome.revision} has taken over")
    elif dry_run:
        say("nothing has changed")
    else:
        raise typer.Abort


@with_options(broker=BROKER)
def jobs(
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON object a job.")] = False,
    *,
    broker: Values,
) -> None:
    """List the jobs on a broker, with their lag, recent score and open alerts.

    \b
    Example:
      streamreg jobs --broker localhost:9092
    """
    from streamreg.audit import housekeeping
    from streamreg.formats.encode import json_line

    with connected(broker) as live:
        found = housekeeping.jobs(live)
    if as_json:
        sys.stdout.buffer.writelines(json_line(job) + b"\n" for job in found)
    elif found:
        heading = "name", "workers", "model", "target", "lag", "recent score", "baseline", "alerts"
        _print_table([heading, *map(_job_row, found)])
    else:
        say("no job has run here")


@with_options(broker=BROKER)
def delete(
    name: Annotated[str, typer.Option(help="The job. It must be stopped.")],
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    *,
    broker: Values,
) -> None:
    """Delete a job's own topics and group, with its model. Its input stays.

    \b
    Example:
      streamreg delete --name eta
    """
    from streamreg.audit import housekeeping

    with connected(broker) as live:
        topics = housekeeping.own_topics(live, name)
        if not yes:
            say(f"This deletes the group {name} and the topics {', '.join(topics)}.")
            say("It cannot be undone. Go on? [y/N]")
            if sys.stdin.readline().strip().lower() not in ("y", "yes"):
                raise SettingsError("nothing was deleted: answer y, or give --yes")
        say(f"deleted {name}, with {len(housekeeping.delete(live, name))} topics")


def _withdraw(name: str, broker: Values) -> None:
    from streamreg.audit.requests import withdraw

    with working() as stop, connected(broker) as live:
        if tasks := withdraw(live, name, stop):
            raise StateError(
                f"the rebuild is withdrawn, but task {', '.join(map(str, tasks))} had already taken"
                " it over: rebuild again to give every task the same options"
            )
    say("the rebuild is withdrawn, and the job keeps its model")


def show_comparison(outcome: "Outcome") -> None:
    skips = ", ".join(outcome.settings.skip)
    print(f"read {outcome.records:,} records again")
    if skips:
        print(printable(f"{outcome.skipped:,} records are skipped, in {skips}"))
    for task, values in enumerate(outcome.policies):
        whose = f"task {task}, " * (len(outcome.policies) > 1)
        for name, value in zip(("old", "new"), values, strict=True):
            print(f"{whose}{name}: {policy_line(value)}")
    if not outcome.comparison or not outcome.comparison.samples:
        print("the old and the new model have no recent samples to be compared on")
        return
    samples, (old, new), is_fading = outcome.comparison
    if is_fading:
        print(
            f"each model's recent error, on about the latest {samples:,} samples that it learned:"
        )
    else:
        print(f"on the latest {samples:,} samples that both learned:")
    rows = [[name, *map(number, scores.values())] for name, scores in (("old", old), ("new", new))]
    _print_table([["", *(SCORES[measure] for measure in old)], *rows])


def _job_row(job: Mapping[str, Any]) -> list[str]:
    recent = job.get("recent", {})
    loss = next((name for name in SCORES if name in recent), None)
    ours, baseline = (
        number(next(iter(value.values())) if isinstance(value, dict) else value)
        for value in (recent.get(loss), recent.get("baseline"))
    )
    model = job.get("model", "–") + (f" (revision {job['revision']})" if "revision" in job else "")
    alerts = dict.fromkeys(
        " ".join([a["kind"], a.get("field", "")]).strip() for a in job.get("alerts", ())
    )
    error = f"{SCORES[loss]} {ours}" if loss else ours
    if "policy_value" in job:
        error, baseline = f"mean reward {number(job['mean_reward'])}", number(None)
    about = [job["name"], str(job["workers"]), model, job.get("target", "–"), f"{job['lag']:,}"]
    return [*about, error, baseline, ", ".join(alerts) or "none"]


def _print_table(rows: Sequence[Sequence[str]]) -> None:
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip(), flush=True)
