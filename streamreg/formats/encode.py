"""Outputs as strict JSON, with floats that round-trip. NaN and infinity become null."""

import base64

import msgspec
import polars as pl

from streamreg.pipeline.results import Rejection, Results, as_lines

json_line = msgspec.json.encode


def prediction_lines(results: Results) -> bytes:
    return b"".join(map(as_lines, results.predictions))


def prediction_keys(results: Results) -> list[bytes | None]:
    """A message key for each prediction: its key, else its id."""
    return [key for frame in results.predictions for key in _keys(frame)]


def _keys(frame: pl.DataFrame) -> list[bytes | None]:
    for name in "key", "id":
        if name in frame.columns:
            names = frame[name].cast(pl.String).replace("null", None)
            if names.str.contains("\\", literal=True).any():
                names = names.str.json_path_match("$").zip_with(names.str.ends_with('"'), names)
            else:
                names = names.str.strip_chars('"')
            return names.cast(pl.Binary).to_list()
    return [None] * frame.height


def rejection_line(rejection: Rejection, cut: int | None = None) -> bytes:
    """`cut` is the most bytes of the record to keep."""
    line = rejection.place | {"reason": rejection.reason}
    kept = rejection.record[:cut]
    try:
        rejection.record.decode()
        line["record"] = kept.decode(errors="ignore")  # the cut may fall inside a character
    except UnicodeDecodeError:
        line |= {"record": base64.b64encode(kept).decode(), "encoding": "base64"}
    if len(kept) < len(rejection.record):
        line["cut_from"] = len(rejection.record)
    return json_line(line)
