"""The choice among candidates: inverse gap weighting (Foster and Rakhlin, 2020) of optimistic
estimates. Each candidate's chance is known exactly, and is never 0.
"""

import math

import numpy as np

from streamreg import hashing, limits
from streamreg.compiled import Floats, Ints, Record, Saved, Struct, inlined, kernel
from streamreg.compiled.records import placed, record_type, width
from streamreg.compiled.vectors import add_scaled, clear, copy, fill
from streamreg.learners.bandit.context import MOMENT_RATE, Context
from streamreg.learners.bandit.decision import DECISION, NOTES
from streamreg.learners.bandit.lines import ANY, EXPERTS, MOST_TRAITS
from streamreg.learners.bandit.rewards import Rewards
from streamreg.learners.base import LEARN, OF_CANDIDATE, PREDICT, Events, Offers
from streamreg.learners.common.moments import standardised, track
from streamreg.learners.common.table import HEADROOM, Table, combine

CANDIDATE, ITS_NUMBER, ITS_TOKEN = OF_CANDIDATE
# How often a candidate was offered and, fading, tried. Or the moments of one of their numbers.
SEEN = record_type("hash", "offers", "tries", "last", "count", "mean", "variance")
GREED, MOST_LABELS = 5.0, 1e4  # greed grows with the root of the labels, up to so many
# The bonus of a candidate that has been tried n times, in standard deviations of the reward over
# √n, and in its reach over n, as in Bernstein's bound. The third is for a record unlike its tries.
OPTIMISM, HOPE, CURIOSITY = 0.7, 3.0, 0.25
TRIES_MEMORY, USUAL_OFFERS, FULL_TOKENS = 2e4, 3000.0, 4
_CACHED = 256  # traits, whose scores the candidates of one record share


