"""A file as people save it gives the result of a clean one, or says why it cannot."""

import csv
import gzip
import io
import json

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamreg import replay
from streamreg.errors import InputError
from streamreg.formats import blocks, header
from streamreg.formats.source import Source
from tests.support.pipeline import linear, read_lines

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


def parquet():
    pl.DataFrame(RECORDS).write_parquet(content := io.BytesIO())
    return content.getvalue()


CLEAN, LINES = table(), "".join(json.dumps(record) + "\n" for record in RECORDS)
VARIANTS = {
    "semicolons": table(";"),
    "tabs": table("\t"),
    "bars": table("|"),
    "all quoted": table(quoting=csv.QUOTE_ALL),
    "decimal commas": table(";", lambda v: str(v).replace(".", ",")),
    "quoted decimal commas": table(",", lambda v: str(v).replace(".", ",")),
    "thousands": table(",", "{:,}".format),
    "european thousands": table(";", swapped),
    "padded cells": table(";", " {} ".format),
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,,\n  \n"),
    "title": "Sales, by town\nexported today\n\n" + table(";"),
    "header in another case": table(names=[" Town", "A ", "B", "OPEN", " Y "]),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "index column": "".join(f"{i or ''},{line}" for i, line in enumerate(CLEAN.splitlines(True))),
    "gzip": gzip.compress(CLEAN.encode()),
    "json lines": LINES,
    "json lines from windows": "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
    "parquet": parquet(),
}


@pytest.fixture
def replayed(tmp_path):
    def replayed(content, **options):
        (tmp_path / "input").write_bytes(content.encode() if isinstance(content, str) else content)
        options = {"target": "y", "model": "ridge"} | options
        replay(tmp_path / "input", tmp_path, overwrite=True, **options)
        return [read_lines(tmp_path / f"{name}.jsonl") for name in ("predictions", "rejected")]

    return replayed


