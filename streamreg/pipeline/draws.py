"""Draws from a model's posterior, for Thompson sampling."""

from collections.abc import Sequence

import numpy as np

from streamreg.compiled import Floats
from streamreg.errors import SettingsError
from streamreg.learners.base import PREDICT
from streamreg.pipeline.single import Record, Single
from streamreg.pipeline.weights import named_weights


def draw(single: Single, records: Sequence[Record], random: np.random.Generator) -> Floats:
    """wᵀφ, records × targets, under one draw of w. The records have one key."""
    key, rows = single.key_of(records[0]), list[Floats]()
    fork = single.fork(key, witness=lambda _, phi: rows.append(phi[0].copy()))
    for record in records:
        fork.run(record, PREDICT)
    phi = np.array([np.pad(row, (0, len(rows[-1]) - len(row))) for row in rows])
    bank = fork.model.bank
    if bank.learner.hashed:
        hashes, places = np.unique(phi[:, ::2], return_inverse=True)
        weights = bank.learner.weights_at(bank.shared, hashes)
        assert weights.variance is not None
        drawn = random.normal(weights.mean[0], np.sqrt(weights.variance[0]))
        return (drawn[places] * phi[:, 1::2]).sum(axis=1, keepdims=True)
    weights = named_weights(fork.model, fork.slot_key(key))[1]
    if weights.covariance is None or np.isnan(weights.covariance).any():
        raise SettingsError(f"the {fork.model.settings.model} model has no posterior to draw from")
    if weights.typical is not None:
        phi = np.where(np.isnan(phi), weights.typical, phi)
    by_target = zip(weights.mean, weights.covariance, strict=True)
    return np.column_stack([phi @ _normal(m, s, random) for m, s in by_target])


def _normal(mean: Floats, covariance: Floats, random: np.random.Generator) -> Floats:
    """Through the correlations, since weights in the user's units differ vastly in scale."""
    scale = np.sqrt(np.maximum(covariance.diagonal(), np.finfo(float).tiny))
    values, vectors = np.linalg.eigh(covariance / scale / scale[:, None])
    return mean + scale * (vectors @ (np.sqrt(values.clip(0)) * random.standard_normal(len(mean))))
