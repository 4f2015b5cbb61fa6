"""How the working tree's predictions differ from a commit's, for each model on real streams.

Both are run through the command line, so they need share nothing but its options.
"""

import argparse
import gzip
import hashlib
import json
import math
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from tests.support.data import DATA, ROOT

CACHE = ROOT / ".cache" / "changes"
LINES = 6000  # of each stream
ANSWERS = "version", "mean", "std", "lower", "upper", "support", "probability"

DELAY = "flights.jsonl.gz --id id --time time --target arr_delay --ignore late"
LATE = "flights.jsonl.gz --id id --time time --target late --ignore arr_delay"
NUMBERS = {
    "trump": "trump.csv --target y",
    "chick-by-diet": "chick.csv --target y --key diet --basis poly:time:2",
    "waterflow": "waterflow.csv --target y",
    "bike": "bike.csv --target y --categorical season,hr,weekday,weathersit",
    "flights": DELAY,
    "flights-by-origin": f"{DELAY} --key origin",
}
YES_NO = {
    "phishing": "phishing.csv --target y",
    "elec2": "elec2.csv --target y",
    "bananas": "bananas.csv --target y --basis rff:x1,x2:50",
    "flights": LATE,
    "flights-by-origin": f"{LATE} --key origin",
}
STREAMS = dict.fromkeys(["adaptive", "bayes", "ridge", "ols", "lms", "lwr"], NUMBERS)
STREAMS |= dict.fromkeys(["adaptive-bpm", "bpm", "sparse-bpm"], YES_NO)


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


def replay(code: Path, stream: bytes, options: list[str], out: Path) -> None:
    # `-m` looks in the current folder first, so that picks the package.
    command = [sys.executable, "-m", "streamreg", "replay", "-", "--out", str(out), *options]
    subprocess.run(command, cwd=code, input=stream, capture_output=True, check=True)


def compare(commit: Path, model: str, name: str) -> str:
    file, *options = f"{STREAMS[model][name]} --model {model}".split()
    with (gzip.open if file.endswith(".gz") else open)(DATA / "streams" / file, "rb") as lines:
        stream = b"".join(islice(lines, LINES))
    digest = hashlib.sha256(repr(options).encode() + stream).hexdigest()[:8]
    before = commit / f"{model}.{name}.{digest}"
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        try:
            if not before.exists():
                replay(commit, stream, options, Path(scratch, "before"))
                Path(scratch, "before").rename(before)
            replay(ROOT, stream, options, after := Path(scratch, "after"))
        except subprocess.CalledProcessError as error:
            side = "the working tree" if before.exists() else "the commit"
            return f"fails in {side}: {error.stderr.decode().splitlines()[-1:]}"
        return describe(before, after)


def describe(before: Path, after: Path) -> str:
    old, new = _predictions(before), _predictions(after)
    gaps = [_gap(old.get(row), new.get(row)) for row in old.keys() | new.keys()]
    if not any(gaps):
        return "bit-equal"
    scores = [json.loads((out / "summary.json").read_text()) for out in (before, after)]
    score = "mae" if "mae" in scores[0] else "log_loss"
    largest = max(filter(math.isfinite, gaps), default=0.0)
    lacking = f" ({gaps.count(math.inf)} lack a value on one side)" if math.inf in gaps else ""
    return (
        f"{sum(map(bool, gaps)) / len(gaps):.2%} differ, by up to {largest:.1e}{lacking};"
        f" {score} {scores[0][score]} -> {scores[1].get(score)}"
    )


def _predictions(out: Path) -> dict[int, dict[str, Any]]:
    lines = (out / "predictions.jsonl").read_bytes().splitlines()
    return {prediction["row"]: prediction for prediction in map(json.loads, lines)}


def _gap(old: dict[str, Any] | None, new: dict[str, Any] | None) -> float:
    """The largest relative difference in the commit's fields; infinite if a side has no value."""
    if old is None or new is None:
        return math.inf
    pairs = [(old[field], new.get(field)) for field in ANSWERS if field in old]
    differing = [(a, b) for a, b in pairs if a != b]
    if any(None in pair for pair in differing):
        return math.inf
    return max((abs(a - b) / max(abs(a), abs(b)) for a, b in differing), default=0.0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("models", nargs="*", help=f"{', '.join(STREAMS)}; the default is all")
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - STREAMS.keys():
        parser.error(f"no such model: {', '.join(sorted(unknown))}")
    runs = [(model, name) for model in arguments.models or STREAMS for name in STREAMS[model]]
    exported = export(arguments.commit)
    with ThreadPoolExecutor(2) as pool:
        verdicts = pool.map(lambda run: compare(exported, *run), runs)
        for (model, name), verdict in zip(runs, verdicts, strict=True):
            print(f"{model:<13}{name:<19}{verdict}", flush=True)
