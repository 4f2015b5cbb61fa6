"""Decisions: wrong choices beside Vowpal Wabbit's bandits, regret, the policy's value, and speed.

On a stream of classes each class is an action, and the learner hears only whether its choice was
right. The suite's decision_peers.json has Vowpal Wabbit's best setting in hindsight.
"""

import json
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import streamreg
from benchmarks import synthetic
from benchmarks.figures import ratio
from benchmarks.processes import in_turn, replay, vw
from benchmarks.suite import SUITE
from streamreg.estimators import Bandit, Regressor
from tests.support import bandits


def measure(repeats: int = 3) -> dict[str, Any]:
    return {
        "wrong choices, over Vowpal Wabbit's": wrong_choices(),
        "regret, over that of choosing at random": regrets(),
        "logs whose 90% interval holds the policy's true value": coverage(),
        "speed": speeds(repeats),
    }


def wrong_choices(seed: int = 0) -> dict[str, str]:
    ratios = {}
    for name, peer in json.loads((SUITE / "decision_peers.json").read_text()).items():
        rows = pl.read_csv(SUITE / f"{name}.csv.gz", infer_schema_length=None)
        bandit, classes, wrong = Bandit(seed), sorted(rows["y"].unique()), 0
        for x, y in zip(rows.drop("y").iter_rows(named=True), rows["y"], strict=True):
            action = bandit.decide(x, classes)["action"]
            bandit.learn_one(x, action, action == y)
            wrong += action != y
        ratios[name] = wrong / len(rows) / (1 - peer["best"])
    ratios["geometric mean"] = statistics.geometric_mean(ratios.values())
    return {name: f"{value:.3f}" for name, value in ratios.items()}


def regrets() -> dict[str, str]:
    return {
        name: f"{np.mean([bandits.regret(world(seed), 30_000).mean() for seed in range(3)]):.3f}"
        for name, world in bandits.WORLDS.items()
    }


def coverage(logs: int = 100) -> dict[str, str]:
    figures = {}
    for name, shape in bandits.LOGS.items():
        found = [bandits.value_and_truth(seed, **shape) for seed in range(logs)]
        given = [(v, truth) for v, truth in found if v["estimate"] is not None]
        held = sum(v["lower"] <= truth <= v["upper"] for v, truth in given)
        figures[name] = f"{held} of {len(given)}"
    return figures


def speeds(repeats: int) -> dict[str, Any]:
    rows, actions = synthetic.table(100_000).drop("y"), [f"a{n}" for n in range(26)]
    taken = np.random.default_rng(0).integers(26, size=len(rows))
    rewards = 1 * (taken % 16 == rows.to_numpy().argmax(axis=1))
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "log.jsonl"), Path(folder, "log.vw")
        logged = {"action": np.array(actions)[taken], "propensity": 1 / 26, "y": rewards}
        rows.with_columns(actions=actions, **logged).write_ndjson(ours)
        theirs.write_text("".join(map(_as_vw, rows.iter_rows(named=True), taken, rewards)))
        commands = {
            "ours": replay(ours, Path(folder, "out"), "--actions actions"),
            "vw": vw(theirs, "--cb_explore_adf", "--regcbopt", "-q", "::"),
        }
        streamreg.replay(ours, out=Path(folder, "first"), target="y", actions="actions")  # compiles
        costs = in_turn(commands, repeats)
    figures = {
        "26 actions, beside Vowpal Wabbit": ratio(costs["vw"].seconds, costs["ours"].seconds, 1)
    }
    names = [f"item {n}" for n in range(200)]
    objects = [{"id": name, "price": n / 7, "kind": f"k{n % 9}"} for n, name in enumerate(names)]
    for title, candidates in ("names", names), ("objects", objects):
        turns = [_one_by_one(rows[:3000].to_dicts(), candidates) for _ in range(repeats)]
        figures[f"200 {title}, beside 200 calls of predict"] = ratio(*zip(*turns, strict=True), 5)
    return figures


def _as_vw(x: dict[str, float], taken: int, reward: int) -> str:
    lines = ["shared |s " + " ".join(f"{name}:{value}" for name, value in x.items())]
    lines += [f"0:{1 - reward}:{1 / 26} " * int(n == taken) + f"|a a{n}" for n in range(26)]
    return "\n".join(lines) + "\n\n"


def _one_by_one(contexts: list[dict[str, float]], candidates: list[Any]) -> tuple[float, float]:
    """The seconds that an estimator of the reward takes for all candidates, and a bandit."""
    bandit, regressor = Bandit(0), Regressor()
    features = [each if isinstance(each, dict) else {"id": each} for each in candidates]
    for n, x in enumerate(contexts):
        bandit.learn_one(x, bandit.decide(x, candidates)["action"], reward := n % 3 / 2)
        regressor.learn_one(x | features[n % len(features)], reward)
    asked, began = [[x | each for each in features] for x in contexts[:50]], time.perf_counter()
    for records in asked:
        for record in records:
            regressor.predict_one(record)
    middle = time.perf_counter()
    for x in contexts[:50]:
        bandit.decide(x, candidates)
    return middle - began, time.perf_counter() - middle
