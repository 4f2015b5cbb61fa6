"""A time, such as that of a delivery. It is learned as seconds from the record's own time."""

from typing import Any

import numpy as np

from streamreg.compiled import Floats, Records
from streamreg.data.times import as_datetimes, spelt_exactly
from streamreg.targets.labels import MOMENT
from streamreg.targets.number import Number


class Time(Number):
    name = "time"
    takes = (MOMENT,)
    expected = "a time"
    is_dated = True

    def encode(self, labels: Floats, heads: Records) -> Floats:
        return labels - heads["time"][:, None]

    def dated_columns(self, means: Floats, times: Floats) -> dict[str, Any]:
        return {"expected_time": as_datetimes(times + means)}

    def dated(self, mean: float | None, time: float) -> dict[str, Any]:
        return {"expected_time": spelt_exactly(time + (np.nan if mean is None else mean))}
