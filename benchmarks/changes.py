"""How the working tree's output and speed differ from a commit's, for each model.

Both are run through the command line, so they need share nothing but its options.
"""

import argparse
import gzip
import hashlib
import json
import math
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import polars as pl

from benchmarks import synthetic
from benchmarks.figures import ratio
from benchmarks.processes import in_turn, replay, under
from tests.support.data import DATA, ROOT

CACHE = ROOT / ".cache" / "changes"
LINES, AUTO_LINES = 6000, 20_000  # of each stream; `auto` reviews its trees only now and then
OTHER_OUTPUTS = "summary.json", "weights.jsonl", "alerts.jsonl", "scored.jsonl", "rejected.jsonl"
SAME = "bit-equal, with the same summary, weights and alerts"

DELAY = "streams/flights.jsonl.gz --id id --time time --target arr_delay --ignore late"
LATE = "streams/flights.jsonl.gz --id id --time time --target late --ignore arr_delay"
NUMBERS = {
    "trump": "streams/trump.csv --target y",
    "chick-by-diet": "streams/chick.csv --target y --key diet --basis poly:time:2",
    "waterflow": "streams/waterflow.csv --target y",
    "bike": "streams/bike.csv --target y --categorical season,hr,weekday,weathersit",
    "flights": DELAY,
    "flights-by-origin": f"{DELAY} --key origin",
}
YES_NO = {
    "phishing": "streams/phishing.csv --target y",
    "elec2": "streams/elec2.csv --target y",
    "bananas": "streams/bananas.csv --target y --basis rff:x1,x2:50",
    "flights": LATE,
    "flights-by-origin": f"{LATE} --key origin",
}
BIRDS = "suite/bird_counts.csv.gz --target y --target-type count"
TAXIS = "suite/taxi_fares.csv.gz --time time"
AUTO = {
    "number": NUMBERS["bike"],
    "number-basis-key": NUMBERS["chick-by-diet"],
    "number-time": "suite/metro_traffic.csv.gz --target y --time time --timezone America/Chicago",
    "number-time-key": "suite/aws_cpu.csv.gz --target y --time time --key host --scored",
    "number-cold-keys": f"{TAXIS} --target y --key pickup_zone --max-keys 20",
    "number-id": "streams/flights.jsonl.gz --id id --target arr_delay --ignore late,time",
    "number-id-time": f"{DELAY} --scored",
    "number-id-time-key": f"{DELAY} --key origin",
    "number-id-crowded": f"{DELAY} --max-waiting 100",
    "number-delay": f"{NUMBERS['bike']} --delay 24",
    "number-expiry": f"{DELAY} --label-on-expiry 60 --expire-after 5h",
    "number-wide": "suite/gas_sensor_drift.csv.gz --target s1_f2",
    "count": "suite/seoul_bikes.csv.gz --target y --target-type count --ignore time",
    "count-time-key": f"{BIRDS} --time time --key species",
    "count-delay-key": f"{BIRDS} --time time --key species --delay 400d",
    "yes-no": "suite/adult.csv.gz --target y",
    "yes-no-time": "suite/occupancy.csv.gz --target y --time time",
    "yes-no-id-time-key": f"{LATE} --key origin --scored",
    "yes-no-expiry": f"{LATE} --label-on-expiry true --expire-after 4h",
    "0/1": YES_NO["phishing"],
    "0/1-delay-key": f"{YES_NO['elec2']} --key day --delay 48",
    "0/1-then-number": "suite/car_parts.csv.gz --target y --time time --key part",
    "classes": "suite/dry_bean.csv.gz --target y --scored",
    "classes-time-key": f"{TAXIS} --target dropoff_borough --key color --ignore dropoff_zone",
    "classes-id-time": f"{LATE} --target-type classes",
    "classes-delay": "suite/outdoor_objects.csv.gz --target y --target-type classes --delay 30",
    "classes-text": "suite/ag_news.csv.gz --target y",
    "classes-text-delay": "suite/banking_intents.csv.gz --target y --delay 100",
    "classes-wide": "suite/gas_sensor_drift.csv.gz --target y --target-type classes",
    "several": "suite/power_plant.csv.gz --target y,temperature",
    "several-delay-key": f"{TAXIS} --target y,distance --key color --delay 2h --scored",
}
STREAMS = {"auto": AUTO}
STREAMS |= dict.fromkeys(["adaptive", "bayes", "ridge", "ols", "lms", "lwr"], NUMBERS)
STREAMS |= dict.fromkeys(["adaptive-bpm", "bpm", "sparse-bpm"], YES_NO)

