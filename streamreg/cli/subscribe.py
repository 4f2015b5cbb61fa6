import sys
from typing import Annotated

import typer

from streamreg.cli.options import BROKER, UntilIdle, Values, connected, with_options
from streamreg.cli.terminal import printable, working


@with_options(broker=BROKER)
def subscribe(
    topic: Annotated[str, typer.Argument(help="Such as NAME.predictions.")],
    from_start: Annotated[
        bool, typer.Option("--from-start", help="Not only new messages. --until-idle implies it.")
    ] = False,
    until_idle: UntilIdle = False,
    *,
    broker: Values,
) -> None:
    """Print a topic's committed records, as JSON Lines.

    \b
    Example:
      streamreg subscribe eta.predictions --from-start
    """
    from streamreg.streams.subscribe import follow, rows_in

    with working() as stop, connected(broker) as source:
        for messages in follow(source, [topic], from_start, until_idle, stop):
            rows = rows_in(messages)
            if sys.stdout.isatty():
                rows = (printable(row.decode(errors="replace")).encode() for row in rows)
            try:
                sys.stdout.buffer.write(b"".join(row + b"\n" for row in rows))
                sys.stdout.flush()
            except BrokenPipeError:
                return
