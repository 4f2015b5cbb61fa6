"""Made-up worlds in which each action's true mean reward is known."""

import numpy as np
import polars as pl

from streamreg.configure import configure
from streamreg.data import frames
from streamreg.estimators import Bandit
from streamreg.learners.bandit.decision import DECISION
from streamreg.pipeline.task import Task

ACTIONS = list("abcdefghij")


class World:
    """`step(n)` gives a context, the candidates and their true means."""

    noise = 0.0  # or else rewards are yes or no

    def __init__(self, seed):
        self.seed, self.random = seed, np.random.default_rng(seed)
        self.slopes, self.effects = (
            self.random.normal(size=(4, 10)),
            self.random.normal(size=(21, 10)),
        )

    def context(self):
        x, segment = self.random.normal(size=4), int(self.random.integers(20))
        return dict(zip("pqrs", x.tolist(), strict=True)) | {"segment": f"s{segment}"}, x, segment

    def reward(self, mean):
        return (
            mean + self.random.normal(0, self.noise) if self.noise else self.random.random() < mean
        )


class Flat(World):
    def step(self, n):
        return self.context()[0], ACTIONS, np.linspace(0.02, 0.06, 10)


class Clicks(World):
    def step(self, n):
        record, x, segment = self.context()
        odds = 0.4 * self.effects[20] + 0.3 * (x[:2] @ self.slopes[:2] + self.effects[segment])
        return record, ACTIONS, 1 / (1 + np.exp(3.5 - odds))


class Amounts(World):
    noise = 10.0

    def step(self, n):
        record, x, _ = self.context()
        return record, ACTIONS, 1000 + 3 * x @ self.slopes + 5 * abs(x[0]) * self.effects[0]


class Change(World):
    """Now and then the worst action becomes the best."""

    def step(self, n):
        means = np.linspace(0.1, 0.4, 10)
        means[0] = 0.7 if n // 6000 % 2 else 0.1
        return self.context()[0], ACTIONS, means


class Passing(World):
    """No candidate comes twice, so only their features tell."""

    def step(self, n):
        record, x, _ = self.context()
        prices, kinds = self.random.normal(size=6), self.random.integers(3, size=6)
        pairs = enumerate(zip(prices.tolist(), kinds.tolist(), strict=True))
        offered = [{"id": 6 * n + k, "price": 50 + 9 * p, "kind": f"k{c}"} for k, (p, c) in pairs]
        return record, offered, 1 / (1 + np.exp(1 - x[0] * prices - (kinds - 1) * x[1]))


WORLDS = {
    "rare clicks, whatever the context": Flat,
    "rare clicks, by the context": Clicks,
    "amounts": Amounts,
    "a best action that changes": Change,
    "ever new candidates": Passing,
}


def regret(world, steps):
    """Of each decision, over the mean regret of choosing at random."""
    bandit, ours, at_random = Bandit(world.seed), np.zeros(steps), 0.0
    for n in range(steps):
        x, offered, means = world.step(n)
        action = bandit.decide(x, offered)["action"]
        mean = means[
            [each["id"] if isinstance(each, dict) else each for each in offered].index(action)
        ]
        bandit.learn_one(x, action, world.reward(mean))
        ours[n], at_random = means.max() - mean, at_random + means.max() - means.mean()
    return ours / (at_random / steps)


LOGS = {
    "even": {"skew": 0.0, "rate": 0.3},
    "heavy weights": {"skew": 1.2, "rate": 0.3},
    "heavy weights and rare rewards": {"skew": 1.2, "rate": 0.01},
}


def log(seed, skew, rate, rows=3000):
    """Of five actions, where the better ones are the more seldom tried. With their true means."""
    random = np.random.default_rng(seed)
    x, chances = random.normal(size=rows), np.exp(-skew * np.arange(5))
    means = rate * (1 + 0.2 * np.arange(5) + 0.5 * np.sign(x)[:, None] * [1, -1, 1, -1, 0])
    taken = random.choice(5, rows, p=(chances := chances / chances.sum()))
    reward = random.random(rows) < means[np.arange(rows), taken]
    columns = {"x": x, "actions": "0,1,2,3,4", "action": taken, "propensity": chances[taken]}
    return pl.DataFrame(columns | {"y": reward}), means


def value_and_truth(seed, **shape):
    """The truth is by the chance that the policy gave each action, asked for without a reward."""
    rows, means = log(seed, **shape)
    task, chances = Task(configure(target="y", actions="actions"), {}), []
    asked = [rows.with_columns(action=n, y=None) for n in range(5)]
    turns = pl.concat([*asked, rows], how="vertical_relaxed")
    run = task.model.run
    task.model.run = lambda samples: (run(samples), chances.append(samples.out.view(DECISION)))
    for batch in frames.batches(
        turns[np.arange(len(turns)).reshape(6, -1).T.ravel()], task.model.schema.wants
    ):
        task.process(batch)
    policy = np.concatenate(chances)["chance"].reshape(-1, 6)[:, :5]
    assert np.allclose(policy.sum(axis=1), 1)
    return task.summary()["policy_value"], (policy * means).sum(axis=1).mean()
