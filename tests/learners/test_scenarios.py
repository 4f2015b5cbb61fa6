"""The default model on made-up streams that are shaped like production's."""

import pytest

from tests.support import scenarios
from tests.support.scenarios import Shape

pytestmark = pytest.mark.slow

SHAPES = [
    Shape("amounts", "a wrong unit", 150, 1.5),
    Shape("skewed", "a new unit", 12, arrival="late"),
    Shape("additive", "some keys go wrong", 12),
    Shape("negative", "an offset", 150, arrival="late"),
    Shape("signed", "an outage", 12, 1.5),
    Shape("curved", "lasting growth", 1, arrival="updated rows"),
    Shape("counts", "announced sales", 150, 1.5, "late"),
    Shape("amounts", "an outage", 12, arrival="late"),
    Shape("mostly zero", "a rush", 12),
    Shape("yes/no", "a backfill", 150, 1.5),
    Shape("classes", "none", 1),
]


@pytest.mark.parametrize("shape", SHAPES, ids=lambda shape: "-".join(map(str, shape)))
def test_nothing_is_wrong_that_a_user_would_notice(shape):
    assert list(scenarios.faults(0, shape)) == []


@pytest.mark.parametrize("seed", [608, 634, 645])
def test_a_spoilt_day_of_noisy_labels_is_not_learned_before_its_rule_is_found(seed):
    assert list(scenarios.faults(seed)) == []


def test_a_small_key_whose_labels_are_mostly_zero_never_gets_a_large_keys_answer():
    assert list(scenarios.faults(59)) == []


def test_the_faults_of_a_model_that_learns_every_label_are_noticed():
    found = " ".join(scenarios.faults(0, Shape("amounts", "a wrong unit"), model="bayes"))
    assert "the total is off" in found and "covered" in found and "after the event" in found
