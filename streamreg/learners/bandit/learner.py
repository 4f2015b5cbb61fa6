"""The policy as a learner. All keys share it, and a key is one more category to it."""

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np

from streamreg import hashing
from streamreg.compiled import Floats, direct
from streamreg.compiled.records import width
from streamreg.errors import SettingsError
from streamreg.learners.bandit.decision import DECISION
from streamreg.learners.bandit.policy import Policy
from streamreg.learners.base import LEARN, Arrays, Events, Feature, Learner, Weights
from streamreg.settings import Settings


class Bandit(Learner):
    options: ClassVar[tuple[str, ...]] = ("level", "actions", "action", "propensity")
    takes_missing = hashed = summarises = True

    def __init__(self, settings: Settings, features: Sequence[Feature], classes: int = 0) -> None:
        super().__init__(settings, features, classes)
        if not settings.intercept:
            raise SettingsError("decisions need an intercept: drop --no-intercept")

    @property
    def out_width(self) -> int:
        return width(DECISION)

    def blank(self, slots: int) -> Arrays:
        return {}

    def blank_shared(self) -> Policy:
        kinds, settings = np.array([f.kind for f in self.features], np.int64), self.settings
        salt = hashing.hash_name(f"{settings.target[0]} {settings.actions}")
        return Policy(kinds, bool(settings.key), salt)

    def widen_shared(self, shared: Policy, narrow: Learner) -> Policy:
        return self.restored_shared(shared.state())

    def saved_shared(self, shared: Policy, to_learn: bool) -> Arrays:
        return shared.state()

    def restored_shared(self, arrays: Arrays) -> Policy:
        (shared := self.blank_shared()).load(arrays)
        return shared

    def step(self, models: Arrays, shared: Policy, events: Events) -> None:
        assert events.offers
        done = 0
        while done < len(events.flags):
            done = shared.walk(events, events.offers, done)
            if events.flags.max() >= LEARN:
                shared.attend()

    def prepare(self, models: Arrays, shared: Policy, events: Events) -> partial[None]:
        if len(flags := events.flags.data) > 1:
            return super().prepare(models, shared, events)
        assert events.offers
        walk = direct(partial(Policy.walk, shared, events, events.offers, 0))

        def step() -> None:
            while not walk():
                shared.attend()
            if flags[0] >= LEARN:
                shared.attend()

        return partial(step)

    def weights(self, models: Arrays, shared: Policy, slot: int) -> Weights:
        """The intercept is the mean reward. A field's effect depends on the action."""
        importance: dict[int | str, float] = dict(enumerate(shared.rewards.lines.effects.tolist()))
        return Weights(np.full((1, 1), shared.rewards.mean), importance=importance)

    def draw(self, *_: Any) -> Floats:
        raise SettingsError("a job that decides explores by itself: call decide")
