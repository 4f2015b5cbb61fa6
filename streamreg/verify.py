"""Recomputes what a worker published from its input, in the order that its commits noted.

It reads neither the worker's state nor its batch sizes, and writes nothing to the broker.
"""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from os import PathLike

from streamreg.brokers.protocol import Broker
from streamreg.runtime import notes
from streamreg.runtime.audit import Difference, Unverifiable
from streamreg.runtime.rerun import Rerun
from streamreg.runtime.topics import Topics, count_tasks

__all__ = ["Unverifiable", "Verdict", "verify"]


@dataclass
class Verdict:
    """What was confirmed, up to the first difference if there is one."""

    difference: str | None = None
    records: int = 0
    predictions: int = 0
    rejections: int = 0
    weights: int = 0
    expired: int = 0  # outputs that retention has removed, and so are not checked
    other_build: str | None = None  # from its first commit on, rounding is allowed

    def __str__(self) -> str:
        if self.difference:
            return f"differs after {self.predictions:,} equal predictions: {self.difference}"
        lines = [
            f"confirmed {'within rounding' if self.other_build else 'to the bit'}:"
            f" {self.predictions:,} predictions, {self.rejections:,} rejections"
            f" and {self.weights:,} weights messages, from {self.records:,} records"
        ]
        if self.other_build:
            lines.append(f"the worker ran {self.other_build}, and this is {notes.build()}")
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
        reruns: list[Rerun] = []
        for number in range(count_tasks(broker, name)):
            rerun = Rerun(broker, Topics.of(name), number, reruns, start_from)
            reruns.append(stack.enter_context(closing(rerun)))
        try:
            for rerun in reruns:
                for _ in rerun.commits():
                    progress(sum(each.records for each in reruns))
        except Difference as difference:
            verdict.difference = str(difference)
    for rerun in reruns:
        verdict.records += rerun.records
        verdict.predictions += rerun.predictions.confirmed
        verdict.rejections += rerun.rejections.confirmed
        verdict.weights += rerun.weights.confirmed
        verdict.expired += sum(output.expired for output in rerun.outputs)
        verdict.other_build = verdict.other_build or rerun.other_build
    if verdict.expired and not (verdict.difference or verdict.predictions or verdict.weights):
        raise Unverifiable("retention has left too little to check: all of the output is gone")
    return verdict
