import pytest

from streamreg import replay
from streamreg.formats import blocks
from tests.support.pipeline import read_lines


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
