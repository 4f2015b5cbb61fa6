"""Outputs as strict JSON, with floats that round-trip. NaN and infinity become null."""

import base64
import io

import msgspec
import polars as pl

from streamreg.pipeline.outcome import Outcome, Rejection

_ALREADY_JSON = ("id", "key")

json_line = msgspec.json.encode


def prediction_lines(outcome: Outcome) -> bytes:
    frame, written = outcome.predictions, io.BytesIO()
    if frame.is_empty():
        return b""
    spelt = [name for name in _ALREADY_JSON if name in frame.columns]
    if any(frame[name].dtype == pl.String for name in spelt):
        leading = [piece for n in spelt for piece in (pl.lit(f'"{n}":'), pl.col(n), pl.lit(","))]
        rest = pl.struct(pl.exclude(spelt)).struct.json_encode().str.strip_prefix("{")
        lines = frame.select(pl.concat_str(pl.lit("{"), *leading, rest))
        lines.write_csv(written, include_header=False, quote_style="never")
    else:
        frame.write_ndjson(written)
    return written.getvalue()


def prediction_keys(outcome: Outcome) -> list[bytes | None]:
    """A message key for each prediction: its key, else its id."""
    frame = outcome.predictions
    for name in reversed(_ALREADY_JSON):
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
