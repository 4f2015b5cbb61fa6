"""Three made-up shops. Each evening brings the day's sales, and the promotions of a week from then.

docs/demand.md walks through this example.
"""

import argparse
from collections.abc import Iterator
from datetime import date, timedelta
from typing import Any

import numpy as np

from streamreg import Producer

USUAL_SALES = {"north": 40, "south": 90, "airport": 15}
BY_WEEKDAY = 0.8, 0.8, 0.9, 1.0, 1.3, 1.6, 0.6
NOTICE = 7  # days


def evenings(days: int) -> Iterator[dict[str, Any]]:
    random, first = np.random.default_rng(0), date(2026, 1, 1)
    promotions = (random.random((days + NOTICE, len(USUAL_SALES))) < 0.2).tolist()
    for n in range(-NOTICE, days):
        day = first + timedelta(n)
        for s, (shop, usual) in enumerate(USUAL_SALES.items()):
            if n >= 0:
                expected = usual * BY_WEEKDAY[day.weekday()] * (1.5 if promotions[n][s] else 1)
                yield {"shop": shop, "day": day, "sold": random.poisson(expected)}
            yield {
                "shop": shop,
                "day": day + timedelta(NOTICE),
                "promotion": promotions[n + NOTICE][s],
            }


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--days", type=int, default=365)
args = parser.parse_args()

with Producer("shops") as producer:
    producer.send_many(evenings(args.days))
