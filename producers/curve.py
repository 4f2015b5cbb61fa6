"""A noisy curve: y = 1.75 + 0.25x − x², plus noise.

python producers/curve.py
streamreg run --name curve --input curve --target y --basis poly:x:3
"""

import argparse
import random

from streamreg import Producer


def point() -> dict[str, float]:
    x = random.uniform(0, 3)
    return {"x": x, "y": 1.75 + 0.25 * x - x**2 + random.gauss(0, 0.2)}


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--count", type=int, default=1000)
parser.add_argument("--rate", type=float, default=100, help="records a second")
args = parser.parse_args()

with Producer("curve") as producer:
    producer.send_many((point() for _ in range(args.count)), args.rate)
