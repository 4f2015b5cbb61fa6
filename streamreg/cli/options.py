"""Options that several commands share, and the TOML file that can stand in for any of them.

`@with_options(model=MODEL, broker=BROKER)` gives a command each group's options, and hands it
their values as one dict per group: keyword arguments for `configure`, or for `connect`.
"""

import functools
import inspect
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from streamreg import learners
from streamreg.errors import SettingsError, suggestion
from streamreg.settings import FIELD_LISTS

Group = Mapping[str, Any]
Values = dict[str, Any]
Command = Callable[..., None]


def _option(kind: Any, metavar: str | None, text: str, *flags: str) -> Any:
    return Annotated[kind | None, typer.Option(*flags, metavar=metavar, help=text)]


MODEL: Group = {
    "target": _option(list[str], "A,B", "The field to predict, or several."),
    "model": _option(str, "NAME", f"{', '.join(learners.MODELS)}. The first is the default."),
    "id": _option(str, "FIELD", "Joins a late label to its features."),
    "key": _option(str, "FIELD", "Gives each of its values a model."),
    "time": _option(str, "FIELD", "Event time: ISO 8601, or an epoch number."),
    "expire_after": _option(str, "DURATION", "How long a record waits, by --time. [7d]"),
    "max_waiting": _option(int, "N", "The most records that wait at once. [1000000]"),
    "features": _option(list[str], "A,B", "Use only these. [every other field]"),
    "ignore": _option(list[str], "A,B", "Leave these out."),
    "categorical": _option(list[str], "A,B", "Read these as categories, even if they are numbers."),
    "basis": _option(
        list[str],
        "SPEC",
        "Replace a field by basis functions: poly:x:3, fourier:x:PERIOD:ORDER, product:a:b,"
        " gaussian:x:LOW:HIGH:N, sigmoid:x:LOW:HIGH:N, rff:a,b:N, calendar:time. Repeats.",
    ),
    "intercept": _option(bool, None, "Fit an intercept. [yes]", "--intercept/--no-intercept"),
    "level": _option(float, "P", "The share of outcomes that intervals cover. [0.9]"),
    "alpha": _option(float, "X", "bayes: the prior's precision. [learned]"),
    "beta": _option(float, "X", "bayes: the noise's precision. [learned]"),
    "prior": _option(str, "FILE", "bayes, bpm: a prior in JSON, or an earlier state."),
    "l2": _option(float, "X", "ridge: the penalty. [1]"),
    "half_life": _option(float, "SAMPLES", "ols, ridge, bayes, bpm: forget old samples."),
    "step": _option(float, "X", "lms: a fixed step. [normalised]"),
    "decay": _option(float, "X", "lms: weight decay."),
    "bandwidth": _option(float, "X", "lwr: the kernel's width."),
    "window": _option(int, "N", "lwr: samples kept. bpm: run EP over the latest N."),
    "noise_variance": _option(float, "X", "bpm, sparse-bpm: the noise's variance."),
    "hash_bits": _option(int, "N", "sparse-bpm: keep 2^N weights. [22]"),
}
BROKER: Group = {
    "broker": _option(
        str, "ADDRESS", "Kafka's host:port, or a file.db. [$STREAMREG_BROKER or streamreg.db]"
    ),
    "client": _option(str, "NAME", "kafka-python, or confluent from the fast extra."),
}
READING: Group = {
    "encoding": _option(str, "NAME", "Of the file, such as cp1252. [utf-8]"),
    "decimal": _option(str, "MARK", "Of a table's numbers, . or , [as the table shows]"),
}

InputFile = Annotated[
    str, typer.Argument(help="CSV, JSON Lines, either gzipped, Parquet, a recording, or -.")
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace earlier output.")]
UntilIdle = Annotated[bool, typer.Option("--until-idle", help="Stop at the topics' end.")]
MaxKeys = Annotated[
    int, typer.Option(min=1, metavar="N", help="The most models in memory; the rest wait on disk.")
]


def with_options(**groups: Group) -> Callable[[Command], Command]:
    """Also adds `--config`. The group `broker` gets the file's [kafka] table as `properties`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(context: typer.Context, config: Path | None, **given: Any) -> None:
            values = {name: {n: given.pop(n) for n in group} for name, group in groups.items()}
            for name in FIELD_LISTS if "model" in values else ():
                values["model"][name] = ",".join(values["model"][name] or ()) or None
            if "broker" in values:
                values["broker"]["properties"] = context.meta.get("kafka", {})
            command(**given, **values)

        own = [p for p in inspect.signature(command).parameters.values() if p.name not in groups]
        shared = {name: kind for group in groups.values() for name, kind in group.items()}
        added = {**shared, "config": _Config, "context": typer.Context}
        keyword = inspect.Parameter.KEYWORD_ONLY
        own += [inspect.Parameter(n, keyword, default=None, annotation=a) for n, a in added.items()]
        run.__signature__ = inspect.Signature(own)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in own}
        return run

    return decorate


def connected(broker: Values) -> Any:
    """The broker that the BROKER group names, to use in a `with`."""
    from contextlib import closing

    from streamreg.brokers import connect

    return closing(
        connect(broker["broker"], client=broker["client"], properties=broker["properties"])
    )


def _load_config(context: typer.Context, path: Path | None) -> Path | None:
    """One file may serve every command: each takes the options that it has."""
    if path is None:
        return None
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise SettingsError(f"{path} is not valid TOML: {error}") from None
    context.meta["kafka"] = table.pop("kafka", {})
    if not isinstance(context.meta["kafka"], dict):
        raise SettingsError(f"in {path}, kafka must be a table of properties: write [kafka]")
    commands = context.find_root().command.commands.values()  # type: ignore[attr-defined]
    known = {_spelt(flag) for c in commands for p in c.params for flag in p.opts + p.secondary_opts}
    given = {_spelt(name): value for name, value in table.items()}
    for name in given.keys() - known:
        raise SettingsError(f"{path} has no option {name!r}{suggestion(name, known)}")
    context.default_map = {}
    for parameter in context.command.params:
        for flag in parameter.opts + parameter.secondary_opts:
            if (value := given.get(_spelt(flag))) is not None:
                negated = flag in parameter.secondary_opts
                context.default_map[parameter.name or ""] = _typed(
                    value, negated, parameter.multiple
                )
    return path


def _typed(value: Any, negated: bool, repeats: bool) -> Any:
    """The value as it would be typed, so that it is checked in the same way."""
    if negated:
        return not value
    words = [str(word) for word in (value if isinstance(value, list) else [value])]
    return words if repeats else ",".join(words)


def _spelt(flag: str) -> str:
    return flag.lstrip("-").replace("_", "-")


_Config = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", is_eager=True, callback=_load_config, help="Options in a TOML file."
    ),
]
