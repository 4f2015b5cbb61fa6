"""One small table, in the forms that files have."""

import bz2
import csv
import gzip
import io
import json
import lzma

import polars as pl

from streamreg.formats import blocks
from tests.support.pipeline import linear

TOWNS = ["Zürich", 'St. "Anne", Kent', "NA"]
RECORDS = [
    {
        "town": TOWNS[i % 3],
        "a": None if i == 5 else r["a"],
        "b": round(3000 * r["b"], 2),
        "open": i % 2 == 0,
        "y": round(r["y"], 4),
    }
    for i, r in enumerate(linear(40))
]


def table(delimiter=",", spell=str, names=tuple(RECORDS[0]), **dialect):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\n", **dialect)
    writer.writerow(names)
    writer.writerows([spell(v) if type(v) is float else v for v in r.values()] for r in RECORDS)
    return text.getvalue()


def swapped(number):
    return f"{number:,}".translate(str.maketrans(",.", ".,"))


def stored(kind, frame=None, **options):
    frame = pl.DataFrame(RECORDS) if frame is None else frame
    getattr(frame, f"write_{kind}")(content := io.BytesIO(), **options)
    return content.getvalue()


CLEAN, LINES = table(), "".join(json.dumps(record) + "\n" for record in RECORDS)
CONTAINERS = {
    "parquet": stored("parquet"),
    "feather": stored("ipc", compression="lz4"),
    "workbook": stored("excel", position="B3"),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(LINES.encode()),
    "zstd": blocks.zstd.compress(CLEAN[:99].encode()) + blocks.zstd.compress(CLEAN[99:].encode()),
    "utf-16": CLEAN.encode("utf-16"),
    "gzipped utf-16": gzip.compress(("\ufeff" + LINES).encode("utf-16-be")),
    "json array": json.dumps(RECORDS).encode(),
    "indented json array": ("\ufeff" + json.dumps(RECORDS, indent=1)).encode(),
}


def means(predictions):
    return [prediction["mean"] for prediction in predictions]


def as_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)
