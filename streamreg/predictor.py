"""What can be asked of a job's model in another process, whether it is live or was saved."""

import threading
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np

from streamreg.data.batch import Record
from streamreg.errors import SettingsError
from streamreg.model.known_fields import KnownFields
from streamreg.model.model import Model
from streamreg.settings import TIMESTAMP, Settings
from streamreg.targets import Target


class Predictor(ABC):
    """Any thread may call it. It never learns."""

    settings: Settings
    target: Target

    def __init__(self, name: str) -> None:
        self.name, self._lock, self._published = name, threading.RLock(), 0.0
        self._known = WeakKeyDictionary[Model, KnownFields]()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def predict(self, record: Record) -> dict[str, Any]:
        """The job's prediction for a raw record: `version`, `mean`, `lower` and so on."""
        with self.held():
            return self._task_of(record).predict(self._as_of_now(record))

    def decide(self, record: Record) -> dict[str, Any]:
        """For a job that decides: the `action` to take, its `propensity`, and the `ranking`.

        The job learns from it once the record is in its input with those two, and has a reward.
        """
        if not self.settings.decides:
            raise SettingsError(f"{self.name!r} makes no decisions: it was run without --actions")
        return self.predict(record)

    def forecast(self, key: object = None) -> list[dict[str, Any]]:
        """The series' next steps, each with its `time`, `lead`, `mean` and so on."""
        if not self.settings.horizon:
            raise SettingsError(f"{self.name!r} makes no forecasts: it was run without --horizon")
        field = self.settings.key
        with self.held():
            task = self._task_of({field: key} if field else {})
            messages = task.forecasts([task.key_named(key)])
        return [step for message in messages for step in message["forecasts"]]

    def unknown_fields(self, record: Record) -> list[str]:
        """Those that the model has not learned from, or not with such a kind of value."""
        with self.held():
            task = self._task_of(record)
            if not (known := self._known.get(task)):
                known = self._known[task] = KnownFields(task)
        return known.unknown_in(record)

    def explain(self, record: Record) -> dict[str, Any]:
        """Each field's contribution. With "(base)", they add up to the prediction's mean.

        For yes/no they add up to the log of the odds, and for classes to the log of the likeliest
        one's probability.
        """
        with self.held():
            return self._task_of(record).explain(self._as_of_now(record))

    def draw(
        self, records: Sequence[Record], random: np.random.Generator | None = None
    ) -> list[Any]:
        """Each record's expected outcome under one draw of each key's weights.

        For yes/no it is the score whose sign is the answer. Pick the largest to Thompson-sample.
        """
        random, drawn = random or np.random.default_rng(), dict[int, Any]()
        with self.held():
            by_key = defaultdict(list)
            for place, record in enumerate(records):
                by_key[self._task_of(record).key_of(record)].append(place)
            for places in by_key.values():
                task = self._task_of(records[places[0]])
                target = task.target
                names = target.classes if target.has_classes else task.settings.target
                rows = task.draw(
                    [self._as_of_now(records[place]) for place in places], random
                ).tolist()
                for place, row in zip(places, rows, strict=True):
                    drawn[place] = (
                        dict(zip(names, row, strict=False))
                        if row[1:] or target.has_classes
                        else row[0]
                    )
        return [drawn[place] for place in range(len(records))]

    def held(self) -> AbstractContextManager[object]:
        """Inside this block, all calls get the same model. Other threads wait."""
        return self._lock

    @property
    def age(self) -> float:
        """Seconds since this model was published or saved. It also grows while no labels come."""
        return max(time.time() - self._published, 0.0)

    @property
    def staleness(self) -> float:
        """Seconds since this model was last known to be the latest."""
        return 0.0

    def close(self) -> None:  # noqa: B027 (only one that follows a job holds anything)
        pass

    @abstractmethod
    def _task_of(self, record: Record) -> Model: ...

    def _as_of_now(self, record: Record) -> Record:
        """A record that is not yet a message would get the present time from the broker."""
        is_stamped = self.settings.time == TIMESTAMP and isinstance(record, Mapping)
        return {TIMESTAMP: int(1000 * time.time()), **record} if is_stamped else record
