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
from streamreg.settings import FIELDS, Fields, Runtime, Settings, declared, flag

Group = Mapping[str, Any]
Values = dict[str, Any]
Command = Callable[..., None]
# `targets` imports numba, which --help must not wait for.
_TARGET_TYPES = "number, count, time, yes-no or classes"
_SPELT = "prior", "quantiles"  # as a file's name, and as a list with commas


def _option(kind: Any, metavar: str | None, text: str, *flags: str) -> Any:
    return Annotated[kind | None, typer.Option(*flags, metavar=metavar, help=text)]


def _declared(group: type[Settings | Runtime], *left_out: str) -> Group:
    """The options that `settings.py` declares. A list of fields repeats."""
    options = {}
    for name, (kind, option) in declared(group).items():
        text = option.help.format(models=", ".join(learners.MODELS), types=_TARGET_TYPES)
        text += "" if option.default is None else f" [{option.default}]"
        simple = list[str] if kind == Fields else str if name in _SPELT else kind
        flags = [f"{flag(name)}/{flag(f'no_{name}')}"] if kind in (bool, bool | None) else []
        options[name] = _option(simple, option.metavar, text, *flags)
    return {name: option for name, option in options.items() if name not in left_out}


MODEL: Group = {**_declared(Settings, "delay", "skip"), **_declared(Runtime)}
REBUILT: Group = {**_declared(Settings, "delay"), **_declared(Runtime, "max_keys", "scored")}
BACKTEST: Group = {**_declared(Settings), **_declared(Runtime)}
BROKER: Group = {
    "broker": _option(
        str, "ADDRESS", "Kafka's host:port, or a file.db. [$STREAMREG_BROKER or streamreg.db]"
    ),
    "client": _option(str, "NAME", "kafka-python, or confluent from the fast extra."),
}
SCHEMAS: Group = {
    "schema_registry": _option(str, "URL", "For Avro, Protobuf and JSON Schema in its framing."),
    "schema": _option(str, "FILE", "An .avsc or a .proto, for messages without a registry."),
}
READING: Group = {
    "encoding": _option(str, "NAME", "Of the file, such as cp1252. [utf-8]"),
    "decimal": _option(str, "MARK", "Of a table's numbers, . or , [as the table shows]"),
}

_TABLES = {"broker": "kafka", "schemas": "registry"}

InputFile = Annotated[
    str, typer.Argument(help="CSV, JSON, Parquet, Feather, Avro, Excel, a recording, or -.")
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace earlier output.")]
KeepOrder = Annotated[bool, typer.Option("--keep-order", help="Never sort the rows by --time.")]
UntilIdle = Annotated[bool, typer.Option("--until-idle", help="Stop at the topics' end.")]


def with_options(**groups: Group) -> Callable[[Command], Command]:
    """Also adds `--config`, whose tables go to their groups as `properties`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(context: typer.Context, config: Path | None, **given: Any) -> None:
            values = {name: {n: given.pop(n) for n in group} for name, group in groups.items()}
            for name, (_, option) in declared(Settings).items() if "model" in values else ():
                if option.metavar == FIELDS:
                    values["model"][name] = ",".join(values["model"][name] or ()) or None
            for name in _TABLES.keys() & values:
                values[name]["properties"] = context.meta.get(_TABLES[name], {})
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


def schema_source(schemas: Values) -> Any:
    """The one that the SCHEMAS group names."""
    from streamreg.runtime.registry import SchemaSource

    return SchemaSource(schemas["schema_registry"], schemas["schema"], schemas["properties"])


def _load_config(context: typer.Context, path: Path | None) -> Path | None:
    """One file may serve every command: each takes the options that it has."""
    if path is None:
        return None
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise SettingsError(f"{path} is not valid TOML: {error}") from None
    for name in _TABLES.values():
        context.meta[name] = table.pop(name, {})
        if not isinstance(context.meta[name], dict):
            raise SettingsError(f"in {path}, {name} must be a table of properties: write [{name}]")
    commands = context.find_root().command.commands.values()  # type: ignore[attr-defined]
    known = {_spelt(name) for c in commands for p in c.params for name in p.opts + p.secondary_opts}
    given = {_spelt(name): value for name, value in table.items()}
    for name in given.keys() - known:
        raise SettingsError(f"{path} has no option {name!r}{suggestion(name, known)}")
    context.default_map = {}
    for parameter in context.command.params:
        for spelling in parameter.opts + parameter.secondary_opts:
            if (value := given.get(_spelt(spelling))) is not None:
                negated = spelling in parameter.secondary_opts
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


def _spelt(name: str) -> str:
    return name.lstrip("-").replace("_", "-")


_Config = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", is_eager=True, callback=_load_config, help="Options in a TOML file."
    ),
]