# The rows of each timed input: enough to take several times as long as starting up.
TIMED = {
    "auto": {"number": 300_000, "yes-no": 300_000, "classes": 50_000, "late-by-key": 200_000},
    "adaptive": {"number": 3_000_000},
    "bayes": {"number": 3_000_000},
    "ridge": {"number": 3_000_000},
    "ols": {"number": 3_000_000},
    "lms": {"number": 5_000_000},
    "lwr": {"number": 100_000},
    "adaptive-bpm": {"yes-no": 3_000_000},
    "bpm": {"yes-no": 3_000_000},
    "sparse-bpm": {"yes-no": 1_500_000},
}


def export(commit: str) -> Path:
    """The folder that holds the commit's package, and its outputs."""
    git = partial(subprocess.check_output, cwd=ROOT)
    folder = CACHE / git(["git", "rev-parse", "--verify", f"{commit}^0"], text=True).strip()
    if not folder.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            archive = git(["git", "archive", "--prefix=code/", folder.name, "streamreg"])
            subprocess.run(["tar", "-x"], input=archive, cwd=scratch, check=True)
            Path(scratch, "code").rename(folder)
    return folder


def compare(commit: Path, model: str, name: str) -> str:
    file, *words = f"{STREAMS[model][name]} --model {model}".split()
    with (gzip.open if file.endswith(".gz") else open)(DATA / file, "rb") as lines:
        stream = b"".join(islice(lines, AUTO_LINES if model == "auto" else LINES))
    options = " ".join(words)
    before = commit / f"{model}.{hashlib.sha256(options.encode() + stream).hexdigest()[:16]}"
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        (path := Path(scratch, "stream")).write_bytes(stream)
        run = partial(subprocess.run, capture_output=True, check=True)
        try:
            if not before.exists():
                run(under(commit, replay(path, Path(scratch, "before"), options)))
                Path(scratch, "before").rename(before)
            run(under(ROOT, replay(path, after := Path(scratch, "after"), options)))
        except subprocess.CalledProcessError as error:
            side = "the working tree" if before.exists() else "the commit"
            return f"fails in {side}: {error.stderr.decode().splitlines()[-1:]}"
        return describe(before, after)


def describe(before: Path, after: Path) -> str:
    found = [
        _first_difference(name, old, new)
        for name in OTHER_OUTPUTS
        if (old := _lines(before / name)) != (new := _lines(after / name))
    ]
    old, new = (_lines(out / "predictions.jsonl") for out in (before, after))
    if old == new:
        return "; ".join(["bit-equal", *found]) if found else SAME
    gaps = [_gap(a, b) for a, b in zip_longest(old, new) if a != b]
    largest = max(filter(math.isfinite, gaps), default=0.0)
    unlike = f" ({gaps.count(math.inf)} in more than a number)" if math.inf in gaps else ""
    scores = [json.loads((out / "summary.json").read_text()) for out in (before, after)]
    score = "mae" if "mae" in scores[0] else "log_loss"
    share = len(gaps) / max(len(old), len(new))
    return "; ".join(
        [
            f"{share:.2%} differ, by up to {largest:.1e}{unlike}",
            f"{score} {scores[0].get(score)} -> {scores[1].get(score)}",
            _first_difference("predictions.jsonl", old, new),
            *found,
        ]
    )


def _lines(path: Path) -> list[bytes]:
    """A JSON file counts as one line."""
    if not path.exists():
        return []
    return path.read_bytes().splitlines() if path.suffix == ".jsonl" else [path.read_bytes()]


