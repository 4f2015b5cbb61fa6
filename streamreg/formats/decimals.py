"""Numbers as spreadsheets write them: `1.234,5` and `1,234.5` both become `1234.5`."""

import re
from collections.abc import Sequence

import polars as pl

from streamreg.data import unicode
from streamreg.data.column import AMOUNT_SIGN, UNITS
from streamreg.errors import InputError

_GROUPING = " '\u00a0\u202f"


def _pattern(mark: str, other: str) -> str:
    whole = rf"[0-9]*|[1-9][0-9]{{0,2}}(?:[{other}{_GROUPING}][0-9]{{3}})+"
    return rf"^\s*[+-]?(?:{whole})(?:[{mark}][0-9]+)?(?:[eE][+-]?[0-9]+)?\s*$"


_OCTET = "(25[0-5]|2[0-4][0-9]|1?[0-9]?[0-9])"
_ADDRESS = rf"^\s*({_OCTET}\.){{3}}{_OCTET}\s*$"  # IPv4, and so no number
_WRITTEN_WITH = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_NUMERIC = r"^[^:A-DF-Za-df-z]*$"  # a quick look, which spares columns of words and times
_PLAIN_WITH_COMMA = r"^(-?[0-9]+(,[0-9]+)?)?$"
_AROUND = rf"[\s()+−{UNITS}-]*"
_TWO_WAYS = rf"^({_AROUND}[1-9][0-9]{{0,2}})MARK([0-9]{{3}})({_AROUND})$"


def marks(rows: Sequence[Sequence[str]], names: Sequence[str], delimiter: str) -> list[str | None]:
    """Each column's decimal mark: as its own first cells show, else as the other columns' do."""
    shown: list[set[str]] = [set() for _ in names]
    doubtful: dict[tuple[int, bool], str] = {}  # by column, and by whether it has a point
    numeric, address, amount = map(re.compile, (_NUMERIC, _ADDRESS, AMOUNT_SIGN))
    forms = [(mark, re.compile(form)) for mark, form in _WRITTEN_WITH.items()]
    for row in rows:
        for c, cell in enumerate(map(unicode.normal, row)):
            if not numeric.match(cell) or address.match(cell):
                continue
            bare = re.sub(f"[()−{UNITS}-]", "", cell) if amount.search(cell) else cell
            fitting = [mark for mark, form in forms if form.match(bare)]
            if len(fitting) == 1:
                shown[c].update(fitting)
            elif fitting and bare == cell and ("," in cell or "." in cell):
                doubtful.setdefault((c, "." in cell), cell)
    anywhere = set().union(*shown)
    chosen = [min(found) if len(found := own or anywhere) == 1 else None for own in shown]
    for (c, has_point), cell in doubtful.items():
        if has_point and delimiter != ";":
            # A point is then likely decimal, and another column's `1,2` may be a list.
            unclear = chosen[c] == "," and not shown[c]
        else:
            unclear = chosen[c] is None
        if unclear:
            raise InputError(
                f"{cell.strip()} in column {names[c]!r} may have a decimal mark or a thousands"
                " separator: say which with --decimal , or --decimal ."
            )
    return chosen


def rewrite(texts: pl.Series, mark: str | None) -> pl.Series:
    """Without a known mark, only cells that can be read in just one way are rewritten."""
    texts = unicode.normalised(texts, like=unicode.OTHER_FIGURES)
    if mark == "," and texts.str.contains(_PLAIN_WITH_COMMA).all():
        return texts.str.replace(",", ".", literal=True)
    if not texts.str.contains(_NUMERIC).any():
        return texts
    for candidate, other in (".,", ",."):
        if mark == other:
            continue
        fits = texts.str.contains(_WRITTEN_WITH[candidate])
        fits &= ~texts.str.contains(_ADDRESS)
        if mark is None:
            fits &= ~texts.str.contains(_WRITTEN_WITH[other])
        if fits.any():
            plain = texts.str.replace_all(f"[{other}{_GROUPING}]", "").str.replace(",", ".")
            texts = plain.zip_with(fits.fill_null(False), texts)
    if mark and (amounts := texts.str.contains(AMOUNT_SIGN).fill_null(False)).any():
        # `read_text` needs help only with the likes of €1.200. A fourth digit shows a fraction.
        plain = texts.str.replace(_TWO_WAYS.replace("MARK", f"[{mark}]"), "${1}.${2}0${3}")
        plain = plain.str.replace(_TWO_WAYS.replace("MARK", "[.,]"), "${1}${2}${3}")
        texts = plain.zip_with(amounts, texts)
    return texts
