"""An expert for keys of very different size whose labels have both signs, such as profits.

It is a line through each label over its key's mean absolute label. It votes in place of `Ratios`,
which sleeps on such a stream.
"""

from streamreg.compiled import Saved, inlined, kernel
from streamreg.learners.auto.layer import Below, NumberLayer, Row
from streamreg.learners.auto.layers.line import REACH
from streamreg.learners.auto.layers.ratios import Ratios
from streamreg.learners.auto.layers.scale import Scale
from streamreg.learners.auto.layers.target_encoding import OF_RELATIVE, TargetEncoding
from streamreg.learners.auto.log_linear import LogLinear
from streamreg.learners.common.kalman import clip

NOISE_RATE, LEAST_NOISE, OUTLIER = 0.003, 1e-6, 5.0


class Relative(NumberLayer):
    model: Saved[LogLinear]  # whose sum is taken as it is, with no link
    noise: Saved[float]
    keyed: bool
    size: float  # of the key at hand, or 0 while the layer sleeps
    scale: Scale
    ratios: Ratios
    encoding: TargetEncoding

    def __init__(self, stack: Below) -> None:
        super().__init__(stack)
        self.scale, self.ratios, self.encoding = stack[Scale], stack[Ratios], stack[TargetEncoding]
        self.model = LogLinear(stack, OF_RELATIVE, own=0, prior=0.1, key_prior=0.1)
        self.keyed, self.noise = stack.job.keyed, 1.0

    @kernel
    def predict(self, row: Row) -> None:
        self.size = self.scale.key(row).size * (self.keyed and not self.ratios.is_awake)
        if self.size:
            self.model.predict(row)
            if row.is_voting:
                row.experts[self.ratios.first, 0] = row.clamp(
                    self.size * self.model.log_mean, REACH
                )

    @inlined
    def learn(self, row: Row) -> None:
        if self.size:
            self.encoding.claim()
            variance = self.noise + self.model.variance
            error = clip(row.label / self.size - self.model.log_mean, OUTLIER * variance**0.5)
            weighted = self.noise / row.weight + self.model.variance
            self.model.learn(row, error / weighted, 1 / weighted, 0.0, 1)
            surprise = error**2 / variance - 1
            self.noise = max(self.noise * (1 + NOISE_RATE * surprise), LEAST_NOISE)
