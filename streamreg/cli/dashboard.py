from typing import Annotated

import typer

from streamreg.cli.options import BROKER, Values, connected, with_options
from streamreg.cli.terminal import say, working


@with_options(broker=BROKER)
def dashboard(
    name: Annotated[str, typer.Option(help="The worker to watch.")],
    listen: Annotated[
        str, typer.Option(metavar="[HOST:]PORT", help="Where to serve; HOST is 127.0.0.1.")
    ] = "8050",
    *,
    broker: Values,
) -> None:
    """Serve a live, read-only page about a worker.

    \b
    Example:
      streamreg dashboard --name eta --broker localhost:9092
    """
    from streamreg.views.dashboard import dashboard

    with working() as stop, connected(broker) as live, dashboard(live, name, listen) as url:
        say(f"the dashboard is at {url}; Ctrl-C stops it")
        stop.wait()
