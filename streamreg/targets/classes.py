"""One of several classes, which may appear at any time."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from streamreg import limits
from streamreg.compiled import Bools, Floats, Ints, Records, allocating_kernel
from streamreg.targets.base import Outputs, Rules, Target, follow_rules, surprise
from streamreg.targets.labels import (
    ANSWER,
    ANSWERS,
    KINDS,
    MOMENT,
    QUANTITY,
    WORD,
    class_of,
    read_label,
)

_LEAST_PROBABILITY = 1e-6  # of a class that has not come before
_STRAYS = 100  # so many answers outweigh one other word


class Classes(Target):
    name = family = "classes"
    takes = tuple(range(1, KINDS))
    expected = f"one of at most {limits.CLASSES} classes"
    measures = ("log_loss", "accuracy")
    has_classes = True

    @classmethod
    def support(cls, counts: Ints) -> Ints:
        """Words, and among those yes and no. Numbers are classes only if they are declared so.

        One word among answers is a stray, unless those are mere letters.
        """
        words, answers = counts[:, WORD], counts[:, ANSWERS].sum(axis=1)
        fits = (
            (_STRAYS * words > answers)
            & (words > np.minimum(counts[:, ANSWER], 1))
            & (words > counts[:, QUANTITY] + counts[:, MOMENT])
        )
        return (words + answers) * fits

    def encode(self, labels: Floats, heads: Records) -> Floats:
        return np.maximum(class_of(heads["label_code"]), 0).astype(np.float64)[:, None]

    def spelt(self, labels: Floats) -> list[Any]:
        return [self.classes[int(number)] for number in labels[:, 0].tolist()]

    def columns(self, outputs: Outputs) -> Iterator[tuple[slice, dict[str, Any]]]:
        """A class is in a prediction from its first sample on, and so pieces differ in fields."""
        probabilities, names = outputs["probabilities"], pl.Series(self.classes, dtype=pl.String)
        known = np.count_nonzero(probabilities, axis=1)
        for start, stop in pairwise([0, *np.flatnonzero(np.diff(known)) + 1, len(known)]):
            rows = slice(start, stop)
            own = probabilities[rows, : known[rows].min(initial=len(names))]
            best = pl.Series(outputs["class"][rows, 0], nan_to_null=True).cast(pl.Int64)
            by_class = pl.DataFrame(dict(zip(self.classes, own.T, strict=False)))
            listed = by_class.to_struct() if by_class.width else pl.Series([{}] * (stop - start))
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

    def label_counts(self, memory: Mapping[str, Floats]) -> dict[str, int]:
        counts = memory.get("class_counts", np.zeros(0)).astype(int).tolist()
        return dict(zip(self.classes, counts, strict=False))

    def take_counts(self, counts: Mapping[str, int], memory: dict[str, Floats]) -> None:
        """Those of false and true go to the first classes that spell them."""
        left = {read_label(name)[1]: count for name, count in counts.items()}
        own = [left.pop(read_label(name)[1], 0) for name in self.classes]
        memory["class_counts"] = np.array(own, np.float64)

    def score_rules(self, rules: Rules, labels: Floats) -> Floats:
        """The classes' shares are those at the time of the label."""
        counts = rules.memory.get("class_counts", np.zeros(0))
        if (new := int(labels.max()) + 1 - len(counts)) > 0:
            rules.memory["class_counts"] = counts = np.pad(counts, (0, new))
        shares, commonest = _shares(counts, labels[:, 0].astype(np.int64), rules.is_new)
        said = rules.said[:, : rules.apply].T
        said = np.where(np.isnan(said), commonest, said)
        said[0] = commonest
        hits = np.ascontiguousarray(said == labels[:, 0])
        given = follow_rules(hits, shares, rules)
        return np.stack([surprise(given, _LEAST_PROBABILITY), hits], axis=1)[..., None]

    def reissue(self, earlier: Floats) -> Floats:
        return np.full_like(earlier, np.nan)


@allocating_kernel
def _shares(counts: Floats, labels: Ints, is_new: Bools) -> tuple[Floats, Floats]:
    """Before each label: its class's share, and the commonest class, the first of equals."""
    shares, commonest = np.empty(len(labels)), np.empty(len(labels))
    total, best = counts.sum(), np.argmax(counts)
    for i, k in enumerate(labels):
        shares[i], commonest[i] = counts[k] / (total + 1), best
        counts[k], total = counts[k] + is_new[i], total + is_new[i]
        if counts[k] > counts[best] or (counts[k] == counts[best] and k < best):
            best = k
    return shares, commonest
