"""Tests that go label by label, for what is too rare to show in a window."""

import math

from streamreg.compiled import Record, inlined
from streamreg.compiled.records import record_type
from streamreg.pipeline.alerts.gauge import WINDOW

# Something that goes on for a while: records without a label, or samples with one and the same.
RUN = record_type("length", "longest", "ends", "raised", "time")
# Whether labels keep being changed from one value once they have been learned.
CORRECTIONS = record_type("evidence", "raised", "time")
# Whether yeses, or labels that are not zero, have become far rarer. `length` and `yeses` are of
# the labels since the evidence began to mount, and those from `count` on are of the earlier ones.
DEARTH = record_type(
    *("evidence", "raised", "time", "record", "peak", "weight", "length", "yeses"),
    *("count", "share", "flips", "last", "recent", "dispersion"),
)

_LEAST_RUN, _RUN_ENDS = 2.0 * WINDOW, 60
_CORRECTIONS = 16.0
_ODDS, _CONVINCING, _LEAST_LABELS = 0.25, 13.0, 1000.0
_RECENT, _LEAST_FLIPS, _MEMORY = 16.0, 100.0, 2000.0  # in flips from one answer to the other


@inlined
def extend(run: Record, goes_on: bool, first_limit: float, time: float) -> None:
    """A run is raised at thrice the longest so far, which says little until many have ended."""
    limit = max(3 * run.longest, _LEAST_RUN if run.ends >= _RUN_ENDS else first_limit)
    if goes_on:
        run.length += 1
        run.raised = run.length > limit
    else:
        run.longest, run.ends = max(run.longest, min(run.length, limit)), run.ends + 1
        run.length, run.raised, run.time = 0.0, 0.0, time


@inlined
def weigh(corrections: Record, weight: float, time: float) -> None:
    """Page's cumulative sum."""
    if not corrections.evidence and weight > 0:
        corrections.time = time
    corrections.evidence = evidence = min(max(corrections.evidence + weight, 0.0), 2 * _CORRECTIONS)
    corrections.raised = evidence > 0 if corrections.raised else evidence >= _CORRECTIONS


@inlined
def watch_yeses(own: Record, is_yes: bool, time: float, patience: float) -> None:
    """Page's cumulative sum for a quarter of the usual odds, against twice its record so far.

    Where the share swings by itself, labels tell less than independent ones would.
    """
    is_flip, own.last = own.count > 0 and is_yes != own.last, is_yes
    if own.count * own.flips >= _LEAST_FLIPS and own.count >= _LEAST_LABELS:
        _weigh_dearth(own, is_yes, time, patience)
    if own.evidence < _CONVINCING / 2:
        # Where noes come only by expiry, all the first labels are yeses, and say nothing.
        own.count = own.count + 1 if own.flips or is_flip else 1.0
        own.count = min(own.count, _MEMORY / own.flips) if own.flips else own.count
        own.share += (is_yes - own.share) / own.count
        own.flips += (is_flip - own.flips) / own.count
        rate = max(own.flips / _RECENT, 1 / own.count)
        own.recent += rate * (is_yes - own.recent)
        by_chance = max(own.share * (1 - own.share) * rate / 2, 1e-30)
        own.dispersion += ((own.recent - own.share) ** 2 / by_chance - own.dispersion) / own.count


@inlined
def _weigh_dearth(own: Record, is_yes: bool, time: float, patience: float) -> None:
    if not own.evidence:
        own.time, own.length, own.yeses, own.peak = time, 0.0, 0.0, 0.0
        own.weight = 1 / max(own.dispersion, 1.0) ** 1.5
    gain = math.log(_ODDS) * is_yes - math.log1p(own.share * (_ODDS - 1))
    limit = max(_CONVINCING, 2 * own.record)
    own.evidence = min(max(own.evidence + own.weight * gain, 0.0), limit)
    own.length, own.yeses, own.peak = (
        own.length + 1,
        own.yeses + is_yes,
        max(own.peak, own.evidence),
    )
    own.raised = own.raised + 1 if own.raised or own.evidence == limit else 0.0
    if own.raised > patience:  # it is the norm now
        own.evidence = own.raised = own.count = own.flips = 0.0
    elif not own.evidence or (own.raised and own.evidence < limit - _CONVINCING / 2):
        own.evidence, own.raised, own.record = 0.0, 0.0, max(own.record, own.peak)
