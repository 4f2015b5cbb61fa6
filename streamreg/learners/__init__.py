"""The learners by name. Each is imported, and so compiled, only when it is chosen."""

import pkgutil
from typing import TYPE_CHECKING

from streamreg.errors import SettingsError, suggestion
from streamreg.settings import LEARNER_OPTIONS, Settings, flag

if TYPE_CHECKING:
    from streamreg.learners.base import Learner

MODELS = {
    "adaptive": "adaptive.number:Adaptive",
    "bayes": "exact.bayes:Bayes",
    "ridge": "exact.ridge:Ridge",
    "ols": "exact.ols:Ols",
    "lms": "exact.lms:Lms",
    "lwr": "exact.lwr:Lwr",
    "adaptive-bpm": "adaptive.yes_no:AdaptiveBpm",
    "bpm": "exact.bpm:Bpm",
    "sparse-bpm": "exact.sparse_bpm:SparseBpm",
}
DEFAULT, DEFAULT_BINARY = "adaptive", "adaptive-bpm"


def chosen(settings: Settings) -> "type[Learner]":
    """The learner that the settings name, once they are known to suit it."""
    model = settings.model or DEFAULT
    if model not in MODELS:
        raise SettingsError(
            f"no --model {model!r} among {', '.join(MODELS)}{suggestion(model, MODELS)}"
        )
    learner: type[Learner] = pkgutil.resolve_name(f"{__name__}.{MODELS[model]}")
    for option in LEARNER_OPTIONS:
        if getattr(settings, option) is not None and option not in learner.options:
            raise SettingsError(f"--model {model} does not use {flag(option)}")
    if learner.binary and len(settings.target) > 1:
        raise SettingsError(f"--model {model} takes one --target")
    if settings.l2 == 0:  # the limit of ridge, which only ols reaches where Φ lacks rank
        return pkgutil.resolve_name(f"{__name__}.{MODELS['ols']}")
    return learner
