"""Made-up streams that are shaped like production's, and what the default model gets wrong."""

from typing import Any

from tests.support import scenarios

SEEDS = range(1000, 1060)


def measure() -> dict[str, Any]:
    found = {seed: "; ".join(scenarios.faults(seed)) for seed in SEEDS}
    wrong = {
        f"{seed}, {', '.join(map(str, scenarios.draw(seed)))}": faults
        for seed, faults in found.items()
        if faults
    }
    return {"sound": f"{len(found) - len(wrong)} of {len(found)}"} | wrong
