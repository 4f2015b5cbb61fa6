"""What a decision earned: a number, or yes or no as 1 or 0."""

from streamreg.targets.labels import ANSWERS, NUMBERS
from streamreg.targets.number import Number


class Reward(Number):
    name = "reward"
    takes = (*NUMBERS, *ANSWERS)
    expected = "a number or yes/no"
