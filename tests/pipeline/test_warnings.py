import pytest

from streamreg import replay
from streamreg.cli.terminal import summary_lines
from tests.support.pipeline import linear, run, write_lines


def without(records, *names):
    return [{n: v for n, v in record.items() if n not in names} for record in records]


def clicks(count, answer):
    """Every third record gets a label."""
    for n, record in enumerate(without(linear(count), "y")):
        yield record | {"id": n}
        if n % 3 == 0:
            yield {"id": n, "y": answer(n)}


@pytest.mark.parametrize("label", [True, 1, "no"])
def test_one_class_is_said_while_running_and_is_no_win(label, tmp_path):
    records, options = list(clicks(600, lambda _: label)), {"id": "id", "max_waiting": 50}
    assert sum("only one class" in n for n in run(records, batch=50, **options).notices) == 1
    summary = replay(write_lines(tmp_path / "a.jsonl", records), tmp_path, target="y", **options)
    assert f"every label is {'false' if label == 'no' else 'true'}" in summary["warning"]
    assert summary_lines(summary)[-1].endswith("no scores, with only one class")


def test_a_rare_class_is_not_taken_for_a_missing_one():
    result = run(list(clicks(900, lambda n: n == 750)), batch=50, id="id")
    assert not result.notices + result.task.notices()
    assert result.summary["label_counts"] == {"false": 299, "true": 1}
