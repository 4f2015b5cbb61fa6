"""A sample's weight as copies of it, for the models in which no single step can equal several."""

import numpy as np

from streamreg.learners.base import LEARN, Events

MOST_COPIES = 10  # a larger weight, or a fraction, is learned in one longer step


def as_copies(events: Events) -> tuple[Events, np.ndarray]:
    """Each small whole weight as so many events of weight 1; and where each event's first is."""
    weights = events.weights
    is_whole = (events.flags & LEARN != 0) & (weights <= MOST_COPIES) & (weights % 1 == 0)
    counts = np.where(is_whole, weights, 1).astype(np.int64)
    firsts = np.cumsum(counts) - counts
    if counts.max() == 1:
        return events, firsts
    rows = np.repeat(np.arange(len(counts)), counts)
    flags = np.full(len(rows), LEARN, np.uint8)
    flags[firsts] = events.flags
    copied = events.take(rows)._replace(flags=flags, weights=(weights / counts)[rows])
    return copied._replace(origins=firsts[copied.origins]), firsts
