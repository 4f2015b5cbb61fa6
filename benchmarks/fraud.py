"""Fraud from raw fields and `--entity`, beside LightGBM on windows that are made by hand.

Both learn a payment a week after it, when its chargeback must have come. LightGBM is fitted again
every three days. The score is the average precision over the second half of the stream.
"""

from typing import Any

import lightgbm
import numpy as np
import polars as pl

from producers.payments import DAY, payments
from tests.support.fraud import WAIT, replayed, score

REFIT = 3 * DAY
TREES = {"objective": "binary", "learning_rate": 0.05, "lambda_l2": 10, "verbose": -1}


def measure() -> dict[str, Any]:
    streams = {
        "stolen cards, 60,000 payments": (payments(60_000, seed=1), ["card", "device"]),
        "stolen cards, 400,000 payments": (payments(400_000, seed=2), ["card", "device"]),
        "copied cards and bad terminals": (terminals(seed=3), ["card", "terminal"]),
    }
    figures = {}
    for name, (table, entities) in streams.items():
        peer, ours = score(table, by_hand(table, entities)), score(table, replayed(table, entities))
        scores = {"auto": ours, "without --entity": score(table, replayed(table, []))}
        scores |= {"LightGBM": peer, "ratio": ours / peer}
        figures[name] = {whose: f"{value:.3f}" for whose, value in scores.items()}
    return figures


def by_hand(table: pl.DataFrame, entities: list[str]) -> np.ndarray:
    times, y = table["time"].to_numpy(), table["chargeback"].is_not_null().to_numpy()
    x, said = _windows(table, entities).to_numpy(), np.zeros(len(table))
    for now in range(times[len(table) // 2], times[-1] + 1, REFIT):
        known, due = times < now - WAIT, (now <= times) & (times < now + REFIT)
        if due.any():
            model = lightgbm.train(TREES, lightgbm.Dataset(x[known], y[known]), 200)
            said[due] = model.predict(x[due])
    return said


def _windows(table: pl.DataFrame, entities: list[str]) -> pl.DataFrame:
    """Counts and sums, the time since, the usual amount, what is new, and earlier fraud."""
    amount, at = pl.col("amount"), pl.from_epoch("time")
    texts = [name for name, kind in table.schema.items() if kind == pl.String]
    one, fraud = pl.col("id") * 0 + 1, pl.col("chargeback").is_not_null().cast(float)
    columns = [amount, at.dt.hour()]
    for entity in entities:
        own = [pl.col("time").diff(), amount / (amount.cum_sum() / one.cum_sum()).shift()]
        own += [x.rolling_sum_by(at, span) for x in (one, amount) for span in ("1h", "1d", "7d")]
        own += [pl.col(name).is_first_distinct() for name in texts if name != entity]
        own += [
            fraud.rolling_sum_by(at, span) - fraud.rolling_sum_by(at, f"{WAIT}s")
            for span in ("8d", "14d", "37d")
        ]
        columns += [column.over(entity) for column in own]
    return table.select(column.cast(float).alias(str(n)) for n, column in enumerate(columns))


def terminals(seed: int, cards: int = 1500, days: int = 120) -> pl.DataFrame:
    """Two kinds of fraud that Le Borgne and others describe in their handbook (2022).

    For four weeks, all that a terminal takes is fraud. For two, a third of a card's payments are,
    and those are five times as large.
    """
    random, count = np.random.default_rng(seed), 2 * cards * days
    pace, usual = random.uniform(0, 4, cards), random.uniform(5, 100, cards)
    card = random.choice(cards, count, p=pace / pace.sum())
    seconds = np.sort(random.integers(days * DAY, size=count))
    terminal = (2 * card + random.integers(60, size=count)) % (2 * cards)
    amount = np.abs(random.normal(usual[card], usual[card] / 2))

    def is_within(entity: np.ndarray, share: float, length: int) -> np.ndarray:
        since = seconds - random.uniform(0, days * DAY / share, entity.max() + 1)[entity]
        return (since >= 0) & (since < length * DAY)

    is_copied = is_within(card, 0.08, 14) & (random.random(count) < 1 / 3)
    fraud = is_copied | is_within(terminal, 0.025, 28)
    columns = {"time": seconds, "card": np.char.add("c", card.astype(str))}
    columns["terminal"] = np.char.add("t", terminal.astype(str))
    columns["amount"] = (amount * np.where(is_copied, 5, 1)).round(2)
    columns["chargeback"] = np.where(fraud, seconds + random.integers(DAY, 6 * DAY, count), -1)
    table = pl.DataFrame(columns).with_row_index("id")
    return table.with_columns(pl.col("chargeback").replace(-1, None))
