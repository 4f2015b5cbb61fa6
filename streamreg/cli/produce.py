from typing import Annotated

import typer

from streamreg.cli.options import BROKER, READING, InputFile, Values, with_options
from streamreg.cli.terminal import progress_bar, say, working


@with_options(broker=BROKER, reading=READING)
def produce(
    file: InputFile,
    topic: Annotated[str, typer.Option(metavar="NAME", help="Created if it is missing.")],
    rate: Annotated[float | None, typer.Option(metavar="N", help="Records a second.")] = None,
    speed: Annotated[
        float | None, typer.Option(metavar="X", help="Times the pace of the records' own times.")
    ] = None,
    time: Annotated[str | None, typer.Option(metavar="FIELD", help="For --speed.")] = None,
    key: Annotated[str | None, typer.Option(metavar="FIELD", help="The message key.")] = None,
    partitions: Annotated[int | None, typer.Option(metavar="N", help="Of a new topic. [1]")] = None,
    rows_per_message: Annotated[int, typer.Option(metavar="N", help="As JSON Lines.")] = 1,
    *,
    broker: Values,
    reading: Values,
) -> None:
    """Send a file or a recording to a topic.

    \b
    Example:
      streamreg produce trips.csv --topic trips --rate 100
    """
    from streamreg.streams.send_file import Sending

    with working() as stop, progress_bar() as progress:
        sending = Sending(file, key=key, time=time, rate=rate, speed=speed, **reading)
        packing = {"partitions": partitions, "rows_per_message": rows_per_message}
        sent = sending.to(topic, stop, progress, **(packing | broker))
    say(f"sent {sent:,} records to {topic}")
