"""The command line. Each command parses, calls and prints, and imports its work only when run."""

import gc
import os
import sys
from typing import Annotated

import typer

from streamreg.cli import demo, jobs, offline, topics, upkeep
from streamreg.cli.terminal import printable
from streamreg.errors import StreamregError

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    demo.demo,
    offline.replay,
    offline.fit,
    topics.produce,
    jobs.run,
    jobs.serve,
    topics.subscribe,
    topics.record,
    jobs.inspect,
    jobs.verify,
    upkeep.rebuild,
    upkeep.jobs,
    upkeep.delete,
    offline.report,
    jobs.dashboard,
    jobs.compile,
):
    app.command()(command)


@app.callback(invoke_without_command=True)
def streamreg(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Online regression and classification on streams, with honest uncertainty.

    \b
    Example:
      streamreg replay trips.csv --target minutes --out backtest
    """
    if version:
        from importlib import metadata

        print(metadata.version("streamreg"))
    elif context.invoked_subcommand is None:
        print(context.get_help())


def main() -> None:
    gc.set_threshold(200_000)  # imports and batches make many objects, and hardly any cycles
    try:
        code = app(prog_name="streamreg", standalone_mode=False)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes standard output again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = 0
    except (KeyboardInterrupt, typer.Abort):
        code = 130
    except typer.TyperException as error:
        code = _fail(error.format_message(), 2)
    except StreamregError as error:
        code = _fail(str(error))
    except OSError as error:
        code = _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except MemoryError:
        code = _fail("out of memory: lower --max-keys, or start anew with a lower --max-waiting")
    gc.freeze()  # or exiting would walk all of numba's objects
    sys.exit(code)


def _fail(message: str, code: int = 1) -> int:
    print(f"streamreg: {printable(message)}", file=sys.stderr)
    return code
