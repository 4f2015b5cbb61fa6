"""Model options, from the command line or from Python, as validated Settings."""

from typing import Any

import msgspec

from streamreg import learners
from streamreg.features.layout import Layout
from streamreg.formats.priors import read_prior
from streamreg.settings import Settings


def configure(prior: Any = None, **options: Any) -> Settings:
    """Settings that are known to suit their learner. `prior` is a path or a mapping."""
    settings = Settings.of(**options)
    if prior is not None:
        settings = msgspec.structs.replace(settings, prior=read_prior(prior, len(settings.target)))
    learner = learners.chosen(settings)
    learner(settings, Layout(settings, learner.hashed).features)
    return settings


def configure_if_given(**options: Any) -> Settings | None:
    """None when no option is given, so that a saved state's own settings apply."""
    given = {name: value for name, value in options.items() if value is not None}
    return configure(**given) if given else None
