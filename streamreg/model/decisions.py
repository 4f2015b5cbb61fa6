"""A model's decisions: what it may choose from, and its answers in the records' own words."""

import random
from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
import polars as pl

from streamreg import limits
from streamreg.compiled import Floats
from streamreg.data.batch import Record, field_of
from streamreg.features import candidates
from streamreg.features.block import Block
from streamreg.features.candidates import Candidate, Offer, candidate_of, offer_of
from streamreg.features.intake import BAD_FEATURES, SKIPPED, UNUSABLE, Intake
from streamreg.learners.bandit.decision import FIELDS
from streamreg.learners.base import LEARN, PREDICT
from streamreg.model import weights
from streamreg.model.samples import Samples
from streamreg.settings import Settings

if TYPE_CHECKING:
    from streamreg.model.model import Model

_random = random.SystemRandom()  # which a fork does not copy
_ACTION, _PROPENSITY = map(FIELDS.index, ("action", "propensity"))
_TOO_MANY = f"the log has more than {limits.CANDIDATES:,} actions: list each record's in --actions"
_NONE_YET = "the record has no action, and no earlier one had: list its candidates in --actions"


class Decisions:
    """Without --actions, the candidates are the actions that records have held so far."""

    def __init__(self, settings: Settings, seen: Sequence[Any]) -> None:
        self._settings = settings
        self._seen: list[Candidate] = [candidate_of(each) for each in seen]
        self.offer = Offer(self._seen[:]) if seen else None

    def saved(self) -> list[Any]:
        return [candidate.id for candidate in self._seen]

    def complete(self, intake: Intake, learns: bool) -> None:
        """Give those candidates to each record, or a fault."""
        if self._settings.actions or not self._settings.action:
            return
        actions, literals = intake.block.heads["action"].astype(np.int64).tolist(), None
        for row, (action, status) in enumerate(zip(actions, intake.status.tolist(), strict=True)):
            offer = self.offer
            if action and not (status & UNUSABLE or (offer and action in offer.places)):
                if literals is None:
                    literals = intake.batch.column(self._settings.action).literals().cast(pl.String)
                wider = [*self._seen, candidate_of(msgspec.json.decode(literals[row]))]
                offer = Offer(wider) if len(wider) <= limits.CANDIDATES else None
                if offer and learns and not status & (SKIPPED | BAD_FEATURES):
                    self._seen, self.offer = wider, offer
            intake.offers[row] = offer
            if not offer:
                intake.status[row] |= BAD_FEATURES
                intake.faults.setdefault(row, _TOO_MANY if action else _NONE_YET)


def seeds(count: int) -> list[int]:
    """A question is no record of the stream, and so has a draw of its own."""
    return [_random.getrandbits(62) for _ in range(count)]


def of_record(model: "Model", record: Record) -> dict[str, Any]:
    settings, (seed,) = model.settings, seeds(1)
    is_plain = isinstance(record, dict) and record.get(settings.actions) is not None
    logged = filter(None, (settings.action, settings.propensity))
    if is_plain and all(field_of(record, field) is None for field in logged):
        return decide(model, record, offer_of(record[settings.actions]), seed)
    return _decide_as_batch(model, record, None, seed)


def decide(model: "Model", record: Record, offer: Offer, seed: int) -> dict[str, Any]:
    if (numbers := (single := model.single).decide(record, offer, seed)) is not None:
        return _fields(model, offer, single.out, single.versions[0], numbers)
    return _decide_as_batch(model, record, offer, seed)


def _decide_as_batch(
    model: "Model", record: Record, offer: Offer | None, seed: int
) -> dict[str, Any]:
    samples, offer = _read(model, record, offer, seed)
    model.run(samples)
    return _fields(
        model, offer, samples.out[0].tolist(), samples.versions[0], samples.block.numbers
    )


def learn(model: "Model", record: Record, offer: Offer, action: int, reward: float) -> None:
    """For a model without keys. The action is one of the offer's."""
    if model.single.decide(record, offer, 0, action, (reward,)) is None:
        samples = _read(model, record, offer, 0)[0]
        samples.block.heads["action"], samples.block.labels[:] = action, reward
        samples.flags[:] |= LEARN
        model.run(samples)


def to_explain(model: "Model", record: Record) -> Block:
    """With the action that it logged, or else the best, so that one reward is explained."""
    samples, offer = _read(model, record, None, 0)
    model.run(samples)
    best = [*offer.places][offer.ranked(samples.block.numbers)[0]]
    samples.block.heads["action"] = samples.block.heads["action"][0] or best
    return samples.block


def _read(model: "Model", record: Record, offer: Offer | None, seed: int) -> tuple[Samples, Offer]:
    if offer and hasattr(record, "items"):  # it stands in for whatever the record lists
        record = {**record, model.settings.actions: "any"}
    (intake,) = model.take_in([record])
    intake.block.heads["record"], offer = seed, offer or intake.offers[0]
    assert offer
    samples = Samples.of(intake.block, PREDICT, model.learner.out_width)
    return model.observe(samples, False, [offer]), offer


def _fields(
    model: "Model", offer: Offer, out: Sequence[float], version: int, numbers: Floats
) -> dict[str, Any]:
    ids, propensity = offer.ids, out[_PROPENSITY]
    return {
        "action": ids[offer.places[int(out[_ACTION])]],
        "ranking": [ids[place] for place in offer.ranked(numbers)],
        "propensity": propensity if propensity == propensity else None,
        **weights.versioned(model, int(version)),
        "mean": out[0],
    }


def columns(offers: Sequence[Offer], out: Floats, block: Block) -> dict[str, Any]:
    """Of many. The action and the ranking are JSON."""
    actions, rankings, places = [], [], iter(candidates.rankings(block).tolist())
    for offer, action in zip(offers, out[:, _ACTION].tolist(), strict=True):
        literals = offer.literals
        actions.append(literals[offer.places[int(action)]])
        rankings.append(f"[{','.join(map(literals.__getitem__, islice(places, len(literals))))}]")
    texts = {"action": pl.Series(actions), "ranking": pl.Series(rankings)}
    return {**texts, "propensity": out[:, _PROPENSITY]}
