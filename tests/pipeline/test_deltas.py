"""Arrays are saved and published as what has changed."""

import numpy as np
import pytest

from streamreg.configure import configure
from streamreg.errors import StateError
from streamreg.formats.messages import decode
from streamreg.message import Message
from streamreg.model.model import Model
from streamreg.pipeline.task import Task
from streamreg.state import deltas
from streamreg.state.deltas import DeltaWriter
from tests.support.pipeline import encoded, features_of


def bits(arrays):
    return {name: (array.shape, array.dtype, array.tobytes()) for name, array in arrays.items()}


def size(parts):
    return sum(map(len, parts.values()))


@pytest.mark.parametrize("seed", range(3))
def test_a_reader_gets_the_same_bits_after_any_changes(seed):
    random, writer, store = np.random.default_rng(seed), DeltaWriter(), {}
    arrays = {"rows": random.normal(size=(300, 4)), "ints": np.arange(500)}
    for _ in range(300):
        rows, change = arrays["rows"], random.integers(30)
        rows[random.integers(len(rows))] = random.choice([0.0, -0.0, np.nan, np.inf, 1.5])
        arrays["ints"][random.integers(500)] = random.integers(-1, 2)
        if change < 4:
            arrays["rows"] = np.resize(rows, (random.integers(1, 400), rows.shape[1]))
        elif change == 4:
            arrays["rows"] = random.normal(size=(len(rows), random.integers(1, 6)))
        elif change < 8 and arrays.pop("cube", None) is None:
            arrays["cube"] = random.normal(size=(random.integers(3), 3, 2))
        elif change == 8:
            writer = DeltaWriter()  # as after a restart, with the old parts still there
        series, parts = writer.write(arrays)
        store |= parts
        assert bits(deltas.read(store, series)) == bits(arrays)


@pytest.mark.parametrize("changed", [0, 10, 3000])
def test_a_part_costs_its_changed_numbers_and_all_parts_a_few_times_the_arrays(changed):
    random, writer, store = np.random.default_rng(0), DeltaWriter(), {}
    array, sizes = random.normal(size=(1000, 80)), []
    for _ in range(150):
        array.flat[random.choice(array.size, changed, replace=False)] += 1
        store |= (parts := writer.write({"array": array, "idle": np.ones(100)})[1])
        sizes.append(size(parts))
    assert np.median(sizes) == pytest.approx(changed * 3 * 8, rel=0.05, abs=200)
    assert np.mean(sizes[1:]) < 2.2 * np.median(sizes)
    assert size(store) < 2.5 * array.nbytes


def test_a_missing_part_and_one_of_another_series_are_refused():
    stores = [{}, {}]
    for value, store in enumerate(stores):
        writer = DeltaWriter()
        for _ in range(2):
            series, parts = writer.write({"array": np.full(100, value + 1.0)})
            store |= parts
    for name in "delta-0", "delta-1":
        with pytest.raises(StateError, match="different ages"):
            deltas.read(stores[1] | {name: stores[0][name]}, series)
        with pytest.raises(StateError, match="missing"):
            deltas.read({n: part for n, part in stores[1].items() if n != name}, series)


def test_a_few_more_records_cost_little_to_save_and_to_publish():
    records = [{"user": f"u{i % 20_000}", "x": i % 7, "y": i % 5 + 0.5} for i in range(40_030)]
    task, reader, costs = Task(configure(target="y"), {}), {}, []
    for some in records[:40_000], records[40_000:40_010], records[40_010:]:
        for batch in decode([Message("in", 0, 0, 0, None, encoded(r)) for r in some]):
            task.process(batch)
        saved = {name: task.store[name] for name in task.checkpoint(incremental=True)}
        reader |= (published := task.publication(task.model.keys.take_unpublished(None)))
        costs.append((size(saved), size(published)))
        for copy in Model.open(dict(reader)), Task(None, dict(task.store)).model:
            for record in map(features_of, some[-3:]):
                assert copy.predict(record) == task.model.predict(record)
    assert (np.array(costs[1:]) < np.array(costs[0]) / 10).all()
