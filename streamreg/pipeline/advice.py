"""What a task's state suggests that its user should hear."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from streamreg.pipeline.warnings import one_class

if TYPE_CHECKING:
    from streamreg.pipeline.task import Task

_SAME_TIME_SHARE = 0.05
LABELS_OF_ONE_CLASS = 1000  # before a warning, unless records expire: a class may just be rare
TIMES_TOO_SOON = (
    "each label was learned with its record, before the time that it names had come: for a live"
    " job's scores, give --delay the time that a label usually takes"
)
OWN_DRAWS = (
    "rewards were learned for actions that this replay drew, and those are the actions that earned"
    " them only if a job with the same options drew them too: log each record's action and"
    " propensity, or use `rebuild`"
)


def of(task: "Task", at_end: bool) -> Iterator[tuple[object, str]]:
    """Each with its subject, so that it is said once."""
    if task.warnings.are_due(at_end):
        yield from task.warnings.absences(() if at_end else awaited(task))
        yield from task.model.vocabulary.warnings()
        if task.settings.roles.get(weight := task.settings.weight or "") == "weight":
            yield from weight_apart(weight) if weight not in task.settings.ignore else ()
        if text := complaint(task):
            yield "learner", text
    if warning := task.model.learner.warning(task.model.keys.shared):
        yield "labels", warning
    counts = task.metrics.label_counts(task.model)
    has_expired = task.join and 0 in counts.values() and task.join.index.counts["expired"]
    least = 1 if at_end else LABELS_OF_ONE_CLASS // (10 if has_expired else 1)
    if sum(counts.values()) >= least and (warning := one_class({"label_counts": counts})):
        yield "one class", warning
    if task.join and task.join.index.counts["labels_too_late"]:
        late = "labels are arriving after their features have expired, and are not learned"
        yield "late", f"{late}: raise --expire-after or --max-waiting"
    if hint := task.first_labels.hint(task.settings.target[0], at_end):
        yield "type", hint
    if at_end and task.policy.drawn:
        yield "own draws", OWN_DRAWS
    if at_end and not (task.join and task.join.index.counts["labels_joined"]):
        # The labels came with their features, and so perhaps sooner than they would live.
        if warning := same_time(task.metrics.same_time_share):
            yield "same time", warning
        if task.model.target.is_dated and not task.settings.delay:
            yield "too soon", TIMES_TOO_SOON


def complaint(task: "Task") -> str | None:
    return task.model.learner.complaint(task.model.keys.shared)


def awaited(task: "Task") -> tuple[str, ...]:
    """The targets, while every record may still get its label."""
    may_come = task.join and task.settings.id and not task.join.index.counts["expired"]
    return task.settings.target if may_come else ()


def same_time(share: float) -> str | None:
    """Why the scores are better than a forecast's, if so many predictions saw their own time."""
    if share < _SAME_TIME_SHARE:
        return None
    return (
        f"{share:.0%} of the predictions came after a label of their own time had been learned,"
        " which a forecast could not have seen: a replay with --delay 1s gives a forecast's scores"
    )


def weight_apart(field: str) -> Iterator[tuple[object, str]]:
    """An amount tells much, but a weight that was set by the label would give that away."""
    advice = f"add --numeric {field} to predict from it too, or --ignore {field} to confirm"
    yield "weight", f"{field!r} is the weight, and not a feature: {advice}"
