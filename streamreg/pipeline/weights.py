"""A model's weights: as a message, as a draw from their posterior, and merged across partitions."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from streamreg.compiled import Floats
from streamreg.errors import SettingsError
from streamreg.features import vocabulary
from streamreg.features.history import LOSS, VERSION
from streamreg.features.values import UNKEYED
from streamreg.learners.base import Events, Kind, Weights
from streamreg.pipeline.engine import Engine

# Larger covariances would swamp the topic; the `std` of each weight is always there.
_MOST_COVARIANCE_CELLS = 64 * 64


def named(engine: Engine, key: int) -> tuple[list[str], Weights]:
    store, known, slot = engine.store, engine.vocabulary, engine.store.slot(key)
    names = [feature.name for feature in known.features]
    if not engine.learner.hashed or engine.learner.summarises:
        return names, engine.learner.weights(store.models, store.shared, slot)
    return names + known.value_names, engine.learner.weights_at(
        store.shared, key, known.values[:, 0]
    )


def versioned(engine: Engine, version: Any) -> dict[str, Any]:
    """What says which model it was."""
    return (
        {"version": version, "revision": engine.revision}
        if engine.revision
        else {"version": version}
    )


def message(engine: Engine, key: int) -> dict[str, Any]:
    names, weights = named(engine, key)
    store, slot, keyed = engine.store, engine.store.slot(key), engine.settings.key
    version, loss = store.tallies[slot, [VERSION, LOSS]].tolist()
    found = {"key": msgspec.json.decode(store.literals[slot] or "null")} if keyed else {}
    found |= versioned(engine, int(version)) | _described(names, weights, _rows(engine, weights))
    found["feature_means"] = _feature_means(engine, slot, weights)
    if weights.importance is not None:
        found["importance"] = _importance(engine, weights.importance)
    if keyed and version:
        found[engine.target.loss] = loss / version
    return found


def merged(engines: Sequence[Engine]) -> dict[str, Any]:
    """Add up the partitions' sufficient statistics by feature name."""
    features = {f.name: f for engine in engines for f in engine.vocabulary.features}
    column_of = {name: column for column, name in enumerate(features)}
    learner = type(engines[0].learner)(engines[0].settings, list(features.values()))
    total, version = learner.blank(1), 0
    for engine in engines:
        slot = engine.store.slot(UNKEYED)
        columns = np.array([column_of[f.name] for f in engine.vocabulary.features], np.int64)
        learner.absorb(total, 0, engine.store.models, slot, columns)
        version += int(engine.store.tallies[slot, VERSION])
    weights = learner.weights(total, learner.blank_shared(), 0)
    return versioned(engines[0], version) | _described(
        list(features), weights, learner.settings.target
    )


def draw(engine: Engine, key: int, events: Events, random: np.random.Generator) -> Floats:
    """wᵀφ, events × targets, under one draw of the key's w."""
    if engine.learner.hashed:
        return engine.learner.draw(engine.store.models, engine.store.shared, events, random)
    weights, phi = named(engine, key)[1], events.phi
    if weights.covariance is None or np.isnan(weights.covariance).any():
        raise SettingsError("the model has no posterior to draw from")
    if weights.typical is not None:
        phi = np.where(np.isnan(phi), weights.typical, phi)
    by_target = zip(weights.mean, weights.covariance, strict=True)
    return np.column_stack([phi @ _normal(m, s, random) for m, s in by_target])


def _rows(engine: Engine, weights: Weights) -> tuple[str, ...]:
    """What each row of weights is for: a target, or a class."""
    target = engine.target
    return (
        tuple(target.classes[: len(weights.mean)]) if target.has_classes else engine.settings.target
    )


def _importance(engine: Engine, variances: Mapping[int | str, float]) -> dict[str, float]:
    """Each field's share of the spread of the predictions, the largest first."""
    settings, by_field = engine.settings, Counter[str]()
    roles = {"key": settings.key, "time": settings.time, "target": "(history)"}
    owners: dict[Any, str | None] = {**engine.vocabulary.owners(), **roles}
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


def _feature_means(engine: Engine, slot: int, weights: Weights) -> dict[str, float]:
    """What stands in for each missing number."""
    known = engine.vocabulary
    if weights.typical is not None:
        pairs = zip(known.features, weights.typical.tolist(), strict=True)
        means = {feature.name: mean for feature, mean in pairs if feature.kind == Kind.NUMBER}
    else:
        totals = zip(known.fields, engine.store.totals[slot].tolist(), strict=False)
        means = {name: total / count for name, (total, count) in totals if count}
    return means | {name: 0.0 for name, row in known.rows() if row[vocabulary.IS_TAG]}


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
