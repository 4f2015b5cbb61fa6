"""The files that a replay leaves.

Two rules keep them safe. A state holds the length of each stream when it was saved, so a run goes
on from it by cutting the streams back to those. And a run that finds results in its folder works
in `unfinished-N` inside it, and takes their place only once it has succeeded.
"""

import logging
import os
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import msgspec

from streamreg.errors import StreamregError
from streamreg.formats import encode
from streamreg.pipeline.latest import Latest
from streamreg.pipeline.results import Results, write_lines
from streamreg.pipeline.task import Task
from streamreg.state import serialization
from streamreg.state.file import naming, write_state

log = logging.getLogger(__name__)

PREDICTIONS, REJECTED = "predictions.jsonl", "rejected.jsonl"
WEIGHTS, HISTORY = "weights.jsonl", "history.jsonl"
SUMMARY, STATE = "summary.json", "state"
ALERTS, SCORED, FORECASTS = "alerts.jsonl", "scored.jsonl", "forecasts.jsonl"
STREAMS = (PREDICTIONS, REJECTED, WEIGHTS, HISTORY, ALERTS)
_FILES = (*STREAMS, SCORED, FORECASTS, STATE, SUMMARY)
PART, _MANY_RECORDS = "folder", 10_000
_UNFINISHED, _SUCCEEDED = "unfinished-", "unfinished-done"
_INPUT = "input"  # in an unfinished run's folder: the path of the file that it reads


def require_unused(path: Path) -> None:
    for name in _FILES:
        if (path / name).exists():
            raise StreamregError(f"{path / name} exists: choose another --out, or --overwrite")


def state_to_resume(resume: Path, out: Path, file: Path) -> Path:
    """A folder that is resumed in place goes on with its latest run of this file."""
    _replace_results(out)
    if resume.resolve() == out.resolve():
        for run in reversed(_unfinished(out)):
            if (run / STATE).exists() and (run / _INPUT).read_bytes() == bytes(file.resolve()):
                return run / STATE
    return resume / STATE if resume.is_dir() else resume


def write(out: Path, files: Mapping[str, bytes], overwrite: bool) -> None:
    """Results that are already whole, in the place of any that are there."""
    if not overwrite:
        require_unused(out)
    (aside := out / f"{_UNFINISHED}0").mkdir(parents=True, exist_ok=True)
    for name, content in {**files, _INPUT: b""}.items():
        with naming(aside / name):
            (aside / name).write_bytes(content)
    aside.rename(out / _SUCCEEDED)
    _replace_results(out)


def unpack(part: bytes) -> tuple[dict[str, int], Latest]:
    """The length of each stream, and the latest samples."""
    header, arrays = serialization.unpack(part)
    return header["lengths"], Latest(header.get("texts", []), arrays)


