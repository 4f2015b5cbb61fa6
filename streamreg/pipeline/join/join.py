"""From records to samples: at once, or by way of a wait where labels come later."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamreg import limits
from streamreg.compiled import Bools, Floats, Ints, Records
from streamreg.features.block import Block, Spellings
from streamreg.features.changes import CHANGE
from streamreg.features.intake import BAD_FEATURES, HAS_TARGET, UNUSABLE, Intake
from streamreg.learners.base import LEARN, PREDICT
from streamreg.model.samples import Samples
from streamreg.model.warm_up import Reissue
from streamreg.pipeline.join import unchanged
from streamreg.pipeline.join.index import COUNTS, LABEL, NONE, NOTHING, Index
from streamreg.pipeline.join.rows import Rows
from streamreg.pipeline.join.rules import SAMPLE, Pairing
from streamreg.pipeline.join.spool import IN_MEMORY_BYTES, Spool
from streamreg.settings import Runtime, Settings
from streamreg.targets.labels import MOMENT, kind_of

PIECE = 1 << 13  # records that are in memory at once, when all that wait are gone through
_SPARE_SPELLINGS = 1 << 17


class Paired(NamedTuple):
    """What became of a run of records."""

    samples: Samples
    rejected: Bools
    # For a record that changes a label which has been learned: 1 if the last such record changed
    # the same value, as when that is a column's default, or else −1.
    overturns: Ints


def at_once(intake: Intake, run: slice, out_width: int) -> Paired:
    """Each usable record of the run as a sample."""
    rejected = intake.status[run] & (UNUSABLE | BAD_FEATURES) != 0
    rows = np.flatnonzero(~rejected) + run.start
    taken = rows if rejected.any() else run
    flags = np.where(intake.status[taken] & HAS_TARGET, PREDICT | LEARN, PREDICT)
    samples = Samples.of(intake.block[taken], flags, out_width)._replace(rows=rows)
    return Paired(samples, rejected, np.zeros(len(rejected), np.int64))


class Join:
    """For `--id` and `--delay`."""

    def __init__(self, settings: Settings, out_width: int) -> None:
        self.settings, self.out_width = settings, out_width
        # A field of the head, for which a label's own value comes before that of its features.
        self._carried = "weight" if settings.weight else "action" if settings.decides else None
        self.index, self.spool = Index(len(settings.target) + bool(self._carried)), Spool()
        self.rows: Rows | None = None  # from the first change to a table's row
        self.reissues = 0  # how often every prediction has been replaced
        self._spellings, self._distinct_spellings = Spellings(), 0
        self._first_tick = 0  # of the run under way

    @property
    def size(self) -> int:
        return self.index.size

    def counts(self) -> dict[str, int]:
        counts = dict(zip(COUNTS.names or (), self.index.counts.item(), strict=True))
        labels = int(np.count_nonzero(self.index.entries["holds"] == LABEL))
        ended = self.rows.ended() if self.rows and self.settings.label_on_expiry is None else 0
        counts["expired"] += ended
        return {"waiting": self.size - labels - ended, **counts, "labels_waiting": labels}

    def patience(self, runtime: Runtime) -> float:
        """Seconds of event time that a record now waits for its other half."""
        least = runtime.patience(self.settings)
        return least if runtime.expire_after else max(least, self.index.patience)

    def waiting_records(self) -> list[int]:
        """Their numbers in the stream."""
        return self.index.entries["record"][self.index.entries["holds"] != NOTHING].tolist()

    def pair(self, intake: Intake, run: slice, runtime: Runtime) -> Paired:
        """As `at_once`. Call `keep` once the samples have been run."""
        settings, block, most = self.settings, intake.block[run], runtime.value("max_waiting")
        self.index.reserve(min(self.size + block.size, max(most + 2, self.size + 1)) + 1, most + 3)
        by_time = settings.delay_seconds or settings.label_on_expiry is not None
        due = self.size if by_time else min(self.size, limits.PREDICTIONS_OF_AN_ID * block.size)
        pairing = self._pairing(block, 2 * block.size + due)
        pairing.status, pairing.ids = intake.status[run], intake.ids[run]
        if self._carried:
            actions = np.where(block.heads["action"] > 0, block.heads["action"], np.nan)
            pairing.given = np.c_[block.labels, intake.weights[run] if settings.weight else actions]
        pairing.patience, pairing.most = self.patience(runtime), most
        pairing.follows_delays = not runtime.expire_after
        self._first_tick = self.index.ticks
        if not self.rows and intake.changes is not None and intake.changes["kind"][run].any():
            self.rows = Rows(self.index)
        if self.rows:
            self._pair_rows(self.rows, pairing, intake[run])
        elif settings.delay:
            pairing.delayed(settings.delay_rows, settings.delay_seconds)
        elif settings.label_on_expiry is not None:
            pairing.until_expiry(0, block.size)
        else:
            pairing.by_id(0, block.size, False)
        samples = self._samples(pairing)
        return Paired(
            samples._replace(rows=samples.rows + run.start), pairing.rejected, pairing.overturns
        )

    def keep(self, samples: Samples, intake: Intake) -> None:
        """Spool the records of the run that still wait, with what was predicted for them."""
        index = self.index
        waiting = np.empty(samples.size, np.int64)
        if len(waiting := waiting[: index.unspooled(self._first_tick, waiting)][::-1]):
            self._spellings += intake.block.spellings
            self._spool(waiting, samples, index.entries["place"][waiting])
        if self._spellings.size > 2 * self._distinct_spellings + _SPARE_SPELLINGS:
            self._spellings = self._spellings.only()
            self._distinct_spellings = self._spellings.size
        if self.spool.words > 2 * index.spooled_words + IN_MEMORY_BYTES // 16:
            self._respool(lambda out, baseline: (out, baseline), self.out_width)

    def hold(self, entries: Ints, samples: Samples) -> None:
        """Spool these entries' records, as a saved join is filled again."""
        self._spellings += samples.block.spellings
        self._spool(entries, samples, np.arange(samples.size))

    def reissue(self, reissue: Reissue, out_width: int) -> None:
        self._respool(reissue, out_width)
        self.reissues += 1

    def release(self) -> Iterator[Samples]:
        """Every label that `--delay` still holds."""
        while self.size:
            pairing = self._pairing(Block.blank(0, len(self.settings.target)), PIECE)
            pairing.release()
            yield self._samples(pairing)

    def fetch(self, entries: Ints) -> Samples:
        """These entries' records, which go on waiting."""
        chosen = self.index.entries[entries]
        return self._read(self.spool, chosen["place"].copy(), chosen["words"].astype(np.int64))

    def _pair_rows(self, rows: Rows, pairing: Pairing, intake: Intake) -> None:
        settings, block = self.settings, pairing.block
        changes = np.zeros(block.size, CHANGE) if intake.changes is None else intake.changes
        pairing.status, pairing.ids = intake.status.copy(), intake.ids.copy()
        if settings.delay:
            rows.mark_repeats(pairing.status, pairing.ids, changes)
            pairing.delayed(settings.delay_rows, settings.delay_seconds)
            return
        rows.presumes_labels = settings.label_on_expiry is not None
        rows.pair(pairing, changes, earlier := np.full((block.size, 2), NONE))
        lacks = np.any([*intake.unavailable.values()], axis=0) & (earlier[:, 0] != NONE)
        if len(lacking := np.flatnonzero(lacks & (intake.status & HAS_TARGET == 0))):
            sources, words = earlier[lacking].T.copy()
            both = self._with_spooled(block, sources, words)[0]
            filled = unchanged.filled(both, lacking, sources, intake.unavailable)
            pairing.block = filled[: block.size]

    def _with_spooled(
        self, block: Block, places: Ints, words: Ints
    ) -> tuple[Block, Samples | None]:
        """The block, and after it the records that have `words`. Their places become rows of it."""
        if not len(spooled := np.flatnonzero(words)):
            return block, None
        earlier = self._read(self.spool, places[spooled], words[spooled])
        places[spooled] = block.size + earlier.rows
        return Block.joined([block, earlier.block]), earlier

    def _read(self, spool: Spool, places: Ints, words: Ints) -> Samples:
        return spool.read(places, words, len(self.settings.target), self.out_width, self._spellings)

    def _spool(self, entries: Ints, samples: Samples, rows: Ints) -> None:
        index = self.index
        places, words = self.spool.write(samples, rows)
        index.entries["place"][entries], index.entries["words"][entries] = places, words
        index.spooled_words += int(words.sum())

    def _respool(self, reissue: Reissue, out_width: int) -> None:
        """Into a new spool, without the records that have left, or the spellings of only those."""
        index, old, hashes = self.index, self.spool, [np.zeros(0, np.int64)]
        self.spool, index.spooled_words, waiting = Spool(), 0, index.in_order()
        waiting = waiting[index.entries["words"][waiting] > 0]
        for start in range(0, len(waiting), PIECE):
            chosen = index.entries[entries := waiting[start : start + PIECE]]
            samples = self._read(old, chosen["place"].copy(), chosen["words"].astype(np.int64))
            out, baseline = reissue(samples.out, samples.baseline)
            self._spool(entries, samples._replace(out=out, baseline=baseline), samples.rows)
            hashes.append(samples.block.hashes())
        self._spellings, self.out_width = self._spellings.only(np.concatenate(hashes)), out_width
        self._distinct_spellings = self._spellings.size

    def _pairing(self, block: Block, room: int) -> Pairing:
        """Zeros take no time until they are written, so the room may be ample."""
        return Pairing(
            index=self.index,
            block=block,
            given=block.labels,
            decides=self.settings.decides,
            status=np.zeros(0, np.uint8),
            ids=np.zeros(0, np.int64),
            rejected=np.zeros(block.size, bool),
            overturns=np.zeros(block.size, np.int64),
            samples=np.zeros(room, SAMPLE),
            labels=np.zeros((room, self.index.labels.shape[1])),
        )

    def _drop_untimed(self, made: Records, times: Floats) -> None:
        """A label that is a time says nothing of a record that had none to count from."""
        rows = np.flatnonzero(np.isnan(times))
        rows = rows[
            (kind_of(made["label_code"][rows]) == MOMENT) & (made["flags"][rows] & LEARN != 0)
        ]
        made["flags"][rows] &= PREDICT
        self.index.counts["expired"] += len(rows)

    def _samples(self, pairing: Pairing) -> Samples:
        made = pairing.samples[: pairing.made]
        rows = made["place"].copy()
        block, earlier = self._with_spooled(pairing.block, rows, made["words"])
        block = block[rows]
        labels, block.heads["label_code"] = pairing.labels[: len(made)], made["label_code"]
        if self._carried:
            labels, carried = labels[:, :-1].copy(), labels[:, -1]
            is_given = (made["flags"] & LEARN != 0) & ~np.isnan(carried)
            if self.settings.decides:  # a decision that is made now is among its own candidates
                is_given &= made["flags"] & PREDICT == 0
            block.heads[self._carried][is_given] = carried[is_given]
        block.labels = labels
        if self.settings.time:
            self._drop_untimed(made, block.heads["time"])
        samples = Samples.of(block, made["flags"], self.out_width)
        if earlier is not None:
            spooled = np.flatnonzero(made["words"])
            samples.out[spooled], samples.baseline[spooled] = earlier.out, earlier.baseline
        return samples._replace(rows=made["row"].copy(), origins=made["origin"].copy())
