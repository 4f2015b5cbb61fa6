"""An input file of any kind, told apart by its content: its name may say nothing."""

import codecs
import io
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Self

import numpy as np

from streamreg import limits
from streamreg.data.batch import ONE_VALUE, Batch
from streamreg.errors import InputError, SettingsError
from streamreg.features.fields import covers
from streamreg.formats import (
    columnar,
    dates,
    documents,
    framing,
    glance,
    messages,
    recording,
    tables,
    workbooks,
)
from streamreg.formats.blocks import Lines, blocks, text_of
from streamreg.formats.header import Expected
from streamreg.formats.json_records import NAME_THE_ENCODING, NOT_UTF8
from streamreg.formats.json_shape import ObjectLines
from streamreg.formats.messages import Decoding
from streamreg.message import Message

STANDARD_INPUT = "-"
_STORED = columnar.KINDS | {b"Obj\x01": "Avro"}  # which take a file to seek in
_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_TABLE_SUFFIXES = {".csv", ".tsv"}


class Input(ABC):
    """The records of a file or a frame. Opening reads just the start, and raises at a mistake."""

    kind: str  # table, json, recording or columnar
    can_be_read_again: bool
    path: Path | None = None
    size: int | None = None  # in bytes

    def __init__(self, expected: Expected) -> None:
        self._expected, self._date_orders = expected, dates.Orders()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        return None

    @property
    def share_read(self) -> float | None:
        return None

    def batches(self) -> Iterator[Batch]:
        return self._batches

    def again(self) -> Iterator[Batch]:
        """From the start, beside any other reading."""
        return self._dated(self._records())

    def glance(self) -> Iterator[Batch]:
        """Some records from all over the input, in its order, for their times and labels."""
        return self._dated(self._records(glancing=True))

    def bytes_at(self, start: int, count: int) -> bytes:
        return b""

    def as_json(self, batch: Batch, is_verbatim: bool = True) -> list[bytes]:
        """Texts that mean what the records do. A row that cannot be read stays as it came.

        Unless `is_verbatim`, numbers keep their spelling only where the options make it matter.
        """
        if self.kind != "table":
            return list(map(batch.source, range(batch.size)))
        expected = self._expected
        return tables.as_json(
            batch,
            lambda name: (
                is_verbatim or expected.wanted(name) >= ONE_VALUE or covers(expected.verbatim, name)
            ),
        )

    def of_json(self, texts: Sequence[bytes], shell: Batch) -> Iterator[Batch]:
        """The inverse of `as_json`, for records whose places and faults the shell has."""
        return self._dated(self._expected.decoding.batches(texts, shell))

    @abstractmethod
    def _records(self, glancing: bool = False) -> Iterator[Batch]:
        """From the start, with dates as they were written. There are none in a pipe."""

    def _start(self, batches: Iterator[Batch]) -> None:
        if self.kind != "recording":
            batches = self._dated(batches)
            batches = chain(list(islice(batches, 1)), batches)
        self._batches = batches

    def _dated(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        return dates.settled(batches, self._records, self._expected, self._date_orders)


class Source(Input):
    """A file, a folder of Parquet files, or standard input."""

    def __init__(
        self,
        file: str | os.PathLike[str],
        expected: Expected,
        encoding: str | None = None,
        decimal: str | None = None,
    ) -> None:
        if decimal not in (None, ".", ","):
            raise SettingsError(f"--decimal is . or , and not {decimal!r}")
        super().__init__(expected)
        self.path = path = None if file == STANDARD_INPUT else Path(file)
        self._files = [] if not path else columnar.files_in(path) if path.is_dir() else [path]
        self._encoding, self._decimal = encoding, decimal
        self._file = self._opened()
        self.size = os.fstat(self._file.fileno()).st_size if self._file.seekable() else None
        if len(self._files) > 1:
            self.size = sum(each.stat().st_size for each in self._files)
        self.can_be_read_again = bool(path and self.size)
        self.label_topics: list[str] = []
        self._whole: list[list[bytes]] = []  # the text of a workbook's sheets, or of a JSON array
        try:
            self._start(self._read(self._file))
        except BaseException:
            self.__exit__()
            raise
        self.can_be_read_again |= bool(self._whole)

    def __exit__(self, *_: object) -> None:
        if self.size is not None:  # a thread may still be waiting on a pipe, and holds its lock
            self._file.close()

    @property
    def share_read(self) -> float | None:
        if not self.size or self.kind == "columnar":
            return None
        return os.lseek(self._file.fileno(), 0, os.SEEK_CUR) / self.size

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

    def _records(self, glancing: bool = False) -> Iterator[Batch]:
        if self._whole:
            yield from self._of_texts(map(glance.at_text if glancing else iter, self._whole))
        elif self.can_be_read_again:
            with self._opened() as file:
                yield from self._read(file, glancing)

    def _read(self, file: io.BufferedReader, glancing: bool = False) -> Iterator[Batch]:
        expected, magic = self._expected, file.peek(8)
        stored = next((kind for m, kind in _STORED.items() if magic.startswith(m)), None)
        if stored and not self.can_be_read_again:
            raise InputError(f"{stored} cannot be read from standard input: name the file")
        if self.path and self.path.is_dir() and stored != "Parquet":
            raise InputError(f"a folder is read as Parquet files, and {self._files[0]} is not one")
        if stored == "Avro":
            self.kind = "json"
            return self._of_texts([framing.library_of("avro").container_as_lines(file, glancing)])
        if stored:
            self.kind = "columnar"
            return columnar.batches(stored, self._files, expected, glancing)
        if magic.startswith(workbooks.MARKS):
            self.kind, self._whole = "table", workbooks.sheets_as_csv(file.read(), expected)
            return self._of_texts(self._whole)
        if glancing:
            return self._of_texts([glance.at_file(file, self._encoding)])
        start, chunks = _peek(text_of(file, self._encoding))
        if re.match(rb"\[\s*(\{|\]\s*$)", start):
            self.kind, self._whole = "json", [[*documents.array_as_lines(b"".join(chunks))]]
            return self._of_texts(self._whole)
        self.kind = self._kind(start)
        if self.kind != "recording":
            return self._of_texts([chunks])
        self._blocks = blocks(chunks)
        self.label_topics = recording.label_topics(start)
        return chain.from_iterable(
            messages.decode(each, self.label_topics, expected.decoding, schemas)
            for each, schemas in recording.messages(self._blocks)
        )

    def _of_texts(self, texts: Iterable[Iterable[bytes]]) -> Iterator[Batch]:
        """Each text of a table has a header of its own."""
        for chunks in texts:
            if self.kind == "table":
                yield from tables.read(blocks(chunks), self._expected, self._decimal)
            else:
                for block in blocks(chunks):
                    yield from _json_lines(block, self._expected.decoding)

    def _kind(self, start: bytes) -> str:
        suffixes = {suffix.lower() for suffix in self.path.suffixes[-2:]} if self.path else set()
        if start.startswith(recording.MARK):
            return "recording"
        if b"\0" in start[:8]:
            raise InputError(
                "the input is not UTF-8 text, Parquet, Feather, Avro or a workbook:"
                " if it is other text, name its --encoding, such as utf-16-le"
            )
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
