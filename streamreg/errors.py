"""Errors that a user can act on. Each message is one line that names the cause."""

import difflib
from collections.abc import Iterable


class StreamregError(Exception):
    """Shown without a traceback."""


class SettingsError(StreamregError, ValueError):
    """Change an option."""


class InputError(StreamregError, ValueError):
    """Change the input, or the options that describe it."""


class StateError(StreamregError):
    """Use another state, or the settings that this one was made with."""


class NoRoom(StateError):
    """Free some space in the temporary folder. A worker waits for that."""


def nearest(name: str, known: Iterable[str]) -> str | None:
    spellings = {candidate.casefold(): candidate for candidate in known}
    found = difflib.get_close_matches(name.casefold(), spellings, n=1, cutoff=0)
    return spellings[found[0]] if found else None


def suggestion(name: str, known: Iterable[str]) -> str:
    """A clause to append to a message about a misspelt name."""
    found = nearest(name, known)
    return "" if found is None else f"; the nearest is {found!r}"
