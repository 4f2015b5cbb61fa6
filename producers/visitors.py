"""Made-up visitors of a shop. Each is shown the banner that `streamreg serve --record` decides on.

python producers/visitors.py
"""

import argparse
import json
import random
from urllib.request import urlopen

CLICKS = {  # the chance of one, by device and banner
    "phone": {"sale": 0.1, "app": 0.4, "news": 0.05},
    "laptop": {"sale": 0.3, "app": 0.02, "news": 0.1},
}
AT_A_TIME = 50

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--url", default="http://localhost:8080")
parser.add_argument("--count", type=int, default=5000)
args = parser.parse_args()


def post(path: str, records: list[dict]) -> list[dict]:
    with urlopen(args.url + path, json.dumps(records).encode()) as answer:
        return json.load(answer)


for _ in range(0, args.count, AT_A_TIME):
    devices = random.choices(list(CLICKS), k=AT_A_TIME)
    decisions = post("/decide", [{"device": d, "banners": list(CLICKS[d])} for d in devices])
    chances = [
        CLICKS[device][own["action"]] for device, own in zip(devices, decisions, strict=True)
    ]
    outcomes = zip(decisions, chances, strict=True)
    post("/label", [{"id": own["id"], "clicked": random.random() < p} for own, p in outcomes])
