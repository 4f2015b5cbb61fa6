"""The harness's streams: labels come late or never, and a few rows are bad."""

import random
from collections import defaultdict, deque
from dataclasses import dataclass

from streamreg.message import Outgoing, Partition
from streamreg.settings import Runtime, Settings

RUNTIME = Runtime(max_waiting=20_000)

KEYS = 50
LABEL_DELAY = 200  # records


@dataclass(frozen=True)
class Scenario:
    """Unkeyed, one task merges the partitions of two topics. Keyed, each partition is a task."""

    name: str
    keyed: bool
    rows_per_message: int
    partitions: int = 2

    @property
    def topics(self):
        """Of features and of labels. Keyed, they share one, so that nothing decides their order."""
        return f"{self.name}-in", f"{self.name}-{'in' if self.keyed else 'labels'}"

    @property
    def settings(self):
        key = "shop" if self.keyed else None
        return Settings.of(target="y", id="id", key=key, time="t")

    @property
    def worker_options(self):
        return {
            "name": self.name,
            "inputs": self.topics[:1],
            "labels": () if self.keyed else self.topics[1:],
            "settings": self.settings,
            "runtime": RUNTIME,
            "partitioned": self.keyed,
            "rows_per_message": self.rows_per_message,
        }

    @property
    def tasks(self):
        numbers = range(self.partitions)
        if self.keyed:
            return [[Partition(self.topics[0], n)] for n in numbers]
        return [[Partition(topic, n) for topic in self.topics for n in numbers]]


class Source:
    def __init__(self, scenario, seed):
        self.records = 0
        self._scenario, self._random = scenario, random.Random(seed)
        self._late = deque()

    def messages(self, records):
        lines = defaultdict(list)
        for _ in range(records):
            topic, shop, line = self._record()
            lines[topic, shop % self._scenario.partitions].append(line)
        size = self._scenario.rows_per_message
        return [
            Outgoing(topic, "\n".join(rows[start : start + size]).encode(), partition=number)
            for (topic, number), rows in lines.items()
            for start in range(0, len(rows), size)
        ]

    def _record(self):
        features, labels = self._scenario.topics
        draw, now = self._random.random, self.records
        self.records += 1
        if self._late and self._late[0][0] <= now:
            _, shop, fields = self._late.popleft()
            return labels, shop, f'{{"t":{now},{fields}}}'
        shop, a, b = int(KEYS * draw()), draw(), draw()
        if draw() < 0.002:
            return features, shop, self._random.choice(["[]", "{oops", f'{{"t":{now},"a":1e999}}'])
        if draw() < 0.8:
            label = f'"id":{now},"y":{(shop % 5 - 2) * a + b + 0.1 * draw():.4f}'
            self._late.append((now + LABEL_DELAY, shop, label))
        row = f'"t":{now},"id":{now},"shop":"s{shop}","a":{a:.4f},"b":{b:.4f},"kind":"k{now % 7}"'
        return features, shop, f"{{{row}}}"
