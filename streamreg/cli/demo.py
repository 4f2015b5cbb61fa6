"""The command `demo`, which tells the story that streamreg/demo.py plays."""

import logging
import tempfile
import threading
import webbrowser
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated

import typer

from streamreg.cli.options import with_options
from streamreg.cli.terminal import say, summary_lines, working
from streamreg.cli.upkeep import show_comparison


@with_options()
def demo(
    rate: Annotated[
        float | None,
        typer.Option(min=0.01, metavar="N", help="Records a second. [2000; 200 with --dashboard]"),
    ] = None,
    dashboard: Annotated[
        bool, typer.Option("--dashboard", help="Open the live page, and serve it until Ctrl-C.")
    ] = False,
) -> None:
    """Watch a job learn flight delays, notice a fault, and unlearn it.

    It needs no server and no network, and leaves no files.

    \b
    Example:
      streamreg demo --dashboard
    """
    from streamreg.demo import FAULT, Demo

    say(
        "A real week of flights from New York. Each one's delay on arrival is predicted as it",
        "leaves, and learned hours later. On the sixth day, a fault is put in: for six hours,",
        "arrivals are reported an hour late.",
    )
    with tempfile.TemporaryDirectory() as folder, working() as stop, ExitStack() as stack:
        for part in "worker", "rebuild":
            logging.getLogger(f"streamreg.{part}").setLevel(logging.WARNING)
        running = Demo(str(Path(folder) / "demo.db"))
        if dashboard:
            url = stack.enter_context(running.dashboard())
            say(f"The dashboard is at {url}")
            # A browser that runs in the terminal would hold up the demo.
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        with closing(running.lines(rate or (200 if dashboard else 2000), stop)) as lines:
            for line in lines:
                print(line, flush=True)
        say(*summary_lines(running.summary))
        if not stop.is_set():
            say("", f"Unlearning those hours, as `streamreg rebuild --skip {FAULT}` does:")
            if verdict := running.mend(show_comparison, stop):
                say("", "Recomputing all output from the input, as `streamreg verify` does:")
                print(verdict, flush=True)
        if dashboard and not stop.is_set():
            say(f"Still serving {url} until Ctrl-C.")
            stop.wait()
    say("", "Next, your own data: streamreg replay FILE --target FIELD --out backtest")
