"""Keeps workers running under load, and does one harm after another to them."""

import os
import random
import signal
import threading
import time
from contextlib import closing, suppress
from functools import partial

import psutil

from streamreg.audit.job_state import TaskState
from streamreg.audit.rebuild import Rebuild
from streamreg.brokers import connect
from streamreg.brokers.protocol import Unavailable
from streamreg.errors import StateError
from tests.faults import oracle
from tests.faults.scenario import Source
from tests.faults.victim import COMMIT_STEPS, REBUILD_STEPS, RESTORE_STEPS, Victim

PATIENCE = 90  # seconds, for what should take a few
REBUILD_RATE = 100  # records a second
HURRIED = {
    "session.timeout.ms": "1000",
    "heartbeat.interval.ms": "100",
    "segment.bytes": str(1 << 20),  # so that the state topic is compacted all the while
    "retention.bytes": "-1",
}


def _has_learned(broker, name):
    try:
        return all(task.summary.get("learned") for task in TaskState.all_of(broker, name))
    except StateError:
        return False


class Harness:
    """`server` is a KafkaServer, or None for the embedded broker. Workers alternate `clients`."""

    def __init__(
        self, scenario, folder, server, clients, seed, rate, sabotage=None, properties=HURRIED
    ):
        self.scenario, self.log = scenario, folder / "workers.log"
        self.random, self.source = random.Random(seed), Source(scenario, seed)
        self.workers = []
        self._server, self._clients, self._rate, self._sabotage = server, clients, rate, sabotage
        address = server.address if server else str(folder / "broker.db")
        self._options = {"address": address, "properties": properties}
        self._started = 0
        self._quiet = threading.Event()
        self._sending = threading.Lock()
        self._load = threading.Thread(target=self._keep_sending)

    def __enter__(self):
        oracle.warm_up(self.scenario)
        self.broker = connect(client="confluent", **self._options)
        for topic in self.scenario.topics:
            self.broker.create(topic, self.scenario.partitions)
        self._sender = self.broker.sender()
        self._load.start()
        return self

    def __exit__(self, *_):
        self._quiet.set()
        self._load.join()
        for worker in self.workers:
            worker.process.kill()
            worker.process.join()
        self._sender.close()
        self.broker.close()

    def faults(self):
        """Every fault that applies to this broker, by name."""
        steps = COMMIT_STEPS["kafka" if self._server else "embedded"]
        return {
            "kill -9": self._kill,
            **{f"die once {step}": partial(self._die, step) for step in steps},
            **{f"die restoring: {s}": partial(self._die_restoring, s) for s in RESTORE_STEPS},
            **{f"rebuild, and die {s}": partial(self._rebuild, s) for s in REBUILD_STEPS},
            "die staging a checkpoint": partial(self._die, "staging a checkpoint"),
            "freeze once prepared": partial(self._freeze, "prepared"),
            "two start at once": self._twins,
            "one joins, one leaves": self._join_and_leave,
            "lose a commit": partial(self._lose_answer, steps[-2]),
            "lose a commit's answer": partial(self._lose_answer, "committed"),
        } | (
            {
                "freeze in a transaction": partial(self._freeze, "offsets sent"),
                "kill the broker": self._kill_broker,
            }
            if self._server
            else {"fill the disk": self._fill_disk}
        )

    def inflict(self, fault):
        while len(self.workers) < 2:
            self.start()
        self.faults()[fault](self.owner())

    def kill_in_a_refit(self, step):
        """For a young stream: an old one may go for minutes without a refit."""
        self.start()
        self._die(step, self.owner())

    def finish(self, records=0):
        """Let the workers reach the end of the stream, and check their output."""
        self._quiet.set()
        self._load.join()
        self.top_up(records)
        for worker in list(self.workers):
            self.stop(worker)
        last = self.start(until_idle=True)
        last.process.join()
        counts = oracle.check(self.broker, self.scenario)
        self.bury(last, 0)
        return counts

    def top_up(self, records):
        """Send at once until the stream has so many records."""
        while self.source.records < records:
            with self._sending:
                self.send(self.source.messages(20_000))

    def start(self, until_idle=False, **changes):
        client = self._clients[self._started % len(self._clients)]
        self._started += 1
        options = self._options | {"client": client}, self.scenario.worker_options | changes
        self.workers.append(Victim(*options, self.log, self._sabotage, until_idle))
        return self.workers[-1]

    def stop(self, worker):
        while not worker.panel.state and worker.process.is_alive():  # until it handles signals
            time.sleep(0.005)
        worker.process.terminate()
        self.bury(worker, 0)

    def _kill(self, owner):
        time.sleep(self.random.uniform(0, 0.3))
        owner.process.kill()
        self.bury(owner, -signal.SIGKILL)

    def _die(self, step, owner):
        self._strike(owner, step, "die")
        self.bury(owner, -signal.SIGKILL)

    def _die_restoring(self, step, _):
        heir = self.start()
        self._strike(heir, step, "die", grace=0)
        self.bury(heir, -signal.SIGKILL)

    def _rebuild(self, step, owner):
        """With nothing changed, so that the output must still be that of an undisturbed run."""
        with closing(connect(client="confluent", **self._options)) as broker:
            self.wait("each task's first label", partial(_has_learned, broker, self.scenario.name))
            owner.arm(step, "die")
            # It has to catch up with the stream, on a machine that the workers keep busy.
            rate, self._rate = self._rate, min(self._rate, REBUILD_RATE)
            assert Rebuild(broker, self.scenario.name).run().has_taken_over
            self._rate = rate
        # On a busy machine it may have lost its task, and so never reach the step.
        self.wait(step, lambda: not (owner.is_armed and owner.panel.tasks))
        owner.process.kill()
        self.bury(owner, -signal.SIGKILL)

    def _freeze(self, step, owner):
        """Thaw it once another has taken over, and give it the chance to do harm."""
        self._frozen(owner, step)
        if self.workers == [owner]:
            self.start()
        others, tasks = [w for w in self.workers if w is not owner], len(self.scenario.tasks)
        self.wait("a takeover", lambda: sum(w.panel.tasks for w in others) == tasks)
        self.owner()
        os.kill(owner.process.pid, signal.SIGCONT)
        time.sleep(0.5)

    def _twins(self, _):
        for worker in list(self.workers):
            self.stop(worker)
        self.start(), self.start()

    def _join_and_leave(self, owner):
        self.start()
        self._await_all()
        self.stop(owner)

    def _lose_answer(self, step, owner):
        self._strike(owner, step, "lose the answer")

    def _kill_broker(self, owner):
        self._await_all()
        self._frozen(owner, self.random.choice(["sent", "offsets sent"]))
        self._server.kill()
        os.kill(owner.process.pid, signal.SIGCONT)
        self._server.start()

    def _fill_disk(self, _):
        """No worker may write to any file past its first page."""
        self._await_all()
        processes = [psutil.Process(worker.process.pid) for worker in self.workers]
        for process in processes:
            process.rlimit(psutil.RLIMIT_FSIZE, (4096, psutil.RLIM_INFINITY))
        self.wait("an outage", lambda: any(w.panel.state == b"outage" for w in self.workers))
        for process in processes:
            process.rlimit(psutil.RLIMIT_FSIZE, (psutil.RLIM_INFINITY, psutil.RLIM_INFINITY))

    def _frozen(self, worker, step):
        self._strike(worker, step, "freeze")
        process = psutil.Process(worker.process.pid)
        self.wait("a freeze", lambda: process.status() == psutil.STATUS_STOPPED)

    def _strike(self, worker, step, action, grace=2):
        """If it does not reach the step by itself, the others leave, so that it must."""
        worker.arm(step, action)
        deadline = time.monotonic() + grace
        self.wait(step, lambda: not worker.is_armed or time.monotonic() >= deadline)
        for other in [other for other in self.workers if other is not worker and worker.is_armed]:
            self.stop(other)
        self.wait(step, lambda: not worker.is_armed)

    def _await_all(self):
        starting = b"", b"starting"
        self.wait("all to join", lambda: all(w.panel.state not in starting for w in self.workers))

    def owner(self):
        """The first worker to commit predictions from now on."""
        before = {worker: worker.panel.commits for worker in self.workers}
        return self.wait(
            "a commit", lambda: next((w for w in before if w.panel.commits > before[w]), None)
        )

    def wait(self, what, condition):
        deadline = time.monotonic() + PATIENCE
        while not (result := condition()):
            if time.monotonic() > deadline or any(w.process.exitcode for w in self.workers):
                raise AssertionError(f"waited in vain for {what}:\n{self._post_mortem()}")
            time.sleep(0.005)
        return result

    def bury(self, worker, exit_code):
        worker.process.join(PATIENCE)
        assert worker.process.exitcode == exit_code, self._post_mortem()
        self.workers.remove(worker)

    def _post_mortem(self):
        """The end of the workers' log, with where each live one stands."""
        for worker in filter(lambda worker: worker.process.is_alive(), self.workers):
            os.kill(worker.process.pid, signal.SIGUSR1)
            time.sleep(0.2)
        return self.log.read_text()[-10_000:]

    def _keep_sending(self):
        last = time.monotonic()
        while self._rate and not self._quiet.wait(0.05):
            seconds, last = min(time.monotonic() - last, 1), time.monotonic()
            with self._sending:
                self.send(self.source.messages(int(self._rate * seconds)))

    def send(self, messages):
        """A retry may send some twice. They are then input twice, for the oracle too."""
        for _ in range(PATIENCE):
            with suppress(Unavailable):
                return self._sender.send(messages)
            time.sleep(0.5)
        raise AssertionError("the broker stayed down")
