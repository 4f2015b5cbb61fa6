"""A producer, a worker and a subscriber in one process, on data that River bundles.

The data are FiveThirtyEight's daily approval ratings of a US president, with five pollsters'.
"""

import threading
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import islice
from statistics import fmean
from typing import Any

from river import datasets

from streamreg.brokers import connect
from streamreg.configure import configure
from streamreg.formats.encode import json_line
from streamreg.producer import Producer, Row, at_rate
from streamreg.runtime.topics import Topics
from streamreg.runtime.worker import Worker
from streamreg.subscriber import subscribe
from streamreg.views.dashboard import dashboard

NAME, TOPIC, TARGET = "demo", "polls", "approval"
_DAYS_SHOWN = {1, 2, 3, 5, 10, 20, 35, 50, 75, *range(100, 1001, 50)}
_RECENT_DAYS = 50
_HEADING = f" day  predicted      90% interval  actual  mean error, last {_RECENT_DAYS} days"


class Demo:
    """Creates its topics at once, so that a viewer can attach before the records flow."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._records = [{**x, TARGET: y} for x, y in datasets.TrumpApproval()]
        self.summary: dict[str, Any] = {}
        with closing(connect(address)) as broker:
            broker.create(TOPIC)
            Topics.of(NAME).create(broker, tasks=1)

    @contextmanager
    def dashboard(self) -> Iterator[str]:
        """Serves the live page on a free port, and yields its URL."""
        with closing(connect(self._address)) as broker, dashboard(broker, NAME, "0") as url:
            yield url

    def lines(self, rate: float, stop: threading.Event) -> Generator[str, None, None]:
        """Run to the end of the data, describing some of the predictions as they arrive."""
        with closing(connect(self._address)) as broker, ThreadPoolExecutor(2) as threads:
            done, predicting = threading.Event(), threading.Event()
            worker = threads.submit(Worker(broker, NAME, TOPIC, configure(target=TARGET)).run, done)
            producer = threads.submit(self._produce, rate, predicting, done)
            worker.add_done_callback(lambda _: stop.set() if not done.is_set() else None)
            producer.add_done_callback(lambda ended: stop.set() if ended.exception() else None)
            try:
                topic = Topics.of(NAME).predictions
                predictions = subscribe(topic, self._address, from_start=True, stop=stop)
                for line in self._describe(islice(predictions, len(self._records))):
                    predicting.set()
                    yield line
            finally:
                done.set()
                predicting.set()
            producer.result()
            self.summary = worker.result()

    def _produce(self, rate: float, predicting: threading.Event, done: threading.Event) -> None:
        first, *rest = [Row(json_line(record)) for record in self._records]
        with Producer(TOPIC, self._address) as producer:
            producer.send_rows([first])
            predicting.wait()  # a first run compiles, and would otherwise meet a backlog
            producer.send_rows(at_rate(rest, rate), done)

    def _describe(self, predictions: Iterator[dict[str, Any]]) -> Iterator[str]:
        errors = []
        for day, prediction in enumerate(predictions, 1):
            actual, lower, upper = (
                self._records[day - 1][TARGET],
                prediction["lower"],
                prediction["upper"],
            )
            errors.append(abs(prediction["mean"] - actual))
            if day == 1:
                yield _HEADING
            if day in _DAYS_SHOWN:
                interval = "none yet" if lower is None else f"{lower:.2f} to {upper:.2f}"
                recent = fmean(errors[-_RECENT_DAYS:])
                bar = "#" * min(round(20 * recent), 30)
                predicted = f"{prediction['mean']:9.2f}  {interval:>16}"
                yield f"{day:4}  {predicted}  {actual:6.2f}  {recent:6.2f} {bar}"
