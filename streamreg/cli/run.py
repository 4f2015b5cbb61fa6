import gc
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from streamreg import limits
from streamreg.cli.options import (
    BROKER,
    MODEL,
    MaxKeys,
    UntilIdle,
    Values,
    connected,
    with_options,
)
from streamreg.cli.summary import summary_lines
from streamreg.cli.terminal import say, working


@with_options(model=MODEL, broker=BROKER)
def run(
    name: Annotated[str, typer.Option(help="Names the worker's topics: NAME.predictions, ...")],
    inputs: Annotated[
        list[str], typer.Option("--input", metavar="TOPIC", help="A topic of records. Repeats.")
    ],
    labels: Annotated[
        list[str] | None, typer.Option(metavar="TOPIC", help="A topic of labels only. Repeats.")
    ] = None,
    partitioned: Annotated[
        bool, typer.Option("--partitioned", help="A task per partition, shared among workers.")
    ] = False,
    until_idle: UntilIdle = False,
    rows_per_message: Annotated[
        int, typer.Option(min=1, metavar="N", help="The most predictions in one message.")
    ] = 1,
    start_from: Annotated[
        Path | None, typer.Option(metavar="STATE", help="Begin from a state of fit or replay.")
    ] = None,
    skip_gaps: Annotated[
        bool, typer.Option("--skip-gaps", help="Go on past input that was removed unread.")
    ] = False,
    max_keys: MaxKeys = limits.LIVE_KEYS,
    metrics: Annotated[
        str | None, typer.Option(metavar="[HOST:]PORT", help="Serve /metrics and /health.")
    ] = None,
    json_logs: Annotated[bool, typer.Option("--json-logs", help="Log as JSON Lines.")] = False,
    *,
    model: Values,
    broker: Values,
) -> None:
    """Predict and learn from topics, exactly once.

    Started again under the same name, it goes on where it stopped. A second worker of that name
    stands by, or with --partitioned takes a share.

    \b
    Example:
      streamreg run --name eta --input trips --target minutes
    """
    from streamreg.configure import configure_if_given
    from streamreg.worker import Worker

    with working(json_logs) as stop, connected(broker) as live, ExitStack() as stack:
        worker = Worker(
            live,
            name,
            inputs,
            configure_if_given(**model),
            labels or (),
            partitioned=partitioned,
            rows_per_message=rows_per_message,
            skip_gaps=skip_gaps,
            start_from=start_from,
            max_keys=max_keys,
        )
        if metrics:
            from streamreg.views.metrics import monitoring

            stack.enter_context(monitoring(name, lambda: worker.status, metrics))
        gc.freeze()  # or each full collection would walk all that the imports made
        summary = worker.run(stop, until_idle)
    if summary and not json_logs:
        say(*summary_lines(summary))
