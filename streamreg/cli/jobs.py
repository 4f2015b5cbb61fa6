"""The commands of a running job: run, serve, inspect, verify, dashboard and compile."""

import gc
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated

import typer

from streamreg.cli.options import (
    BROKER,
    MODEL,
    SCHEMAS,
    UntilIdle,
    Values,
    connected,
    schema_source,
    with_options,
)
from streamreg.cli.terminal import printable, progress_bar, say, summary_lines, working
from streamreg.errors import SettingsError

DIFFERS = 3  # the exit status; 1 means that there was no verdict
Listen = Annotated[
    str, typer.Option(metavar="[HOST:]PORT", help="Where to serve; HOST is 127.0.0.1.")
]
JsonLogs = Annotated[bool, typer.Option("--json-logs", help="Log as JSON Lines.")]


@with_options(model=MODEL, schemas=SCHEMAS, broker=BROKER)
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
    start_at: Annotated[
        str | None,
        typer.Option(
            "--from", metavar="TIME", help="A new job begins at a time, 6h ago, or latest."
        ),
    ] = None,
    skip_gaps: Annotated[
        bool, typer.Option("--skip-gaps", help="Go on past input that was removed unread.")
    ] = False,
    metrics: Annotated[
        str | None, typer.Option(metavar="[HOST:]PORT", help="Serve /metrics and /health.")
    ] = None,
    json_logs: JsonLogs = False,
    *,
    model: Values,
    schemas: Values,
    broker: Values,
) -> None:
    """Predict and learn from topics, exactly once.

    Started again under the same name, it goes on where it stopped. A second worker of that name
    stands by, or with --partitioned takes a share.

    \b
    Example:
      streamreg run --name eta --input trips --target minutes
    """
    from streamreg.configure import configure_job
    from streamreg.runtime.worker import Worker

    settings, runtime = configure_job(**model)
    with working(json_logs) as stop, connected(broker) as live, ExitStack() as stack:
        worker = Worker(
            live,
            name,
            inputs,
            settings,
            labels or (),
            partitioned=partitioned,
            rows_per_message=rows_per_message,
            skip_gaps=skip_gaps,
            start_from=start_from,
            runtime=runtime,
            schemas=schema_source(schemas),
            start_at=start_at,
        )
        if metrics:
            from streamreg.views.monitoring import monitoring

            stack.enter_context(monitoring(name, lambda: worker.status, metrics))
        gc.freeze()  # or each full collection would walk all that the imports made
        summary = worker.run(stop, until_idle)
    if summary and not json_logs:
        say(*summary_lines(summary))


@with_options(broker=BROKER)
def serve(
    name: Annotated[str | None, typer.Option(help="The job whose live model answers.")] = None,
    state: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="A saved model instead, with no broker.")
    ] = None,
    listen: Listen = "8080",
    token_file: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Holds the token that callers need. [$STREAMREG_TOKEN]"),
    ] = None,
    no_token: Annotated[
        bool, typer.Option("--no-token", help="Let anyone ask, beyond this machine too.")
    ] = False,
    record: Annotated[
        bool,
        typer.Option(
            "--record", help="Write decisions, requests with an id and labels to the input."
        ),
    ] = False,
    json_logs: JsonLogs = False,
    *,
    broker: Values,
) -> None:
    """Answer POST /predict, /explain and /decide over HTTP.

    \b
    Examples:
      streamreg serve --name eta
      streamreg serve --state backtest
      curl localhost:8080/predict -d '{"km": 3.2}'
    """
    from streamreg.live_model import LiveModel
    from streamreg.predictor import Predictor
    from streamreg.saved_model import load
    from streamreg.service.recorder import Recorder
    from streamreg.service.server import read_token, serve

    if not (state or name):
        raise SettingsError("give a job's --name, or a saved model's --state")
    if state and record:
        raise SettingsError("--record writes to a job's input: give its --name in place of --state")

    def connect(timeout: float) -> Predictor:
        # With a state, any name is from a --config that other commands share.
        return load(state) if state else LiveModel(name or "", timeout=timeout, **broker)

    with working(json_logs) as stop, ExitStack() as stack:
        token, recorder = read_token(token_file), None
        if name and record:
            topics = stack.enter_context(connected(broker))
            recorder = stack.enter_context(closing(Recorder(topics, name)))
        serve(connect, listen, stop, token=token, is_open=no_token, recorder=recorder)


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
    from streamreg.runtime.changelog import restore_live
    from streamreg.state.file import read_state
    from streamreg.state.store import DiskStore
    from streamreg.views.inspection import inspection, settings_line, weights_lines

    with closing(DiskStore()) as store:
        if state:
            read_state(state, store)
            found = inspection(Task(None, store), of_key)
        elif name:
            with connected(broker) as live:
                found = inspection(restore_live(live, name, store, task).task, of_key)
        else:
            raise SettingsError("give a saved state, or a worker's --name")
    if as_json:
        print(json_line(found).decode())
    else:
        lines = [settings_line(found), *summary_lines(found["summary"]), "", *weights_lines(found)]
        print(*map(printable, lines), sep="\n")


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
    from streamreg.audit.verify import verify

    with connected(broker) as live, progress_bar() as progress:
        verdict = verify(live, name, start_from, lambda records: progress(records, None))
    print(verdict)
    if verdict.difference:
        raise typer.Exit(DIFFERS)


@with_options(broker=BROKER)
def dashboard(
    name: Annotated[str, typer.Option(help="The worker to watch.")],
    listen: Listen = "8050",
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


def compile() -> None:
    """Compile every model into the installed package, as for an image.

    It compiles for this processor, or for the one that NUMBA_CPU_NAME names.

    \b
    Example:
      streamreg compile
    """
    from streamreg.compiled.cache import BUILT_IN, Cache, processor

    BUILT_IN.mkdir(exist_ok=True)
    Cache.is_building_in = True

    from streamreg.precompile import call_every_kernel

    with progress_bar("jobs") as progress:
        call_every_kernel(progress)
    say(f"compiled for {processor()}")
