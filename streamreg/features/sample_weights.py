"""How much each sample counts: read from its record, and as the learners take it.

To an exact model a weight is a count of samples. The others take it relative to the usual weight,
so that its unit does not matter.
"""

from streamreg import limits
from streamreg.compiled import Flags, Floats, Saved, Struct, inlined, kernel
from streamreg.data import column as marks
from streamreg.data.batch import Batch
from streamreg.features.fields import blame
from streamreg.learners.base import LEARN

_MEMORY = 100_000  # samples, of the usual weight
_MOST_RELATIVE = 1000.0


def read(batch: Batch, field: str, faults: dict[int, str]) -> Floats:
    """NaN where a record has none. Adds to `faults`."""
    column, name = batch.column(field), f"the weight {field!r}"
    blame(faults, column.marks >= marks.TEXT, f"{name} is not a number")
    blame(faults, column.numbers < 0, f"{name} is negative")
    blame(faults, column.numbers > limits.WEIGHT, f"{name} is beyond {limits.WEIGHT:g}")
    return column.numbers


class UsualWeight(Struct):
    """Σw²/Σw, so that the weights add up to the effective number of samples (Kish, 1965).

    By their mean, a few heavy samples would pass for many, and a model would chase their noise.
    """

    count: Saved[float]
    total: Saved[float]  # of the weights, but for the heaviest
    squares: Saved[float]
    heaviest: Saved[float]

    @kernel
    def divide(self, weights: Floats, flags: Flags) -> None:
        """In place. The heaviest is set aside, lest one wild weight silence the rest."""
        for i in range(len(flags)):
            if flags[i] & LEARN:
                self.count, weight = min(self.count + 1, _MEMORY), max(weights[i], 1e-100)
                kept, lesser = 1 - (self.count == _MEMORY) / _MEMORY, min(weight, self.heaviest)
                self.total, self.squares = (
                    kept * self.total + lesser,
                    kept * self.squares + lesser**2,
                )
                self.heaviest = max(weight, kept * min(self.heaviest, self._most(weight)))
                usual = self.squares / self.total if self.total else weight
                weights[i] = max(min(weight, self._most(weight)) / usual, 1e-30)

    @inlined
    def _most(self, weight: float) -> float:
        """That a weight counts for. The bound grows with the samples that there are to judge by."""
        if not self.total:
            return weight
        return min(self.count**2, _MOST_RELATIVE) * self.total / (self.count - 1)
