"""Text in one spelling, however it was typed. Ids and keys are never respelt."""

import re
import unicodedata

import numpy as np
import polars as pl

# Zero-width and directional marks, the soft hyphen, and the selectors of an emoji's style.
_INVISIBLE = "\u00ad\u200b\u200e\u200f\u2060\ufe0e\ufe0f\ufeff"
_OTHER_WIDTH = "\uff01-\uff9f\uffe0-\uffe6"
_ARABIC_MARKS = {"\u066a": "%", "\u066b": ".", "\u066c": ","}
_SIGNS = _INVISIBLE + _OTHER_WIDTH + "".join(_ARABIC_MARKS)
_ODD_SPACE = r"[\t-\r\x1c-\x1f]|  "
_VARIANT = re.compile(rf"[{_SIGNS}]|[^\D0-9]")

# For polars: the texts that `normal` may turn into a number or a word such as NA, which has at most
# eight letters; and those that it turns into figures alone, as of a number or a date.
DISGUISED = (
    rf"^(?:\P{{L}}*[A-Za-z]){{0,8}}\P{{L}}*[\d\s\x1c-\x1f{_SIGNS}--\t-\r -~]"
    r"[\P{L}A-Za-zＡ-Ｚａ-ｚ]*$"
)
OTHER_FIGURES = rf"^[\P{{L}}eETZ]*[\d{_SIGNS}--0-9\p{{L}}][\P{{L}}eETZ]*$"


def normal(text: str) -> str:
    """With accents composed, digits in ASCII, letters of the usual width, and single spaces.

    NFKC would go too far: it reads 10² as 102.
    """
    if not text.isascii():
        text = unicodedata.normalize("NFC", _VARIANT.sub(_usual, text))
    return " ".join(text.split())


def normalised(texts: pl.Series, like: str | None = None) -> pl.Series:
    """`normal` of texts that have no spaces around them, or of just those `like` a pattern."""
    if like:
        chosen = texts.str.contains(like)
    else:
        chosen = texts.str.contains(_ODD_SPACE) | (texts.str.len_bytes() > texts.str.len_chars())
    if not chosen.any():
        return texts
    rows = np.flatnonzero(chosen.fill_null(False).to_numpy())
    given = texts.gather(rows).to_list()
    respelt = {text: normal(text) for text in set(given)}
    return texts.clone().scatter(rows, pl.Series([*map(respelt.get, given)], dtype=pl.String))


def _usual(found: re.Match[str]) -> str:
    if (sign := found[0]) in _INVISIBLE:
        return ""
    if sign.isdecimal():
        return str(int(sign))
    return _ARABIC_MARKS.get(sign) or unicodedata.normalize("NFKC", sign)
