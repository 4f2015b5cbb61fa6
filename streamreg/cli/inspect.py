from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from streamreg.cli.options import BROKER, Values, connected, with_options
from streamreg.cli.summary import summary_lines
from streamreg.cli.terminal import printable
from streamreg.errors import SettingsError


@with_options(broker=BROKER)
def inspect(
    state: Annotated[Path | None, typer.Argument(help="A state, or a folder with one.")] = None,
    name: Annotated[str | None, typer.Option(help="A worker, whose live state to read.")] = None,
    task: Annotated[int, typer.Option(metavar="N", help="Of a --partitioned worker.")] = 0,
    of_key: Annotated[str | None, typer.Option(metavar="KEY", help="Whose weights.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    *,
    broker: Values,
) -> None:
    """Print a state's settings, scores and weights.

    \b
    Examples:
      streamreg inspect backtest/state
      streamreg inspect --name eta --of-key JFK
    """
    from streamreg.formats.encode import json_line
    from streamreg.pipeline.task import Task
    from streamreg.runtime.state import restore_live
    from streamreg.state.file import read_state
    from streamreg.state.store import DiskStore
    from streamreg.views.inspection import inspection, settings_line, weights_lines

    with closing(DiskStore()) as store:
        if state:
            read_state(state, store)
            found = inspection(Task(None, store), of_key)
        elif name:
            with connected(broker) as live:
                found = inspection(restore_live(live, name, store, task), of_key)
        else:
            raise SettingsError("give a saved state, or a worker's --name")
    if as_json:
        print(json_line(found).decode())
    else:
        lines = [settings_line(found), *summary_lines(found["summary"]), "", *weights_lines(found)]
        print(*map(printable, lines), sep="\n")
