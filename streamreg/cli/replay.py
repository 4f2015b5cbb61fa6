from pathlib import Path
from typing import Annotated

import typer

from streamreg import limits
from streamreg.cli.options import (
    MODEL,
    READING,
    InputFile,
    MaxKeys,
    Overwrite,
    Values,
    with_options,
)
from streamreg.cli.summary import summary_lines
from streamreg.cli.terminal import progress_bar, say, working


@with_options(model=MODEL, reading=READING)
def replay(
    file: InputFile,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the results.")],
    resume: Annotated[Path | None, typer.Option(metavar="STATE", help="Go on from it.")] = None,
    overwrite: Overwrite = False,
    delay: Annotated[
        str | None,
        typer.Option(metavar="N|DURATION", help="Hold labels back for N rows, or 6h by --time."),
    ] = None,
    weights_every: Annotated[
        int | None, typer.Option(metavar="N", help="Records between weights. [ever more]")
    ] = None,
    max_keys: MaxKeys = limits.LIVE_KEYS,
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

    with working() as stop, progress_bar() as progress:
        summary = replay(
            file,
            out,
            resume=resume,
            overwrite=overwrite,
            delay=delay,
            weights_every=weights_every,
            max_keys=max_keys,
            stop=stop,
            progress=progress,
            **reading,
            **model,
        )
    say(*summary_lines(summary), f"wrote {out}")
    if stop.is_set():
        say(f"stopped early: go on with --resume {out / 'state'} and another --out")
