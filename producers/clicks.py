"""Adverts that are shown, and the few that are clicked. The id is only in the message's key.

python producers/clicks.py
streamreg run --name ads --input impressions --labels clicks --target clicked --id _key --label-on-expiry false --expire-after 30m --time time
"""  # noqa: E501

import argparse
import heapq
import json
import random
import time

from streamreg import Producer
from streamreg.producer import Row, at_rate

APPEAL = {"shoes": 0.2, "loans": 0.02, "games": 0.08}
SECONDS_APART = 20  # in the events' own time, which ends now

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--count", type=int, default=10_000)
parser.add_argument("--rate", type=float, default=2000, help="impressions a second")
args = parser.parse_args()

start, pending = time.time() - SECONDS_APART * args.count, []
with Producer("impressions") as impressions, Producer("clicks") as clicks:
    for first in range(0, args.count, 50):
        rows = []
        for n in range(first, min(first + 50, args.count)):
            now, key = round(start + SECONDS_APART * n), f"view-{n}".encode()
            advert, position = random.choice(list(APPEAL)), random.randint(1, 5)
            shown = {"time": now, "advert": advert, "position": position}
            rows.append(Row(json.dumps(shown).encode(), key))
            if random.random() < 3 * APPEAL[advert] / position:
                heapq.heappush(pending, (now + random.randint(1, 600), key))
        impressions.send_rows(at_rate(rows, args.rate))
        due = [heapq.heappop(pending) for _ in range(sum(when <= now for when, _ in pending))]
        clicks.send_rows(Row(json.dumps({"time": when}).encode(), key) for when, key in due)
