"""A small neural network over embeddings, which learns online in single precision.

A row is a sum of embeddings, each times a value. Part of that sum gives the pairwise terms of a
factorization machine, and the rest is a first layer of rectified units. A second layer reads both,
and the outputs read all three. Embeddings learn by Adagrad, and the other weights by RMSprop.
"""

import math

import numpy as np
from numpy import float32 as single
from numpy import uint64, uintp

from streamreg.compiled import Floats, Ints, Saved, Struct, inlined, vectorised
from streamreg.compiled.records import singles
from streamreg.compiled.simd import dot_singles, scratch
from streamreg.learners.common.table import HASH, WORTH

WIDTH, PAIRWISE, HIDDEN = 64, 16, 32
BIAS, SECOND, UNITS = WIDTH, WIDTH + 8, WIDTH + 8 + HIDDEN  # places among the activations
SQUARES, VECTOR, COLUMNS = 2, 3, 3 + WIDTH // 2  # of a row in a table of embeddings
EMBEDDING_RATE, FIRST_SQUARES, FIRST_SIZE = 0.7, 0.1, 0.087
BATCH, RATE, HALF_RATE_STEPS, SQUARE_RATE = 16, 0.003, 2000, 0.003
MEMORY = 100_000  # steps, after which a rate falls no further


class Perceptron(Struct):
    # A row for each unit of the second layer and then for each output, of singles.
    weights: Saved[Floats]
    slopes: Saved[Floats]  # summed over the batch
    squares: Saved[Floats]
    count: Saved[int]
    # Of the row at hand.
    total: Floats
    activations: Floats
    back: Floats  # the slope of the loss in each activation

    def __init__(self, outputs: int) -> None:
        draws = np.random.RandomState(0).standard_normal((HIDDEN + outputs, UNITS))
        weights = np.zeros(draws.shape, single)
        weights[:HIDDEN, :WIDTH] = draws[:HIDDEN, :WIDTH] / math.sqrt(WIDTH)
        weights[HIDDEN:, SECOND:] = 0.05 * draws[HIDDEN:, SECOND:]
        weights[HIDDEN:, :PAIRWISE] = 0.3 * np.sign(draws[HIDDEN:, :PAIRWISE])
        self.weights = weights.view(np.float64)
        self.slopes, self.squares = np.zeros_like(self.weights), np.zeros_like(self.weights)
        self.total, self.activations, self.back = (np.zeros(UNITS // 2) for _ in range(3))
        self.activations.view(single)[BIAS] = 1

    @vectorised
    def forward(self, table: Floats, rows: Ints, values: Floats, outputs: Floats) -> None:
        total, own = singles(scratch(WIDTH // 2)), singles(scratch(PAIRWISE // 2))
        units, kept = singles(self.activations), singles(self.total)
        for k in range(WIDTH):
            total[k] = 0
        for k in range(PAIRWISE):
            own[k] = 0
        for j in range(uintp(len(rows))):
            vector, x = singles(table[uintp(rows[j]), VECTOR:]), single(values[j])
            for k in range(WIDTH):
                total[k] += x * vector[k]
            for k in range(PAIRWISE):
                own[k] += (x * vector[k]) ** 2
        for k in range(WIDTH):
            kept[k], units[k] = total[k], max(total[k], single(0))
        for k in range(PAIRWISE):
            units[k] = single(0.5) * (total[k] ** 2 - own[k])
        for m in range(HIDDEN):
            total[m] = dot_singles(singles(self.weights[m]), units, SECOND)
        for m in range(HIDDEN):
            units[SECOND + m] = max(total[m], single(0))
        for n in range(len(outputs)):
            outputs[n] = dot_singles(singles(self.weights[HIDDEN + n]), units, UNITS)

    @vectorised
    def backward(self, errors: Floats) -> None:
        """`errors` are the slopes of the loss in the outputs."""
        back, units = singles(scratch(UNITS // 2)), singles(scratch(UNITS // 2))
        for k in range(UNITS):
            back[k], units[k] = 0, singles(self.activations)[k]
        for n in range(len(errors)):
            weights, slopes = singles(self.weights[HIDDEN + n]), singles(self.slopes[HIDDEN + n])
            for k in range(UNITS):
                back[k] += single(errors[n]) * weights[k]
            for k in range(UNITS):
                slopes[k] += single(errors[n]) * units[k]
        for m in range(HIDDEN):
            if units[SECOND + m] > 0:
                weights, slopes = singles(self.weights[m]), singles(self.slopes[m])
                pull = back[SECOND + m]
                for k in range(SECOND):
                    back[k] += pull * weights[k]
                for k in range(SECOND):
                    slopes[k] += pull * units[k]
        for k in range(WIDTH):
            singles(self.back)[k] = back[k]
        self.count += 1
        if self.count % BATCH == 0:
            self._step(HIDDEN + len(errors))

    @vectorised
    def teach(self, table: Floats, rows: Ints, values: Floats, effects: Floats) -> None:
        """Move the embeddings, after `backward`. `effects` get each one's first-order effect."""
        back, total = singles(scratch(WIDTH // 2)), singles(scratch(WIDTH // 2))
        steps = singles(scratch(WIDTH // 2))
        for k in range(WIDTH):
            slope, sum_ = singles(self.back)[k], singles(self.total)[k]
            back[k] = slope * single(k < PAIRWISE)
            total[k] = slope * (sum_ if k < PAIRWISE else single(sum_ > 0))
        for j in range(uintp(len(rows))):
            row, x = table[uintp(rows[j])], single(values[j])
            vector = singles(row[VECTOR:])
            for k in range(WIDTH):
                steps[k] = x * (total[k] - x * back[k] * vector[k])
            norm, effect = dot_singles(steps, steps, WIDTH), dot_singles(steps, vector, WIDTH)
            if not row[WORTH]:
                _scatter(row)
            row[WORTH], effects[j] = row[WORTH] + 1, effect
            row[SQUARES] += norm - row[SQUARES] / MEMORY
            rate = single(EMBEDDING_RATE / math.sqrt(FIRST_SQUARES + row[SQUARES]))
            for k in range(WIDTH):
                vector[k] -= rate * steps[k]

    @vectorised
    def _step(self, rows: int) -> None:
        steps = min(self.count // BATCH, MEMORY)
        warmth = 1 - (1 - SQUARE_RATE) ** float(steps)  # the squares start at 0
        rate = single(RATE * math.sqrt(warmth / (1 + steps / HALF_RATE_STEPS)))
        for m in range(rows):
            weights, slopes = singles(self.weights[m]), singles(self.slopes[m])
            squares = singles(self.squares[m])
            for k in range(UNITS if m >= HIDDEN else SECOND):
                slope = slopes[k]
                square = squares[k] + single(SQUARE_RATE) * (slope**2 - squares[k])
                squares[k], slopes[k] = max(square, single(1e-12)), 0
                weights[k] -= rate * slope / np.sqrt(squares[k])


@inlined
def _scatter(row: Floats) -> None:
    """A first embedding, at random by its hash. From zeros, no pairwise term would ever move."""
    vector, state = singles(row[VECTOR:]), uint64(row[HASH])
    for k in range(WIDTH):
        state = state * uint64(6364136223846793005) + uint64(1442695040888963407)
        vector[k] = FIRST_SIZE * ((state >> uint64(40)) / 2**23 - 1)
