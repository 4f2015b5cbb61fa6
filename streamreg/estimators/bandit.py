"""The estimator of decisions."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamreg import limits
from streamreg.configure import configure
from streamreg.data.batch import Record
from streamreg.errors import InputError
from streamreg.estimators.online import TARGET, Pickled, refuse_options_of_streams
from streamreg.features.candidates import CANDIDATE, Candidate, Offer, candidate_of, offer_of
from streamreg.model import decisions
from streamreg.model.model import Model
from streamreg.targets import Reward
from streamreg.targets.labels import read_label

_ROLES = {"actions": "<actions>", "action": "<action>", "propensity": "<propensity>"}


class Bandit(Pickled):
    """Chooses among actions, and learns from their rewards. It is the learner of `--actions`.

    With a `seed`, the same calls give the same decisions. The options are the command line's.

    >>> bandit = Bandit(seed=1)
    >>> for hour in [8, 20] * 100:
    ...     drink = bandit.decide({"hour": hour}, ["coffee", "wine"])["action"]
    ...     bandit.learn_one({"hour": hour}, drink, (drink == "coffee") == (hour < 12))
    >>> bandit.decide({"hour": 8}, ["coffee", "wine"])["ranking"]
    ['coffee', 'wine']
    """

    def __init__(self, seed: int | None = None, **options: Any) -> None:
        refuse_options_of_streams(options)
        self.seed, self.options, self._random = seed, options, random.Random(seed)
        self._model = Model(configure(target=TARGET, **_ROLES, **options), {})
        self._latest: Offer | None = None

    def decide(self, x: Record, actions: Sequence[Any]) -> dict[str, Any]:
        """The `action`, its `propensity` and `mean` reward, and the `ranking` of all the actions.

        Each of those is a name, or a mapping with an `id` and features.
        """
        self._latest = offer_of(actions)
        return decisions.decide(self._model, x, self._latest, self._random.getrandbits(62))

    def learn_one(self, x: Record, action: Any, reward: float) -> None:
        """The action is an id among those of the latest decision, or else as in `decide`."""
        kind, number = read_label(float(reward) if isinstance(reward, bool | np.bool_) else reward)
        if kind not in Reward.takes or not abs(number) <= limits.MAGNITUDE:
            raise InputError(f"a reward must be {Reward.expected}, not {reward!r}")
        taken, offer = candidate_of(action), self._latest
        place = offer.places.get(taken.codes[0] ^ CANDIDATE) if offer else None
        if not offer or place is None or (taken.codes[1:] and taken != offer.candidates[place]):
            offer = Offer([taken])
        decisions.learn(self._model, x, offer, taken.codes[0] ^ CANDIDATE, float(number))

    def __getstate__(self) -> dict[str, Any]:
        latest = self._latest and [tuple(each) for each in self._latest.candidates]
        return super().__getstate__() | {"_latest": latest}

    def __setstate__(self, state: dict[str, Any]) -> None:
        latest = state["_latest"] and Offer([Candidate(*each) for each in state["_latest"]])
        super().__setstate__(state | {"_latest": latest})
