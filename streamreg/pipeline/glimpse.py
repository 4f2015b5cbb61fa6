"""The latest scored samples, for plots. They are no part of the state."""

import numpy as np

from streamreg.learners.base import LEARN
from streamreg.pipeline.model import Model
from streamreg.pipeline.samples import Samples

SAMPLES = 128
_INPUTS = 2


class Glimpse:
    def __init__(self) -> None:
        self._rows: list[np.ndarray] = []
        self._keys = np.zeros(0, np.int64)

    def add(self, span: Samples, model: Model, learned: int) -> None:
        """`learned` counts every sample so far, the span's too."""
        latest = np.flatnonzero(span.flags >= LEARN)[-SAMPLES:]
        learner, inputs = model.bank.learner, model.design.numeric[:_INPUTS]
        rows = np.full((len(latest), 2 + _INPUTS + len(learner.outputs)), np.nan)
        rows[:, 0] = np.arange(learned - len(latest), learned) + 1
        rows[:, 1] = span.targets[latest, 0]
        rows[:, 2 : 2 + len(inputs)] = span.raw[latest][:, inputs]
        outputs = slice(0, len(learner.outputs) * learner.targets, learner.targets)
        rows[:, 2 + _INPUTS :] = span.out[span.origins[latest], outputs]
        self._rows = [np.concatenate([*self._rows, rows])[-SAMPLES:]]
        if model.settings.key:
            self._keys = np.concatenate([self._keys, span.keys[latest]])[-SAMPLES:]

    def take(self, model: Model) -> dict[str, list]:
        """Columns of the samples since the last call, for the first target."""
        names = ("sample", "outcome", "input_1", "input_2", *model.bank.learner.outputs)
        columns = self._rows.pop().T.tolist() if self._rows else [[] for _ in names]
        keys, self._keys = self._keys.tolist(), self._keys[:0]
        keyed = {"key_hash": keys} if model.settings.key else {}
        return dict(zip(names, columns, strict=True)) | keyed
