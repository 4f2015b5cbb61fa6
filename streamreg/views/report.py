"""Replays' folders as one page that needs no network."""

import os
from collections.abc import Sequence
from pathlib import Path

from streamreg.errors import InputError, SettingsError, StreamregError
from streamreg.views.compose import MOST_RUNS, compose
from streamreg.views.page import document
from streamreg.views.run import WORST_KEYS
from streamreg.views.saved import read_folder
from streamreg.views.trails import key_name


def report(
    folders: Sequence[Path], out: Path, *, keys: Sequence[str] = (), overwrite: bool = False
) -> None:
    """The page offers the models of `keys`, then of the busiest key and of the worst."""
    if not 1 <= len(folders) <= MOST_RUNS:
        raise SettingsError(f"a report takes 1 to {MOST_RUNS} folders, not {len(folders)}")
    if out.exists() and not overwrite:
        raise StreamregError(f"{out} exists: choose another --out, or --overwrite")
    offered = (1 + WORST_KEYS) // len(folders)  # which bounds the page's size
    names = [Path(os.path.normpath(folder.absolute())).name for folder in folders]
    if len(set(names)) < len(names):
        names = list(map(str, folders))
    runs = [read_folder(f, name, keys, offered) for f, name in zip(folders, names, strict=True)]
    for key in keys:
        if not any(key_name(key) in run.keys for run in runs):
            raise InputError(f"no weights were written for the key {key!r}: check --of-key")
    content = document(compose(runs))
    out.parent.mkdir(parents=True, exist_ok=True)
    with out.open("wb" if overwrite else "xb") as file:
        file.write(content)
