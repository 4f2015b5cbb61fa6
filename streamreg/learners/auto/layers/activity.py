"""The line again, with what the record's entities have been doing among its inputs.

Only this layer and the trees read the activity. So where that tells nothing, the others are as they
would be without it, and the blend goes by them.
"""

from collections.abc import Iterator

import numpy as np

from streamreg.compiled import Ints, Saved, inlined, kernel
from streamreg.learners.auto.filters import Filters, rates_for
from streamreg.learners.auto.layer import Below, Job, Layer, Owner, Row
from streamreg.learners.auto.layers.autoregression import Autoregression
from streamreg.learners.auto.layers.line import REACH, Line
from streamreg.learners.auto.layers.tally import Tally
from streamreg.learners.auto.layers.target_encoding import input_owners
from streamreg.learners.base import Kind

MOST_INPUTS = 128
HISTORY = 1  # the input that is the autoregression's score


class Activity(Layer):
    EXPERTS = 1

    filters: Saved[Filters]
    has_begun: Saved[bool]
    features: Ints
    sources: Ints  # for each of those, its place among the line's inputs, or 0 if it is activity
    head: int  # the line's inputs before its features
    autoregression: int  # the expert
    line: Line

    def __init__(self, stack: Below) -> None:
        super().__init__(stack)
        job, self.line, self.autoregression = stack.job, stack[Line], stack[Autoregression].first
        activity = np.flatnonzero(job.kinds == Kind.ACTIVITY)[:MOST_INPUTS]
        self.head = len(input_owners(job)) - len(job.linear)
        # In the features' order, so that a later one only widens the filter.
        self.features = np.sort(np.r_[job.linear, activity])
        places = self.head + np.searchsorted(job.linear, self.features)
        self.sources = np.where(job.kinds[self.features] == Kind.ACTIVITY, 0, places)
        inputs = np.ones(1 + self.head + len(self.features))
        self.filters = Filters(rates_for(job.likelihood)[1:2], job.scores, inputs)

    @classmethod
    def suits(cls, job: Job) -> bool:
        return job.has_entities

    @kernel
    def predict(self, row: Row) -> None:
        x, given = self.filters.x, self.line.filters.x
        x[HISTORY] = 0.0 if row.likelihood.has_classes else row.experts[self.autoregression, 0]
        for n in range(1, self.head):
            x[1 + n] = given[n]
        for n, source in enumerate(self.sources):
            x[1 + self.head + n] = given[source] if source else row.phi[self.features[n]]
        self.filters.predict(row)
        row.vote(self.first, self.filters.scores[0], REACH)

    @inlined
    def learn(self, row: Row) -> None:
        if self.has_begun:
            self.filters.learn(row)
        elif row.likelihood.is_number:
            self.filters.anchor(row.steady)
        self.has_begun = True

    def importance(self, stack: Below) -> Iterator[tuple[Owner, float]]:
        share = stack.rich_share * stack.shares[self.first] * (1 - stack.top_share / 2)
        owners = [0, 0, *input_owners(stack.job)[1 : self.head], *self.features.tolist()]
        return zip(owners, share * self.filters.squares(stack[Tally].scores), strict=True)
