"""What commands show on standard error, and how they stop. Users' text stays text."""

import json
import logging
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime


def printable(text: str) -> str:
    """With control characters spelt out, so that no record can steer the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def say(*lines: str) -> None:
    print(*map(printable, lines), sep="\n", file=sys.stderr, flush=True)


class _Log(logging.Handler):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def emit(self, record: logging.LogRecord) -> None:
        message, level = record.getMessage(), record.levelname.lower()
        if self._as_json:
            time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
            say(json.dumps({"time": time, "level": level, "message": message}))
        else:
            say(message if record.levelno <= logging.INFO else f"{level}: {message}")


@contextmanager
def working(json_logs: bool = False) -> Iterator[threading.Event]:
    """Shows the log, and yields an event that Ctrl-C or SIGTERM sets. A second signal kills."""
    from streamreg.compiled import announcing_compilation

    stop, log = threading.Event(), logging.getLogger("streamreg")
    log.handlers, log.propagate = [_Log(json_logs)], False
    log.setLevel(logging.INFO)

    def request_stop(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        # The interrupted code may hold the event's lock, so another thread must set it.
        threading.Thread(target=stop.set).start()

    before = {n: signal.signal(n, request_stop) for n in (signal.SIGINT, signal.SIGTERM)}
    try:
        with announcing_compilation():
            yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def progress_bar(noun: str = "records") -> Iterator[Callable[[int, float | None], None]]:
    """Takes a count, and the share done where that is known. Silent unless on a terminal."""
    if not sys.stderr.isatty():
        yield lambda count, share: None
        return
    from rich import progress
    from rich.console import Console

    counter = progress.TextColumn("{task.fields[count]:,} " + noun)
    columns = progress.BarColumn(), counter, progress.TimeElapsedColumn()
    with progress.Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task("", total=None, count=0)
        yield lambda count, share: bar.update(
            task, count=count, completed=share, total=None if share is None else 1
        )
