"""Predictions as one flat frame that lines up with the rows of the input."""

from collections.abc import Sequence

import msgspec
import polars as pl

from streamreg.pipeline.results import Rejection

_OF_THE_INPUT = "id", "key", "time"


def as_frame(
    predictions: Sequence[pl.DataFrame], rows: int, rejections: Sequence[Rejection] = ()
) -> pl.DataFrame:
    """A nested field has dots in its name, as `quantiles.0.9`. A row with no prediction is null."""
    table = pl.DataFrame().select(row=pl.int_range(1, rows + 1))
    pieces = [_flat(piece.drop(_OF_THE_INPUT, strict=False)) for piece in predictions]
    if pieces:
        # The first were made before the target's type was known, and have other fields too.
        found = pl.concat(pieces, how="diagonal_relaxed").select(pieces[-1].columns).fill_nan(None)
        found = found.with_columns(pl.selectors.starts_with("probabilities.").fill_null(0.0))
        found = found.with_columns(_decoded(found[n]) for n in ("action", "ranking") if n in found)
        table = table.join(found, "row", "left", maintain_order="left")
    if rejections:
        reasons = [(rejection.place["row"], rejection.reason) for rejection in rejections]
        rejected = pl.DataFrame(reasons, ["row", "rejected"], orient="row")
        table = table.join(rejected, "row", "left", maintain_order="left")
    return table.drop("row")


def _flat(frame: pl.DataFrame) -> pl.DataFrame:
    nested = [name for name, kind in frame.schema.items() if kind == pl.Struct]
    return _flat(frame.unnest(nested, separator=".")) if nested else frame


def _decoded(texts: pl.Series) -> pl.Series:
    values = msgspec.json.decode(f"[{texts.cast(pl.String).str.join(',').item()}]")
    return pl.Series(texts.name, values, strict=False)
