"""A start's options beside those that a task has run under."""

from collections.abc import Iterable

import msgspec

from streamreg.model.model import Model
from streamreg.pipeline.join.join import Join
from streamreg.settings import Settings

# How waiting features were read and found, and waiting labels.
_OF_FEATURES = (
    *("id", "key", "time", "time_format", "timezone", "delay", "label_on_expiry"),
    *("features", "ignore", "numeric", "categorical", "text", "basis", "entity", "weight"),
    *("actions", "action", "propensity"),
)
_OF_LABELS = "id", "target", "weight", "actions", "action"


def resolved(model: Model) -> Settings:
    """With the model and the type that were left to their defaults."""
    kind = model.target.family if model.target.is_provisional else model.target.name
    if model.decisions:
        kind = model.settings.target_type or "number"
    return msgspec.structs.replace(model.settings, model=model.name, target_type=kind)


def are_among(settings: Settings, earlier: Iterable[Settings]) -> bool:
    """Whatever stretches were skipped."""
    return any(
        not msgspec.structs.replace(settings, skip=own.skip).difference(own) for own in earlier
    )


def strand(join: Join | None, old: Settings, new: Settings) -> bool:
    """Whether what is waiting could never meet its other half under the new options."""
    size, labels = (join.size, join.counts()["labels_waiting"]) if join else (0, 0)
    bearing = _OF_FEATURES * (size > labels) + _OF_LABELS * bool(labels)
    if bearing and len(new.target) != len(old.target):
        return True
    return any(getattr(new, name) != getattr(old, name) for name in bearing)
