"""The latest samples whose numbers are nearest to a record's, for what no line can follow."""

import math

import numpy as np

from streamreg.compiled import Floats, Ints, Saved, Struct, inlined, kernel, vectorised
from streamreg.compiled.records import singles
from streamreg.compiled.vectors import fill

KEPT, NEAREST, MOST_NUMBERS = 4096, 12, 128
SHARPNESS = 12.0, 3.0  # of two kernels, over the distance to the last of the nearest
REACHES = len(SHARPNESS)


class Neighbours(Struct):
    count: Saved[int]
    points: Saved[Floats]  # numbers × samples, as singles in a ring
    actions: Saved[Ints]
    rewards: Saved[Floats]
    _distances: Floats
    # Of the record at hand, the nearest first.
    found: int
    places: Ints
    squares: Floats
    kernels: Floats  # reaches × neighbours

    def __init__(self, numbers: int) -> None:
        self.points = np.zeros((min(numbers, MOST_NUMBERS), KEPT // 2))
        self.actions, self.rewards = np.zeros(KEPT, np.int64), np.zeros(KEPT)
        self._distances, self.places = np.zeros(KEPT // 2), np.zeros(NEAREST, np.int64)
        self.squares, self.kernels = np.zeros(NEAREST), np.zeros((REACHES, NEAREST))

    @kernel
    def search(self, z: Floats) -> None:
        """If no number tells them apart, there are none: any twelve would do as well."""
        distances = singles(self._distances)[: min(self.count, KEPT) * (len(self.points) > 0)]
        self._measure(z, distances)
        squares, found = self.squares, 0
        furthest, newest = math.inf, self.count + KEPT - 1
        for age in range(len(distances)):
            place = (newest - age) & (KEPT - 1)
            if distances[place] < furthest:
                n, found = min(found, NEAREST - 1), min(found + 1, NEAREST)
                while n and squares[n - 1] > distances[place]:
                    squares[n], self.places[n], n = squares[n - 1], self.places[n - 1], n - 1
                squares[n], self.places[n] = distances[place], place
                furthest = squares[found - 1] if found == NEAREST else math.inf
        self.found = found if found and squares[found - 1] else 0
        for n in range(self.found):
            gap = (squares[n] - squares[0]) / squares[found - 1]
            for reach in range(REACHES):
                self.kernels[reach, n] = math.exp(-SHARPNESS[reach] * gap)

    @inlined
    def evidence(self, action: int, reach: int) -> tuple[float, float]:
        """The weight of those that had this action, or any if it is 0, and their sum of rewards."""
        weight, total = 0.0, 0.0
        for n, place in enumerate(self.places[: self.found]):
            if self.actions[place] == action or not action:
                weight += self.kernels[reach, n]
                total += self.kernels[reach, n] * self.rewards[place]
        return weight, total

    @kernel
    def add(self, z: Floats, action: int, reward: float) -> None:
        place, self.count = self.count % KEPT, self.count + 1
        self.actions[place], self.rewards[place] = action, reward
        for j, column in enumerate(self.points):
            singles(column)[place] = z[j]

    @vectorised
    def _measure(self, z: Floats, distances: Floats) -> None:
        fill(distances, 0)
        for j in range(len(self.points)):
            column, own = singles(self.points[j]), np.float32(z[j])
            for n in range(np.uint64(len(distances))):
                distances[n] += (column[n] - own) * (column[n] - own)
