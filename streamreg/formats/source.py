"""An input file of any kind, told apart by its content: its name may say nothing."""

import io
import os
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from types import TracebackType

import numpy as np

from streamreg.data.batch import Batch, Wanted
from streamreg.errors import InputError, SettingsError
from streamreg.formats import json_records, messages, parquet, recording, tables
from streamreg.formats.blocks import Block, blocks
from streamreg.formats.header import Expected
from streamreg.message import Message

STANDARD_INPUT = "-"
_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_TABLE_SUFFIXES = {".csv", ".tsv"}
_ZIP = b"PK\x03\x04"


class Source:
    """Opening reads just the start, and raises if that shows a mistake."""

    def __init__(
        self,
        file: str | os.PathLike[str],
        expected: Expected,
        encoding: str | None = None,
        decimal: str | None = None,
    ) -> None:
        if decimal not in (None, ".", ","):
            raise SettingsError(f"--decimal is . or , and not {decimal!r}")
        self.path = None if file == STANDARD_INPUT else Path(file)
        self._file: io.BufferedReader = io.BufferedReader(
            io.FileIO(self.path or 0, closefd=bool(self.path))
        )
        self.size = os.fstat(self._file.fileno()).st_size if self._file.seekable() else None
        self.label_topics: list[str] = []
        self._wanted = expected.wanted
        try:
            self._blocks, self.kind = self._open(expected, encoding)
            if self.kind == "table":
                self._rows = tables.read(self._blocks, expected, decimal)
        except BaseException:
            self._file.close()
            raise

    def __enter__(self) -> "Source":
        return self

    def __exit__(self, kind: type | None, error: object, trace: TracebackType | None) -> None:
        if self.size is not None:  # a thread may still be waiting on a pipe, and holds its lock
            self._file.close()

    @property
    def share_read(self) -> float | None:
        if not self.size or self.kind == "parquet":
            return None
        return os.lseek(self._file.fileno(), 0, os.SEEK_CUR) / self.size

    def batches(self) -> Iterator[Batch]:
        if self.kind == "table":
            yield from self._rows
        elif self.kind == "recording":
            for recorded in self.messages():
                yield from messages.decode(recorded, self.label_topics, self._wanted)
        else:
            for block in self._blocks:
                yield from _json_lines(block, self._wanted)

    def messages(self) -> Iterator[list[Message]]:
        return recording.messages(self._blocks)

    def _open(self, expected: Expected, encoding: str | None) -> tuple[Iterator[Block], str]:
        magic = self._file.peek(4)[:4]
        if magic == _ZIP:
            raise InputError("the input is a workbook or a ZIP archive: save it as CSV")
        if magic == parquet.MAGIC and not self.path:
            raise InputError("Parquet cannot be read from standard input: name the file")
        is_parquet = magic == parquet.MAGIC and self.path
        stream = (
            parquet.blocks(is_parquet, expected) if is_parquet else blocks(self._file, encoding)
        )
        first = next((block for block in stream if not block.content.isspace()), None)
        if first is None:
            return stream, "json"
        kind = "parquet" if is_parquet else self._kind(first.content.lstrip())
        if kind == "recording":
            self.label_topics = recording.label_topics(first)
        return chain([first], stream), kind

    def _kind(self, start: bytes) -> str:
        suffixes = {suffix.lower() for suffix in self.path.suffixes[-2:]} if self.path else set()
        if start.startswith(recording.MARK):
            return "recording"
        if b"\0" in start[:8]:
            raise InputError("the input is not UTF-8 text: save it as such, or name its --encoding")
        if b"".join(start[:100].split()).startswith(b"[{") or start.startswith(b"{\n"):
            raise InputError("the input is one JSON document: write an object a line (JSON Lines)")
        if suffixes & _JSON_SUFFIXES or start.startswith(b"{"):
            return "json"
        lines = start.split(b"\n", 10)[:10]
        has_objects = any(line.startswith(b'{"') for line in lines)
        return "json" if has_objects and not suffixes & _TABLE_SUFFIXES else "table"


def _json_lines(block: Block, wanted: Wanted) -> Iterator[Batch]:
    lines = block.lines()
    filled = np.flatnonzero(np.fromiter(map(len, map(bytes.strip, lines)), np.int64))
    texts = lines if len(filled) == len(lines) else [lines[i] for i in filled]
    shell = Batch(len(texts), {}, texts.__getitem__, lines=block.first_line + filled)
    return json_records.decode(texts, shell, wanted)