class Folder:
    """Writes the streams that are named, and drops what is sent to the others."""

    rejections_are_in = REJECTED

    def __init__(
        self, out: Path, streams: Collection[str], task: Task, file: Path, state: Path | None = None
    ) -> None:
        """If the task's `state` came from this folder, its streams are continued."""
        self.out, self._task = out, task
        asked = {SCORED: task.runtime.scored, FORECASTS: task.settings.horizon}
        self._streams = (*streams, *filter(asked.get, asked))
        out.mkdir(parents=True, exist_ok=True)
        _replace_results(out)
        own = {(run / STATE).resolve(): run for run in (out, *_unfinished(out))}
        self._earlier = own.get(state.resolve()) if state else None
        if self._earlier and not (self._earlier == out and (out / SUMMARY).exists()):
            self.path = self._earlier
        elif any((out / name).exists() for name in _FILES):
            number = max(map(_number, _unfinished(out)), default=0) + 1
            self.path = out / f"{_UNFINISHED}{number}"
        else:
            self.path = out
        try:
            self._begin(file)
        except BaseException:
            self.discard()
            raise

    @property
    def is_continued(self) -> bool:
        return self._earlier is not None

    @property
    def is_aside(self) -> bool:
        """Whether earlier results still have the folder."""
        return self.path != self.out

    def add(self, results: Results) -> None:
        if PREDICTIONS in self._streams and results.predictions:
            with self._appending(PREDICTIONS) as file:
                for piece in results.predictions:
                    write_lines(piece, file)
                if hasattr(os, "posix_fadvise") and len(results.moments) >= _MANY_RECORDS:
                    # Linux then starts writing to the disk, which a checkpoint would wait for.
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        lines = [encode.rejection_line(rejection) + b"\n" for rejection in results.rejections]
        self._write(REJECTED, b"".join(lines))
        self.append(ALERTS, results.alerts)
        self._write(SCORED, b"".join(line + b"\n" for line in results.scored))

    def append(self, name: str, values: Iterable[Mapping[str, Any]]) -> None:
        if name in self._streams:
            self._write(name, b"".join(encode.json_line(value) + b"\n" for value in values))

    def save(self) -> None:
        """The task's store, once all that it has put out is on the disk."""
        lengths = {}
        for name in self._streams:
            with self._appending(name) as file:
                os.fsync(file.fileno())
                lengths[name] = file.tell()
        texts, arrays = self._task.metrics.latest.saved()
        self._task.store[PART] = serialization.pack({"lengths": lengths, "texts": texts}, arrays)
        write_state(self.path / STATE, self._task.store)

    def finish(self, summary: Mapping[str, Any], is_whole: bool) -> None:
        """A run that is not whole takes the place only of results that it holds too."""
        self._write(SUMMARY, msgspec.json.format(encode.json_line(summary)) + b"\n")
        if self.is_aside and (is_whole or self._earlier == self.out):
            self.path.rename(self.out / _SUCCEEDED)
            _replace_results(self.out)
            self.path = self.out
        for run in _unfinished(self.out) if is_whole else ():
            shutil.rmtree(run)

    def discard(self) -> None:
        """Remove the run's files, unless they hold an earlier run's only copy."""
        if self.path == self._earlier:
            return
        if self.is_aside:
            shutil.rmtree(self.path, ignore_errors=True)
        for name in _FILES:
            (self.path / name).unlink(missing_ok=True)

    def _begin(self, file: Path) -> None:
        if self.is_aside and self.path != self._earlier:
            self.path.mkdir()
            self._write(_INPUT, bytes(file.resolve()))
        (self.path / SUMMARY).unlink(missing_ok=True)
        store, lengths = self._task.store, dict[str, int]()
        if self._earlier and PART in store:
            lengths, self._task.metrics.latest = unpack(store[PART])
        for name in self._streams:
            with naming(path := self.path / name):
                if self._earlier not in (None, self.path) and (self.out / name).exists():
                    shutil.copyfile(self.out / name, path)
                path.touch()
                if (size := path.stat().st_size) < (length := lengths.get(name, size)):
                    log.warning("%s lacks some of what the earlier run wrote", self.out / name)
                os.truncate(path, min(size, length))

    def _write(self, name: str, content: bytes) -> None:
        if content:
            with self._appending(name) as file:
                file.write(content)

    @contextmanager
    def _appending(self, name: str) -> Iterator[IO[bytes]]:
        with naming(self.path / name), (self.path / name).open("ab") as file:
            yield file


def _unfinished(out: Path) -> list[Path]:
    """Oldest first."""
    runs = (path.parent for path in out.glob(f"{_UNFINISHED}*/{_INPUT}"))
    return sorted((run for run in runs if run.name[len(_UNFINISHED) :].isdecimal()), key=_number)


def _number(run: Path) -> int:
    return int(run.name.removeprefix(_UNFINISHED))


def _replace_results(out: Path) -> None:
    """By those of a run that has succeeded, if any. Safe to repeat after a kill at any point."""
    if not (new := out / _SUCCEEDED).exists():
        return
    if (new / _INPUT).exists():
        for name in reversed(_FILES):
            (out / name).unlink(missing_ok=True)
        (new / _INPUT).unlink()
    for name in _FILES:
        if (new / name).exists():
            (new / name).rename(out / name)
    shutil.rmtree(new)
