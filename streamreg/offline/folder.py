"""The files that a replay leaves."""

import contextlib
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from streamreg.errors import StreamregError
from streamreg.formats import encode
from streamreg.pipeline.results import Results
from streamreg.state.file import write_state

PREDICTIONS, REJECTED = "predictions.jsonl", "rejected.jsonl"
WEIGHTS, HISTORY = "weights.jsonl", "history.jsonl"
SUMMARY, STATE = "summary.json", "state"
STREAMS = (PREDICTIONS, REJECTED, WEIGHTS, HISTORY)


def require_unused(path: Path) -> None:
    for name in (*STREAMS, SUMMARY, STATE):
        if (path / name).exists():
            raise StreamregError(f"{path / name} exists: choose another --out, or --overwrite")


class Folder:
    """Writes the streams that are named, and drops what is sent to the others."""

    def __init__(self, path: Path, streams: Collection[str]) -> None:
        self.path = path
        path.mkdir(parents=True, exist_ok=True)
        for name in (SUMMARY, *STREAMS):  # an old state stays until the new one is whole
            (path / name).unlink(missing_ok=True)
        self._closing = contextlib.ExitStack()
        self._files = {n: self._closing.enter_context((path / n).open("wb")) for n in streams}

    def add(self, results: Results) -> None:
        if PREDICTIONS in self._files:
            self._write(PREDICTIONS, encode.prediction_lines(results))
        lines = [encode.rejection_line(rejection) + b"\n" for rejection in results.rejections]
        self._write(REJECTED, b"".join(lines))

    def report(self, weights: Iterable[Mapping[str, Any]], progress: Mapping[str, Any]) -> None:
        self.append(WEIGHTS, weights)
        self.append(HISTORY, [progress])

    def append(self, name: str, values: Iterable[Mapping[str, Any]]) -> None:
        if name in self._files:
            self._write(name, b"".join(encode.json_line(value) + b"\n" for value in values))

    def save(self, store: Mapping[str, bytes]) -> None:
        write_state(self.path / STATE, store)

    def finish(self, summary: Mapping[str, Any]) -> None:
        (self.path / SUMMARY).write_bytes(msgspec.json.format(encode.json_line(summary)) + b"\n")

    def discard(self) -> None:
        for name in self._files:
            (self.path / name).unlink()

    def close(self) -> None:
        self._closing.close()

    def _write(self, name: str, content: bytes) -> None:
        self._files[name].write(content)
        self._files[name].flush()
