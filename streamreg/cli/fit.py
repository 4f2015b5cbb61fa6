from pathlib import Path
from typing import Annotated

import typer

from streamreg.cli.options import MODEL, READING, InputFile, Overwrite, Values, with_options
from streamreg.cli.summary import summary_lines
from streamreg.cli.terminal import progress_bar, say, working


@with_options(model=MODEL, reading=READING)
def fit(
    file: InputFile,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for weights and state.")],
    passes: Annotated[int | None, typer.Option(metavar="N", help="Of EP, for bpm. [5]")] = None,
    overwrite: Overwrite = False,
    *,
    model: Values,
    reading: Values,
) -> None:
    """Fit a file, and leave a state to go on from.

    The bpm models take several passes, by expectation propagation. The others need one.

    \b
    Example:
      streamreg fit buyers.csv --target bought --model bpm --out fitted
    """
    from streamreg.offline.fit import fit

    with working() as stop, progress_bar() as progress:
        control: Values = {"overwrite": overwrite, "stop": stop, "progress": progress}
        summary = fit(file, out, passes=passes, **(control | reading | model))
    say(*summary_lines(summary), f"wrote {out}; the scores are those of the first pass")
    if stop.is_set():
        say("stopped early: the state has learned only the records counted above")
