import gzip
from pathlib import Path
from typing import Annotated

import typer

from streamreg.cli.options import BROKER, Overwrite, UntilIdle, Values, connected, with_options
from streamreg.cli.terminal import progress_bar, say, working
from streamreg.errors import StreamregError


@with_options(broker=BROKER)
def record(
    topics: Annotated[list[str], typer.Argument(help="Each is saved from its start.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="Gzipped if it ends in .gz.")],
    labels: Annotated[
        list[str] | None, typer.Option(metavar="TOPIC", help="A topic of labels only. Repeats.")
    ] = None,
    time: Annotated[
        str | None, typer.Option(metavar="FIELD", help="Merge by it, as `run --time` does.")
    ] = None,
    until_idle: UntilIdle = False,
    overwrite: Overwrite = False,
    *,
    broker: Values,
) -> None:
    """Save topics to a file, for replay and produce.

    \b
    Example:
      streamreg record trips --out trips.rec.gz --until-idle
    """
    from streamreg.formats import recording
    from streamreg.streams.subscribe import follow

    if out.exists() and not overwrite:
        raise StreamregError(f"{out} exists: choose another --out, or --overwrite")
    saved, names = 0, list(dict.fromkeys(topics + (labels or [])))
    with working() as stop, connected(broker) as source, progress_bar("messages") as progress:
        polls = follow(source, names, True, until_idle, stop, time)
        with (
            gzip.open(out, "wb", compresslevel=3) if out.suffix == ".gz" else out.open("wb") as file
        ):
            file.write(recording.header_line(names, labels or []))
            for messages in filter(None, polls):
                file.write(recording.message_lines(messages))
                file.flush()
                progress(saved := saved + len(messages), None)
    say(f"saved {saved:,} messages to {out}")
