from pathlib import Path
from typing import Annotated

import typer

from streamreg.cli.options import BROKER, Values, connected, with_options
from streamreg.cli.terminal import progress_bar

DIFFERS = 3  # the exit status; 1 means that there was no verdict


@with_options(broker=BROKER)
def verify(
    name: Annotated[str, typer.Option(help="The worker to check. It may be running.")],
    start_from: Annotated[
        Path | None, typer.Option(metavar="STATE", help="The state that the worker began from.")
    ] = None,
    *,
    broker: Values,
) -> None:
    """Recompute a worker's output from its input, and compare.

    Exits with 3 if they differ, and names the first difference.

    \b
    Example:
      streamreg verify --name eta
    """
    from streamreg.verify import verify

    with connected(broker) as live, progress_bar() as progress:
        verdict = verify(live, name, start_from, lambda records: progress(records, None))
    print(verdict)
    if verdict.difference:
        raise typer.Exit(DIFFERS)
