"""Arrays and data frames as batches."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from streamreg import limits
from streamreg.data import iso
from streamreg.data.batch import NESTED, ONE_VALUE, SCALARS, Batch, Wanted, scalar
from streamreg.data.column import EXACT_INTEGERS, Column
from streamreg.errors import InputError

CELLS = 1 << 20  # of a batch

# Gives a series of times or of floats as a file's JSON has it, where that matters.
Spell = Callable[[pl.Series], pl.Series]


def batches(table: Any, wanted: Wanted, spell: Spell | None = None) -> Iterator[Batch]:
    """From a frame of polars or pandas, or an array, whose columns are named x0, x1 and so on."""
    if hasattr(table, "columns"):
        series = _unnested({str(name): table[name] for name in table.columns}, wanted)
    else:
        table = table if isinstance(table, np.ndarray) else np.array(table, object)
        if table.ndim != 2:
            raise InputError(f"X must have a row per sample, and its shape is {table.shape}")
        series = dict(zip(numbered(table.shape[1]), table.T, strict=True))
    rows = max(CELLS // max(len(series), 1), 1)
    for start in range(0, len(table), rows):
        cut = series
        if len(table) > rows:
            cut = {name: getattr(s, "iloc", s)[start : start + rows] for name, s in cut.items()}
        shell = Batch(min(rows, len(table) - start), {})
        absent = shell.column("")  # its name stays, to show that the field exists
        columns = {n: column_of(s, spell) if wanted(n) else absent for n, s in cut.items()}
        nested = tuple(f"{name}." for name, column in columns.items() if not column)
        # A column named `a.b` goes with a nested `a`, since the two may clash.
        flat = {n: column for n, column in columns.items() if column and not n.startswith(nested)}
        if not nested:
            yield Batch(shell.size, flat)
            continue
        names, done = [name for name in cut if name not in flat], 0
        cells = zip(*(_as_list(cut[name]) for name in names), strict=True)
        for piece in shell.flattening([dict(zip(names, r, strict=True)) for r in cells], wanted):
            beside = Batch(shell.size, flat)[done : (done := done + piece.size)]
            yield replace(piece, columns={**beside.columns, **piece.columns})


def numbered(columns: int) -> list[str]:
    return [f"x{c}" for c in range(columns)]


def require_frame(frame: Any) -> Any:
    """Of polars or pandas, where an index that has a name becomes a column as well."""
    if isinstance(frame, pl.LazyFrame):  # a query may give its rows in another order each time
        return frame.collect()
    if isinstance(frame, pl.DataFrame):
        return frame
    if not _is_of_pandas(frame):
        raise InputError(f"give a data frame of pandas or polars, and not a {type(frame).__name__}")
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return frame.reset_index(named).set_axis(frame.index) if named else frame


def in_library_of(frame: Any, table: pl.DataFrame) -> Any:
    """The table with the frame's library and index. Polars' own way would need pyarrow."""
    if not _is_of_pandas(frame):
        return table
    import pandas as pd

    def converted(series: pl.Series) -> Any:
        if series.dtype == pl.Datetime:
            return pd.to_datetime(series.to_numpy(), utc=True)
        return series.to_list() if series.dtype.is_nested() else series.to_numpy()

    return pd.DataFrame({series.name: converted(series) for series in table}, frame.index)


def _is_of_pandas(frame: Any) -> bool:
    return hasattr(frame, "to_records")


def _unnested(series: dict[str, Any], wanted: Wanted) -> dict[str, Any]:
    """With polars' structs as a column for each member, unless `flatten` might refuse a row."""
    members = [each for name, s in series.items() for each in _members(name, s, wanted)]
    flat = dict(members)
    fits = all(len(n) <= limits.NAME_LENGTH and n.count(".") < limits.NESTING for n in flat)
    return flat if fits and len(members) == len(flat) <= limits.FIELDS else series


def _members(name: str, series: Any, wanted: Wanted) -> Iterator[tuple[str, Any]]:
    is_struct = isinstance(series.dtype, pl.Struct) and series.dtype.fields
    if not is_struct or not 0 < wanted(name) < ONE_VALUE:
        yield name, series
        return
    for member in series.struct.unnest():
        is_coded = member.dtype in (pl.Categorical, pl.Enum)  # digits in a struct are numbers
        plain = member.cast(pl.String) if is_coded else member
        yield from _members(f"{name}.{member.name}", plain, wanted)


def labels(y: Any) -> Column:
    """One target's labels, from a series, an array or a list."""
    if not isinstance(y, pl.Series | np.ndarray) and not hasattr(y, "iloc"):
        y = np.array(y, object)
    if len(y.shape) == 2 and y.shape[1] == 1:
        y = np.asarray(y)[:, 0]
    if len(y.shape) != 1 or not (column := column_of(y)):
        raise InputError(f"y must have one label per sample, and its shape is {y.shape}")
    return column


def column_of(series: Any, spell: Spell | None = None) -> Column | None:
    """None if its cells hold lists or objects."""
    kind = str(series.dtype)
    if kind == "Float64" and isinstance(series, pl.Series):
        numbers = series.to_numpy()
        if spell and np.isinf(numbers).any():
            numbers = spell(series).to_numpy()
        return Column.of_numbers(numbers)
    if kind.startswith(("datetime64", "Date")):
        return _of_times(series, spell)
    if kind.lower().startswith(("categor", "enum")):
        plain = series.cast(pl.String) if isinstance(series, pl.Series) else series.astype(object)
        return (column := column_of(plain)) and replace(column, categorical=True)
    if isinstance(series, pl.Series):
        if series.dtype == pl.String:
            return replace(Column.of_texts(series), quoted=np.ones(len(series), bool))
        if series.dtype == pl.Boolean or (series.dtype.is_integer() and series.has_nulls()):
            return Column.of_texts(series.cast(pl.String))
        if series.dtype.is_nested():
            return None
    if not isinstance(series, pl.Series) or series.dtype.is_numeric():
        array = np.asarray(series)
        # Larger integers keep their digits, and booleans their names.
        exact = array.dtype.kind in "iu" and np.abs(array).max(initial=0) < EXACT_INTEGERS
        if exact or (array.dtype.kind == "f" and not _is_whole(series)):
            return Column.of_numbers(array.astype(np.float64, copy=False))
    return _of_objects(series)


def _of_times(series: Any, spell: Spell | None) -> Column | None:
    def as_text() -> Column | None:
        return column_of(spell(series)) if spell else _of_objects(series)

    zone = getattr(series.dtype, "time_zone", None) or getattr(series.dtype, "tz", None)
    if moments := iso.of_datetimes(np.asarray(series, "datetime64[us]"), zone):
        return Column.of_moments(moments, lambda: getattr(as_text(), "texts", None))
    return as_text()


def _of_objects(series: Any) -> Column | None:
    values = _as_list(series)
    if not (types := set(map(type, values))) <= SCALARS:
        if any(issubclass(kind, NESTED) for kind in types):
            return None
        types = set(map(type, values := list(map(scalar, values))))
    return Column.of_values(values, types)


def _is_whole(series: Any) -> bool:
    """Integers with gaps, which NumPy would hold as floats."""
    return "int" in str(series.dtype).lower()


def _as_list(series: Any) -> list[Any]:
    if not isinstance(series, np.ndarray):
        return series.to_list()
    return (
        list(series) if series.dtype.kind in "mM" else series.tolist()
    )  # or times become integers