class Policy(Struct):
    context: Saved[Context]
    rewards: Saved[Rewards]
    seen: Saved[Table]
    salt: int
    first_number: float  # the first reward that is not 0 or 1, for which the walk has stopped
    # Of the candidates at hand.
    size: int
    starts: Ints  # of their cells
    means: Floats
    chances: Floats
    notes: Floats
    traits: Ints  # of one of them
    sizes: Floats
    _cached: Ints
    _cache: Floats
    _decision: Record  # these two stand for their types
    _seen: Record

    def __init__(self, kinds: Ints, keyed: bool, salt: int) -> None:
        self.context, self.salt, self.first_number = Context(kinds, keyed), salt, math.nan
        self.rewards, self.seen = Rewards(self.context), Table(width(SEEN))
        self.starts = np.zeros(limits.CANDIDATES + 1, np.int64)
        self.means, self.chances = np.zeros((2, limits.CANDIDATES))
        self.notes = np.zeros((limits.CANDIDATES, NOTES))
        self.traits, self.sizes = np.zeros(MOST_TRAITS, np.int64), np.zeros(MOST_TRAITS)
        self._cached, self._cache = np.zeros(_CACHED, np.int64), np.zeros((_CACHED, EXPERTS))
        self._decision, self._seen = np.zeros((), DECISION), np.zeros((), SEEN)

    def attend(self) -> None:
        lines = self.rewards.lines
        for table in self.seen, lines.traits, lines.pairs, self.rewards.successes.table:
            table.make_room()
        if not math.isnan(self.first_number):
            self.rewards.take_numbers(self.first_number)

    @kernel
    def walk(self, events: Events, offers: Offers, start: int) -> int:
        """From `start` to the end, or until there is something to attend to. Says where."""
        lines, is_resumed = self.rewards.lines, not math.isnan(self.first_number)
        self.first_number = math.nan
        for i in range(start, len(events.flags)):
            first_code, first, cells, seed = offers.rows[i]
            codes = offers.codes[first_code : first_code + cells]
            numbers, reward = offers.numbers[first : first + cells], events.targets[i, 0]
            self.context.read(events, i)
            self._find_candidates(codes)
            decision = placed(self._decision, events.out[events.origins[i]], 0)
            if events.flags[i] & PREDICT and not (is_resumed and i == start):
                self._weigh(codes, numbers)
                self._choose(codes, offers.logged[i], self._draw(seed), decision)
            action = int(offers.logged[i, 0] or decision.action)
            if events.flags[i] & LEARN and action:
                if self.rewards.is_binary and reward != 0 and reward != 1:
                    self.first_number = reward
                    return i
                self._learn(codes, numbers, action, reward, decision)
                self.context.observe(events, i)
                is_tight = lines.traits.is_tight() or lines.pairs.is_tight()
                if is_tight or self.seen.is_tight() or self.rewards.successes.table.is_tight():
                    return i + 1
        return len(events.flags)

    @inlined
    def _find_candidates(self, codes: Ints) -> None:
        self.size = 0
        for c, code in enumerate(codes):
            self.starts[self.size] = c
            self.size += code & ITS_TOKEN == CANDIDATE
        self.starts[self.size] = len(codes)

    @inlined
    def _of(self, place: int) -> Record:
        return placed(self._seen, self.seen.rows[place], 0)

    @kernel
    def _list_traits(self, codes: Ints, numbers: Floats, k: int) -> int:
        """ANY, the candidate's id, and then its features. Returns how many."""
        start, tokens = self.starts[k], 0
        stop = min(self.starts[k + 1], start + MOST_TRAITS - 1)
        for code in codes[start:stop]:
            tokens += code & ITS_TOKEN == ITS_TOKEN
        self.traits[0], self.sizes[0] = ANY, 1.0
        for c in range(start, stop):
            trait, size = codes[c] & hashing.FLOAT_BITS, 1.0
            if codes[c] & ITS_TOKEN == ITS_NUMBER:
                size = standardised(self._of(self.seen.find(trait)), numbers[c])
            elif c > start:
                size = math.sqrt(FULL_TOKENS / max(tokens, FULL_TOKENS))
            self.traits[1 + c - start], self.sizes[1 + c - start] = trait, size
        return 1 + stop - start

    @kernel
    def _weigh(self, codes: Ints, numbers: Floats) -> None:
        """Each candidate's expected reward, which also goes into its first cell, and its chance."""
        rewards, chances, best = self.rewards, self.chances[: self.size], 0
        rewards.open()
        fill(self._cached, 0)
        spread = math.sqrt(rewards.variance)
        for k in range(self.size):
            notes, traits = self.notes[k], self._list_traits(codes, numbers, k)
            clear(notes)
            rewards.lines.add_scores(self.traits[1], 1.0, notes)
            for t in range(2, traits):
                add_scaled(notes, self.sizes[t], self._cache[self._cache_scores(self.traits[t])])
            self.means[k], novelty = rewards.estimate(self.traits[1], notes)
            numbers[self.starts[k]] = self.means[k]
            seen = self._of(self.seen.find(self.traits[1]))
            # What is learned of a candidate is worth more the more often it comes, as in UCB1.
            worth = math.log(1 + seen.offers) / math.log(USUAL_OFFERS) / (1 + self._tries(seen))
            bonus = spread * (OPTIMISM * math.sqrt(worth) + CURIOSITY * novelty)
            chances[k] = self.means[k] + bonus + HOPE * rewards.reach * worth
            best = k if chances[k] > chances[best] else best
        greed = GREED * math.sqrt(min(rewards.count, MOST_LABELS)) / spread if spread else 0.0
        if self.size:
            highest, left = chances[best], 1.0
            for k in range(self.size):
                chances[k] = 1 / (self.size * (1 + greed * (highest - chances[k])))
                left -= chances[k]
            chances[best] = min(chances[best] + max(left, 0.0), 1.0)

    @inlined
    def _cache_scores(self, trait: int) -> int:
        """Returns their place."""
        scores = self._cache[trait % _CACHED]
        if self._cached[trait % _CACHED] != trait:
            self._cached[trait % _CACHED] = trait
            clear(scores)
            self.rewards.lines.add_scores(trait, 1.0, scores)
        return trait % _CACHED

    @inlined
    def _tries(self, seen: Record) -> float:
        return seen.tries * math.exp((seen.last - self.rewards.count) / TRIES_MEMORY)

    @inlined
    def _draw(self, seed: int) -> float:
        """From 0 to 1. The record's content keeps one partition's draws unlike another's."""
        context, hashed = self.context, combine(combine(seed, 0), self.salt)
        for token in context.tokens[: context.count]:
            hashed = combine(hashed, token)
        for z in context.z:
            hashed = combine(hashed, int(z * 2.0**20)) if z else hashed
        return hashed / (hashing.FLOAT_BITS + 1)

    @inlined
    def _choose(self, codes: Ints, logged: Floats, draw: float, decision: Record) -> None:
        """An action that was logged stands."""
        chosen, decision.expected = -1, 0.0
        for k, chance in enumerate(self.chances[: self.size]):
            is_logged = codes[self.starts[k]] & hashing.FLOAT_BITS == int(logged[0])
            chosen = k if (is_logged if logged[0] else draw >= 0) else chosen
            draw, decision.expected = draw - chance, decision.expected + chance * self.means[k]
        decision.action, decision.is_binary = 0.0, self.rewards.is_binary
        if chosen >= 0:
            decision.action = codes[self.starts[chosen]] & hashing.FLOAT_BITS
            decision.mean, decision.chance = self.means[chosen], self.chances[chosen]
            decision.propensity = logged[1] if logged[0] else decision.chance
            copy(decision.notes, self.notes[chosen])

    @kernel
    def _learn(
        self, codes: Ints, numbers: Floats, action: int, reward: float, decision: Record
    ) -> None:
        """A label may name another action than was decided, even one that was not offered."""
        self.traits[0], self.traits[1], self.sizes[0], self.sizes[1], traits = ANY, action, 1, 1, 2
        for k in range(self.size):
            if codes[self.starts[k]] & hashing.FLOAT_BITS == action:
                traits = self._list_traits(codes, numbers, k)
        is_noted = decision.action == action and decision.is_binary == self.rewards.is_binary
        notes = decision.notes[: NOTES * is_noted]
        self.rewards.learn(action, self.traits[:traits], self.sizes[:traits], reward, notes)
        seen, room = self._of(self.seen.claim(action)), HEADROOM - 2
        seen.tries, seen.last = self._tries(seen) + 1, self.rewards.count
        for c, code in enumerate(codes):
            trait = code & hashing.FLOAT_BITS
            if code & ITS_TOKEN != ITS_TOKEN and (room or self.seen.find(trait)):
                seen = self._of(self.seen.claim(trait))
                room, seen.offers = max(room - (not seen.offers), 0), seen.offers + 1
                if code & ITS_TOKEN == ITS_NUMBER:
                    track(seen, numbers[c], MOMENT_RATE)
