"""An input file of any kind, told apart by its content: its name may say nothing."""

import codecs
import io
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from types import TracebackType

import numpy as np

from streamreg import limits
from streamreg.data.batch import Batch
from streamreg.errors import InputError, SettingsError
from streamreg.formats import columnar, dates, documents, messages, recording, tables
from streamreg.formats.blocks import Lines, blocks, text_of
from streamreg.formats.header import Expected
from streamreg.formats.json_records import NAME_THE_ENCODING, NOT_UTF8
from streamreg.formats.json_shape import ObjectLines
from streamreg.formats.messages import Decoding
from streamreg.message import Message

STANDARD_INPUT = "-"
_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_TABLE_SUFFIXES = {".csv", ".tsv"}


class Source:
    """Opening reads just the start, and raises if that shows a mistake.

    `kind` is table, json, recording or columnar.
    """

    def __init__(
        self,
        file: str | os.PathLike[str],
        expected: Expected,
        encoding: str | None = None,
        decimal: str | None = None,
    ) -> None:
        if decimal not in (None, ".", ","):
            raise SettingsError(f"--decimal is . or , and not {decimal!r}")
        self.path = path = None if file == STANDARD_INPUT else Path(file)
        self._files = [] if not path else columnar.files_in(path) if path.is_dir() else [path]
        self._expected, self._encoding, self._decimal = expected, encoding, decimal
        self._file = self._opened()
        self.size = os.fstat(self._file.fileno()).st_size if self._file.seekable() else None
        if len(self._files) > 1:
            self.size = sum(each.stat().st_size for each in self._files)
        self.label_topics: list[str] = []
        try:
            self._batches = self._read(self._file)
            if self.kind != "recording":
                self._batches = dates.settled(self._batches, self._again, expected)
                first = list(islice(self._batches, 1))
                self._batches = chain(first, self._batches)
                if first and expected.time:
                    dates.warn_if_reversed(first[0], expected)
        except BaseException:
            self.__exit__(None, None, None)
            raise

    def __enter__(self) -> "Source":
        return self

    def __exit__(self, kind: type | None, error: object, trace: TracebackType | None) -> None:
        if self.size is not None:  # a thread may still be waiting on a pipe, and holds its lock
            self._file.close()

    @property
    def share_read(self) -> float | None:
        if not self.size or self.kind == "columnar":
            return None
        return os.lseek(self._file.fileno(), 0, os.SEEK_CUR) / self.size

    def batches(self) -> Iterator[Batch]:
        return self._batches

    def messages(self) -> Iterator[list[Message]]:
        return (messages for messages, _ in recording.messages(self._blocks))

    def bytes_at(self, start: int, count: int) -> bytes:
        """As stored. A folder's files count as one, end to end."""
        content = b""
        for path in self._files:
            if start < (size := path.stat().st_size) and len(content) < count:
                with path.open("rb") as file:
                    file.seek(start)
                    content += file.read(count - len(content))
            start = max(start - size, 0)
        return content

    def _opened(self) -> io.BufferedReader:
        raw = io.FileIO(self._files[0]) if self._files else io.FileIO(0, closefd=False)
        return io.BufferedReader(raw)

    def _again(self) -> Iterator[Batch]:
        if self.path and self.size:
            with self._opened() as file:
                yield from self._read(file)

    def _read(self, file: io.BufferedReader) -> Iterator[Batch]:
        expected, magic = self._expected, file.peek(8)
        stored = next((kind for m, kind in columnar.KINDS.items() if magic.startswith(m)), None)
        if stored and not (self.path and self.size):
            raise InputError(f"{stored} cannot be read from standard input: name the file")
        if self.path and self.path.is_dir() and stored != "Parquet":
            raise InputError(f"a folder is read as Parquet files, and {self._files[0]} is not one")
        if stored:
            self.kind = "columnar"
            return columnar.batches(stored, self._files, expected)
        if magic.startswith(documents.WORKBOOKS):
            self.kind = "table"
            sheet = documents.sheet_as_csv(file.read(), expected.target)
            return tables.read(blocks(sheet), expected, self._decimal)
        start, chunks = _peek(text_of(file, self._encoding))
        if re.match(rb"\[\s*(\{|\]\s*$)", start):
            self.kind, chunks = "json", documents.array_as_lines(b"".join(chunks))
        else:
            self.kind = self._kind(start)
        self._blocks = blocks(chunks)
        if self.kind == "table":
            return tables.read(self._blocks, expected, self._decimal)
        if self.kind == "json":
            return chain.from_iterable(_json_lines(b, expected.decoding) for b in self._blocks)
        self.label_topics = recording.label_topics(start)
        return chain.from_iterable(
            messages.decode(each, self.label_topics, expected.decoding, schemas)
            for each, schemas in recording.messages(self._blocks)
        )

    def _kind(self, start: bytes) -> str:
        suffixes = {suffix.lower() for suffix in self.path.suffixes[-2:]} if self.path else set()
        if start.startswith(recording.MARK):
            return "recording"
        if b"\0" in start[:8]:
            raise InputError("the input is not UTF-8 text: name its --encoding, such as utf-16-le")
        if documents.is_one_object(start, self._expected.target):
            raise InputError(
                "the input is one JSON object: write an object a line (JSON Lines),"
                ' as pandas does with to_json(orient="records", lines=True)'
            )
        if not start or suffixes & _JSON_SUFFIXES or start.startswith(b"{"):
            return "json"
        has_objects = any(line.startswith(b'{"') for line in start.split(b"\n", 10)[:10])
        return "json" if has_objects and not suffixes & _TABLE_SUFFIXES else "table"


def _peek(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """The text from its first word to the end of a line at least, and all the chunks."""
    taken = start = b""
    for chunk in chunks:
        taken += chunk
        start = taken.removeprefix(codecs.BOM_UTF8).lstrip()
        if len(taken) > limits.RECORD_BYTES or re.search(rb"[\r\n]", start.lstrip(b"[ \r\n")):
            break
    return start, chain([taken], chunks)


def _json_lines(block: Lines, decoding: Decoding) -> Iterator[Batch]:
    texts: Sequence[bytes] | None = ObjectLines.of(block.content, block.spans)
    filled = np.arange(len(block.spans))
    if texts is None:
        lines = block.lines()
        filled = np.flatnonzero(np.fromiter(map(len, map(bytes.strip, lines)), np.int64))
        texts = lines if len(filled) == len(lines) else [lines[i] for i in filled]
    shell = Batch(len(texts), {}, texts.__getitem__, lines=block.first_line + filled)
    for batch in decoding.batches(texts, shell) if texts else ():
        faults = {r: f + NAME_THE_ENCODING * (f == NOT_UTF8) for r, f in batch.faults.items()}
        yield replace(batch, faults=faults)
