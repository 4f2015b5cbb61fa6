"""Options, from the command line or from Python, as validated settings."""

from collections.abc import Collection
from typing import Any

import msgspec

from streamreg import learners, targets
from streamreg.errors import SettingsError, suggestion
from streamreg.features.schema import Schema
from streamreg.features.vocabulary import Vocabulary
from streamreg.formats.priors import read_prior
from streamreg.model.warm_up import declared_type
from streamreg.settings import KEY, TIMESTAMP, Prior, Runtime, Settings, declared
from streamreg.targets.labels import BLANK, NAUGHT, NONE, read_label


def configure(prior: Any = None, **options: Any) -> Settings:
    """Settings that are known to suit their learner. `prior` is a path or a mapping."""
    implied = {"id": KEY} if options.get("envelope") == "debezium" else {}
    if options.get("label_on_expiry") is not None:
        implied["time"] = TIMESTAMP
    if options.get("horizon") is not None:
        implied["quantiles"] = "0.1,0.5,0.9"
    if options.get("actions") or options.get("action"):
        implied |= {"action": "action", "propensity": "propensity"}
    settings = Settings.of(**options | {n: options.get(n) or implied[n] for n in implied})
    if prior is not None:
        prior = prior if isinstance(prior, Prior) else read_prior(prior, len(settings.target))
        settings = msgspec.structs.replace(settings, prior=prior)
    _require_usable(settings)
    return settings


def configure_job(**options: Any) -> tuple[Settings | None, Runtime]:
    """With no model option there are no Settings, so that a saved state's own apply."""
    given = {name: value for name, value in options.items() if value is not None}
    runtime = Runtime.of(**{name: given.pop(name, None) for name in declared(Runtime)})
    if not given:
        return None, runtime
    runtime.require_usable(settings := configure(**given))
    return settings, runtime


def reconfigure(
    settings: Settings, runtime: Runtime, unset: Collection[str], **options: Any
) -> tuple[Settings, Runtime]:
    """A job's options, less those that are `unset`, and with those that are given."""
    kept = msgspec.structs.asdict(settings) | msgspec.structs.asdict(runtime)
    for name in (each.lstrip("-").replace("-", "_") for each in unset):
        if name not in kept:
            raise SettingsError(f"--unset names no option {name!r}{suggestion(name, kept)}")
        kept[name] = None
    changed, runtime = configure_job(**kept | {n: v for n, v in options.items() if v is not None})
    return changed or configure(), runtime


def _require_usable(settings: Settings) -> None:
    target = declared_type(settings)
    if (default := settings.label_on_expiry) is not None:
        if (kind := read_label(default)[0]) in (NONE, BLANK, NAUGHT):
            raise SettingsError(f"--label-on-expiry {default!r} reads as missing: use another word")
        if target and kind not in target.takes:
            raise SettingsError(f"--label-on-expiry must be {target.expected}, not {default!r}")
    learners.require_suited(settings, family := (target or targets.Number).family)
    learner = learners.chosen(settings, family)
    learner(settings, Vocabulary(Schema(settings), learner).features)
