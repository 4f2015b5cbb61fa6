"""New York's flights of 2013: what is known at departure, and hours later the delay at arrival.

The data are the US Bureau of Transportation Statistics', from the package nycflights13 (CC0).
docs/flights.md walks through this example.
"""

import argparse
import sys
import zipfile
from datetime import UTC, datetime
from importlib import metadata

import polars as pl

from streamreg import Producer

FLIGHT = ["carrier", "origin", "dest", "dep_delay", "distance", "hour"]
WEATHER = ["temp", "wind_speed", "wind_gust", "precip", "pressure", "visib"]
TAXI_MINUTES = 20  # the data give time in the air, and no time of arrival in UTC


def table(name: str) -> pl.DataFrame:
    path = metadata.distribution("nycflights13").locate_file(f"nycflights13/data/{name}")
    source = zipfile.ZipFile(str(path)).read("flights.csv") if name.endswith("zip") else str(path)
    frame = pl.read_csv(source, null_values="NA", infer_schema_length=None)
    return frame.with_columns(pl.col("time_hour").str.to_datetime(time_zone="UTC"))


def moment(text: str) -> datetime:
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def flights(start: str, days: int) -> pl.DataFrame:
    # An hour's weather is known once the hour is over.
    weather = table("weather.csv").select(
        "origin", pl.col("time_hour").dt.offset_by("1h"), *WEATHER
    )
    left = pl.col("time_hour") + pl.duration(minutes=pl.col("minute") + pl.col("dep_delay"))
    return (
        table("flights.csv.zip")
        .drop_nulls("dep_delay")
        .join(weather, on=["origin", "time_hour"], how="left", maintain_order="left")
        .with_columns(
            time=left, landed=left + pl.duration(minutes=pl.col("air_time") + TAXI_MINUTES)
        )
        .filter(pl.col("time") >= moment(start))
        .filter(pl.col("time") < pl.col("time").min() + pl.duration(days=days))
        .sort("time", maintain_order=True)
        .with_row_index("id")
    )


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--start", default="2013-01-01")
parser.add_argument("--days", type=int, default=45)
parser.add_argument("--rate", type=float, help="events a second; the default is at once")
parser.add_argument("--no-weather", action="store_true")
parser.add_argument("--spoil", metavar="FROM..TO", help="report these arrivals an hour late")
parser.add_argument("--out", metavar="FILE", help="write one CSV table instead, gzipped if .gz")
args = parser.parse_args()

flown = flights(args.start, args.days)
if args.spoil:
    is_spoilt = pl.col("landed").is_between(*map(moment, args.spoil.split("..")), closed="left")
    flown = flown.with_columns(pl.col("arr_delay") + 60 * is_spoilt)
departures = flown.select("id", "time", *FLIGHT, *([] if args.no_weather else WEATHER))
if args.out:
    compression = "gzip" if args.out.endswith(".gz") else "uncompressed"
    whole = departures.hstack(flown.select("landed", "arr_delay"))
    whole.write_csv(args.out, datetime_format="%Y-%m-%dT%H:%MZ", compression=compression)
    sys.exit()
arrivals = flown.drop_nulls("arr_delay").select("id", "arr_delay", time="landed").sort("time", "id")
with Producer("departures", key="id") as leaving, Producer("arrivals", key="id") as landing:
    # An hour at a time, so that a live worker sees the two topics advance together.
    hour = pl.col("time").dt.truncate("1h")
    left, landed = (dict(events.group_by(hour)) for events in (departures, arrivals))
    for start in sorted(left.keys() | landed.keys()):
        for producer, events in ((leaving, left), (landing, landed)):
            if start in events:
                producer.send_many(events[start].iter_rows(named=True), args.rate)
