"""States of earlier releases, brought up to date as they are opened, one format at a time.

From there a state runs under today's rules. Each step spells out the layout that it reads.
"""

import importlib
from types import ModuleType

from streamreg.learners.base import Arrays, Learner
from streamreg.state.serialization import FORMAT, Store, format_of

# Commits that were made with a state of this format or a later one can still be made again.
FIRST_OF_TODAYS_RULES = 3


def upgrade(store: Store) -> int:
    """In place, for whichever of its parts the store holds. Returns the format that it had."""
    stored = format_of(store["model"]) if "model" in store else FORMAT
    for step in range(stored, FORMAT):
        importlib.import_module(f"{__name__}.format_{step}").upgrade(store)
    return stored


def key_arrays(part: bytes, arrays: Arrays, learner: Learner) -> Arrays:
    """Of a key's part, for the learner that packed it. Keys are too many to upgrade at once."""
    step = format_of(part) < FORMAT and learner_step(learner)
    return step.key_arrays(arrays, learner) if step else arrays


def learner_step(learner: Learner) -> ModuleType | None:
    """The step for a learner whose arrays have changed. No other model should have to import it."""
    name = "auto" if learner.summarises else learner.settings.model
    is_changed = learner.summarises or name == "adaptive"
    return importlib.import_module(f"{__name__}.{name}_2") if is_changed else None
