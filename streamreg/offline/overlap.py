"""Stages that run side by side. The work in them releases the GIL."""

import contextlib
import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")
_DEPTH = 2  # bounds memory
_TICK = 0.05
_KEPT_BYTES = 31 << 20  # glibc learns from no larger allocation


def ahead(items: Iterable[T], stop: threading.Event) -> Generator[T, None, None]:
    """The items, made on another thread. Ends at `stop`, even if that thread awaits input."""
    _keep_freed_memory()
    ready: queue.Queue[tuple[T] | Exception | None] = queue.Queue(_DEPTH)
    abandoned = threading.Event()

    def offer(item: tuple[T] | Exception | None) -> bool:
        while not abandoned.is_set():
            with contextlib.suppress(queue.Full):
                ready.put(item, timeout=_TICK)
                return True
        return False

    def make() -> None:
        try:
            if all(offer((item,)) for item in items):
                offer(None)
        except Exception as error:
            offer(error)

    maker = threading.Thread(target=make, daemon=True)
    maker.start()
    try:
        while not stop.is_set():
            try:
                item = ready.get(timeout=_TICK)
            except queue.Empty:
                continue
            if isinstance(item, Exception):
                raise item
            if item is None:
                return
            yield item[0]
    finally:
        abandoned.set()
        maker.join(timeout=0.5)


def _keep_freed_memory() -> None:
    """Or each batch's buffers go back to the system, and the next pays a fault for every page.

    glibc keeps up to twice the largest allocation that it has seen freed: see mallopt(3).
    """
    np.empty(_KEPT_BYTES, np.uint8)


class Behind:
    """Has calls made in order on another thread, and raises what they raised."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._pending: deque[Future[None]] = deque()

    def call(self, function: Callable[..., None], *arguments: Any) -> None:
        pending = self._pending
        pending.append(self._thread.submit(function, *arguments))
        while pending and (len(pending) > _DEPTH or pending[0].done()):
            pending.popleft().result()

    def wait(self) -> None:
        while self._pending:
            self._pending.popleft().result()

    def close(self) -> None:
        self._thread.shutdown()
