"""A learner with arrays of its own, driven the way the pipeline drives it."""

import numpy as np

from streamreg.learners import chosen, require_suited
from streamreg.learners.base import LEARN, PREDICT, Events, Feature, Kind, Learned, Sparse
from streamreg.settings import Settings
from streamreg.state import serialization


def learner_of(model):
    return chosen(Settings.of(target="y", model=model))


def is_binary(model):
    return learner_of(model).family == "yes-no"


def features(width, intercept=True, indicators=()):
    """The intercept if it is on, and then features named by their place: x1, x2, …"""
    kinds = [Kind.INDICATOR if j in indicators else Kind.NUMBER for j in range(width)]
    named = [Feature(f"x{j}", kind) for j, kind in enumerate(kinds)]
    return [Feature("intercept", Kind.INTERCEPT), *named[1:]] if intercept else named


class Model:
    def __init__(self, model, width, slots=1, target="y", indicators=(), **options):
        self.indicators = indicators
        self.settings = Settings.of(model=model, target=target, **options)
        require_suited(self.settings, learner_of(model).family)
        self.learner = self._learner(width)
        self.models, self.shared = self.learner.blank(slots), self.learner.blank_shared()

    def step(self, phi, targets, flags, slots=0, keys=0, issued=None):
        """Every event's row of `out`. `issued` has the earlier row of events that only learn."""
        phi = np.array(phi, float, ndmin=2, order="C")
        count = len(phi)
        out = np.full((count, self.learner.out_width), np.nan) if issued is None else issued.copy()
        targets = np.array(targets, float, order="C").reshape(count, self.learner.targets)
        slots, flags = np.full(count, slots, np.int64), np.full(count, flags, np.uint8)
        events = Events(phi, targets, slots, flags, np.arange(count), out, *self._rest(count, keys))
        self.learner.step(self.models, self.shared, events)
        return out

    def learn(self, phi, targets, **where):
        """Predict and then learn each row; the predictions' outputs."""
        return self._outputs(self.step(phi, targets, PREDICT | LEARN, **where))

    def predict(self, phi, **where):
        unread = np.full((len(phi), self.learner.targets), np.nan)
        return self._outputs(self.step(phi, unread, PREDICT, **where))

    def weights(self, slot=0):
        if self.learner.hashed and not self.learner.summarises:
            return self.learner.weights_at(self.shared, 0, np.zeros(0, np.int64))
        return self.learner.weights(self.models, self.shared, slot)

    def refine(self, phi, labels, passes):
        phi = np.array(phi, float)
        phi = self.learner.rows(Events(phi, *[None] * 5, *self._rest(len(phi), 0)))
        learned = Learned(phi, np.array(labels, float)[:, None], np.ones(len(phi)))
        return self.learner.refine(self.models, self.shared, 0, learned, passes)

    def widen(self, width):
        narrow, self.learner = self.learner, self._learner(width)
        self.models = self.learner.widen(self.models, narrow)
        self.shared = self.learner.widen_shared(self.shared, narrow)

    def saved(self, slots=slice(None)):
        own = {name: array[slots].tobytes() for name, array in self.models.items()}
        return own, serialization.pack({}, dict(sorted(self.shared_arrays().items())))

    def shared_arrays(self):
        return self.learner.saved_shared(self.shared, True)

    def restore(self, saved):
        for name, array in self.models.items():
            array[...] = np.frombuffer(saved[0][name]).reshape(array.shape)
        self.shared = self.learner.restored_shared(serialization.unpack(saved[1])[1])

    def _rest(self, count, keys):
        """No unseen features, no categories and no times."""
        salts = np.broadcast_to(keys, count).astype(np.int64) * 0x1E3779B97F4A7C15
        times, lags = np.full(count, np.nan), np.full((count, 2 * self.learner.targets), np.nan)
        sparse = Sparse(np.zeros((count, 0), np.int64), salts, times, times, lags)
        return np.zeros((count, 2)), np.ones(count), sparse if self.learner.hashed else None

    def _learner(self, width):
        named = features(width, self.settings.intercept, self.indicators)
        return chosen(self.settings)(self.settings, named)

    def _outputs(self, out):
        return out[:, : len(self.learner.outputs) * self.learner.targets]


def fitted(model, phi, targets, **options):
    phi = np.array(phi, float)
    learned = Model(model, phi.shape[1], **options)
    learned.learn(phi, targets)
    return learned


def linear(seed, rows, width, targets=1, noise=0.5):
    """Rows with an intercept first, and targets that are linear in them."""
    random = np.random.default_rng(seed)
    phi = random.normal(size=(rows, width))
    phi[:, :1] = 1
    return phi, phi @ random.normal(size=(width, targets)) + random.normal(
        0, noise, (rows, targets)
    )


def fading(rows, half_life):
    """Each row's weight after the last."""
    return 0.5 ** (np.arange(rows)[::-1] / half_life) if half_life else np.ones(rows)
