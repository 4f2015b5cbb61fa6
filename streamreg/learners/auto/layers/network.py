"""A neural network on the label, which goes on learning for as long as the stream lasts.

Each token has an embedding, so it can predict for ids that it has never seen together. So has each
input of the line: the numbers, the summaries and, in a stream that has an order, the history.
"""

import math
from collections.abc import Iterator

import numpy as np

from streamreg.compiled import Floats, Ints, Saved, inlined, kernel
from streamreg.compiled.simd import scratch
from streamreg.compiled.vectors import dot
from streamreg.learners.auto.layer import BLOCK, SPAN_MARGIN, Below, Owner, Row, Sleeper
from streamreg.learners.auto.layers.autoregression import Autoregression
from streamreg.learners.auto.layers.line import Line
from streamreg.learners.auto.layers.target_encoding import TargetEncoding, input_owners
from streamreg.learners.base import SOURCE_SHIFT, Kind
from streamreg.learners.common import perceptron
from streamreg.learners.common.kalman import clip
from streamreg.learners.common.perceptron import Perceptron
from streamreg.learners.common.table import Table, combine

SIGHTINGS = 2  # of a token, before it is worth an embedding
FULL_TOKENS = 16  # more than so many are scaled down, to the size of so many
SUMMARY = 0.5  # the size of such an input, where a number's is 1
MOST_SCALES = 4.0  # of an input
MOST_ERROR = 1e3  # only so that its square fits a single: a tight bound would bias the mean
MOMENT_RATE = 2e-5
EFFECT_RATE, SAMPLED = 2e-4, 8  # one row in so many is enough to measure the effects
ROLES = "target", "key", "time"  # the sources before the features
_OF_INPUT, _OF_HISTORY = 16 << 32, 17 << 32  # salts


class Network(Sleeper):
    TRIAL = 1 << 17
    ONLY_TO_LEARN = "perceptron.slopes", "perceptron.squares"

    embeddings: Saved[Table]
    perceptron: Saved[Perceptron]
    count: Saved[float]
    mean: Saved[float]  # of the labels
    variance: Saved[float]
    effects: Saved[Floats]  # the running mean square of each source's
    encoding: TargetEncoding
    line: Line
    autoregression: Autoregression
    sizes: Floats  # of the line's inputs
    of_inputs: Ints  # and their sources
    # For the rows of a block.
    lengths: Ints
    rows: Ints
    values: Floats
    sources: Ints  # places among `owners`
    scores: Floats  # of the row at hand

    def __init__(self, stack: Below) -> None:
        super().__init__(stack)
        job, self.encoding = stack.job, stack[TargetEncoding]
        self.line, self.autoregression = stack[Line], stack[Autoregression]
        self.embeddings, self.perceptron = Table(perceptron.COLUMNS), Perceptron(job.scores)
        self.owners: list[Owner] = [*ROLES, *range(len(job.kinds))]
        self.effects, self.scores = np.zeros(len(self.owners)), np.zeros(job.scores)
        self.of_inputs = np.array([self.owners.index(owner) for owner in input_owners(job)])
        is_number = np.r_[[False] * len(ROLES), job.kinds != Kind.CATEGORY]
        self.sizes = np.where(is_number[self.of_inputs], 1.0, SUMMARY)
        most = len(self.encoding.hashes) + len(self.autoregression.filters.z)
        self.lengths, self.values = np.zeros(BLOCK, np.int64), np.zeros((BLOCK, most))
        self.rows, self.sources = np.zeros((2, BLOCK, most), np.int64)

    @kernel
    def look_up(self, row: Row) -> None:
        if self.is_asleep:
            return
        encoding, self.lengths[row.place] = self.encoding, 0
        size = math.sqrt(FULL_TOKENS / max(encoding.count - row.first_own, FULL_TOKENS))
        for j in range(encoding.count):
            if encoding.value(encoding.rows[j]).count < SIGHTINGS:
                continue
            if j >= row.first_own:
                source = len(ROLES) + (row.tokens[j - row.first_own] >> SOURCE_SHIFT)
                self._add(row, encoding.hashes[j], size, source)
            else:
                source = self.of_inputs[j] if j < encoding.head else 0
                self._add(row, encoding.hashes[j], 1.0, source)
        z = self.line.filters.z
        for j in range(1, len(z)):
            value = self.sizes[j] * clip(z[j], MOST_SCALES)
            self._add(row, combine(j, _OF_INPUT), value, self.of_inputs[j])
        past = self.autoregression.filters.z
        for j in range(1, 1 + len(past) - len(z) if self.autoregression.is_awake else 0):
            self._add(row, combine(j, _OF_HISTORY), SUMMARY * clip(past[j], MOST_SCALES), 0)

    @kernel
    def predict(self, row: Row) -> None:
        if self.is_asleep:
            self.abstain(row)
            return
        length, scores = self.lengths[row.place], self.scores[: row.active()]
        inputs = self.rows[row.place, :length], self.values[row.place, :length]
        self.perceptron.forward(self.embeddings.rows, *inputs, scores)
        origin, unit = self.origin(row), self.unit(row)
        for k in range(len(scores)):
            scores[k] = origin + unit * scores[k]
        row.vote(self.first, scores, SPAN_MARGIN)

    @kernel
    def learn(self, row: Row) -> None:
        unit, errors = self.unit(row), scratch(row.active())
        if not self.is_asleep and unit:
            row.likelihood.expect(self.scores[: len(errors)], errors)
            for k in range(len(errors)):
                error = errors[k] - row.likelihood.outcome(row.label, k)
                errors[k] = clip(row.weight * error / unit, MOST_ERROR)
            self._teach(row, errors)
        self.count += 1
        gap, rate = row.label - self.mean, max(1 / self.count, MOMENT_RATE)
        self.mean += rate * gap
        self.variance = (1 - rate) * (self.variance + rate * gap**2)

    @inlined
    def origin(self, row: Row) -> float:
        """Of the scores."""
        return 0.0 if row.likelihood.has_classes else row.likelihood.link(self.mean)

    @inlined
    def unit(self, row: Row) -> float:
        return math.sqrt(self.variance) if row.likelihood.is_number else 1.0

    @inlined
    def is_due(self) -> bool:
        return self.embeddings.is_tight()

    def attend(self, stack: Below) -> None:
        self.embeddings.make_room()

    def importance(self, stack: Below) -> Iterator[tuple[Owner, float]]:
        return zip(self.owners, stack.share_of(self) * self.effects, strict=True)

    @inlined
    def _add(self, row: Row, hashed: int, value: float, source: int) -> None:
        if value:
            table, n = self.embeddings, self.lengths[row.place]
            learns = row.has_label and not row.is_held
            self.rows[row.place, n] = table.claim(hashed) if learns else table.find(hashed)
            self.values[row.place, n], self.sources[row.place, n] = value, source
            self.lengths[row.place] += 1

    @inlined
    def _teach(self, row: Row, errors: Floats) -> None:
        length = self.lengths[row.place]
        effects, square = scratch(length), dot(errors, errors)
        inputs = self.rows[row.place, :length], self.values[row.place, :length]
        self.perceptron.backward(errors)
        self.perceptron.teach(self.embeddings.rows, *inputs, effects)
        if int(row.count) % SAMPLED == 0 and square > 1e-12:
            rate = max(SAMPLED / (self.count + SAMPLED), SAMPLED * EFFECT_RATE)
            for j in range(len(self.effects)):
                self.effects[j] *= 1 - rate
            for j in range(length):
                self.effects[self.sources[row.place, j]] += (
                    rate * (self.unit(row) * effects[j]) ** 2 / square
                )
