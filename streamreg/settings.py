"""The options of a job, each declared once: the command line and the estimators read them here.

`Settings` decide what a model predicts, so a state keeps its own. `Runtime` may change at a start.
"""

import math
import re
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from functools import cache
from numbers import Integral
from typing import Annotated, Any, NamedTuple, Self, get_args, get_type_hints
from zoneinfo import ZoneInfo

import msgspec

from streamreg import limits
from streamreg.errors import SettingsError, suggestion

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_POSITIVE = 1e-50, 1e50
DECLARATIONS = {"numeric": "number", "categorical": "category", "text": "text"}
# What --time-format may say that numbers count: the seconds in one, and the day of zero.
TIME_UNITS = {"seconds": (1, 0), "milliseconds": (0.001, 0), "days": (86400, 0)}
TIME_UNITS["excel"] = 86400, -25569
_ROLES = "id", "key", "time", "actions", "action", "propensity"
ENVELOPES = "debezium", "connect"
KEY, TIMESTAMP, HEADER = "_key", "_timestamp", "_header."  # a message's own, as fields


class Option(NamedTuple):
    metavar: str | None
    help: str
    range: tuple[float, float] | None = None
    default: Any = None  # what holds when the option is not given


class LearnerOption(Option):
    """Each learner lists those that it uses, and refuses the others."""


FIELDS = "A,B"
Fields = tuple[str, ...]
Levels = tuple[float, ...]


