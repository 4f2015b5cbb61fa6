"""Recomputes what a worker published from its input, in the order of its commit log.

It reads neither the worker's state nor its batch sizes, and writes nothing to the broker.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import islice
from os import PathLike
from pathlib import Path

from streamreg import migrate
from streamreg.audit.output_cursor import OutputCursor
from streamreg.brokers.protocol import Broker
from streamreg.data.batch import Batch
from streamreg.message import Partition
from streamreg.model import saving
from streamreg.pipeline.results import Results
from streamreg.pipeline.task import Task
from streamreg.runtime import commit_log
from streamreg.runtime.commit_log import Commit
from streamreg.runtime.model_topic import has_own_weights, merged_weights
from streamreg.runtime.outputs import (
    alerts_of,
    forecast_line,
    predictions_of,
    rejections_of,
    weights_line,
)
from streamreg.runtime.past import CommittedInput, Difference, Past, Rerun, Unverifiable
from streamreg.runtime.topics import Topics, count_tasks
from streamreg.state.file import read_state
from streamreg.state.store import DiskStore

__all__ = ["Unverifiable", "Verdict", "verify"]


@dataclass
class Verdict:
    """What was confirmed, up to the first difference if there is one."""

    difference: str | None = None
    records: int = 0
    predictions: int = 0
    rejections: int = 0
    weights: int = 0
    forecasts: int = 0
    alerts: int = 0
    revision: int = 0
    expired: int = 0  # outputs that retention has removed, and so are not checked
    first: int = 0  # the commit from which the state was migrated, or the latest such of any task
    other_build: str | None = None  # from its first commit on, rounding is allowed

    def __str__(self) -> str:
        if self.difference:
            return f"differs after {self.predictions:,} equal predictions: {self.difference}"
        lines = [
            f"confirmed {'within rounding' if self.other_build else 'to the bit'}:"
            f" {self.predictions:,} predictions, {self.rejections:,} rejections"
            f" and {self.weights:,} weights messages, from {self.records:,} records"
        ]
        if self.forecasts:
            lines.append(f"and so were {self.forecasts:,} forecasts")
        if self.revision:
            lines.append(
                f"through revision {self.revision}, which was learned again from its input"
            )
        if self.first:
            lines.append(
                f"from commit {self.first:,} on: the earlier ones followed another release's rules"
            )
        if self.other_build:
            lines.append(f"the worker ran {self.other_build}, and this is {commit_log.build()}")
        if self.expired:
            lines.append(f"retention has removed {self.expired:,} earlier outputs: not checked")
        return "\n".join(lines)


def verify(
    broker: Broker,
    name: str,
    start_from: str | PathLike[str] | None = None,
    progress: Callable[[int], object] = lambda records: None,
) -> Verdict:
    """Check all that the worker has committed by now. Raises `Unverifiable` if it can't be."""
    verdict = Verdict()
    with ExitStack() as stack:
        verifiers: list[TaskVerifier] = []
        for number in range(count_tasks(broker, name)):
            verifier = TaskVerifier(broker, Topics.of(name), number, verifiers, start_from)
            verifiers.append(stack.enter_context(closing(verifier)))
        try:
            for verifier in verifiers:
                for _ in verifier.commits():
                    progress(sum(each.records for each in verifiers))
        except Difference as difference:
            verdict.difference = str(difference)
    for verifier in verifiers:
        verdict.records += verifier.records
        verdict.predictions += verifier.predictions.confirmed
        verdict.rejections += verifier.rejections.confirmed
        verdict.weights += verifier.weights.confirmed
        verdict.forecasts += verifier.forecasts.confirmed
        verdict.alerts += verifier.alerts.confirmed
        verdict.revision = max(verdict.revision, verifier.revision)
        verdict.expired += sum(output.expired for output in verifier.outputs)
        verdict.first = max(verdict.first, verifier.first or 0)
        verdict.other_build = verdict.other_build or verifier.other_build
    if verdict.expired and not (verdict.difference or verdict.predictions or verdict.weights):
        raise Unverifiable("retention has left too little to check: all of the output is gone")
    return verdict


