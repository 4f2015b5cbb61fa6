"""Each command, on ready-made topics, with just the permissions that the manual gives it."""

import logging
from contextlib import closing, contextmanager
from itertools import product
from pathlib import Path

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    NewTopic,
    ResourcePatternType,
    ResourceType,
)

from streamreg import LiveModel
from streamreg.audit import housekeeping
from streamreg.audit.rebuild import Rebuild
from streamreg.audit.verify import verify
from streamreg.brokers import CLIENTS, connect
from streamreg.runtime.changelog import restore_live
from streamreg.settings import Runtime
from streamreg.views.dashboard import LiveRun
from streamreg.views.report import report_jobs
from tests.brokers.test_security import login
from tests.support.broker_tools import eventually
from tests.support.pipeline import linear
from tests.support.workers import bayes, kafka_admin, put, retention_of, set_retention, work

MANUAL = (Path(__file__).parents[2] / "docs" / "operations.md").read_text()
TO_FOLLOW, TO_CREATE = "To follow the input's retention", "If they do not exist"
ALLOW = AclPermissionType.ALLOW


def table(heading):
    rows = MANUAL[MANUAL.index(heading) :].partition("\n\n")[0].splitlines()[2:]
    return [[cell.strip() for cell in row.split("|")[1:-1]] for row in rows]


class Cluster:
    """With two `tasks`, the job is also `--scored`, and so uses every topic of the table."""

    def __init__(self, server, client, topic, tasks):
        self.options = {"address": server.address, "client": client}
        self.login = {"client": client, "properties": login(server, username="guest")}
        self.address, self.input, self.name = server.sasl_address, topic, f"{topic}-w"
        self._admin, self._tasks = kafka_admin(self.options), tasks
        (*_, self._of_input), *rows = table("| Topic | Holds |")
        self.own = {
            self._named(name): (cleanup.partition(",")[0], needs)
            for name, holds, cleanup, needs in rows
            if tasks > 1 or "only with" not in holds
        }
        with closing(connect(**self.options)) as broker:
            put(
                broker, topic, [r | {"k": n % 2} for n, r in enumerate(linear(40))], tasks, self._at
            )
        set_retention(self.options, topic, -1)

    def make_topics(self):
        topics = [
            NewTopic(t, 2 if "rebuilds" in t else self._tasks, config={"cleanup.policy": cleanup})
            for t, (cleanup, _) in self.own.items()
        ]
        for done in self._admin.create_topics(topics).values():
            done.result()

    def work(self, guest):
        many = {"partitioned": True, "runtime": Runtime(scored=True)} if self._tasks > 1 else {}
        return work(guest, self.input, bayes(key="k"), **many)

    @contextmanager
    def allowing(self, command, *extras):
        """Yields a broker for a user who has that command's permissions, and no others."""
        rules = [
            AclBinding(kind, name, ResourcePatternType.LITERAL, "User:guest", "*", need, ALLOW)
            for kind, name, need in set(self._permissions(command, extras))
        ]
        for done in self._admin.create_acls(rules).values():
            done.result()
        eventually(lambda: self._granted() == set(rules))
        try:
            with closing(connect(self.address, **self.login)) as guest:
                yield guest
        finally:
            names = {rule.name for rule in rules}
            for done in self._admin.delete_acls(list(map(self._filter, names))).values():
                done.result()

    def _permissions(self, command, extras):
        places = {
            "The job's topics": (ResourceType.TOPIC, self.own),
            "The input": (ResourceType.TOPIC, [self.input]),
            "The group `N`": (ResourceType.GROUP, [self.name]),
            "The transactional ids `N-0`, `N-1` and so on": (
                ResourceType.TRANSACTIONAL_ID,
                [f"{self.name}-{number}" for number in range(self._tasks)],
            ),
        }
        wanted = [
            (needs, *places.get(on, (ResourceType.TOPIC, [self._named(on)])))
            for commands, needs, on, only in table("| Command | Needs |")
            if f"`{command}`" in commands and only in ("", *extras)
        ]
        if command in ("run", "rebuild"):
            wanted += [(self._of_input, *places["The input"])]
            wanted += [(needs, ResourceType.TOPIC, [t]) for t, (_, needs) in self.own.items()]
        for needs, kind, names in wanted:
            for need, name in product(needs.split(", "), names):
                yield kind, name, AclOperation[need.replace("Configs", "_Configs").upper()]

    def _granted(self):
        found = self._admin.describe_acls(self._filter(None)).result()
        return {rule for rule in found if rule.name.startswith(self.input)}

    def _named(self, cell):
        return self.name + cell.strip("`").removeprefix("N")

    def _at(self, record):
        return record["k"] % self._tasks

    @staticmethod
    def _filter(name):
        anything = ResourcePatternType.ANY, "User:guest", None, AclOperation.ANY, ALLOW
        return AclBindingFilter(ResourceType.ANY, name, *anything)


@pytest.mark.parametrize(("client", "tasks"), [*product(CLIENTS, [1]), ("confluent", 2)])
def test_each_command_works_with_just_its_permissions(
    kafka_server, client, topic, tasks, tmp_path, caplog
):
    (cluster := Cluster(kafka_server, client, topic, tasks)).make_topics()
    name, log = cluster.name, f"{cluster.name}.commits"
    with cluster.allowing("run") as guest, caplog.at_level(logging.WARNING):
        assert cluster.work(guest)["learned"] == 40
    assert caplog.text.count(f"{log} may expire") == 1 and "retention.ms=-1" in caplog.text
    with cluster.allowing("rebuild") as guest:
        assert Rebuild(guest, name, alpha=2.0).run().has_taken_over
    with cluster.allowing("serve"), LiveModel(name, cluster.address, **cluster.login) as model:
        assert model.predict({"k": 0})["revision"] == 1
    with cluster.allowing("inspect") as guest:
        assert restore_live(guest, name, {}).task.metrics.learned == 40 // tasks
    with cluster.allowing("verify") as guest:
        assert str(verify(guest, name)).startswith("confirmed to the bit: 40 predictions")
        assert name not in [job["name"] for job in housekeeping.jobs(guest)]
        assert f"{name} is left out" in caplog.text
    with cluster.allowing("jobs") as guest:
        assert [job["learned"] for job in housekeeping.jobs(guest) if job["name"] == name] == [40]
    with cluster.allowing("report") as guest:
        report_jobs(guest, [name], tmp_path / "report.html")
    with cluster.allowing("dashboard") as guest, closing(LiveRun(guest, name)) as dashboard:
        dashboard.catch_up()
        assert dashboard.snapshot().summary["learned"] == 40
    with cluster.allowing("delete") as guest:
        assert set(housekeeping.delete(guest, name)) == cluster.own.keys()


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("extra", [TO_CREATE, TO_FOLLOW])
def test_either_extra_permission_keeps_the_log(kafka_server, client, topic, extra, caplog):
    cluster = Cluster(kafka_server, client, topic, tasks=1)
    if extra != TO_CREATE:
        cluster.make_topics()
    with cluster.allowing("run", extra) as guest, caplog.at_level(logging.WARNING):
        cluster.work(guest)
    eventually(lambda: retention_of(cluster.options, f"{cluster.name}.commits") == (-1, -1))
    assert "may expire" not in caplog.text
