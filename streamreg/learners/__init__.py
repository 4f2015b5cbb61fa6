"""The learners by name. Each is imported, and so compiled, only when it is chosen."""

import pkgutil
from typing import TYPE_CHECKING

from streamreg.errors import SettingsError, suggestion
from streamreg.settings import LearnerOption, Settings, declared, flag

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
# For each family of target, when no model is named.
DEFAULTS = {"number": "adaptive", "yes-no": "adaptive-bpm"}


def default(family: str) -> str:
    return DEFAULTS.get(family, DEFAULTS["number"])


def named(model: str) -> "type[Learner]":
    if model not in MODELS:
        raise SettingsError(
            f"no --model {model!r} among {', '.join(MODELS)}{suggestion(model, MODELS)}"
        )
    return pkgutil.resolve_name(f"{__name__}.{MODELS[model]}")


def chosen(settings: Settings, family: str = "number") -> "type[Learner]":
    """The learner that the settings name, or else the default for the family of target."""
    if settings.model is None and family not in DEFAULTS:
        return pkgutil.resolve_name(f"{__name__}.base:Untaught")
    if settings.l2 == 0:  # the limit of ridge, which only ols reaches where Φ lacks rank
        return named("ols")
    return named(settings.model or DEFAULTS[family])


def require_suited(settings: Settings, family: str) -> None:
    learner = named(model := settings.model or default(family))
    if learner.family != family:
        raise SettingsError(f"--model {model} does not predict --target-type {family}")
    for name, (_, option) in declared(Settings).items():
        given = isinstance(option, LearnerOption) and getattr(settings, name) is not None
        if given and name not in learner.options:
            raise SettingsError(f"--model {model} does not use {flag(name)}")
    if learner.family != "number" and len(settings.target) > 1:
        raise SettingsError(f"--model {model} takes one --target")
