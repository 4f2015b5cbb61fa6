"""Card payments, and the chargebacks that follow days later for those that were fraud.

A thief pays what anyone might, where anyone might, so no single record shows it.

python producers/payments.py
streamreg run --name fraud --input payments --labels chargebacks --target fraud --id id --time time --entity card,device --label-on-expiry false --expire-after 7d
"""  # noqa: E501

import argparse
import time

import numpy as np
import polars as pl

from streamreg import Producer

DAY, MERCHANTS = 86400, 300
COUNTRIES, SHARES = ["US", "GB", "DE", "FR", "BR", "IN"], [0.4, 0.2, 0.15, 0.1, 0.1, 0.05]


def payments(count: int, days: int = 90, seed: int = 0) -> pl.DataFrame:
    """In order of time, from 0. Fraud has the time of its chargeback, which takes under a week."""
    random, cards = np.random.default_rng(seed), max(count // 60, 1)
    pace, usual = random.gamma(2, size=cards), random.normal(3.5, 0.8, cards)
    home, haunts = random.choice(6, cards, p=SHARES), random.integers(MERCHANTS, size=(cards, 8))
    # Payments come in outings: most are of one, and some are sprees or a thief's.
    outings = int(count / 1.3) + 1
    card, start = random.choice(cards, outings, p=pace / pace.sum()), random.random(outings)
    is_theft = random.random(outings) < 0.003
    is_long = is_theft | (random.random(outings) < 0.1)
    country = np.where(
        is_theft | (random.random(outings) < 0.04), random.choice(6, outings, p=SHARES), home[card]
    )
    device = 2 * card + (random.random(outings) < 0.2)
    is_strange = random.random(outings) < np.where(is_theft, 0.7, 0.03)
    device[is_strange] = 2 * cards + random.integers(cards, size=is_strange.sum())
    of = np.repeat(np.arange(outings), 1 + is_long * random.geometric(1 / 3, outings))[:count]
    size, fraud = len(of), is_theft[of]
    waits = np.cumsum(random.exponential(np.where(fraud, 400, 1500)))
    seconds = (days * DAY * start[of] + waits - waits[np.searchsorted(of, of)]).astype(int)
    level = np.where(fraud, random.normal(3.5, 0.8, outings)[of], usual[card[of]])
    anywhere, habit = random.integers(MERCHANTS, size=size), random.integers(8, size=size)
    merchant = np.where(fraud | (random.random(size) < 0.2), anywhere, haunts[card[of], habit])
    table = pl.DataFrame(
        {
            "time": seconds,
            "card": np.char.add("c", card[of].astype(str)),
            "device": np.char.add("d", device[of].astype(str)),
            "merchant": np.char.add("m", merchant.astype(str)),
            "country": np.array(COUNTRIES)[country[of]],
            "amount": np.exp(random.normal(level, 0.5)).round(2),
            "chargeback": np.where(fraud, seconds + random.integers(DAY, 6 * DAY, size), -1),
        }
    )
    ordered = table.sort("time", maintain_order=True).with_row_index("id")
    return ordered.with_columns(pl.col("chargeback").replace(-1, None))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100_000, help="payments, over 90 days")
    table = payments(parser.parse_args().count)
    now = int(time.time())
    table = table.with_columns(pl.col("time", "chargeback") + now - table["time"][-1])
    late = table.select("id", time="chargeback").filter(pl.col("time") <= now).sort("time")
    with Producer("payments") as paid, Producer("chargebacks") as charged_back:
        paid.send_many(table.drop("chargeback").iter_rows(named=True))
        charged_back.send_many(late.iter_rows(named=True))