class TaskVerifier:
    """Runs one task again from its first commit, and compares each result with what it published.

    `peers` comes to hold every task's verifier, this one's included, by number.
    """

    def __init__(
        self,
        broker: Broker,
        topics: Topics,
        number: int,
        peers: list["TaskVerifier"],
        start_from: str | PathLike[str] | None,
    ) -> None:
        self.records = self.revision = 0
        self.other_build: str | None = None
        self._broker, self._peers = broker, peers
        self._start_from = start_from
        # Their ends are asked before the commit log's, so each output before them is in the log.
        published = (
            topics.predictions,
            topics.rejected,
            topics.weights,
            topics.alerts,
            topics.scored,
            topics.forecasts,
        )
        made = topics.existing(broker, among=published)
        self._is_scored = topics.scored in made
        self.outputs = [OutputCursor(broker, Partition(t, number), t in made) for t in published]
        self.predictions, self.rejections, self.weights, self.alerts = self.outputs[:4]
        self.scored, self.forecasts = self.outputs[4:]
        self._store, self._given = DiskStore(), DiskStore()
        self._log_partition = Partition(topics.commits, number)
        self._name = f"{topics.commits}[{number}]"
        self._commits = commit_log.read_commits(
            broker, self._log_partition, committed=False, snapshot=self._store
        )
        self._rerun: Rerun  # once there is a `first`
        self.first: int | None = None  # the first commit that can be recomputed
        self._sequence = 0
        self._has_other_rules = False
        self._room = 0
        self._models: dict[int, dict[str, bytes]] = {}  # that may yet be merged, by sequence

    @property
    def _is_exact(self) -> bool:
        return not any(peer.other_build for peer in self._peers)

    def commits(self) -> Iterator[Commit]:
        """Check the rest of the task, yielding each commit as it is passed."""
        for commit in self._commits:
            self._check_commit(commit)
            yield commit
        if self.first is None and self._sequence and self._has_other_rules:
            raise Unverifiable(
                f"every commit of {self._name} is from a release with other rules:"
                " verify checks those that a worker of this release goes on to make"
            )
        if self.first is None and (
            self._sequence or self._broker.bounds([self._log_partition])[self._log_partition].start
        ):
            raise self._expired()
        if self.first is not None:
            self._rerun.catch_up()
        for output in self.outputs:
            output.expect_end()
        self.close()

    def model_at(self, sequence: int) -> dict[str, bytes]:
        """The model that this task published with that commit. Merges ask in rising order.

        It is empty if the commit is too early to recompute.
        """
        for commit in islice(self._commits, max(0, sequence + 1 - self._sequence)):
            self._check_commit(commit)
        self._models = {at: parts for at, parts in self._models.items() if at >= sequence}
        if self.first is None or sequence < self.first:
            return {}
        if sequence not in self._models:
            raise Difference(f"weights were merged from a model that {self._name} does not note")
        return self._models[sequence]

    def close(self) -> None:
        for output in self.outputs:
            output.close()
        if self.first is not None:
            self._rerun.source.close()
        self._commits.close()
        self._store.close()
        self._given.close()

    def _check_commit(self, commit: Commit) -> None:
        if self.first is None and not self._begin(commit):
            self._sequence = commit.sequence + 1
            return
        if commit.sequence != self._sequence:
            self._rerun.catch_up()
            raise Difference(
                f"{self._name} has commit {commit.sequence} after {self._sequence - 1}"
            )
        self._sequence += 1
        foreign = commit.build != commit_log.build() and not self.other_build
        if foreign or commit.room != self._room:
            self._rerun.catch_up()
            self._room = commit.room
        if foreign:
            self.other_build = commit.build
        self._rerun.follow(commit, commit.options)
        if commit.rebuilt:
            self._rebuild(commit.rebuilt, commit.sequence)
        self._rerun.take(commit)
        if commit.published or commit.merged:
            self._rerun.catch_up()
            self._check_weights(commit)

    def _begin(self, commit: Commit) -> bool:
        """Start the task, if this commit says how."""
        if not (origin := commit.origin):
            return False
        if origin.format < migrate.FIRST_OF_TODAYS_RULES:
            self._has_other_rules = True
            return False
        if origin.start_checksum is not None:
            if self._start_from:
                read_state(Path(self._start_from), self._store)
                migrate.upgrade(self._store)
            if commit_log.checksum(self._store) != origin.start_checksum:
                raise Unverifiable("the worker began from a saved state: give it as --start-from")
        elif len(self._store) != origin.parts:
            raise self._expired()
        task = Task(origin.settings, self._store, origin.runtime)
        if self._store:
            task.checkpoint()
            self._given.update(self._store)
        self.first = self._sequence = commit.sequence
        positions = {Partition(topic, number): at for topic, number, at in origin.positions}
        source = CommittedInput(self._broker, {}, positions)
        self._rerun = Rerun(task, source, {}, self._check_batch)
        for output in self.outputs:
            output.seek(positions.get(output.partition, 0))
        return True

    def _rebuild(self, rebuilt: commit_log.Rebuilt, sequence: int) -> None:
        """From its base: neither the rebuild's work nor any snapshot is taken on trust."""
        self._rerun.catch_up()
        store = self._given.copy() if rebuilt.base.kind == "given" else DiskStore()
        replaced, self._store = self._store, store
        with closing(replaced):
            past = Past(rebuilt.base, rebuilt.skip, store, rebuilt.base.mark)
            past.advance(self._broker, self._log_partition, sequence)
            if rebuilt.base.kind == "left" and past.task.counts["records"] != rebuilt.records:
                raise Unverifiable("retention has left too little: the rebuild had more input")
            alerts = past.task.succeed(self._rerun.task, rebuilt.revision)
        self._rerun.task, self.revision = past.task, rebuilt.revision
        self.alerts.expect(alerts_of(alerts), exact=self._is_exact)

    def _check_batch(self, batch: Batch, results: Results) -> None:
        self.predictions.expect(predictions_of(results), exact=self._is_exact)
        self.rejections.expect(rejections_of(results, self._room), exact=self._is_exact)
        self.alerts.expect(alerts_of(results.alerts), exact=self._is_exact)
        if results.scored and not self._is_scored:
            self._broker.describe([self.scored.partition.topic])  # raises if it is only hidden
        self.scored.expect(results.scored, exact=self._is_exact)
        self.records += batch.size

    def _check_weights(self, commit: Commit) -> None:
        weights, forecasts = [], self._rerun.task.model.forecasts(commit.published)
        self.forecasts.expect(
            [forecast_line(one, commit.room) for one in forecasts], exact=self._is_exact
        )
        if has_own_weights(self._rerun.task.model, self._log_partition.number, len(self._peers)):
            weights = [self._rerun.task.model.weights(key) for key in commit.published]
        elif commit.published:
            earlier = (
                {} if self._log_partition.number else self._models
            )  # others run only as far as asked
            self._models = earlier | {
                commit.sequence: saving.to_predict(self._rerun.task.model, commit.published)
            }
        if commit.merged:
            sources = zip(self._peers, commit.merged, strict=True)
            models = [peer.model_at(at) for peer, at in sources if at >= 0]
            if not all(models):
                self.weights.skip()
                return
            weights = [merged_weights(models)]
        lines = [weights_line(one, commit.room) for one in weights]
        self.weights.expect(lines, exact=self._is_exact)

    def _expired(self) -> Unverifiable:
        return Unverifiable(
            f"retention has left too little to check: {self._name} has lost the first commits,"
            " and every result depends on them"
        )
