"""Three made-up shops. Each evening brings the day's sales, and asks about tomorrow's.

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


def evenings(days: int) -> Iterator[dict[str, Any]]:
    random, sales = np.random.default_rng(0), []
    for day in (date(2026, 1, 1) + timedelta(n) for n in range(days)):
        yield from sales
        sales = []
        for shop, usual in USUAL_SALES.items():
            name, promotion = f"{shop}/{day}", bool(random.random() < 0.2)
            yield {"id": name, "shop": shop, "day": day, "promotion": promotion}
            expected = usual * BY_WEEKDAY[day.weekday()] * (1.5 if promotion else 1)
            sales.append({"id": name, "sold": random.poisson(expected)})


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--days", type=int, default=365)
args = parser.parse_args()

with Producer("shops") as producer:
    producer.send_many(evenings(args.days))
