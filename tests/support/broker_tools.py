"""Small steps that the tests of brokers share."""

import json
import select
import signal
import subprocess
import sys
import time
from contextlib import closing, contextmanager

from streamreg.brokers import partitions_of
from streamreg.message import Outgoing

PATIENCE = 60


def eventually(condition, patience=PATIENCE):
    deadline = time.monotonic() + patience
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.01)
    return result


def send(broker, messages):
    with closing(broker.sender()) as sender:
        sender.send(messages)


def numbered(topic, numbers, partition=None):
    return [Outgoing(topic, b"%d" % number, partition=partition) for number in numbers]


def read_to(reader, ends, limit=1000):
    messages = []
    deadline = time.monotonic() + PATIENCE
    while any(reader.positions()[partition] < end for partition, end in ends.items()):
        assert time.monotonic() < deadline, f"stuck at {reader.positions()}, short of {ends}"
        polled = reader.poll(0.1, limit)
        assert len(polled) <= limit
        messages += polled
    return messages


def read_all(broker, topic):
    """Everything committed, once each open transaction has ended."""
    bounds = broker.bounds(partitions_of(broker, topic))
    with closing(broker.reader({p: start for p, (start, _) in bounds.items()})) as reader:
        return read_to(reader, {p: end for p, (_, end) in bounds.items()})


def values(broker, topic):
    return [message.value for message in read_all(broker, topic)]


@contextmanager
def owning(broker, topic):
    """A member of the group named like `topic`, once it holds some task."""
    with closing(broker.join(topic, topic)) as membership:
        eventually(membership.owned)
        yield membership


@contextmanager
def writing(broker, topic):
    with owning(broker, topic) as membership, closing(membership.claim(0)) as writer:
        yield writer


_OWNER = """
import json, sys, time
from streamreg.brokers import connect
from streamreg.brokers.protocol import BrokerError
from streamreg.message import Outgoing, Partition

options, topic = json.loads(sys.argv[1])
membership = connect(**options).join(topic, topic)
while not membership.owned():
    time.sleep(0.01)
writer = membership.claim(0)
for line in sys.stdin:
    try:
        if line.strip() == "claim":
            writer = membership.claim(0)
        else:
            writer.commit([Outgoing(topic, line.strip().encode())], {Partition(topic, 0): 0})
        print("done", flush=True)
    except BrokerError as error:
        print(type(error).__name__, flush=True)
"""


class Owner(subprocess.Popen):
    """Another process that owns task 0, and claims it or commits a word when told."""

    def __init__(self, options, topic):
        command = [sys.executable, "-c", _OWNER, json.dumps([options, topic])]
        super().__init__(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def tell(self, word):
        """Thaws it too, with the order already waiting."""
        print(word, file=self.stdin, flush=True)
        self.send_signal(signal.SIGCONT)
        assert select.select([self.stdout], [], [], PATIENCE)[0], "the owner did not answer"
        return self.stdout.readline().strip()

    def freeze(self):
        self.send_signal(signal.SIGSTOP)

    def __exit__(self, *error):
        self.kill()
        super().__exit__(*error)