def _first_difference(name: str, old: list[bytes], new: list[bytes]) -> str:
    line, (a, b) = next((n, p) for n, p in enumerate(zip_longest(old, new), 1) if p[0] != p[1])
    place = f" from line {line}" if name.endswith(".jsonl") else ""
    fields = ", ".join(list(_differing(a, b))[:3]) or "how it is written"
    return f"{name} differs{place} in {fields}"


def _gap(old: bytes | None, new: bytes | None) -> float:
    """The largest relative difference in any field; infinite if it is not one of two numbers."""
    pairs = _differing(old, new).values()
    if not all(type(value) in (int, float) for pair in pairs for value in pair):
        return math.inf
    return max((abs(a - b) / max(abs(a), abs(b)) for a, b in pairs), default=0.0)


def _differing(old: bytes | None, new: bytes | None) -> dict[str, tuple[Any, Any]]:
    a, b = (dict(_leaves(json.loads(line))) if line else {} for line in (old, new))
    pairs = {field: (a.get(field, ...), b.get(field, ...)) for field in a | b}
    return {field: pair for field, pair in pairs.items() if pair[0] != pair[1]}


def _leaves(value: Any, *path: str) -> Iterator[tuple[str, Any]]:
    if value and isinstance(value, dict | list):
        for name, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(inner, *path, str(name))
    else:
        yield ".".join(path), value


def time_both(commit: Path, model: str, name: str, repeats: int) -> str:
    """Raises RuntimeError if a side fails."""
    records, options = _timed_input(name, TIMED[model][name])
    with tempfile.TemporaryDirectory() as scratch:
        path = synthetic.written(records, Path(scratch, "input.csv"))
        command = replay(path, Path(scratch, "out"), f"--model {model} {options}")
        commands = {"the commit": under(commit, command), "the working tree": under(ROOT, command)}
        in_turn(commands, 1)  # which compiles
        old, new = in_turn(commands, repeats).values()
    return f"{_times(old.seconds, new.seconds)}; CPU {_times(old.cpu_seconds, new.cpu_seconds)}"


def _timed_input(name: str, rows: int) -> tuple[pl.DataFrame, str]:
    records, y = synthetic.curved(rows), pl.col("y")
    if name == "late-by-key":
        events = synthetic.with_late_labels(synthetic.with_keys(records, 100), 10_000)
        return synthetic.with_times(events), "--id id --key key --time at"
    labels = {"number": y, "yes-no": y > 2, "classes": y.cut([-2, 2, 6], labels=list("abcd"))}
    return records.with_columns(y=labels[name]), ""


def _times(old: list[float], new: list[float]) -> str:
    before, after = statistics.median(old), statistics.median(new)
    times = "×{median:.2f} ({low:.2f} to {high:.2f})".format_map(ratio(new, old))
    return f"{before:.1f} -> {after:.1f} s, {times}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("models", nargs="*", help=f"{', '.join(STREAMS)}; the default is all")
    parser.add_argument("--only", default="", help="take the streams whose name has this text")
    parser.add_argument("--no-timing", action="store_true", help="compare the output alone")
    parser.add_argument("--once", action="store_true", help="time one turn, and not three")
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - STREAMS.keys():
        parser.error(f"no such model: {', '.join(sorted(unknown))}")
    models = arguments.models or STREAMS
    runs, timed = (
        [(model, name) for model in models for name in table[model] if arguments.only in name]
        for table in (STREAMS, TIMED)
    )
    if arguments.no_timing:
        timed = []
    if not runs and not timed:
        parser.error(f"no stream's name has {arguments.only!r}")
    exported, faults = export(arguments.commit), 0
    with ThreadPoolExecutor(2) as pool:
        verdicts = pool.map(lambda run: compare(exported, *run), runs)
        for (model, name), verdict in zip(runs, verdicts, strict=True):
            print(f"{model:<13}{name:<20}{verdict}", flush=True)
            faults += verdict != SAME
    print(f"{faults} of {len(runs)} differ or fail", flush=True)
    for model, name in timed:
        try:
            verdict = time_both(exported, model, name, 1 if arguments.once else 3)
        except RuntimeError as error:
            verdict, faults = str(error), faults + 1
        print(f"{model:<13}{name:<12}{TIMED[model][name]:>9,} rows  {verdict}", flush=True)
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
