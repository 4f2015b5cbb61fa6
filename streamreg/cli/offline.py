"""The commands that work on files: replay, fit and report."""

from pathlib import Path
from typing import Annotated

import typer

from streamreg.cli.options import (
    BACKTEST,
    BROKER,
    MODEL,
    READING,
    InputFile,
    KeepOrder,
    Overwrite,
    Values,
    connected,
    with_options,
)
from streamreg.cli.terminal import progress_bar, say, summary_lines, working
from streamreg.errors import SettingsError


@with_options(model=BACKTEST, reading=READING)
def replay(
    file: InputFile,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the results.")],
    resume: Annotated[Path | None, typer.Option(metavar="STATE", help="Go on from it.")] = None,
    overwrite: Overwrite = False,
    weights_every: Annotated[
        int | None, typer.Option(metavar="N", help="Records between weights. [ever more]")
    ] = None,
    keep_order: KeepOrder = False,
    *,
    model: Values,
    reading: Values,
) -> None:
    """Run a file through the pipeline, with no broker.

    Each record is predicted, then learned, so the scores are an honest backtest.

    \b
    Example:
      streamreg replay trips.csv --target minutes --out backtest
    """
    from streamreg.offline.replay import replay
    from streamreg.offline.run import how_to_resume

    with working() as stop, progress_bar() as progress:
        summary = replay(
            file,
            out,
            resume=resume,
            overwrite=overwrite,
            weights_every=weights_every,
            keep_order=keep_order,
            stop=stop,
            progress=progress,
            **reading,
            **model,
        )
    say(*summary_lines(summary), f"wrote {out}")
    if summary.get("stopped"):
        say(f"stopped early: {how_to_resume(out)}")


@with_options(model=MODEL, reading=READING)
def fit(
    file: InputFile,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for weights and state.")],
    passes: Annotated[int | None, typer.Option(metavar="N", help="Of EP, for bpm. [5]")] = None,
    overwrite: Overwrite = False,
    keep_order: KeepOrder = False,
    *,
    model: Values,
    reading: Values,
) -> None:
    """Fit a file, and leave a state to go on from.

    The bpm models take several passes, by expectation propagation. The others need one.

    \b
    Example:
      streamreg fit buyers.csv --target bought --model bpm --out fitted
    """
    from streamreg.offline.fit import fit

    with working() as stop, progress_bar() as progress:
        control: Values = {"overwrite": overwrite, "stop": stop, "progress": progress}
        summary = fit(
            file, out, passes=passes, keep_order=keep_order, **(control | reading | model)
        )
    say(*summary_lines(summary), f"wrote {out}; the scores are those of the first pass")
    if summary.get("stopped"):
        say("stopped early: the state has only the records above, and perhaps only one pass")


@with_options(broker=BROKER)
def report(
    folders: Annotated[
        list[Path] | None, typer.Argument(help="A replay's folder; several to compare.")
    ] = None,
    names: Annotated[
        list[str] | None, typer.Option("--name", metavar="JOB", help="A live job instead. Repeats.")
    ] = None,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The page.")] = Path("report.html"),
    of_key: Annotated[
        list[str] | None, typer.Option(metavar="KEY", help="Show its model too. Repeats.")
    ] = None,
    overwrite: Overwrite = False,
    *,
    broker: Values,
) -> None:
    """Plot the results of replays or of live jobs, on one page that needs no network.

    \b
    Examples:
      streamreg report backtest --out report.html
      streamreg report adaptive bayes ridge --out compared.html
      streamreg report --name eta --name eta-by-zone
    """
    from streamreg.views.report import report, report_jobs

    if folders:  # and then any name is from a --config that other commands share
        report(folders, out, keys=of_key or (), overwrite=overwrite)
    elif names:
        with working(), connected(broker) as live:
            report_jobs(live, names, out, keys=of_key or (), overwrite=overwrite)
    else:
        raise SettingsError("give a replay's folder, or a job's --name")
    say(f"wrote {out}")
