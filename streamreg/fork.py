"""A forked process inherits none of its parent's threads, and must not wait for them."""

import os
import threading
from functools import cache

from streamreg.errors import StreamregError

_IMPORTED_BY = os.getpid()
_PATIENCE_SECONDS = 3.0


def require_polars_threads() -> None:
    """Raise where polars would hang: in a fork of a process that had started its threads."""
    if os.getpid() != _IMPORTED_BY and not _polars_answers(os.getpid()):
        raise StreamregError(
            "this process was forked after its parent had used polars, whose threads a fork loses:"
            " use streamreg and polars only after the fork, or start processes by 'spawn'"
        )


@cache
def _polars_answers(process: int) -> bool:
    """Polars has no way to ask whether its threads have started, so it is given a small query."""
    import polars as pl

    query = pl.LazyFrame({"a": [1, 2]}).select(b=pl.col("a") + 1, c=pl.col("a") * 2)
    thread = threading.Thread(target=query.collect, daemon=True)
    thread.start()
    thread.join(_PATIENCE_SECONDS)
    return not thread.is_alive()
