"""Any River dataset, with its target as y. River downloads those that it does not bundle.

python producers/river_dataset.py Phishing
streamreg run --name phishing --input Phishing --target y
"""

import argparse

from river import datasets

from streamreg import Producer

names = [name for name in datasets.__all__ if name[0].isupper()]
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("name", choices=names)
parser.add_argument("--count", type=int, help="the default is all")
parser.add_argument("--rate", type=float, help="records a second; the default is at once")
args = parser.parse_args()

samples = getattr(datasets, args.name)().take(args.count)
with Producer(args.name) as producer:
    producer.send_many(({**x, "y": y} for x, y in samples), args.rate)
