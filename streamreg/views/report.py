"""Replays' folders, or live jobs, as one page that needs no network.

Files are read a line at a time, and predictions not at all.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import msgspec

from streamreg.audit.compare import Comparison, compare_jobs
from streamreg.brokers.protocol import Broker
from streamreg.errors import InputError, SettingsError, StateError, StreamregError, suggestion
from streamreg.model import saving
from streamreg.model.keys import part_name
from streamreg.model.model import Model
from streamreg.offline import folder
from streamreg.pipeline.metrics import baseline_rule
from streamreg.pipeline.warnings import one_class
from streamreg.runtime.past import Unverifiable
from streamreg.state.file import read_state
from streamreg.views.dashboard import LiveRun
from streamreg.views.figures import tables
from streamreg.views.layout import Page, Section, sentence
from streamreg.views.outputs import (
    NO_KEY,
    AlertHistory,
    KeyScore,
    KeyScores,
    Summary,
    WeightsHistory,
    key_name,
    weights_header,
)
from streamreg.views.page import MOST_RUNS, compose, document
from streamreg.views.progress import ProgressHistory
from streamreg.views.rejections import RejectionCounts
from streamreg.views.run import WORST_KEYS, FittedModel, Reported, Run, key_hash

_UNFINISHED = "This run has not finished, or was killed. The page shows what it had written."


def report(
    folders: Sequence[Path], out: Path, *, keys: Sequence[str] = (), overwrite: bool = False
) -> None:
    """The page offers the models of `keys`, then of the busiest key and of the worst."""
    _require_possible(len(folders), "folders", out, overwrite)
    offered = (1 + WORST_KEYS) // len(folders)  # which bounds the page's size
    names = [Path(os.path.normpath(folder.absolute())).name for folder in folders]
    if len(set(names)) < len(names):
        names = list(map(str, folders))
    runs = [read_folder(f, name, keys, offered) for f, name in zip(folders, names, strict=True)]
    if not any((path / folder.WEIGHTS).is_file() for path in folders):
        raise InputError(f"{folders[0]} is not the folder of a replay: it has no {folder.WEIGHTS}")
    for key in keys:
        if not any(key_name(key) in run.keys for run in runs):
            nearest = suggestion(key, _key_scores(folders[0] / folder.WEIGHTS).names())
            raise InputError(f"no weights were written for the key {key!r} of --of-key{nearest}")
    _write(compose(runs), out, overwrite)


def report_jobs(
    broker: Broker,
    names: Sequence[str],
    out: Path,
    *,
    keys: Sequence[str] = (),
    overwrite: bool = False,
) -> None:
    """Jobs began at different times, so they are ranked on the input that all have read."""
    _require_possible(len(names), "jobs", out, overwrite)
    runs, alike = [], defaultdict(list)
    for name in names:
        with closing(LiveRun(broker, name)) as live:
            live.catch_up()
            first, *others = (live.snapshot(key) for key in keys or [NO_KEY])
        models = [model for run in (first, *others) for model in run.models]
        runs.append(replace(first, models=models, keys=[m.key for m in models if m.key]))
        if first.is_scored:
            alike[first.targets[0], first.loss].append(runs[-1])
    panels, best = [], None
    for (target, _), group in alike.items() if names[1:] else ():
        try:
            found: Comparison | str = compare_jobs(broker, [run.name for run in group])
        except (StateError, Unverifiable) as error:
            found = str(error)
        panels.append(tables.on_the_same_samples(group, target, found))
        if isinstance(found, Comparison) and found.samples:
            best = best or tables.ranked(group, target, found)[0]
    _write(compose(runs, [Section("", panels, size="wide")], best), out, overwrite)


def _require_possible(count: int, what: str, out: Path, overwrite: bool) -> None:
    if not 1 <= count <= MOST_RUNS:
        raise SettingsError(f"a report takes 1 to {MOST_RUNS} {what}, not {count}")
    if out.exists() and not overwrite:
        raise StreamregError(f"{out} exists: choose another --out, or --overwrite")


def _write(page: Page, out: Path, overwrite: bool) -> None:
    content = document(page)
    out.parent.mkdir(parents=True, exist_ok=True)
    with out.open("wb" if overwrite else "xb") as file:
        file.write(content)


def read_folder(path: Path, name: str, wanted: Sequence[str], offered: int) -> Run:
    """With the models of the `wanted` keys that it has, and of `offered` others."""
    # A replay that fails before it has learned anything leaves its folder empty.
    if not (path / folder.WEIGHTS).is_file() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path} is not the folder of a replay: it has no {folder.WEIGHTS}")
    history, reasons = ProgressHistory(), RejectionCounts()
    _each_line(path / folder.HISTORY, lambda line: history.add(msgspec.json.decode(line)))
    _each_line(path / folder.REJECTED, reasons.add)
    _each_line(path / folder.ALERTS, (alerts := AlertHistory()).add)
    # Until the summary is written, any state in the folder may be that of an earlier run.
    if finished := (path / folder.SUMMARY).exists():
        whole = (path / folder.SUMMARY).read_bytes()
        _parse(path / folder.SUMMARY, whole, lambda text: history.add(msgspec.json.decode(text)))
    scores = _key_scores(path / folder.WEIGHTS)
    ranked = [score.key for score in scores.busiest(1) + scores.worst(offered)]
    chosen = [*map(key_name, wanted), *list(dict.fromkeys(ranked))[:offered], NO_KEY]
    by_key = _weights_history(path / folder.WEIGHTS, chosen)
    weights = {key: messages for key in chosen if (messages := by_key.of(key))}
    parts = _some_parts(path / folder.STATE, weights) if finished else {}
    if part := parts.pop(folder.PART, None):
        history.replace_series(
            folder.unpack(part)[1].take_series(baseline_rule(history.summaries[-1]))
        )
    latest = Model.open(parts) if parts else None
    settings = latest.settings if latest else None
    return Run(
        name=os.fsencode(name).decode(errors="replace"),
        notice=_notice(path, history.summaries[-1] if finished else None),
        settings=settings,
        reported=Reported.of(history),
        reasons=reasons.commonest(settings),
        worst_keys=scores.worst(WORST_KEYS),
        keys=[key for key in weights if key != NO_KEY],
        models=[FittedModel(key, messages, latest) for key, messages in weights.items()],
        alerts=list(alerts.latest),
    )


def _notice(path: Path, summary: Summary | None) -> str:
    if summary is None:
        return _UNFINISHED if any(path.iterdir()) else "This run failed, and wrote nothing."
    if error := summary.get("error"):
        return f"This run failed: {error}."
    if not summary["learned"]:
        return "No sample has been learned, so this run has failed to give scores."
    if summary.get("stopped"):
        return "This run was stopped early. The page shows what it had written."
    return sentence(one_class(summary))


def _key_scores(path: Path) -> KeyScores:
    def add(line: bytes) -> None:
        header = weights_header(line)
        if (loss := header.log_loss if header.mae is None else header.mae) is not None:
            scores.add(KeyScore(header.name, header.version, loss))

    scores = KeyScores()
    _each_line(path, add)
    return scores


def _weights_history(path: Path, keys: Collection[str]) -> WeightsHistory:
    by_key = WeightsHistory()
    _each_line(path, lambda line: by_key.add(line) if weights_header(line).name in keys else None)
    return by_key


class _SomeParts(dict[str, bytes]):
    """A store that drops all but the named parts."""

    def __init__(self, names: Collection[str]) -> None:
        self._names = names

    def __setitem__(self, name: str, content: bytes) -> None:
        if name in self._names:
            super().__setitem__(name, content)


def _some_parts(state: Path, keys: Collection[str]) -> dict[str, bytes]:
    parts = _SomeParts({*saving.PARTS, folder.PART, *(part_name(key_hash(key)) for key in keys)})
    if state.exists():
        read_state(state, parts)
    return dict(parts)


def _each_line(path: Path, take: Callable[[bytes], object]) -> None:
    if path.exists():
        with path.open("rb") as file:
            for line in file:
                if line.endswith(b"\n"):  # a kill may leave half a line
                    _parse(path, line, take)


def _parse(path: Path, text: bytes, take: Callable[[bytes], object]) -> None:
    try:
        take(text)
    except (msgspec.DecodeError, KeyError, TypeError, ValueError):
        raise InputError(f"{path} is damaged, or not streamreg's: run the replay again") from None
