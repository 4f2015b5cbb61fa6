"""One model as a weights message."""

from typing import Any

import msgspec
import numpy as np

from streamreg.compiled import Floats
from streamreg.features import hashing
from streamreg.learners.base import Kind, Weights
from streamreg.pipeline.bank import LOSS, VERSION
from streamreg.pipeline.model import Model

# Larger covariances would swamp the topic; the `std` of each weight is always there.
_MOST_COVARIANCE_CELLS = 64 * 64


def weights_message(model: Model, key: int) -> dict[str, Any]:
    slot = model.keys.slot(key)
    names, weights = named_weights(model, key)
    version, loss = model.bank.tallies[slot, [VERSION, LOSS]].tolist()
    message = {"key": msgspec.json.decode(model.keys.literals[slot])} if model.settings.key else {}
    message["version"] = int(version)
    message |= describe(names, weights, model.settings.target)
    message["feature_means"] = _feature_means(model, slot, weights)
    if model.settings.key and version:
        message["log_loss" if model.bank.learner.binary else "mae"] = loss / version
    return message


def _feature_means(model: Model, slot: int, weights: Weights) -> dict[str, float]:
    """What stands in for each missing number."""
    if weights.typical is not None:
        pairs = zip(model.layout.features, weights.typical.tolist(), strict=True)
        return {feature.name: mean for feature, mean in pairs if feature.kind == Kind.NUMBER}
    totals = zip(model.layout.fields, model.bank.totals[slot].tolist(), strict=True)
    return {name: total / count for name, (total, count) in totals if count}


def named_weights(model: Model, key: int) -> tuple[list[str], Weights]:
    slot, bank = model.keys.slot(key), model.bank
    names = [feature.name for feature in model.layout.features]
    if not bank.learner.hashed:
        return names, bank.learner.weights(bank.models, bank.shared, slot)
    hashes = np.concatenate([model.design.feature_hashes, model.layout.vocabulary.known[:, 0]])
    weights = bank.learner.weights_at(bank.shared, hashing.salted(hashes, key))
    return names + model.layout.value_names, weights


def describe(names: list[str], weights: Weights, targets: tuple[str, ...]) -> dict[str, Any]:
    def by_target(values: list[Any]) -> Any:
        return values[0] if len(targets) == 1 else dict(zip(targets, values, strict=True))

    def by_name(values: Floats) -> Any:
        return by_target([dict(zip(names, row, strict=True)) for row in values.tolist()])

    described = {"weights": by_name(weights.mean)}
    covariance, variance = weights.covariance, weights.variance
    if covariance is not None:
        variance = covariance.diagonal(axis1=1, axis2=2)
    if variance is not None:
        described["std"] = by_name(np.sqrt(np.maximum(variance, 0)))
    if covariance is not None and covariance.size <= _MOST_COVARIANCE_CELLS:
        described["covariance"] = by_target(covariance.tolist())
    return described | {name: float(value) for name, value in weights.figures.items()}