@pytest.fixture(params=[97, blocks.BLOCK_BYTES], ids=["small blocks", "one block"])
def any_blocks(request, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", request.param)
    monkeypatch.setattr("streamreg.formats.tables.HEAD_LINES", 12)


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_gives_the_result_of_the_clean_file(name, replayed, any_blocks):
    clean = replayed(CLEAN)
    assert (len(clean[0]), clean[1]) == (40, [])
    assert replayed(VARIANTS[name]) == clean


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_read_when_it_is_named(encoding, replayed):
    assert replayed(CLEAN.encode(encoding), encoding=encoding) == replayed(CLEAN)


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        (b"x,1,2", "3 cells, and the header has 5"),
        (b"x,1,2,True,4,5", "6 cells"),
        (b'"x,1,2,True,4', "stray quote"),
        (b"\xff,1,2,True,4", "not UTF-8"),
        (b"x,1,2,True,four", "'y' is not a number"),
        (b"x" * (9 << 20) + b",1,2,True,4", "larger than 1 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_one_bad_row_costs_that_row_alone(row, reason, replayed, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", max(len(row) // 20, 61))
    lines = CLEAN.encode().splitlines(True)
    predictions, (rejection,) = replayed(b"".join([*lines[:20], row + b"\n", *lines[20:]]))
    assert (rejection["line"], rejection["row"]) == (21, 20) and reason in rejection["reason"]
    assert [p["mean"] for p in predictions] == [p["mean"] for p in replayed(CLEAN)[0]]


def test_totals_are_not_learned_but_only_the_last_row_can_be_totals(replayed, any_blocks):
    total = "Total,1,2,,4\n"
    predictions, (rejection,) = replayed(CLEAN + 30 * total + ",,,,\n")
    assert (len(predictions), rejection["reason"]) == (40 + 29, "the last row holds totals")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x;y\n1,234;5\n", "1,234 in column 'x' .* --decimal"),
        ("x;y\n1.234;5\n", "--decimal"),
        ('tags,x,y\n"1,2",1.250,2.500\n', "1.250 in column 'x' .* --decimal"),
        ("x,y\n1,a\n2,b\n3,\n", "nothing could be learned; the first rejection: the target"),
        ("x,x,y\n1,2,3\n", "2 columns named 'x'"),
        ("size,yy\n1,2\n", "no column 'y', which --target names; the nearest is 'yy'"),
        (CLEAN.encode("utf-16"), "--encoding"),
        (json.dumps(RECORDS, indent=1), "JSON Lines"),
        (gzip.compress(CLEAN.encode())[:-30], "truncated"),
        (parquet()[:-30], "Parquet"),
        ("x,y\n1,a\n2,b\n", "every record was rejected; the first: the target 'y' is not a number"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_with_certainty_says_why(content, message, replayed):
    with pytest.raises(InputError, match=message):
        replayed(content)


@pytest.mark.parametrize(("mark", "x"), [(",", 1.234), (".", 1234)])
def test_a_named_decimal_mark_settles_the_doubt(mark, x, replayed):
    predictions, _ = replayed("x;y\n1,234;1\n1;\n", decimal=mark, model="ols", intercept=False)
    assert predictions[1]["mean"] == pytest.approx(1 / x)


@pytest.mark.parametrize("kind", [pl.Float32, pl.Float64])
def test_parquets_floats_mean_what_they_do_in_json(kind, replayed):
    values = [0.1, float("inf"), None, -2.7]
    x = pl.Series("x", values, dtype=kind)
    shapes = [
        (pl.col("x"), lambda v: v),
        (pl.struct(a=pl.concat_list("x")).alias("x"), lambda v: {"a": [v]}),
    ]
    for shape, nest in shapes:
        x.to_frame().select(shape, y=pl.lit(1)).write_parquet(content := io.BytesIO())
        predictions, (rejection,) = replayed(content.getvalue())
        lines = "".join(json.dumps({"x": nest(v), "y": 1}) + "\n" for v in values)
        assert predictions == replayed(lines)[0] and "is beyond" in rejection["reason"]


cells = st.text(st.sampled_from("ab1,;\"\n\\' é"), min_size=1, max_size=6).map(lambda t: f"<{t}>")


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.tuples(cells, cells), min_size=1, max_size=8),
    st.sampled_from(",;\t"),
    st.integers(3, 50),
)
def test_whatever_the_csv_module_writes_is_read_back(tmp_path_factory, rows, delimiter, size):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([("x", "y"), *rows])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "BLOCK_BYTES", size)
        patch.setattr("streamreg.formats.tables.HEAD_LINES", 2)
        with Source(path, header.Expected("y")) as source:
            columns = [(b.column("x").names(), b.column("y").names()) for b in source.batches()]
    assert [row for x, y in columns for row in zip(x, y, strict=True)] == rows


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from([b"", b"x,y\n", b"x,y\n1,2\n", b"{}\n"]),
    st.binary(max_size=30) | st.text('xy1,;"\n\r\0 {', max_size=30).map(str.encode),
)
def test_no_bytes_crash_the_reader(tmp_path_factory, start, rest):
    path = tmp_path_factory.getbasetemp() / "arbitrary"
    path.write_bytes(start + rest)
    try:
        with Source(path, header.Expected("y")) as source:
            for batch in source.batches():
                assert all(len(c.numbers) == batch.size for c in batch.columns.values())
                assert len(batch.lines) == batch.size
    except InputError as error:
        assert "\n" not in str(error)


@pytest.mark.parametrize("delimiter", ",;")
@pytest.mark.parametrize("written", ["192.168.100.200", "1.200.300", "555 123 456", "1,200"])
def test_a_key_or_a_category_that_could_be_a_grouped_number_stays_as_written(
    delimiter, written, tmp_path
):
    mark = "," if delimiter == ";" else "."
    rows = [delimiter.join([f'"{written}"'] * 2 + [f"{i}{mark}5"]) for i in range(5)]
    (tmp_path / "a.csv").write_text("\n".join([delimiter.join("kcy"), *rows]))
    replay(
        tmp_path / "a.csv", tmp_path / "out", target="y", key="k", categorical="c", model="ridge"
    )
    (weights,) = read_lines(tmp_path / "out" / "weights.jsonl")
    assert (weights["key"], list(weights["weights"])) == (written, ["intercept", f"c={written}"])


def test_addresses_are_categories_with_no_option(tmp_path):
    (tmp_path / "a.csv").write_text("ip,y\n192.168.100.200,2\n172.116.100.201,3\n")
    replay(tmp_path / "a.csv", tmp_path / "out", target="y", model="ridge")
    assert "ip=192.168.100.200" in read_lines(tmp_path / "out" / "weights.jsonl")[0]["weights"]
