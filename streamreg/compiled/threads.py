"""Kernels release the GIL, so they can use a second core."""

import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from typing import TypeVar

Result = TypeVar("Result")


# One for each process, since a fork inherits no threads. On a busy machine, starting a thread
# takes as long as a kernel.
@cache
def _thread(process: int, purpose: str) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, purpose)


def in_background(work: Callable[[], Result]) -> Future[Result]:
    """For long work, which must not hold up `side_by_side`."""
    return _thread(os.getpid(), "background").submit(work)


def side_by_side(first: partial[None], second: partial[None], worthwhile: bool) -> None:
    """Run two kernels, on two cores if that is worthwhile."""
    if not worthwhile:
        first()
        second()
        return
    other = _thread(os.getpid(), "second core").submit(second)
    try:
        first()
    finally:
        other.result()
