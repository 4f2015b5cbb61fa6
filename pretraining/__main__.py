"""Each example is a made-up series, an origin in it and a lead, as a job would describe them."""

import argparse
import math
from pathlib import Path

import numpy as np

from pretraining import series as made_up
from streamreg.compiled import Floats, Ints, kernel
from streamreg.compiled.vectors import copy
from streamreg.learners.common import perceptron
from streamreg.learners.forecast import network
from streamreg.learners.forecast.network import Network
from streamreg.learners.forecast.rules import INPUTS, Rules
from streamreg.learners.forecast.series import PLACES, RAW, Series
from streamreg.learners.forecast.window import Window

SERIES, EXAMPLES = 20_000, 60  # in a round, and from each
AVERAGED = 0.25  # the last share of the rounds, over which the weights are averaged


@kernel
def describe(
    series: Series, window: Window, rules: Rules, horizon: int, draws: Floats, examples: Floats
) -> None:
    """Each example is its inputs, and then its label in their unit: NaN if it has none."""
    head = series.head()
    window.is_open = False
    window.open(series, RAW)
    head.short, head.long = window.find_seasons(series.spacing().step)
    window.is_open = False
    window.open(series, RAW)
    for n, example in enumerate(examples):
        age = int(draws[n, 0] ** 2 * (window.size - 1))
        lead = 1 + int(draws[n, 1] ** 1.5 * min(horizon, window.size - 1 - age))
        rules.describe(window, age + lead, lead, 0.25 * abs(window.values[age + lead]) or 1.5)
        copy(example, rules.inputs)
        example[INPUTS] = (
            (window.values[age] - rules.base) / rules.unit if window.known[age] else math.nan
        )


@kernel
def train(own: Network, rules: Rules, examples: Floats, order: Ints) -> None:
    rules.base, rules.unit = 0.0, 1.0
    for n in order:
        rules.inputs = examples[n, :INPUTS]
        own.predict(rules, math.nan, 0.0)
        own.learn(rules, examples[n, INPUTS])


def examples_of(random: np.random.Generator) -> Floats:
    series, window, rules = Series(1), Window(PLACES), Rules()
    examples = np.zeros((SERIES, EXAMPLES, INPUTS + 1))
    for own in examples:
        labels, step, horizon = made_up.draw(random)
        series.labels = np.full((1, PLACES), np.nan)
        series.labels[RAW, : len(labels)] = labels[::-1][:PLACES]
        set_up(series, min(len(labels), PLACES), step)
        describe(series, window, rules, horizon, random.random((EXAMPLES, 2)), own)
    examples = examples.reshape(-1, INPUTS + 1)
    return examples[np.isfinite(examples).all(axis=1)]


@kernel
def set_up(series: Series, size: int, step: float) -> None:
    series.head().size, series.spacing().step = size, step


def main(rounds: int, passes: int) -> None:
    random, own, kept = np.random.default_rng(0), Network(), []
    for n in range(rounds):
        examples = examples_of(random)
        for part in np.array_split(
            np.concatenate([random.permutation(len(examples)) for _ in range(passes)]), 20
        ):
            train(own, Rules(), examples, part)
            if n + 1 > (1 - AVERAGED) * rounds:
                vectors = (
                    own.embeddings[:, perceptron.VECTOR :].copy(),
                    own.perceptron.weights.copy(),
                )
                kept.append([each.view(np.float32) for each in vectors])
    vectors, weights = (np.mean(each, axis=0).view(float) for each in zip(*kept, strict=True))
    own.embeddings[:, perceptron.VECTOR :], own.perceptron.weights[:] = vectors, weights
    own.embeddings[INPUTS:] = Network().embeddings[INPUTS:]
    np.savez_compressed(Path(network.__file__).with_name(network.PRIOR), **own.state())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--passes", type=int, default=2)
    main(**vars(parser.parse_args()))
