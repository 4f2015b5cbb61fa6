"""Which values are text, and the words of a text, in any script.

A script without spaces gives its characters and each pair of neighbours, as search engines index
it: that needs no dictionary. Each function takes texts that are `unicode.normal`.
"""

import re

import polars as pl

from streamreg.compiled import Bools

# Ranges, since Python's patterns know no scripts: Thai, Lao, Tibetan, Myanmar, Khmer, kana and Han.
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"
_EMOJI = "\u2300-\u23ff\u2600-\u27bf\u2b00-\u2bff\U0001f000-\U0001faff"
_SMILEY = "[:;]-?[()]"
# Those that part the items of a list. Hyphens, points and colons hold a code together.
_SEPARATORS = "|,;/+&>#、،"
_SEVERAL = f"[ {_EMOJI}]|[{_UNSPACED}]{{2}}|[^{_SEPARATORS}][{_SEPARATORS}]+[^{_SEPARATORS}]"
# More than five words, or twenty characters of a script without spaces.
_SENTENCE = f"^(?:[^ ]* ){{5}}|^(?:[^{_UNSPACED}]*[{_UNSPACED}]){{20}}"

_PLAIN_WORD = rf"\w+|{_SMILEY}"
# A letter with its marks, and with the vowels that Thai and Lao write before and after it.
_CHARACTER = rf"(?:[เ-ไເ-ໄ]?[{_UNSPACED}&&\w][\p{{M}}ะาำະາຳ]*)"
_FLAG = "[\U0001f1e6-\U0001f1ff]{2}"
_WORD = rf"[\w--{_UNSPACED}]+|{_CHARACTER}|{_FLAG}|[{_EMOJI}]|{_SMILEY}"

_has_several, _is_sentence = re.compile(_SEVERAL).search, re.compile(_SENTENCE).match


def are_texts(values: pl.Series) -> Bools:
    """Whether each may have several words."""
    return values.str.contains(_SEVERAL).to_numpy()


def is_text(value: str) -> bool:
    return bool(_has_several(value))


def are_phrases(texts: pl.Series) -> Bools:
    """Whether each is short enough to come again, and so to be a category too."""
    return ~texts.str.contains(_SENTENCE).to_numpy()


def is_phrase(text: str) -> bool:
    return not _is_sentence(text)


def of_texts(texts: pl.Series) -> pl.Series:
    """A list of each text's distinct words."""
    texts = texts.str.to_lowercase()
    words = texts.str.extract_all(_WORD)
    is_ascii = texts.str.len_bytes().sum() == texts.str.len_chars().sum()  # quicker to tell
    if not is_ascii and texts.str.contains(f"[{_UNSPACED}]").any():
        # Matches cannot overlap, so every other pair comes from runs that lack their first.
        shifted = texts.str.replace_all(f"{_CHARACTER}({_CHARACTER}*)", "$1")
        pairs = [each.str.extract_all(_CHARACTER * 2) for each in (texts, shifted)]
        words = words.list.concat(pairs)
    return words.list.unique(maintain_order=True)


def of_text(text: str) -> list[str]:
    if text.isascii():
        return list(dict.fromkeys(re.findall(_PLAIN_WORD, text.lower())))
    return of_texts(pl.Series([text]))[0].to_list()
