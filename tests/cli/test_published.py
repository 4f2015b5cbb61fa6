"""Published figures, through the command line."""

import numpy as np
import pytest

from tests.support.command import streamreg
from tests.support.pipeline import read_lines, write_lines

INDEX = np.arange(101) / 101
PEOPLE = "income,age,bought\n63,38,T\n16,23,F\n28,40,T\n55,27,T\n22,18,F\n20,40,F\n"
ASKED = "income,age,bought\n58,36,\n18,24,\n22,37,\n"


def noise(scale):
    return np.random.RandomState(123456789).normal(0, scale, 101)


LINE = INDEX, 4.89 * INDEX + 0.57 + noise(1)
WAVE = (x := 4 * np.pi * INDEX), 1.85 + 0.57 * np.sin(x) + 4.37 * np.cos(x) + noise(1)
CURVE = (x := 3 * INDEX), 1.75 + 0.25 * x - x**2 + noise(0.2)
FOURIER = f"--basis fourier:x:{2 * np.pi!r}:1"


def replayed(folder, data, options):
    records = [{"x": x, "t": t} for x, t in np.transpose(data).tolist()] + [{"x": 1.5}]
    path = write_lines(folder / "data.jsonl", records)
    streamreg("replay", path, "--target", "t", "--out", folder, *options.split())
    weights = read_lines(folder / "weights.jsonl")[-1]["weights"]
    return list(weights.values()), read_lines(folder / "predictions.jsonl")[-1]


@pytest.mark.parametrize(
    ("data", "options", "expected"),
    [
        (LINE, "--model ols", [0.88610652, 4.47519348]),
        (
            LINE,
            "--model ridge --l2 0.1 --basis poly:x:7",
            [
                1.41073906,
                1.26572925,
                2.4105707,
                1.43899706,
                0.67592376,
                0.0429147,
                -0.57058274,
                -1.17864515,
            ],
        ),
        (WAVE, f"--model ols {FOURIER}", [1.96075676, 0.40288363, 4.46959679]),
        (WAVE, f"--model lms --step 0.25 {FOURIER}", [1.65071005, 1.00202272, 4.63906078]),
    ],
)
def test_weights(data, options, expected, tmp_path):
    assert replayed(tmp_path, data, options)[0] == pytest.approx(expected, abs=1e-7)


def test_bayes(tmp_path):
    weights, at = replayed(tmp_path, CURVE, "--model bayes --alpha 0.4 --beta 5 --basis poly:x:3")
    assert weights == pytest.approx([1.96347251, -0.23303374, -0.70623777, -0.05194818], abs=1e-8)
    assert (at["mean"], at["std"] ** 2) == pytest.approx((-0.15043818, 0.20442483), abs=1e-8)


def test_lwr(tmp_path):
    at = replayed(tmp_path, CURVE, "--model lwr --bandwidth 1")[1]
    assert at["mean"] == pytest.approx(-0.66735609, abs=1e-8)


@pytest.mark.parametrize(
    ("how", "mean", "probabilities"),
    [
        ("replay", [0.0135983, -0.1216023, -0.2769533], [0.2927474, 0.0558904, 0.0839623]),
        ("fit", [0.0632776, -0.0064662, -1.408841], [0.9555958, 0.1565142, 0.2870408]),
        ("fit --passes 50", [0.0632254, -0.0064526, -1.4081564], [0.9555115, 0.1565489, 0.287048]),
    ],
)
def test_the_bayes_point_machine_of_infer_net(how, mean, probabilities, tmp_path):
    options = "--target bought --model bpm --noise-variance 0.1 --out fitted"
    streamreg(*how.split(), "-", *options.split(), input=PEOPLE.encode(), cwd=tmp_path)
    streamreg(
        "replay",
        "-",
        "--resume",
        "fitted/state",
        "--out",
        "asked",
        input=ASKED.encode(),
        cwd=tmp_path,
    )
    weights = read_lines(tmp_path / "fitted" / "weights.jsonl")[-1]["weights"]
    asked = read_lines(tmp_path / "asked" / "predictions.jsonl")
    assert [weights[name] for name in ("income", "age", "intercept")] == pytest.approx(
        mean, abs=1e-6
    )
    assert [p["probability"] for p in asked] == pytest.approx(probabilities, abs=1e-6)
