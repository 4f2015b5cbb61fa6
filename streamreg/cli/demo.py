import tempfile
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from streamreg.cli.options import with_options
from streamreg.cli.summary import summary_lines
from streamreg.cli.terminal import say, working


@with_options()
def demo(
    rate: Annotated[float, typer.Option(min=0.01, metavar="N", help="Records a second.")] = 150,
) -> None:
    """Watch a producer, a worker and a subscriber on real data.

    It needs no server and no network, and leaves no files.

    \b
    Example:
      streamreg demo
    """
    from streamreg.demo import Demo

    say("Predicting each day's presidential approval rating from five polls (FiveThirtyEight).")
    with tempfile.TemporaryDirectory() as folder, working() as stop:
        running = Demo(str(Path(folder) / "demo.db"))
        with closing(running.lines(rate, stop)) as lines:
            for line in lines:
                print(line, flush=True)
        say(*summary_lines(running.summary))
    say("Next, your own data: streamreg replay FILE --target FIELD --out backtest")
