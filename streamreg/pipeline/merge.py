"""One set of weights from the models of several partitions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streamreg import learners
from streamreg.errors import SettingsError
from streamreg.pipeline.bank import VERSION
from streamreg.pipeline.keys import UNKEYED
from streamreg.pipeline.model import Model
from streamreg.pipeline.weights import describe
from streamreg.settings import Settings


def require_mergeable(settings: Settings) -> None:
    if not Model(settings, {}).bank.learner.merges:
        half_life = " with --half-life" if settings.half_life else ""
        raise SettingsError(
            f"--model {settings.model or learners.DEFAULT}{half_life} cannot merge partitions"
            " exactly: add --key, or use ols, ridge or bayes without --half-life"
        )


def merged_weights(partitions: Sequence[Mapping[str, bytes]]) -> dict[str, Any]:
    """Add up the partitions' sufficient statistics by feature name."""
    models = [Model.saved_in(dict(parts)) for parts in partitions]
    features = {f.name: f for model in models for f in model.layout.features}
    column_of = {name: column for column, name in enumerate(features)}
    settings = models[0].settings
    learner = learners.chosen(settings)(settings, list(features.values()))
    merged, version = learner.blank(1), 0
    for model in models:
        slot = model.keys.slot(UNKEYED)
        columns = np.array([column_of[f.name] for f in model.layout.features], np.int64)
        learner.absorb(merged, 0, model.bank.models, slot, columns)
        version += int(model.bank.tallies[slot, VERSION])
    weights = learner.weights(merged, learner.blank_shared(), 0)
    return {"version": version} | describe(list(features), weights, settings.target)
