"""A weight for each value of a category, and for each pair of values, such as a route.

One set is on what the base and its trees get wrong. The other is on the label itself, and so can
remember a pair exactly, however the layers below move.
"""

import math
from collections.abc import Iterator

import numpy as np

from streamreg import hashing
from streamreg.compiled import Floats, Ints, Saved, inlined, kernel
from streamreg.compiled.vectors import copy, fill
from streamreg.learners.auto.cells import LEAST_NOISE, MOST_ERROR, RATE, STRIDE, Cells
from streamreg.learners.auto.layer import BLOCK, SPAN_MARGIN, Below, Owner, Row, Sleeper
from streamreg.learners.auto.layers.network import Network
from streamreg.learners.auto.layers.target_encoding import TargetEncoding
from streamreg.learners.auto.layers.trees import Trees
from streamreg.learners.common.kalman import clip
from streamreg.learners.common.table import WORTH, Table, combine

MOST_FIELDS = 12  # with the key, the hour and the weekday
# The bias comes first. Then these are the fields of each pair: one alone is paired with the bias.
FIRST, SECOND = np.tril_indices(MOST_FIELDS + 1, -1)
PRIORS = np.r_[1.0, np.where(SECOND, 0.01, 0.03)]
FIRST_LABELS = 32  # which give the labels an origin and a unit
LEAST_CHANCE = 1 / 32  # that a new cell is kept


class Crosses(Sleeper):
    EXPERTS, TRIAL = 2, 1 << 14

    table: Saved[Table]
    on_base: Saved[Cells]
    on_label: Saved[Cells]
    novelty: Saved[Floats]  # the share of each pair's cells that had not been met
    origin: Saved[float]
    unit: Saved[float]  # 0 until it has begun
    network_noise: Saved[float]  # the network's mean squared error, in that
    encoding: TargetEncoding
    network: Network
    corrected: int  # the expert that is the base with its trees
    roles: int  # its first fields, which are the encoding's first tokens
    # For the rows of a block.
    lengths: Ints
    rows: Ints
    members: Ints  # their places among the pairs

    def __init__(self, stack: Below) -> None:
        super().__init__(stack)
        job, self.encoding, self.corrected = stack.job, stack[TargetEncoding], stack[Trees].first
        self.leans_on = self.network = stack[Network]
        roles: list[Owner] = [0, *["key"] * job.keyed, *["time"] * 2 * job.timed]
        self.roles, self.owners = len(roles), roles + self.encoding.categories.tolist()
        self.lengths, self._scores = np.zeros(BLOCK, np.int64), job.scores
        self.rows, self.members = np.zeros((2, BLOCK, len(PRIORS)), np.int64)
        self.fall_asleep()

    def fall_asleep(self) -> None:
        """It wakes blank, since the stream will have had to change for it to be of use."""
        self.table, self.novelty = Table(2 + STRIDE * self._scores), np.zeros(len(PRIORS))
        self.on_base, self.on_label = (Cells(PRIORS, self._scores, first) for first in (2, 4))
        self.unit, self.network_noise = 0.0, 1.0

    @kernel
    def look_up(self, row: Row) -> None:
        if self.is_asleep:
            return
        rows, members, length = self.rows[row.place], self.members[row.place], 0
        for a in range(min(self.roles + len(self.encoding.categories), MOST_FIELDS + 1)):
            first = self._value(row, a)
            for b in range(max(a, 1) if first else 0):
                second = self._value(row, b)
                rows[length] = combine(combine(first, b), second)
                members[length] = a * (a - 1) // 2 + b + (a > 0)
                hashing.expect(self.table.index, rows[length])
                length += second != 0
        self.lengths[row.place] = length
        for j in range(length):
            hashed, rows[j] = rows[j], self.table.find(rows[j])
            if row.has_label and not row.is_held:
                self.novelty[members[j]] += RATE * ((not rows[j]) - self.novelty[members[j]])
                # Cells of a pair whose values hardly ever recur would only crowd out the others.
                chance = max(2 * (1 - self.novelty[members[j]]), LEAST_CHANCE)
                if not rows[j] and combine(hashed, int(row.count)) < chance * hashing.FLOAT_BITS:
                    rows[j] = self.table.claim(hashed)

    @kernel
    def predict(self, row: Row) -> None:
        if not self.unit:
            self.abstain(row)
            return
        on_base, on_label, length = self.on_base, self.on_label, self.lengths[row.place]
        copy(on_base.scores, row.experts[self.corrected, : row.active()])
        fill(on_label.scores, self.origin)
        on_base.unit, on_label.unit = row.unit, self.unit
        chosen = self.rows[row.place, :length], self.members[row.place, :length]
        for n, cells in enumerate((on_base, on_label)):
            cells.predict(row, self.table.rows, *chosen)
            row.vote(self.first + n, cells.scores, SPAN_MARGIN)
        if row.likelihood.is_number and row.is_voting:
            # The network knows more of a cell that has had no labels.
            share = on_label.doubts[0] / (on_label.doubts[0] + self.network_noise)
            said = row.experts[self.first + 1]
            said[0] += share * (row.experts[self.network.first, 0] - said[0])

    @kernel
    def learn(self, row: Row) -> None:
        if not self.unit:
            if not self.is_asleep and self.network.count >= FIRST_LABELS:
                self.origin, self.unit = self.network.origin(row), self.network.unit(row)
            return
        table, length = self.table.rows, self.lengths[row.place]
        rows, members = self.rows[row.place, :length], self.members[row.place, :length]
        for cells in self.on_base, self.on_label:
            cells.learn(row, table, rows, members)
        for place in rows:
            table[place, WORTH] += place > 0
        if row.likelihood.is_number:
            miss = clip((row.label - row.experts[self.network.first, 0]) / self.unit, MOST_ERROR)
            rate = max(1 / self.on_label.count, RATE)
            self.network_noise += rate * (miss**2 + LEAST_NOISE - self.network_noise)

    @inlined
    def is_due(self) -> bool:
        return self.table.is_tight()

    def attend(self, stack: Below) -> None:
        self.table.make_room()

    def importance(self, stack: Below) -> Iterator[tuple[Owner, float]]:
        """The two fields of a pair each have half of its effect."""
        effects = [cells.pairs["effect"][1:] for cells in (self.on_base, self.on_label)]
        halves = stack.rich_share * stack.shares[self.first :][: self.EXPERTS] @ effects / 2
        fields = np.r_[FIRST, np.where(SECOND, SECOND, FIRST)]
        return zip(self.owners, np.bincount(fields, np.tile(halves, 2)), strict=False)

    @inlined
    def _value(self, row: Row, field: int) -> int:
        """Its hash, or 0 if the row has none."""
        if field < self.roles:
            is_known = field <= self.encoding.keyed or not math.isnan(row.time)
            return self.encoding.hashes[field] * is_known
        value = row.phi[self.encoding.categories[field - self.roles]]
        return 0 if math.isnan(value) else int(value)
