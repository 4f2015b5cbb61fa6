import subprocess
import sys

import pytest

from tests.support.pipeline import linear, write_lines
from tests.support.workers import bayes, embedded_only, put, work

pytestmark = pytest.mark.slow

SCRIPT = """
import os, signal, streamreg
{parent}
if not (child := os.fork()):
    signal.alarm(100)
    try:
        print({child})
    except streamreg.StreamregError as error:
        print(error)
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
"""
REPLAY = "streamreg.replay('in.jsonl', str(os.getpid()), target='y', model='bayes')['learned']"
LIVE = "streamreg.LiveModel('w', 'broker.db')"


@embedded_only
@pytest.mark.parametrize(
    ("parent", "child", "said"),
    [
        ("streamreg.replay", REPLAY, "50"),
        (REPLAY, REPLAY, "start processes by 'spawn'"),
        ("streamreg.LiveModel", LIVE + ".predict({'a': 1})['version']", "50"),
        (f"model = {LIVE}", "model.predict({'a': 1})", "post_fork"),
        (f"model = {LIVE}", "model.draw([{'a': 1}])", "post_fork"),
        (f"model = {LIVE}", "model.close()", "None"),
    ],
)
def test_a_forked_process_works_or_is_told_the_remedy(broker, tmp_path, parent, child, said):
    write_lines(tmp_path / "in.jsonl", linear(50))
    put(broker, "in", linear(50))
    work(broker, "in", bayes(), "w")
    command = [sys.executable, "-u", "-c", SCRIPT.format(parent=parent, child=child)]
    assert said in subprocess.check_output(command, cwd=tmp_path, text=True)


def test_a_forked_process_gets_a_second_thread_of_its_own():
    call = "side_by_side(int, int, True)"
    parent = f"from streamreg.compiled.threads import side_by_side; {call}"
    command = [sys.executable, "-u", "-c", SCRIPT.format(parent=parent, child=call)]
    assert subprocess.check_output(command, text=True) == "None\n"
