"""The commands that write and read topics: produce, subscribe and record."""

import gzip
import sys
from pathlib import Path
from typing import Annotated

import typer

from streamreg.cli.options import (
    BROKER,
    READING,
    SCHEMAS,
    InputFile,
    Overwrite,
    UntilIdle,
    Values,
    connected,
    schema_source,
    with_options,
)
from streamreg.cli.terminal import printable, progress_bar, say, working
from streamreg.errors import StreamregError


@with_options(broker=BROKER, reading=READING)
def produce(
    file: InputFile,
    topic: Annotated[str, typer.Option(metavar="NAME", help="Created if it is missing.")],
    rate: Annotated[float | None, typer.Option(metavar="N", help="Records a second.")] = None,
    speed: Annotated[
        float | None, typer.Option(metavar="X", help="Times the pace of the records' own times.")
    ] = None,
    time: Annotated[str | None, typer.Option(metavar="FIELD", help="For --speed.")] = None,
    time_format: Annotated[
        str | None, typer.Option(metavar="FORMAT", help="Such as %d/%m/%Y.")
    ] = None,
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
    from streamreg.file_producer import FileProducer

    with working() as stop, progress_bar() as progress:
        producer = FileProducer(
            file, key=key, time=time, time_format=time_format, rate=rate, speed=speed, **reading
        )
        packing = {"partitions": partitions, "rows_per_message": rows_per_message}
        sent = producer.send(topic, stop, progress, **(packing | broker))
    say(f"sent {sent:,} records to {topic}")


@with_options(broker=BROKER)
def subscribe(
    topic: Annotated[str, typer.Argument(help="Such as NAME.predictions.")],
    from_start: Annotated[
        bool, typer.Option("--from-start", help="Not only new messages. --until-idle implies it.")
    ] = False,
    until_idle: UntilIdle = False,
    *,
    broker: Values,
) -> None:
    """Print a topic's committed records, as JSON Lines.

    \b
    Example:
      streamreg subscribe eta.predictions --from-start
    """
    from streamreg.subscriber import follow, rows_in

    with working() as stop, connected(broker) as source:
        for messages in follow(source, [topic], from_start, until_idle, stop):
            rows = rows_in(messages)
            if sys.stdout.isatty():
                rows = (printable(row.decode(errors="replace")).encode() for row in rows)
            try:
                sys.stdout.buffer.write(b"".join(row + b"\n" for row in rows))
                sys.stdout.flush()
            except BrokenPipeError:
                return


@with_options(schemas=SCHEMAS, broker=BROKER)
def record(
    topics: Annotated[list[str], typer.Argument(help="Each is saved from its start.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="Gzipped if it ends in .gz.")],
    labels: Annotated[
        list[str] | None, typer.Option(metavar="TOPIC", help="A topic of labels only. Repeats.")
    ] = None,
    time: Annotated[
        str | None, typer.Option(metavar="FIELD", help="Merge by it, as `run --time` does.")
    ] = None,
    envelope: Annotated[
        str | None, typer.Option(metavar="KIND", help="That --time is in: debezium or connect.")
    ] = None,
    until_idle: UntilIdle = False,
    overwrite: Overwrite = False,
    *,
    schemas: Values,
    broker: Values,
) -> None:
    """Save topics to a file, for replay and produce.

    \b
    Example:
      streamreg record trips --out trips.rec.gz --until-idle
    """
    from streamreg.formats import recording
    from streamreg.settings import Settings
    from streamreg.subscriber import follow

    if out.exists() and not overwrite:
        raise StreamregError(f"{out} exists: choose another --out, or --overwrite")
    saved, names = 0, list(dict.fromkeys(topics + (labels or [])))
    known, written = schema_source(schemas), dict[str, object]()
    dating = known.dating(Settings.of(target="(none)", time=time, envelope=envelope))
    with working() as stop, connected(broker) as source, progress_bar("messages") as progress:
        known.stop = stop
        polls = follow(source, names, True, until_idle, stop, dating)
        with (
            gzip.open(out, "wb", compresslevel=3) if out.suffix == ".gz" else out.open("wb") as file
        ):
            file.write(recording.header_line(names, labels or []))
            for messages in filter(None, polls):
                written |= (new := known.needed(messages, written, keys=True))
                file.write(recording.schema_line(new) + recording.message_lines(messages))
                file.flush()
                progress(saved := saved + len(messages), None)
    say(f"saved {saved:,} messages to {out}")
