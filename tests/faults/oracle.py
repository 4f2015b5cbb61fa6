"""What an undisturbed run gives: one Task that is never saved, fed each input message once."""

import json
import re
import sys
from collections import Counter, defaultdict
from itertools import islice

from streamreg.formats.encode import json_line, prediction_lines, rejection_line
from streamreg.formats.messages import decode
from streamreg.message import Message, Partition
from streamreg.pipeline.task import Task
from streamreg.runtime.commit_log import read_commits
from streamreg.runtime.topics import read_all
from tests.faults.scenario import RUNTIME, Source
from tests.support.pipeline import published as latest_weights


class Violation(AssertionError):
    """The workers did not publish what an undisturbed run does."""


def warm_up(scenario):
    """Compile the kernels once, rather than in each worker while it is being harmed."""
    sent = Source(scenario, 0).messages(2000)
    task = Task(scenario.settings, {}, RUNTIME)
    for batch in decode([Message(m.topic, m.partition, 0, 0, None, m.value) for m in sent]):
        task.process(batch)
    latest_weights(task)


def check(broker, scenario):
    """Raises unless predictions, rejections and final weights are equal to the bit. Counts them."""
    counts = Counter()
    for number, partitions in enumerate(scenario.tasks):
        task = Task(scenario.settings, {}, RUNTIME)
        published = {
            kind: _lines(broker, Partition(f"{scenario.name}.{kind}", number))
            for kind in ("predictions", "rejected", "weights")
        }
        commits, weights, done = Partition(f"{scenario.name}.commits", number), {}, 0
        messages, size = _in_order(broker, partitions, commits), 20_000 // scenario.rows_per_message
        for count, keys in [*_last_published(broker, commits), (sys.maxsize, ())]:
            while some := list(islice(messages, min(max(1, size), count - done))):
                done += len(some)
                for outcome in map(task.process, decode(some, scenario.worker_options["labels"])):
                    _expect(published, "predictions", prediction_lines(outcome).splitlines())
                    rejections = list(map(rejection_line, outcome.rejections))
                    _expect(published, "rejected", rejections)
            weights |= _by_key(map(task.model.weights, keys))
        for kind in "predictions", "rejected":
            if extra := next(published[kind], None):
                raise Violation(f"{kind}: {extra} is one too many")
        _expect_weights(published["weights"], weights, task)
        counts.update({name: n for name, n in task.summary().items() if isinstance(n, int)})
    return counts


def _read(broker, partition):
    return read_all(broker, partition, committed=False)


def _lines(broker, partition):
    return (line for message in _read(broker, partition) for line in message.value.split(b"\n"))


def _in_order(broker, partitions, commits):
    """Every input message once. The commit log decides only which partition goes next."""
    inputs = {partition: _read(broker, partition) for partition in partitions}
    for commit in read_commits(broker, commits, committed=False) if len(inputs) > 1 else ():
        for index, count in zip(commit.runs[::2], commit.runs[1::2], strict=True):
            yield from islice(
                inputs[commit.spans[index].topic, commit.spans[index].partition], count
            )
    for rest in inputs.values():
        yield from rest


def _last_published(broker, commits):
    """The keys whose last weights went out after each number of input messages, in order."""
    count, last, by_count = 0, {}, defaultdict(list)
    for commit in read_commits(broker, commits, committed=False):
        count += sum(commit.runs[1::2])
        last |= dict.fromkeys(commit.published, count)
    for key, count in last.items():
        by_count[count].append(key)
    return sorted(by_count.items())


def _by_key(weights):
    return {w.get("key"): json.loads(json_line(w)) for w in weights}


def _unrevised(line):
    return re.sub(rb',"revision":[0-9]+', b"", line)


def _expect(published, kind, lines):
    for expected in lines:
        if (found := _unrevised(next(published[kind], b""))) != expected:
            raise Violation(f"{kind}: found {found}, expected {expected}")


def _expect_weights(lines, expected, task):
    """A model's last message has its last version, and the weights as of that commit.

    What keys share goes on changing after a key's own last sample.
    """
    last, versions = {}, {}
    for line in lines:
        weights = json.loads(line)
        version = weights.pop("revision", 0), weights["version"]
        if version <= versions.get(key := weights.get("key"), (0, -1)):
            raise Violation(f"weights: the version does not rise at {line[:100]}")
        last[key], versions[key] = weights, version
    final = _by_key(latest_weights(task))
    for key in final.keys() | last.keys():
        if last.get(key) != expected.get(key):
            raise Violation(f"weights: found {last.get(key)}, expected {expected.get(key)}")
        if last.get(key, {}).get("version") != final.get(key, {}).get("version"):
            raise Violation(f"weights: the last of {key} are {last.get(key)}, not {final.get(key)}")
