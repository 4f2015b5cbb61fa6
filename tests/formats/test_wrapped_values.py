"""A field that must be one value may come inside an object, as Avro's JSON writes a union."""

import polars as pl
import pytest

from tests.support.files import as_lines, stored
from tests.support.pipeline import linear, run

PLAIN = [
    record | {"id": f"r{i}", "shop": f"s{i % 3}", "t": 1.7e9 + i}
    for i, record in enumerate(linear(150))
]
OPTIONS = {"model": "ridge", "id": "id", "key": "shop", "time": "t", "basis": "poly:a:2"}
TYPES = {"y": "double", "a": "float", "id": "string", "shop": "com.acme.Shop", "t": "long"}
WRAPPED = [r | {name: {kind: r[name]} for name, kind in TYPES.items()} for r in PLAIN]


@pytest.mark.parametrize("batch", [7, 1000])
def test_a_union_is_its_value(batch):
    unlabelled = [{"y": None}, {"y": {}}]
    plain = run(PLAIN + [PLAIN[0] | {"y": None}] * 2, **OPTIONS)
    wrapped = run(WRAPPED + [WRAPPED[0] | y for y in unlabelled], batch, **OPTIONS)
    assert wrapped.summary["learned"] == 150
    assert (wrapped.predictions, wrapped.summary) == (plain.predictions, plain.summary)
    assert wrapped.task.model.predict(WRAPPED[4]) == plain.task.model.predict(PLAIN[4])


def test_a_struct_of_one_member_is_its_value(replayed):
    frame = pl.DataFrame(WRAPPED)
    assert replayed(stored("parquet", frame), **OPTIONS) == replayed(as_lines(PLAIN), **OPTIONS)


def test_the_inner_field_may_still_be_named_and_a_feature_keeps_its_name():
    summary = run(WRAPPED, model="ridge", target="y.double", features="a,b").summary
    assert (summary["learned"], set(summary["fields"])) == (150, {"a.float", "b"})


@pytest.mark.parametrize(
    ("label", "inner"), [({"value": 6, "unit": "s"}, "y.value"), ([1, 2], "y.0")]
)
def test_several_values_are_rejected_by_name(label, inner):
    (reason,) = run([{"x": 1, "y": label}], model="ridge").reasons.values()
    assert reason == f"'y' holds several values, so name one, such as: {inner!r}"
