import logging
import tempfile
import threading
import webbrowser
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated

import typer

from streamreg.cli.options import with_options
from streamreg.cli.summary import summary_lines
from streamreg.cli.terminal import say, working


@with_options()
def demo(
    rate: Annotated[
        float | None,
        typer.Option(min=0.01, metavar="N", help="Records a second. [150; 25 with --dashboard]"),
    ] = None,
    dashboard: Annotated[
        bool, typer.Option("--dashboard", help="Open the live page, and serve it until Ctrl-C.")
    ] = False,
) -> None:
    """Watch a producer, a worker and a subscriber on real data.

    It needs no server and no network, and leaves no files.

    \b
    Example:
      streamreg demo --dashboard
    """
    from streamreg.demo import Demo

    say("Predicting each day's presidential approval rating from five polls (FiveThirtyEight).")
    with tempfile.TemporaryDirectory() as folder, working() as stop, ExitStack() as stack:
        logging.getLogger("streamreg.worker").setLevel(logging.WARNING)
        running = Demo(str(Path(folder) / "demo.db"))
        if dashboard:
            url = stack.enter_context(running.dashboard())
            say(f"The dashboard is at {url}")
            # A browser that runs in the terminal would hold up the demo.
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        with closing(running.lines(rate or (25 if dashboard else 150), stop)) as lines:
            for line in lines:
                print(line, flush=True)
        say(*summary_lines(running.summary))
        if dashboard and not stop.is_set():
            say(f"Still serving {url} until Ctrl-C.")
            stop.wait()
    say("Next, your own data: streamreg replay FILE --target FIELD --out backtest")
