"""A worker in a process of its own, on a broker that is wrapped so as to fail at a chosen step."""

import ctypes
import faulthandler
import logging
import multiprocessing
import os
import signal
import threading
import uuid
from contextlib import closing
from types import SimpleNamespace

from streamreg.brokers import connect
from streamreg.brokers.embedded import log as embedded_log
from streamreg.brokers.protocol import Unavailable
from streamreg.brokers.topics import Router
from streamreg.learners.auto import refit
from streamreg.learners.auto.layers.trees import Trees
from streamreg.runtime import steps
from streamreg.runtime.changelog import Changelog
from streamreg.runtime.publications import Publications
from streamreg.runtime.worker import Worker

RESTORE_STEPS = ("claimed", "reading the state", "state read")
REBUILD_STEPS = "staging a takeover", "about to take over", "taken over", "republishing"
# Only a large state has these, so a worker that is armed for one makes its steps smaller.
LARGE_STEPS = "staging a takeover", "republishing", "staging a checkpoint"
REFIT_STEPS = ("fitting", "committed before the adoption")
COMMIT_STEPS = {
    "embedded": ("prepared", "sent", "committed"),
    "kafka": ("prepared", "begun", "half sent", "sent", "offsets sent", "committed"),
}

# Forked from a server that has done the imports, a worker starts in a fraction of the time.
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(["streamreg.runtime.worker", "kafka", "confluent_kafka"])


class Panel(ctypes.Structure):
    """Shared with the harness. Plain memory, since a kill would leave a lock held."""

    _fields_ = (
        ("step", ctypes.c_char * 32),
        ("action", ctypes.c_char * 32),
        ("commits", ctypes.c_long),  # that held predictions
        ("tasks", ctypes.c_long),
        ("records", ctypes.c_long),
        ("state", ctypes.c_char * 32),
    )


class Victim:
    def __init__(self, broker_options, worker_options, log, sabotage=None, until_idle=False):
        self.panel = _processes.RawValue(Panel)
        arguments = self.panel, broker_options, worker_options, log, sabotage, until_idle
        self.process = _processes.Process(target=_run, args=arguments, daemon=True)
        self.process.start()

    def arm(self, step, action):
        """At its next `step`, the worker is to "die", "freeze" or "lose the answer"."""
        self.panel.action = action.encode()
        self.panel.step = step.encode()

    @property
    def is_armed(self):
        return bool(self.panel.step)


def _run(panel, broker_options, worker_options, log, sabotage, until_idle):
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT), 2)
    faulthandler.register(signal.SIGUSR1)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(process)d %(message)s")
    with closing(connect(**broker_options)) as broker:
        worker = Worker(_Broker(broker, panel, sabotage), **worker_options)
        threading.Thread(target=_report, args=(worker, panel), daemon=True).start()
        worker.run(stop, until_idle)


def _report(worker, panel):
    while not threading.Event().wait(0.02):
        status = worker.status
        panel.state, panel.tasks = status.state.encode(), len(status.tasks)
        panel.records = status.summary.get("records", 0)


class _Wrapper:
    def __init__(self, inner, broker):
        self._inner, self._broker = inner, broker

    def __getattr__(self, name):
        return getattr(self._inner, name)


