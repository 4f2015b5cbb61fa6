"""`auto` for several numbers: a model for each, since each has its own history and trees."""

from collections.abc import Iterator, Sequence

import msgspec
import numpy as np

from streamreg.compiled import Floats
from streamreg.compiled.struct import within
from streamreg.learners.auto.learner import Auto
from streamreg.learners.base import Arrays, Events, Feature, Learner, Shared, Weights
from streamreg.settings import Settings


class AutoSeveral(Learner):
    options, outputs = Auto.options, Auto.outputs
    takes_missing = hashed = summarises = True
    counts_weights = False

    def __init__(self, settings: Settings, features: Sequence[Feature], classes: int = 0) -> None:
        super().__init__(settings, features, classes)
        self.one = Auto(msgspec.structs.replace(settings, target=settings.target[:1]), features)
        self._names = [str(t) for t in range(self.targets)]

    @property
    def out_width(self) -> int:
        return self.one.out_width * self.targets

    def blank(self, slots: int) -> Arrays:
        return self._joined([self.one.blank(slots) for _ in self._names])

    def widen(self, models: Arrays, narrow: Learner) -> Arrays:
        assert isinstance(narrow, AutoSeveral)
        return self._joined([self.one.widen(within(models, n), narrow.one) for n in self._names])

    def blank_shared(self) -> Shared:
        return {name: self.one.blank_shared() for name in self._names}

    def widen_shared(self, shared: Shared, narrow: Learner) -> Shared:
        return {name: self.one.widen_shared(own, narrow) for name, own in shared.items()}

    def saved_shared(self, shared: Shared, to_learn: bool) -> Arrays:
        return self._joined([self.one.saved_shared(own, to_learn) for own in shared.values()])

    def restored_shared(self, arrays: Arrays) -> Shared:
        return {name: self.one.restored_shared(within(arrays, name)) for name in self._names}

    def step(self, models: Arrays, shared: Shared, events: Events) -> None:
        for t, (name, own) in enumerate(self._each(events)):
            self.one.step(within(models, name), shared[name], own)
            events.out[:, t :: self.targets] = own.out

    def weights(self, models: Arrays, shared: Shared, slot: int) -> Weights:
        each = [self.one.weights(within(models, name), shared[name], slot) for name in self._names]
        mean, variance = np.vstack([w.mean for w in each]), np.vstack([w.variance for w in each])  # type: ignore[misc]
        importance: dict[int | str, float] = {}
        for own in each:  # each target counts the same, whatever its unit
            total = sum((own.importance or {}).values()) or 1.0
            for owner, size in (own.importance or {}).items():
                importance[owner] = importance.get(owner, 0.0) + size / total
        return Weights(mean, None, {}, variance, each[0].typical, importance=importance)

    def draw(
        self, models: Arrays, shared: Shared, events: Events, random: np.random.Generator
    ) -> Floats:
        each = self._each(events)
        return np.hstack(
            [self.one.draw(within(models, n), shared[n], own, random) for n, own in each]
        )

    def _each(self, events: Events) -> Iterator[tuple[str, Events]]:
        assert events.sparse
        for t, name in enumerate(self._names):
            own = np.s_[:, t :: self.targets]
            sparse = events.sparse._replace(lags=events.sparse.lags[own].copy())
            yield (
                name,
                events._replace(
                    targets=events.targets[own].copy(), out=events.out[own].copy(), sparse=sparse
                ),
            )

    def _joined(self, each: Sequence[Arrays]) -> Arrays:
        return {
            f"{t}.{name}": array
            for t, own in zip(self._names, each, strict=True)
            for name, array in own.items()
        }