class Prior(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A Gaussian over the named features' weights. Other features keep the model's own prior."""

    features: tuple[str, ...]
    mean: tuple[tuple[float, ...], ...]  # features × targets
    precision: tuple[tuple[float, ...], ...]  # features × features


class _Options(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    @classmethod
    def of(cls, **options: Any) -> Self:
        """From loosely typed options: a list of fields may be one string, `"a,b"`."""
        known, given = declared(cls), {}
        for name, value in options.items():
            if name not in known:
                raise SettingsError(f"no option {name!r}{suggestion(name, known)}")
            kind, option = known[name]
            if isinstance(value, timedelta):
                value = f"{value.total_seconds():f}s"
            if option.metavar in (FIELDS, "FIELD") and value is not None:
                value = _as_names(value)
            if kind == Fields and isinstance(value, str):
                listed = option.metavar == FIELDS
                value = [field.strip() for field in value.split(",")] if listed else [value]
            if kind == Levels | None and value is not None:
                value = _levels(name, value)
            if value is not None:
                given[name] = str(value) if name in ("delay", "label_on_expiry") else value
        try:
            return msgspec.convert(given, cls)
        except msgspec.ValidationError as error:
            raise SettingsError(re.sub(r" - at `\$\.(.*)`", r" for \1", str(error))) from None

    def __post_init__(self) -> None:
        for name, (_, option) in declared(type(self)).items():
            if option.range and (value := getattr(self, name)) is not None:
                low, high = option.range
                if not low <= value <= high:
                    raise SettingsError(
                        f"{flag(name)} must be from {low:g} to {high:g}, not {value}"
                    )

    def value(self, name: str) -> Any:
        """The option as given, or else its default."""
        given = getattr(self, name)
        return declared(type(self))[name][1].default if given is None else given


class Settings(_Options, frozen=True, kw_only=True, omit_defaults=True):
    """The model options; docs/options.md describes each."""

    target: Annotated[Fields, Option(FIELDS, "The field to predict, or several.")] = ()
    target_type: Annotated[str | None, Option("TYPE", "{types}. [as the labels show]")] = None
    model: Annotated[str | None, Option("NAME", "{models}. The first is the default.")] = None

    id: Annotated[str | None, Option("FIELD", "Joins a late label to its features.")] = None
    key: Annotated[str | None, Option("FIELD", "Gives each of its values a model.")] = None
    time: Annotated[str | None, Option("FIELD", "Event time: a date, or an epoch number.")] = None
    time_format: Annotated[
        str | None, Option("FORMAT", "Such as %d/%m/%Y; or seconds, milliseconds, days or excel.")
    ] = None
    timezone: Annotated[
        str | None, Option("ZONE", "Of bare times and the calendar, as in Europe/Paris. [UTC]")
    ] = None
    delay: Annotated[
        str | None, Option("N|DURATION", "Hold labels back for N rows, or 6h by --time.")
    ] = None
    label_on_expiry: Annotated[
        str | None, Option("VALUE", "The label of a record whose own never comes, such as false.")
    ] = None
    entity: Annotated[
        Fields, Option(FIELDS, "A card, user or device whose recent activity tells something.")
    ] = ()
    skip: Annotated[
        Fields, Option("FROM..TO", "Learn nothing from this stretch of time. Repeats.")
    ] = ()
    envelope: Annotated[
        str | None, Option("KIND", "Each record is inside one: debezium or connect.")
    ] = None

    features: Annotated[Fields, Option(FIELDS, "Use only these. [every other field]")] = ()
    ignore: Annotated[Fields, Option(FIELDS, "Leave these out.")] = ()
    numeric: Annotated[Fields, Option(FIELDS, "Reject records that have text in these.")] = ()
    categorical: Annotated[Fields, Option(FIELDS, "Read these as categories, numbers too.")] = ()
    text: Annotated[Fields, Option(FIELDS, "Read these as words.")] = ()
    basis: Annotated[
        Fields,
        Option(
            "SPEC",
            "Replace a field by basis functions: poly:x:3, fourier:x:PERIOD:ORDER, product:a:b,"
            " gaussian:x:LOW:HIGH:N, sigmoid:x:LOW:HIGH:N, rff:a,b:N, calendar:time. Repeats.",
        ),
    ] = ()
    intercept: Annotated[bool, Option(None, "Fit an intercept. [yes]")] = True

    horizon: Annotated[
        int | None,
        LearnerOption("N", "Forecast each key's next N steps of --time.", (1, limits.HORIZON)),
    ] = None
    actions: Annotated[
        str | None,
        LearnerOption("FIELD", "Decide among this list of candidates. The target is the reward."),
    ] = None
    action: Annotated[
        str | None, LearnerOption("FIELD", "The action that was already taken, in a log. [action]")
    ] = None
    propensity: Annotated[
        str | None, LearnerOption("FIELD", "The chance that it had. [propensity]")
    ] = None
    weight: Annotated[
        str | None,
        LearnerOption("FIELD", "How much a sample counts. Also a feature, if --numeric names it."),
    ] = None
    level: Annotated[
        float | None,
        LearnerOption("P", "The share of outcomes that intervals cover.", (0.01, 0.9999), 0.9),
    ] = None
    quantiles: Annotated[
        Levels | None, LearnerOption("P,Q", "Also predict these quantiles, such as 0.1,0.5,0.9.")
    ] = None
    alpha: Annotated[
        float | None, LearnerOption("X", "bayes: the prior's precision. [learned]", _POSITIVE)
    ] = None
    beta: Annotated[
        float | None, LearnerOption("X", "bayes: the noise's precision. [learned]", _POSITIVE)
    ] = None
    prior: Annotated[
        Prior | None, LearnerOption("FILE", "bayes, bpm: a prior in JSON, or an earlier state.")
    ] = None
    l2: Annotated[float | None, LearnerOption("X", "ridge: the penalty.", (0, 1e50), 1)] = None
    half_life: Annotated[
        float | None,
        LearnerOption("SAMPLES", "ols, ridge, bayes, bpm: forget old samples.", (0.1, 1e15)),
    ] = None
    step: Annotated[
        float | None, LearnerOption("X", "lms: a fixed step. [normalised]", _POSITIVE)
    ] = None
    decay: Annotated[float | None, LearnerOption("X", "lms: weight decay.", (0, 0.999), 0)] = None
    bandwidth: Annotated[
        float | None, LearnerOption("X", "lwr: the kernel's width.", _POSITIVE)
    ] = None
    window: Annotated[
        int | None,
        LearnerOption("N", "lwr: samples kept. bpm: run EP over the latest N.", (1, 100_000)),
    ] = None
    noise_variance: Annotated[
        float | None, LearnerOption("X", "bpm, sparse-bpm: the noise's variance.", _POSITIVE, 1)
    ] = None
    hash_bits: Annotated[
        int | None, LearnerOption("N", "sparse-bpm: keep 2^N weights.", (8, 26), 22)
    ] = None

    def __post_init__(self) -> None:
        if not self.target or not all(self.target):
            raise SettingsError("--target must name the field to predict")
        super().__post_init__()
        roles = [("target", field) for field in self.target]
        roles += [(role, field) for role in _ROLES if (field := getattr(self, role))]
        roles += [(role, f) for role in ("features", "ignore") for f in set(getattr(self, role))]
        _require_named_once(roles)
        self._require_own_fields()
        _require_named_once([(kind, f) for kind in DECLARATIONS for f in set(getattr(self, kind))])
        require_clock(self.time_format, self.timezone)
        if self.envelope not in (None, *ENVELOPES):
            raise SettingsError(f"--envelope is {' or '.join(ENVELOPES)}, not {self.envelope!r}")
        if self.label_on_expiry is not None and (self.delay or self.target[1:] or not self.id):
            raise SettingsError("--label-on-expiry needs --id and one --target, and no --delay")
        if self.target_type == "time" and (self.target[1:] or not self.time):
            raise SettingsError("--target-type time needs one --target, and --time to count from")
        if self.horizon and (self.target[1:] or not self.time):
            raise SettingsError("--horizon needs one --target, and --time to find the steps in")
        if self.horizon and self.target_type not in (None, "number", "count"):
            raise SettingsError(f"--horizon forecasts a number or a count, not {self.target_type}")
        if self.propensity and not self.decides:
            raise SettingsError("--propensity needs --action or --actions")
        if self.decides and (self.target[1:] or self.target_type in ("classes", "time")):
            raise SettingsError("a decision has one reward, which is a number or yes/no")
        if self.delay_seconds and not self.time:
            raise SettingsError(f"--delay {self.delay} needs --time; a plain number counts rows")

    def _require_own_fields(self) -> None:
        """An entity may also be the key, and the weight a feature."""
        taken = [("target", field) for field in self.target]
        taken += [
            (role, f) for role in ("id", "time", "actions", "weight") if (f := getattr(self, role))
        ]
        entities = [("entity", field) for field in set(self.entity)]
        _require_named_once(taken + entities)
        _require_named_once([("key", self.key or "?"), ("weight", self.weight or "")])
        _require_named_once(entities + [("numeric", field) for field in set(self.numeric)])
        _require_named_once(entities + [("text", field) for field in set(self.text)])
        if len(entities) > limits.ENTITIES or not all(self.entity):
            raise SettingsError(f"--entity names up to {limits.ENTITIES} fields")
        if self.entity and self.horizon:
            raise SettingsError("--horizon takes no --entity: a forecast is made before any record")

    @property
    def roles(self) -> Mapping[str, str]:
        """The fields that are not features, each with the option that names it."""
        named = {getattr(self, role): role for role in _ROLES}
        if self.weight not in (*self.numeric, *self.features):
            named[self.weight] = "weight"
        return dict.fromkeys(self.target, "target") | {f: r for f, r in named.items() if f}

    @property
    def decides(self) -> bool:
        return bool(self.actions or self.action)

    @property
    def delay_rows(self) -> int:
        return int(self.delay) if self.delay and self.delay.isdecimal() else 0

    @property
    def delay_seconds(self) -> float:
        return duration("delay", self.delay) if self.delay and not self.delay.isdecimal() else 0.0

    def difference(self, saved: "Settings") -> str | None:
        """The first option that means something else than it did, as "X, not Y"."""
        for name in self.__struct_fields__:
            now, then = self.value(name), saved.value(name)
            if name in ("model", "target_type") and now is None:
                continue
            if set(now) != set(then or ()) if isinstance(now, tuple) else now != then:
                return (
                    f"{_spelt(name, getattr(saved, name))}, not {_spelt(name, getattr(self, name))}"
                )
        return None


class Runtime(_Options, frozen=True, kw_only=True, omit_defaults=True):
    """What a job keeps and publishes. One that is not given stays as the state has it."""

    expire_after: Annotated[
        str | None,
        Option(
            "DURATION",
            "How long a record waits, by --time. The default grows as labels need.",
            default="7d",
        ),
    ] = None
    max_waiting: Annotated[
        int | None, Option("N", "The most records that wait at once.", (1, 10**8), 1_000_000)
    ] = None
    max_keys: Annotated[
        int | None,
        Option(
            "N", "The most models in memory; the rest wait on disk.", (1, 1e9), limits.LIVE_KEYS
        ),
    ] = None
    scored: Annotated[
        bool | None, Option(None, "Also publish each label beside its prediction. [no]")
    ] = None

    def over(self, saved: "Runtime") -> "Runtime":
        return Runtime.of(**msgspec.to_builtins(saved) | msgspec.to_builtins(self))

    def patience(self, settings: Settings) -> float:
        """Seconds of event time that a record waits for its other half: by default, at least."""
        return duration("expire_after", self.value("expire_after")) if settings.time else math.inf

    def require_usable(self, settings: Settings) -> None:
        if self.expire_after and not (settings.id and settings.time and self.patience(settings)):
            raise SettingsError("--expire-after needs --id, --time and a duration above zero")
        if settings.label_on_expiry is not None and not self.expire_after:
            raise SettingsError("--label-on-expiry needs --expire-after, such as 30m")
        if settings.delay_rows > self.value("max_waiting"):
            raise SettingsError(f"--delay {settings.delay} needs a --max-waiting at least as large")


@cache
def declared(group: type[_Options]) -> dict[str, tuple[Any, Option]]:
    """Each option's type and declaration."""
    hints = get_type_hints(group, include_extras=True)
    return {name: get_args(hints[name]) for name in group.__struct_fields__}


def flag(name: str) -> str:
    """An option's name on the command line."""
    return "--" + name.replace("_", "-")


def require_clock(time_format: str | None, timezone: str | None) -> None:
    try:
        if time_format is not None and time_format not in TIME_UNITS:
            written = datetime(2026, 1, 31, tzinfo=UTC).strftime(time_format)
            if datetime.strptime(written, time_format).year != 2026:
                raise ValueError
    except (ValueError, re.error):
        raise SettingsError(
            "--time-format is a strptime pattern with a year, such as '%d/%m/%Y %H:%M',"
            f" or one of {', '.join(TIME_UNITS)}; not {time_format!r}"
        ) from None
    try:
        if timezone is not None:
            ZoneInfo(timezone)
    except (KeyError, ValueError, OSError):
        raise SettingsError(f"no --timezone {timezone!r}: name one like Europe/Paris") from None


def _require_named_once(named: list[tuple[str, str]]) -> None:
    seen: dict[str, str] = {}
    for option, field in named:
        if field in seen:
            raise SettingsError(f"{field!r} is named by {flag(seen[field])} and {flag(option)}")
        seen[field] = option


def _as_names(fields: Any) -> Any:
    """A frame's columns may be numbered, and may come as its own kind of list."""
    if isinstance(fields, Integral):
        return str(fields)
    is_listed = isinstance(fields, Iterable) and not isinstance(fields, str | Mapping)
    return [*map(_as_names, fields)] if is_listed else fields


def _levels(name: str, given: Any) -> list[float]:
    """In order, and each once."""
    try:
        listed = given.split(",") if isinstance(given, str) else given
        levels = sorted({*map(float, listed if isinstance(listed, Iterable) else [listed])})
    except (TypeError, ValueError):
        levels = []
    if not (0 < len(levels) <= limits.QUANTILES and all(0.0001 <= p <= 0.9999 for p in levels)):
        raise SettingsError(
            f"{flag(name)} takes up to {limits.QUANTILES} shares from 0.0001 to 0.9999,"
            f" such as 0.1,0.5,0.9: not {given!r}"
        )
    return levels


def duration(name: str, text: str) -> float:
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
        value = ",".join(map(str, value)) or None
    return f"no {flag(name)}" if value is None else f"{flag(name)} {value}"
