"""One of several classes, which may appear at any time."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from streamreg import limits
from streamreg.compiled import Floats, Ints, allocating_kernel
from streamreg.targets.base import Outputs, Target, follow_rules, surprise
from streamreg.targets.labels import ANSWER, KINDS, QUANTITY, WORD, class_of

_LEAST_PROBABILITY = 1e-6  # of a class that has not come before
_STRAYS = 50  # so many answers outweigh one other word


class Classes(Target):
    name = family = "classes"
    takes = tuple(range(1, KINDS))
    expected = f"one of at most {limits.CLASSES} classes"
    measures = ("log_loss", "accuracy")
    has_classes = True

    @classmethod
    def support(cls, counts: Ints) -> Ints:
        """Words, and among those yes and no. Numbers are classes only if they are declared so."""
        words, answers = counts[:, WORD], counts[:, ANSWER]
        fits = (
            (_STRAYS * words > answers)
            & (words > np.minimum(answers, 1))
            & (words > counts[:, QUANTITY])
        )
        return (words + answers) * fits

    def encode(self, labels: Floats, codes: Ints) -> Floats:
        return np.maximum(class_of(codes), 0).astype(np.float64)[:, None]

    def spelt(self, labels: Floats) -> list[Any]:
        return [self.classes[int(number)] for number in labels[:, 0].tolist()]

    def columns(self, outputs: Outputs) -> Iterator[tuple[slice, dict[str, Any]]]:
        """A class is in a prediction from its first sample on, and so pieces differ in fields."""
        probabilities, names = outputs["probabilities"], pl.Series(self.classes, dtype=pl.String)
        known = np.count_nonzero(probabilities, axis=1)
        for start, stop in pairwise([0, *np.flatnonzero(np.diff(known)) + 1, len(known)]):
            rows, own = slice(start, stop), probabilities[start:stop, : known[start]]
            best = pl.Series(outputs["class"][rows, 0], nan_to_null=True).cast(pl.Int64)
            by_class = pl.DataFrame(dict(zip(self.classes, own.T, strict=False)))
            listed = by_class.to_struct() if known[start] else pl.Series([{}] * (stop - start))
            yield rows, {"class": names.gather(best), "probabilities": listed}

    def prediction(self, outputs: Outputs) -> dict[str, Any]:
        (best,), (probabilities,) = (
            outputs["class"][:, 0].tolist(),
            outputs["probabilities"].tolist(),
        )
        by_class = {name: p for name, p in zip(self.classes, probabilities, strict=False) if p}
        return {"class": self.classes[int(best)] if by_class else None, "probabilities": by_class}

    def explained(self, outputs: Outputs) -> Floats:
        """The log of the probability of the class that is likeliest in the last row."""
        best = np.nan_to_num(outputs["class"][-1]).astype(np.int64)
        return np.log(np.maximum(outputs["probabilities"][:, best], 1e-300))

    def score(self, outputs: Outputs, labels: Floats) -> Floats:
        given = np.take_along_axis(outputs["probabilities"], labels.astype(np.int64), axis=1)
        return np.array([surprise(given, _LEAST_PROBABILITY), outputs["class"] == labels])

    def score_rules(self, rules: Floats, labels: Floats, memory: dict[str, Floats]) -> Floats:
        """The classes' shares are those at the time of the label."""
        counts = memory.get("class_counts", np.zeros(0))
        memory["class_counts"] = counts = np.pad(
            counts, (0, max(int(labels.max()) + 1 - len(counts), 0))
        )
        shares, commonest = _shares(counts, labels[:, 0].astype(np.int64))
        said = np.where(np.isnan(rules[:, :, 0]), commonest, rules[:, :, 0])
        said[0] = commonest
        given = follow_rules(said == labels[:, 0], shares, memory)
        return np.stack([surprise(given, _LEAST_PROBABILITY), said == labels[:, 0]], axis=1)[
            ..., None
        ]

    def reissue(self, earlier: Floats) -> Floats:
        return np.full_like(earlier, np.nan)


@allocating_kernel
def _shares(counts: Floats, labels: Ints) -> tuple[Floats, Floats]:
    """Before each label: its class's share, and the commonest class, the first of equals."""
    shares, commonest = np.empty(len(labels)), np.empty(len(labels))
    total, best = counts.sum(), np.argmax(counts)
    for i, k in enumerate(labels):
        shares[i], commonest[i] = counts[k] / (total + 1), best
        counts[k], total = counts[k] + 1, total + 1
        if counts[k] > counts[best] or (counts[k] == counts[best] and k < best):
            best = k
    return shares, commonest