class _Broker(_Wrapper):
    def __init__(self, inner, panel, sabotage):
        super().__init__(inner, self)
        self.panel, self.sabotage, self.predicting = panel, sabotage, False
        self.fits = set()  # that have started, and are yet to be adopted
        self._watch_refits()
        self._watch_rebuilds()
        self.client = getattr(inner, "_client", None)
        if self.client:
            make = self.client.producer
            self.client.producer = lambda name: _Producer(make(name), self)
        else:
            append = embedded_log.append
            embedded_log.append = lambda *a, **k: (append(*a, **k), self.commit_step("sent"))

    def _watch_refits(self):
        fit, start = refit.fit_forests, Trees._start_fit
        refit.fit_forests = lambda *a: (self.step("fitting"), fit(*a))[1]

        def watched(*arguments):
            self.fits.add(future := start(*arguments))
            return SimpleNamespace(result=lambda: (self.fits.remove(future), future.result())[1])

        Trees._start_fit = watched

    def _watch_rebuilds(self):
        replace, self.is_taking_over = Changelog.replace, False
        stage, complete, sending = Changelog.stage, Changelog._complete, Publications._sending
        needs_staging = Changelog.needs_staging

        def replacing(*arguments):
            self.is_taking_over = True
            self.shrink_steps("republishing", 10_000)
            replace(*arguments)

        def measuring(changelog, store):
            self.shrink_steps("staging a takeover", sum(map(len, store.values())) // 10)
            return needs_staging(changelog, store)

        def between(name, commits):
            for commit in commits:
                yield commit
                self.step(name)

        def publishing(publications, models):
            is_rebuilt = publications._changelog.unsealed.gone is not None
            return between("republishing" if is_rebuilt else "other", sending(publications, models))

        Changelog.replace, Publications._sending = replacing, publishing
        Changelog.needs_staging = measuring
        Changelog.stage = lambda *a: between("staging a takeover", stage(*a))
        Changelog._complete = lambda *a: between("staging a checkpoint", complete(*a))

    def shrink_steps(self, name, size):
        if self.panel.step == name.encode():
            steps.STEP_BYTES = size

    def step(self, name):
        if self.panel.step != name.encode():
            return
        action, self.panel.step = self.panel.action.decode(), b""
        logging.info("FAULT: %s at %r", action, name)
        if action == "lose the answer":
            raise Unavailable("the answer was lost")
        os.kill(os.getpid(), {"die": signal.SIGKILL, "freeze": signal.SIGSTOP}[action])

    def commit_step(self, name):
        if self.predicting:  # a commit with nothing at stake would prove nothing
            self.step(name)

    def join(self, group, topic):
        return _Membership(self._inner.join(group, topic), self)

    def reader(self, positions):
        reader = self._inner.reader(positions)
        return (
            _StateReader(reader, self) if next(iter(positions)).topic.endswith(".state") else reader
        )


class _StateReader(_Wrapper):
    def poll(self, timeout, limit):
        messages = self._inner.poll(timeout, limit)
        self._broker.step("reading the state")
        return messages

    def close(self):
        self._inner.close()
        self._broker.step("state read")


class _Membership(_Wrapper):
    def claim(self, task):
        writer = self._inner.claim(task)
        self._broker.step("claimed")
        return _Writer(writer, self._broker)


class _Writer(_Wrapper):
    def commit(self, messages, positions):
        broker = self._broker
        broker.predicting = any(m.topic.endswith(".predictions") for m in messages)
        broker.commit_step("prepared")
        broker.shrink_steps("staging a checkpoint", 50_000)
        is_taking_over, broker.is_taking_over = broker.is_taking_over, False
        if is_taking_over:
            broker.step("about to take over")
        if broker.sabotage == "no transactions":
            self._commit_in_halves(messages, positions)
        elif broker.sabotage == "no fencing":
            self._commit_unfenced(messages)
        else:
            self._inner.commit(messages, positions)
        broker.commit_step("committed")
        if is_taking_over:
            broker.step("taken over")
        if broker.fits:
            broker.commit_step("committed before the adoption")
        broker.panel.commits += broker.predicting

    def _commit_in_halves(self, messages, positions):
        broker, predicting = self._broker, self._broker.predicting
        broker.predicting = False  # the steps are those of the second half
        with closing(broker.sender()) as sender:
            sender.send([m for m in messages if m.topic.endswith(".predictions")])
        broker.predicting = predicting
        self._inner.commit([m for m in messages if "predictions" not in m.topic], positions)

    def _commit_unfenced(self, messages):
        """All or nothing still, but whoever may own the task."""
        if not self._broker.client:
            with closing(self._broker.sender()) as sender:
                return sender.send(messages)
        with closing(self._broker.client.producer(uuid.uuid4().hex)) as producer:
            producer.begin()
            producer.send(Router(self._broker).route(messages))
            return producer.commit()


class _Producer(_Wrapper):
    def begin(self):
        self._inner.begin()
        self._broker.commit_step("begun")

    def send(self, routed):
        if self._broker.panel.step == b"half sent" and self._broker.predicting:
            self._inner.send({p: sent for p, sent in routed.items() if "predictions" in p.topic})
            self._broker.commit_step("half sent")
        self._inner.send(routed)
        self._broker.commit_step("sent")

    def send_offsets(self, positions, member):
        self._inner.send_offsets(positions, member)
        self._broker.commit_step("offsets sent")
