from pathlib import Path
from typing import Annotated

import typer

from streamreg.cli.options import Overwrite, with_options
from streamreg.cli.terminal import say


@with_options()
def report(
    folders: Annotated[list[Path], typer.Argument(help="A replay's folder; several to compare.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The page.")] = Path("report.html"),
    of_key: Annotated[
        list[str] | None, typer.Option(metavar="KEY", help="Show its model too. Repeats.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Plot a replay's results on one page that needs no network.

    \b
    Examples:
      streamreg report backtest --out report.html
      streamreg report adaptive bayes ridge --out compared.html
    """
    from streamreg.views.report import report

    report(folders, out, keys=of_key or (), overwrite=overwrite)
    say(f"wrote {out}")
