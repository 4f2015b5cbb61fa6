"""Everything that decides what a model predicts, validated once and saved with its state."""

import math
import re
from collections.abc import Mapping
from typing import Any

import msgspec

from streamreg.errors import SettingsError, StateError, suggestion

_LEARNER_RANGES = {
    "alpha": (1e-50, 1e50),
    "beta": (1e-50, 1e50),
    "l2": (0, 1e50),
    "step": (1e-50, 1e50),
    "decay": (0, 0.999),
    "noise_variance": (1e-50, 1e50),
    "bandwidth": (1e-50, 1e50),
    "half_life": (0.1, 1e15),
    "window": (1, 100_000),
    "hash_bits": (8, 26),
    "level": (0.01, 0.9999),
}
# Settings that only some learners use. Each learner lists its own, and refuses the others.
LEARNER_OPTIONS = (*_LEARNER_RANGES, "prior")
_RANGES = _LEARNER_RANGES | {"max_waiting": (1, 100_000_000)}
FIELD_LISTS = "target", "features", "ignore", "categorical"
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


class Prior(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A Gaussian over the named features' weights. Other features keep the model's own prior."""

    features: tuple[str, ...]
    mean: tuple[tuple[float, ...], ...]  # features × targets
    precision: tuple[tuple[float, ...], ...]  # features × features


class Settings(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The model options of the command line; docs/options.md describes each.

    A learner option that is None was not given, and the learner chooses.
    """

    target: tuple[str, ...]
    model: str | None = None

    id: str | None = None
    key: str | None = None
    time: str | None = None
    expire_after: str | None = None
    max_waiting: int = 1_000_000
    delay: str | None = None

    features: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    basis: tuple[str, ...] = ()
    intercept: bool = True

    alpha: float | None = None
    beta: float | None = None
    l2: float | None = None
    step: float | None = None
    decay: float | None = None
    noise_variance: float | None = None
    bandwidth: float | None = None
    half_life: float | None = None
    window: int | None = None
    hash_bits: int | None = None
    level: float | None = None
    prior: Prior | None = None

    def __post_init__(self) -> None:
        if not self.target or not all(self.target):
            raise SettingsError("--target must name the field to predict")
        for name, (low, high) in _RANGES.items():
            value = getattr(self, name)
            if value is not None and not low <= value <= high:
                raise SettingsError(f"{flag(name)} must be from {low:g} to {high:g}, not {value}")
        self._check_roles()
        self._check_waiting()

    @classmethod
    def of(cls, **options: Any) -> "Settings":
        """Settings from loosely typed options: a list of fields may be one string, `"a,b"`."""
        for name in options.keys() - set(cls.__struct_fields__):
            raise SettingsError(f"no option {name!r}{suggestion(name, cls.__struct_fields__)}")
        given = {name: value for name, value in options.items() if value is not None}
        for name in FIELD_LISTS:
            if isinstance(given.get(name), str):
                given[name] = [field.strip() for field in given[name].split(",")]
        if isinstance(given.get("basis"), str):
            given["basis"] = [given["basis"]]
        if isinstance(given.get("delay"), int):
            given["delay"] = str(given["delay"])
        try:
            return msgspec.convert({"target": (), **given}, cls)
        except msgspec.ValidationError as error:
            raise SettingsError(re.sub(r" - at `\$\.(.*)`", r" for \1", str(error))) from None

    @property
    def roles(self) -> Mapping[str, str]:
        """The fields that are not features, each with the option that names it."""
        named = {self.id: "id", self.key: "key", self.time: "time"}
        return dict.fromkeys(self.target, "target") | {f: r for f, r in named.items() if f}

    @property
    def horizon(self) -> float:
        """Seconds of event time that a record waits for its other half."""
        return _duration("expire_after", self.expire_after or "7d") if self.time else math.inf

    @property
    def delay_rows(self) -> int:
        return int(self.delay) if self.delay and self.delay.isdecimal() else 0

    @property
    def delay_seconds(self) -> float:
        return _duration("delay", self.delay) if self.delay and not self.delay.isdecimal() else 0.0

    def require_same(self, saved: "Settings") -> None:
        """Refuse to go on from a state that was made with other settings."""
        for name in self.__struct_fields__:
            now, then = getattr(self, name), getattr(saved, name)
            if now != then and not (name == "model" and now is None):
                raise StateError(
                    f"the state was made with {_spelt(name, then)}, not {_spelt(name, now)}:"
                    " to change a setting, start anew (a worker needs a new --name)"
                )

    def _check_roles(self) -> None:
        named = [("target", field) for field in self.target]
        named += [(role, getattr(self, role)) for role in ("id", "key", "time")]
        named += [("features", field) for field in self.features]
        seen: dict[str, str] = {}
        for role, field in named:
            if field in seen:
                raise SettingsError(f"{field!r} is named by {flag(seen[field])} and {flag(role)}")
            if field is not None:
                seen[field] = role
        for field in set(self.ignore) & seen.keys():
            raise SettingsError(f"{field!r} is named by {flag(seen[field])} and --ignore")

    def _check_waiting(self) -> None:
        if self.expire_after and not (self.id and self.time and self.horizon):
            raise SettingsError("--expire-after needs --id, --time and a duration above zero")
        if self.delay_seconds and not self.time:
            raise SettingsError(f"--delay {self.delay} needs --time; a plain number counts rows")
        if self.delay_rows > self.max_waiting:
            raise SettingsError(f"--delay {self.delay} needs a --max-waiting at least as large")


def flag(name: str) -> str:
    """A setting's name on the command line."""
    return "--" + name.replace("_", "-")


def _duration(name: str, text: str) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(ms|[smhdw])", text)
    if not match:
        raise SettingsError(f"{flag(name)} takes a duration such as 90s, 30m, 6h or 7d: {text!r}")
    return float(match[1]) * _SECONDS[match[2]]


def _spelt(name: str, value: object) -> str:
    if isinstance(value, bool):
        return flag(name if value else f"no_{name}")
    if isinstance(value, Prior):
        return f"a --prior over {', '.join(value.features)} with means {value.mean}"
    if isinstance(value, tuple):
        value = ",".join(value) or None
    return f"no {flag(name)}" if value is None else f"{flag(name)} {value}"
