"""Options, from the command line or from Python, as validated settings."""

from typing import Any

import msgspec

from streamreg.formats.priors import read_prior
from streamreg.pipeline.model import Model
from streamreg.settings import KEY, TIMESTAMP, Runtime, Settings, declared


def configure(prior: Any = None, **options: Any) -> Settings:
    """Settings that are known to suit their learner. `prior` is a path or a mapping."""
    implied = {"id": KEY} if options.get("envelope") == "debezium" else {}
    if options.get("label_on_expiry") is not None:
        implied["time"] = TIMESTAMP
    settings = Settings.of(**options | {n: options.get(n) or implied[n] for n in implied})
    if prior is not None:
        settings = msgspec.structs.replace(settings, prior=read_prior(prior, len(settings.target)))
    Model.require_usable(settings)
    return settings


def configure_job(**options: Any) -> tuple[Settings | None, Runtime]:
    """With no model option there are no Settings, so that a saved state's own apply."""
    given = {name: value for name, value in options.items() if value is not None}
    runtime = Runtime.of(**{name: given.pop(name, None) for name in declared(Runtime)})
    if not given:
        return None, runtime
    runtime.require_usable(settings := configure(**given))
    return settings, runtime
