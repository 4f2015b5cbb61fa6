"""Visitors who buy or do not, more often as income and age rise.

python producers/buyers.py
streamreg run --name buyers --input buyers --target bought
"""

import argparse
import random

from streamreg import Producer


def visitor() -> dict[str, float | bool]:
    income, age = round(random.lognormvariate(3.5, 0.5)), random.randint(18, 80)
    urge = 0.06 * income + 0.02 * age - 3 + random.gauss(0, 1)
    return {"income": income, "age": age, "bought": urge > 0}


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--count", type=int, default=1000)
parser.add_argument("--rate", type=float, default=100, help="records a second")
args = parser.parse_args()

with Producer("buyers") as producer:
    producer.send_many((visitor() for _ in range(args.count)), args.rate)
