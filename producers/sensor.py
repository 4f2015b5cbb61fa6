"""Three sensors whose gain drifts, each beside a reference thermometer.

python producers/sensor.py
streamreg run --name sensor --input sensor --target reference --key sensor --time time
"""

import argparse
import math
import random
import time
from collections.abc import Iterator

from streamreg import Producer


def readings(count: int) -> Iterator[dict[str, float | str]]:
    gains = {"north": 1.0, "south": 1.2, "roof": 0.8}
    for n in range(count):
        sensor = random.choice(list(gains))
        gains[sensor] *= math.exp(random.gauss(0, 0.002))
        truth = 20 + 5 * math.sin(n / 200) + random.gauss(0, 1)
        volts = gains[sensor] * truth / 10 + random.gauss(0, 0.01)
        yield {"sensor": sensor, "time": time.time(), "volts": volts, "reference": truth}


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--count", type=int, default=10_000)
parser.add_argument("--rate", type=float, default=100, help="records a second")
args = parser.parse_args()

with Producer("sensor", key="sensor") as producer:
    producer.send_many(readings(args.count), args.rate)
