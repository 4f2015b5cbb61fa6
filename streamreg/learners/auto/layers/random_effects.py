"""A weight of its own for each value of a category and each word, on what the line gets wrong.

One set is cautious and one is bold. A row touches only the weights of the tokens that it holds.
"""

from collections.abc import Iterator

import numpy as np

from streamreg.compiled import Floats, Saved, inlined, kernel
from streamreg.compiled.records import width
from streamreg.learners.auto.correction import Correction
from streamreg.learners.auto.layer import Below, Layer, Owner, Row
from streamreg.learners.auto.layers.history import History
from streamreg.learners.auto.layers.target_encoding import EFFECTS, VALUE, TargetEncoding
from streamreg.learners.base import SOURCE_SHIFT

CAUTIOUS_DRIFT, BOLD_DRIFT = 5e-4, 1e-2  # the bold drift only in a stream that has an order
EFFECT_RATE, SAMPLED = 0.002, 4  # one row in so many is enough to measure the effects


class RandomEffects(Layer):
    EXPERTS = 2

    squares: Saved[Floats]  # of the effects of each feature's tokens, as a running mean
    cautious: Correction
    bold: Correction
    shares: Floats
    ones: Floats
    history: History
    encoding: TargetEncoding

    def __init__(self, stack: Below) -> None:
        super().__init__(stack)
        scores, pick = stack.job.scores, stack.job.likelihood.pick
        self.history, self.encoding = stack[History], stack[TargetEncoding]
        self.cautious = Correction(
            scores,
            prior=pick(number=0.02, yes_no=0.05, classes=0.5),
            drift=CAUTIOUS_DRIFT,
            first=width(VALUE),
            stride=EFFECTS,
        )
        prior = pick(number=0.3, yes_no=1.0, classes=8.0)
        self.bold = Correction(scores, prior=prior, first=width(VALUE) + 2, stride=EFFECTS)
        self.cautious.is_of_tokens = self.bold.is_of_tokens = True
        self.squares, self.ones = np.zeros(len(stack.job.kinds)), np.ones(len(self.encoding.hashes))
        self.shares = stack.weights[self.first :]

    @kernel
    def predict(self, row: Row) -> None:
        encoding = self.encoding
        self.bold.drift = BOLD_DRIFT * self.history.is_ordered(row)
        for n, effects in enumerate((self.cautious, self.bold)):
            effects.choose(
                encoding.table.rows, encoding.rows[: encoding.count], self.ones, row.unit
            )
            effects.vote(row, self.base, self.first + n)

    @inlined
    def learn(self, row: Row) -> None:
        self.encoding.claim()
        self.cautious.learn(row)
        self.bold.learn(row)
        if self.encoding.count > row.first_own and int(row.count) % SAMPLED == 0:
            self._measure(row)

    def variance(self, place: int) -> Floats:
        """Of the cautious weights of the token at this place in the table."""
        gone = self.encoding.table.rows[place, self.cautious.first + 1 :: EFFECTS]
        return self.cautious.prior * (1 - gone)

    def importance(self, stack: Below) -> Iterator[tuple[Owner, float]]:
        return enumerate(stack.rich_share * self.squares)

    @kernel
    def _measure(self, row: Row) -> None:
        squares, encoding = self.squares, self.encoding
        rate = max(SAMPLED / (row.count + SAMPLED), SAMPLED * EFFECT_RATE)
        for j in range(len(squares)):
            squares[j] *= 1 - rate
        for c, place in enumerate(encoding.rows[row.first_own : encoding.count]):
            weights = encoding.table.rows[place]
            for k in range(row.active()):
                cautious, bold = self.cautious.first + EFFECTS * k, self.bold.first + EFFECTS * k
                shift = self.shares[0, 0] * weights[cautious] + self.shares[1, 0] * weights[bold]
                squares[row.tokens[c] >> SOURCE_SHIFT] += (
                    rate * (row.unit * shift) ** 2 / row.active()
                )
