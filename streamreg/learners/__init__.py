"""The learners by name. Each is imported, and so compiled, only when it is chosen."""

import pkgutil
from typing import TYPE_CHECKING

from streamreg.errors import SettingsError, suggestion
from streamreg.settings import LearnerOption, Settings, declared, flag

if TYPE_CHECKING:
    from streamreg.learners.base import Learner

MODELS = {
    "auto": "auto.learner:Auto",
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
DEFAULT = "auto"
# It alone predicts every family of target.
_AUTO = {"yes-no": "auto.learner:AutoYesNo", "classes": "auto.learner:AutoClasses"}


def named(model: str) -> "type[Learner]":
    if model not in MODELS:
        raise SettingsError(
            f"no --model {model!r} among {', '.join(MODELS)}{suggestion(model, MODELS)}"
        )
    return pkgutil.resolve_name(f"{__name__}.{MODELS[model]}")


def chosen(settings: Settings, family: str = "number") -> "type[Learner]":
    """The learner that the settings name, for this family of target."""
    if (model := settings.model or DEFAULT) != DEFAULT:
        return named("ols" if settings.l2 == 0 else model)  # where Φ lacks rank, ridge's limit
    if settings.decides:
        return pkgutil.resolve_name(f"{__name__}.bandit.learner:Bandit")
    if settings.horizon:
        return pkgutil.resolve_name(f"{__name__}.forecast.learner:Forecast")
    if family == "undecided":
        return pkgutil.resolve_name(f"{__name__}.base:Untaught")
    found = "auto.several:AutoSeveral" if settings.target[1:] else _AUTO.get(family, MODELS[model])
    return pkgutil.resolve_name(f"{__name__}.{found}")


def require_suited(settings: Settings, family: str) -> None:
    model = settings.model or DEFAULT
    learner = chosen(settings, family) if model == DEFAULT else named(model)
    if learner.family != family:
        several = " for several targets" if settings.target[1:] else ""
        raise SettingsError(f"--model {model} does not predict --target-type {family}{several}")
    for name, (_, option) in declared(Settings).items():
        given = isinstance(option, LearnerOption) and getattr(settings, name) is not None
        if given and name not in learner.options:
            whose = "a job that decides" if "actions" in learner.options else f"--model {model}"
            raise SettingsError(f"{whose} does not use {flag(name)}")
    if learner.family != "number" and len(settings.target) > 1:
        raise SettingsError(f"--model {model} takes one --target")
