"""A job that decides, gone over again: a reward stays with the action that was published."""

import numpy as np
import pytest

from streamreg.audit.rebuild import Rebuild
from streamreg.audit.verify import verify
from streamreg.cli.upkeep import show_comparison
from streamreg.configure import configure
from streamreg.model import saving
from streamreg.runtime.changelog import restore_live
from tests.support.workers import published, put, work

SETTINGS = configure(target="y", actions="offers", id="id", time="t")


def play(broker, topic, rounds):
    """Each side earns only by its own action, but for the first round, when nothing does."""
    for turn in rounds:
        ids, random = range(60 * turn, 60 * turn + 60), np.random.default_rng(turn)
        sides = dict(zip(ids, random.choice(["l", "r"], 60).tolist(), strict=True))
        asked = {"offers": ["l", "m", "r"], "t": 1.7e9 + 1000 * turn}
        put(
            broker,
            topic,
            [asked | {"id": n, "side": s, "x": random.normal()} for n, s in sides.items()],
        )
        work(broker, topic, None if turn else SETTINGS, rows_per_message=7)
        decisions = published(broker, f"{topic}-w.predictions")[-60:]
        right = {d["id"]: d["action"] == sides[d["id"]] for d in decisions}
        put(broker, topic, [{"id": n, "y": own and turn > 0} for n, own in right.items()])
    work(broker, topic, None)
    return np.mean(list(right.values()))


def learned(broker, topic):
    task = restore_live(broker, f"{topic}-w", {}).task
    return saving._arrays(task.model, to_learn=True), task.summary()["policy_value"]


def test_a_rebuild_that_changes_nothing_gives_the_same_bits(broker, topic, capsys):
    play(broker, topic, range(3))
    before = learned(broker, topic)
    assert Rebuild(broker, f"{topic}-w").run(show=show_comparison).policies == [(before[1],) * 2]
    assert "new: policy value" in capsys.readouterr().out
    assert work(broker, topic, None)["revision"] == 1
    np.testing.assert_equal(learned(broker, topic), before)
    play(broker, topic, [3])
    verdict = verify(broker, f"{topic}-w")
    assert (verdict.difference, verdict.predictions) == (None, 240)


@pytest.mark.parametrize(
    "change",
    [{"skip": ["1700000000..1700000500"]}, {"ignore": "x"}, {"from_earliest": True}],
    ids=str,
)
def test_another_model_learns_the_actions_that_were_taken(broker, topic, change):
    play(broker, topic, range(4))
    Rebuild(broker, f"{topic}-w", **change).run()
    assert play(broker, topic, [4]) > 0.85
    assert verify(broker, f"{topic}-w").difference is None
