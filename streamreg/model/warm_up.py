"""A stream's first samples, which settle its fields and the type of its target.

The latest are kept until then, so that the model can begin again and learn them anew. It does so
when the labels show another type, and when one of the first records brought a crowd of fields
that no other has. It always says so.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from streamreg import learners, targets
from streamreg.compiled import Floats, Ints
from streamreg.errors import SettingsError, suggestion
from streamreg.features.block import KIND, Block
from streamreg.features.tallies import TRIAL, UNPROVEN
from streamreg.learners.base import AGAIN, LEARN, PREDICT
from streamreg.model import span
from streamreg.model.samples import Samples
from streamreg.settings import Settings
from streamreg.state import serialization
from streamreg.state.serialization import Store
from streamreg.targets import SETTLED, Target
from streamreg.targets.labels import KINDS, MOMENT, NONE, NUMBERS, class_of, kind_of

if TYPE_CHECKING:
    from streamreg.model.model import Model

PART = "opening"
_MOST_CELLS, _FEW_CELLS, _MOST_PIECES = 1 << 18, 1 << 12, 64

# Predictions and the baseline's, as they stand once the learner or the target's type has changed.
Reissue = Callable[[Floats, Floats], tuple[Floats, Floats]]


def declared_type(settings: Settings) -> type[Target] | None:
    """None where the labels are to show it."""
    if (name := settings.target_type) and name not in targets.DECLARABLE:
        raise SettingsError(f"no --target-type {name!r}{suggestion(name, targets.DECLARABLE)}")
    if settings.decides:
        return targets.Reward
    if name:
        return targets.BY_NAME[name]
    if settings.model not in (None, learners.DEFAULT):
        return targets.BY_NAME[learners.named(settings.model).family]
    return targets.Number if settings.target[1:] or settings.horizon else None


def _may_widen(kind: type[Target]) -> bool:
    return kind.is_provisional or kind in targets.WIDER


class WarmUp:
    def __init__(self, model: "Model", store: Store) -> None:
        self._model, self.declared = model, declared_type(model.settings)
        self.notices: list[str] = []  # for the user; whoever tells them takes them out
        self._label_counts: Ints = np.zeros(KINDS, np.int64)  # of the first labels, by kind
        self._pieces: list[Block] = []
        self._is_deciding = False  # whether the next run has the label that changes the type
        if PART in store:
            header, arrays = serialization.unpack(store[PART])
            self._label_counts[: len(arrays["label_counts"])] = arrays["label_counts"]
            self._pieces = [Block.restored(header["texts"], arrays)] * bool(len(arrays["labels"]))
        self.is_over = False  # which the first run after its end finds out

    @property
    def labels(self) -> int:
        """How many it has counted."""
        return int(self._label_counts.sum())

    @property
    def type_may_change(self) -> bool:
        return not self.declared and (_may_widen(type(self._model.target)) or self.labels < SETTLED)

    @property
    def saved_bytes(self) -> int:
        return sum(piece.heads.nbytes + 2 * piece.numbers.nbytes for piece in self._pieces)

    def follow(self, kinds: Ints) -> tuple[int, type[Target] | None]:
        """Count these labels up to one that changes the type, and say how many that is.

        Such a label comes alone. It is to be run, and its type then passed to `change_type`.
        """
        if self._may_be_time:
            return self._follow_first(kinds)
        if not self.type_may_change:
            return len(kinds), None
        size, changed = targets.follow(self._model.target, self._label_counts, kinds)
        size, changed = (size, None) if size else (1, changed)
        self.count(kinds[:size], changed)
        self._is_deciding = changed is not None
        return size, changed

    def count(self, kinds: Ints, changed: type[Target] | None = None) -> None:
        counted = kinds[kinds != NONE]
        if not _may_widen(changed or type(self._model.target)):  # or it would show the batching
            counted = counted[: max(SETTLED - self.labels, 1)]
        self._label_counts += np.bincount(counted, minlength=KINDS)

    def settle(self) -> None:
        """Keep the type for good, once the first labels have been counted."""
        if self.labels >= SETTLED:
            self.declared = self.declared or type(self._model.target)

    def run(self, samples: Samples) -> None:
        due = self._trial_left
        if due > 0 and len(learned := np.flatnonzero(samples.flags & LEARN)) >= due:
            self._run(samples.span(0, cut := int(learned[due - 1]) + 1), keep=True)
            if self._drop_stray_fields():
                self._learn_again(type(self._model.target))
            samples = samples.span(cut, samples.size)
        self._run(samples, keep=self._is_deciding or self._is_young)
        self._is_deciding = False

    def change_type(self, kind: type[Target]) -> Reissue:
        """Go on under another type of target, from the samples that fit it."""
        model = self._model
        if kind.can_go_on_from(model.target):
            model.target = kind(model.settings, model.target.classes)
            return lambda out, baseline: (out, baseline)
        kept, learned = self._gathered(), model.vocabulary.tallies.samples
        if learned > kept.size and kind is targets.Number and model.target.is_provisional:
            return self._convert()
        codes = kept.heads["label_code"]
        fits = np.isin(kind_of(codes), kind.takes) & (
            (class_of(codes) >= 0) | (not kind.has_classes)
        )
        self._pieces, again = [kept[fits]], int(np.count_nonzero(fits))
        labels = learned - np.count_nonzero(kept.heads["record"])
        if labels > 1 or again < learned:  # else the first label has only shown the type
            lost = f", and {learned - again:,} earlier ones have been unlearned" * (again < learned)
            self.notices.append(
                f"the labels are now taken for {kind.expected}, so {again:,} have been learned"
                f" again{lost}: --target-type says what they are"
            )
        self._drop_stray_fields()
        return self._learn_again(kind)

    def reissue(self) -> Reissue:
        """While the model is blank: earlier predictions count as its own, but for their answers."""
        model, count = self._model, len(self._model.settings.target)
        span.run(
            model, blank := Samples.of(Block.blank(1, count), PREDICT, model.learner.out_width)
        )

        def reissue(out: Floats, baseline: Floats) -> tuple[Floats, Floats]:
            fresh = np.repeat(blank.out, len(out), axis=0)
            fresh[:, :count] = model.target.reissue(out[:, :count])
            return fresh, np.where(np.isnan(baseline), np.nan, model.target.reissue(baseline))

        return reissue

    def pack(self) -> bytes:
        texts, arrays = self._gathered().saved()
        return serialization.pack({"texts": texts}, arrays | {"label_counts": self._label_counts})

    @property
    def _may_be_time(self) -> bool:
        """A --model of numbers also predicts times, if the first label is one."""
        model = self._model
        is_open = self.declared is targets.Number and not model.settings.target_type
        is_open &= not model.settings.horizon
        return is_open and not (self.labels or model.vocabulary.tallies.samples)

    def _follow_first(self, kinds: Ints) -> tuple[int, type[Target] | None]:
        first = np.flatnonzero(np.isin(kinds, (*NUMBERS, MOMENT)))[:1]
        is_time = MOMENT in kinds[first]
        if is_time and first[0]:
            return int(first[0]), None
        self.count(kinds[first])
        return (1, targets.Time) if is_time else (len(kinds), None)

    @property
    def _trial_left(self) -> int:
        """To begin again would lose a forecast's plans, and draw a decision's action anew."""
        settings, samples = self._model.settings, self._model.vocabulary.tallies.samples
        return 0 if settings.horizon or settings.decides else TRIAL - samples

    @property
    def _is_young(self) -> bool:
        return self._trial_left > 0 or self.type_may_change

    def _run(self, samples: Samples, keep: bool) -> None:
        span.run(self._model, samples)
        if not keep:
            self._pieces, self.is_over = [], True
        elif len(rows := np.flatnonzero(samples.flags & LEARN)[-SETTLED:]):
            piece = samples.block[rows]
            # In place of its number, by which records that were only predicted would leave a trace.
            piece.heads["record"] = samples.flags[rows] & AGAIN
            self._pieces.append(piece.compact() if len(piece.numbers) > _FEW_CELLS else piece)
            if len(self._pieces) > _MOST_PIECES:
                self._gathered()

    def _gathered(self) -> Block:
        """The latest samples, as many as fit."""
        if not self._pieces:
            return Block.blank(0, len(self._model.settings.target))
        whole = Block.joined(self._pieces).compact()
        cells = np.cumsum(whole.heads["cells"][::-1])
        fitting = int(np.searchsorted(cells, _MOST_CELLS, "right"))
        self._pieces = [whole[-min(max(fitting, TRIAL), SETTLED) :]]
        return self._pieces[0]

    def _drop_stray_fields(self) -> bool:
        """Take out the fields that hardly any of the first samples have, if they are many."""
        if (kept := self._gathered()).size < TRIAL:
            return False
        cells = kept.cells()
        fields, is_early = cells.codes & ~KIND, cells.rows < TRIAL
        had = [np.unique(fields[cells.rows == row]) for row in range(TRIAL)]
        seen, counts = np.unique(np.concatenate(had), return_counts=True)
        if len(strays := seen[counts <= TRIAL // 4]) <= UNPROVEN:
            return False
        self._pieces = [kept.with_cells(cells.where(~(is_early & np.isin(fields, strays))))]
        self.notices.append(
            f"the first samples have been learned again without {len(strays):,} fields that hardly"
            " any of them had"
        )
        return True

    def _convert(self) -> Reissue:
        """From zeros and ones to numbers, where they are too many to learn again."""
        model, before = self._model, self._model.keys
        model.renew_keys(targets.Number(model.settings, model.target.classes))
        reissue = self.reissue()
        model.keys.convert(before)
        self.notices.append(
            "the labels are now taken for a number, and what was learned of the zeros and ones is"
            " kept: --target-type says what they are"
        )
        return reissue

    def _learn_again(self, kind: type[Target]) -> Reissue:
        model, before = self._model, self._model.keys
        model.begin(kind(model.settings, model.target.classes), before.generation + 1)
        model.keys.succeed(before)
        reissue, kept = self.reissue(), self._gathered()
        flags = PREDICT | LEARN | kept.heads["record"]
        span.run(model, Samples.of(kept, flags, model.learner.out_width))
        return reissue
