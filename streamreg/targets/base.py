"""What every type of target says: which labels it takes, what a prediction holds, and its loss.

To add a type, write one file beside this one and name its class in `TYPES`.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from streamreg.compiled import Floats, Ints
from streamreg.data.batch import Batch
from streamreg.settings import Settings
from streamreg.targets.labels import read_column

_SHOWN_LENGTH = 60

Outputs = Mapping[str, Any]  # a learner's, by name: arrays of samples × targets, or plain floats


class Target(ABC):
    name: ClassVar[str]
    family: ClassVar[str]  # what a learner must be able to predict
    takes: ClassVar[tuple[int, ...]]  # the kinds of label
    expected: ClassVar[str]  # those, in words
    # The scores of a summary. The first is the loss that `recent` and a key's weights show.
    measures: ClassVar[tuple[str, ...]]
    prior: ClassVar[tuple[float, float]] = (
        0.0,
        0.0,
    )  # a sum and a count of labels, for the baseline
    is_provisional: ClassVar[bool] = False  # whether it may change at any age

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @classmethod
    def support(cls, counts: Ints) -> Ints:
        """For each row of counts by kind of label, the case for this type. The best one wins."""
        return counts[:, cls.takes].sum(axis=1)

    def refusal(self, batch: Batch, row: int) -> str:
        """Why the record's label is not of this type."""
        columns = {name: batch.columns[name][row : row + 1] for name in self.settings.target}
        name = next(
            n for n, column in columns.items() if read_column(column)[0][0] not in self.takes
        )
        shown = columns[name].names().item()[:_SHOWN_LENGTH]
        return f"the target {name!r} is not {self.expected}: {shown!r}"

    def encode(self, labels: Floats) -> Floats:
        """Labels as a learner takes them."""
        return labels

    def fields(self, outputs: Outputs) -> Outputs:
        """A prediction's fields."""
        return outputs

    @abstractmethod
    def score(self, predicted: Floats, labels: Floats) -> Floats:
        """Measures × samples × targets, from the learner's first output."""

    def reissue(self, earlier: Floats) -> Floats:
        """What the first output of a prediction under another type counts as under this one."""
        return np.full_like(earlier, self.prior[0] / max(self.prior[1], 1))
