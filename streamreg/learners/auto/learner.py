"""`auto` as a learner. What its keys share is a stack of layers, and each key has one vector."""

from collections.abc import Sequence
from functools import partial
from typing import ClassVar

import numpy as np

from streamreg.compiled import Floats, direct
from streamreg.errors import SettingsError
from streamreg.learners.auto import conversion, posterior
from streamreg.learners.auto.layer import Job
from streamreg.learners.auto.likelihood import Gaussian, Likelihood, Logistic, Softmax
from streamreg.learners.auto.stack import Layout, Stack
from streamreg.learners.base import LEARN, Arrays, Events, Feature, Learner, Outputs, Weights
from streamreg.settings import Settings


class Auto(Learner):
    options: ClassVar[tuple[str, ...]] = ("level", "quantiles", "weight")
    takes_missing = hashed = summarises = True
    counts_weights = False
    outputs: ClassVar[tuple[str, ...]] = ("mean", "std", "lower", "upper")
    likelihood: ClassVar[Likelihood] = Gaussian()

    def __init__(self, settings: Settings, features: Sequence[Feature], classes: int = 0) -> None:
        super().__init__(settings, features, classes)
        if not settings.intercept:
            raise SettingsError(
                "auto needs an intercept: drop --no-intercept, or choose --model bayes"
            )
        self.job = Job(
            self.likelihood,
            kinds=np.array([feature.kind for feature in features], np.int64),
            keyed=bool(settings.key),
            timed=bool(settings.time),
            has_entities=bool(settings.entity),
            scores=max(classes, 1),
            level=settings.value("level"),
            quantiles=self.quantiles,
        )
        self.layout = Layout.of(self.job, len(self.outputs) + len(self.quantiles))

    @property
    def out_width(self) -> int:
        return self.layout.end.context + self.layout.end.expert

    def blank(self, slots: int) -> Arrays:
        return {"keys": np.tile(self.layout.blank_key, (slots, 1))}

    def widen(self, models: Arrays, narrow: Learner) -> Arrays:
        assert isinstance(narrow, Auto)
        wide = self.blank(len(models["keys"]))
        parts = self.layout.key_parts(wide["keys"])
        for layer, part in narrow.layout.key_parts(models["keys"]).items():
            if part.size:
                parts[layer][:, : part.shape[1]] = part
        return wide

    def blank_shared(self) -> Stack:
        return Stack(self.job, self.layout)

    def widen_shared(self, shared: Stack, narrow: Learner) -> Stack:
        wide = self.blank_shared()
        for kind, layer in wide.layers.items():
            if kind in shared.layers:
                layer.inherit(shared[kind])
        if narrow.family != self.family:
            conversion.convert_shared(wide)
        return wide

    def convert(self, models: Arrays, shared: Stack, earlier: Learner) -> Arrays:
        conversion.convert_keys(shared, (wide := self.widen(models, earlier))["keys"])
        return wide

    def saved_shared(self, shared: Stack, to_learn: bool) -> Arrays:
        return shared.saved(to_learn)

    def restored_shared(self, arrays: Arrays) -> Stack:
        (stack := self.blank_shared()).load(arrays)
        return stack

    def step(self, models: Arrays, shared: Stack, events: Events) -> None:
        done, learns = 0, events.flags.max(initial=0) >= LEARN
        while done < len(events.flags):
            if learns and not shared.is_prepared:
                shared.prepare()
            done = shared.walk(models["keys"], events, done)
            if shared.is_due:
                shared.attend()

    def prepare(self, models: Arrays, shared: Stack, events: Events) -> partial[None]:
        if len(flags := events.flags.data) > 1:
            return super().prepare(models, shared, events)
        walk = direct(partial(Stack.walk, shared, models["keys"], events, 0))

        def step() -> None:
            if (learns := flags[0] >= LEARN) and not shared.is_prepared:
                shared.prepare()
            walk()
            if learns and shared.is_due:
                shared.attend()

        return partial(step)

    def weights(self, models: Arrays, shared: Stack, slot: int) -> Weights:
        return posterior.weights(shared, models["keys"][slot])

    def draw(
        self, models: Arrays, shared: Stack, events: Events, random: np.random.Generator
    ) -> Floats:
        return posterior.draw(shared, models["keys"], events, random)


class AutoYesNo(Auto):
    family = "yes-no"
    options = ("level", "weight")
    outputs = ("probability",)
    likelihood = Logistic()


class AutoClasses(Auto):
    family = "classes"
    options = ("level", "weight")
    outputs = ("class",)
    likelihood = Softmax()

    @property
    def out_width(self) -> int:
        return self.layout.end.context + self.job.scores

    def split(self, out: Floats) -> Outputs:
        return {"class": out[:, :1], "probabilities": out[:, self.layout.end.context :]}
