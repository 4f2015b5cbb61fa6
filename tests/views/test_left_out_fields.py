"""Pages and the status hold nothing of a field that the options leave out."""

import json

import pytest

from streamreg import replay
from streamreg.views.rejections import RejectionCounts
from streamreg.views.report import report

SECRET = "ann@example.org"
ROWS = [(SECRET, i % 7, "soon" if i % 10 == 9 else i % 7 + 0.5) for i in range(60)]
FILES = {
    "table": "email,x,y\n" + "".join(f"{e},{x},{y}\n" for e, x, y in ROWS) + f"{SECRET},1\n",
    "json": "".join(json.dumps({"email": e, "x": x, "y": y}) + "\n" for e, x, y in ROWS)
    + f'{{"email": "{SECRET}", \n',
}


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.parametrize("options", [{"ignore": "email"}, {"features": "x"}])
@pytest.mark.parametrize("is_finished", [True, False])
def test_a_report_says_where_a_rejected_record_is_instead(kind, options, is_finished, tmp_path):
    (tmp_path / "input").write_text(FILES[kind])
    summary = replay(tmp_path / "input", out := tmp_path / "out", target="y", **options)
    assert summary["rejected"] == 7
    if not is_finished:
        (out / "summary.json").unlink()
    report([out], page := tmp_path / "report.html")
    holding = [path.name for path in (page, *out.iterdir()) if SECRET.encode() in path.read_bytes()]
    assert holding == ["rejected.jsonl"]
    assert f"line {61 + (kind == 'table')}" in page.read_text()


def test_a_dashboard_shows_no_record_before_it_knows_the_options():
    place = {"topic": "trips", "partition": 2, "offset": 41, "row": 1}
    (reasons := RejectionCounts()).add(json.dumps(place | {"reason": "bad", "record": SECRET}))
    assert [r.example for r in reasons.commonest(None)] == ["trips, partition 2, offset 41"]
