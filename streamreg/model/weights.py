"""A model's weights: as a message, as a draw from their posterior, and merged across partitions."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from streamreg.compiled import Floats
from streamreg.errors import SettingsError
from streamreg.features.block import UNKEYED
from streamreg.features.history import LOSS, VERSION
from streamreg.learners.base import Feature, Kind, Weights
from streamreg.model import saving
from streamreg.model.samples import Samples
from streamreg.model.span import Span

if TYPE_CHECKING:
    from streamreg.model.model import Model

# Larger covariances would swamp the topic; the `std` of each weight is always there.
_MOST_COVARIANCE_CELLS = 64 * 64


def named(model: "Model", key: int = UNKEYED) -> tuple[list[str], Weights]:
    keys, known, slot = model.keys, model.vocabulary, model.keys.slot(key)
    names = [feature.name for feature in _weighted(model)]
    if not model.learner.hashed or model.learner.summarises:
        return names, model.learner.weights(keys.models, keys.shared, slot)
    return names + known.value_names, model.learner.weights_at(keys.shared, key, known.values[:, 0])


def _weighted(model: "Model") -> list[Feature]:
    """The weights of `auto` are those of its plain line. A policy has only its mean reward."""
    features = model.vocabulary.features[: 1 if model.decisions else None]
    return [feature for feature in features if feature.kind != Kind.ACTIVITY]


def versioned(model: "Model", version: Any) -> dict[str, Any]:
    """What says which model it was."""
    return (
        {"version": version, "revision": model.revision} if model.revision else {"version": version}
    )


def message(model: "Model", key: int) -> dict[str, Any]:
    names, weights = named(model, key)
    keys, slot, keyed = model.keys, model.keys.slot(key), model.settings.key
    version, loss = keys.tallies[slot, [VERSION, LOSS]].tolist()
    found = {"key": msgspec.json.decode(keys.literals[slot] or "null")} if keyed else {}
    found |= versioned(model, int(version)) | _described(names, weights, _rows(model, weights))
    found["feature_means"] = _feature_means(model, slot, weights)
    if weights.importance is not None:
        found["importance"] = _importance(model, weights.importance)
    if keyed and version:
        found[model.target.loss] = loss / version
    return found


def importance(model: "Model") -> dict[str, float]:
    return _importance(model, named(model)[1].importance or {})


def merged(models: Sequence["Model"]) -> dict[str, Any]:
    """Add up the partitions' sufficient statistics by feature name."""
    features = {f.name: f for model in models for f in model.vocabulary.features}
    column_of = {name: column for column, name in enumerate(features)}
    learner = type(models[0].learner)(models[0].settings, list(features.values()))
    total, version = learner.blank(1), 0
    for model in models:
        slot = model.keys.slot(UNKEYED)
        columns = np.array([column_of[f.name] for f in model.vocabulary.features], np.int64)
        learner.absorb(total, 0, model.keys.models, slot, columns)
        version += int(model.keys.tallies[slot, VERSION])
    weights = learner.weights(total, learner.blank_shared(), 0)
    return versioned(models[0], version) | _described(
        list(features), weights, learner.settings.target
    )


def draw(model: "Model", samples: Samples, random: np.random.Generator) -> Floats:
    """wᵀφ, samples × targets, under one draw of the w of their one key."""
    block, key = samples.block, int(samples.block.heads["key"][0])
    if not model.learner.hashed:
        # In a copy, so that a new value has a weight to draw: a new arm must get its chance.
        model = type(model)(model.settings, saving.to_predict(model, [key]))
        for row in range(block.size):
            model.vocabulary.grow(block[row : row + 1])
            model.widen()
    span = Span(model, samples, np.full(block.size, model.keys.slot(key)), block.most_tokens)
    span.encode()
    span.recall()
    events = span.events
    if model.learner.hashed:
        return model.learner.draw(model.keys.models, model.keys.shared, events, random)
    weights, phi = named(model, key)[1], events.phi
    if weights.covariance is None or np.isnan(weights.covariance).any():
        raise SettingsError("the model has no posterior to draw from")
    if weights.typical is not None:
        phi = np.where(np.isnan(phi), weights.typical, phi)
    by_target = zip(weights.mean, weights.covariance, strict=True)
    return np.column_stack([phi @ _normal(m, s, random) for m, s in by_target])


def _rows(model: "Model", weights: Weights) -> tuple[str, ...]:
    """What each row of weights is for: a target, or a class."""
    target = model.target
    return (
        tuple(target.classes[: len(weights.mean)]) if target.has_classes else model.settings.target
    )


def _importance(model: "Model", variances: Mapping[int | str, float]) -> dict[str, float]:
    """Each field's share of the spread of the predictions, the largest first."""
    settings, by_field = model.settings, Counter[str]()
    roles = {"key": settings.key, "time": settings.time, "target": "(history)"}
    owners: dict[Any, str | None] = {**model.vocabulary.owners(), **roles}
    for owner, variance in variances.items():
        if field := owners.get(owner):
            by_field[field] += variance  # type: ignore[assignment]
    total = sum(map(math.sqrt, by_field.values())) or 1.0
    return {field: math.sqrt(variance) / total for field, variance in by_field.most_common()}


def _normal(mean: Floats, covariance: Floats, random: np.random.Generator) -> Floats:
    """Through the correlations, since weights in the user's units differ vastly in scale."""
    scale = np.sqrt(np.maximum(covariance.diagonal(), np.finfo(float).tiny))
    values, vectors = np.linalg.eigh(covariance / scale / scale[:, None])
    return mean + scale * (vectors @ (np.sqrt(values.clip(0)) * random.standard_normal(len(mean))))


def _feature_means(model: "Model", slot: int, weights: Weights) -> dict[str, float]:
    """What stands in for each missing number."""
    known = model.vocabulary
    if weights.typical is not None:
        pairs = zip(_weighted(model), weights.typical.tolist(), strict=True)
        means = {feature.name: mean for feature, mean in pairs if feature.kind == Kind.NUMBER}
    else:
        totals = zip(known.fields, model.keys.totals[slot].tolist(), strict=False)
        means = {name: total / count for name, (total, count) in totals if count}
    return means | dict.fromkeys(known.having("is_tag"), 0.0)


def _described(names: list[str], weights: Weights, targets: tuple[str, ...]) -> dict[str, Any]:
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
