"""What happened to a table's row, by the fields that Debezium adds when it flattens a change.

The decoder flattens an envelope to the same fields, so both forms are read here.
"""

from dataclasses import replace

import numpy as np

from streamreg import hashing
from streamreg.compiled import Records
from streamreg.data import batch as role
from streamreg.data.batch import Batch
from streamreg.settings import KEY, Settings

OP, DELETED, MICROS, MILLIS = "__op", "__deleted", "__source_ts_us", "__source_ts_ms"
ID_IS_KEY = "__id_is_key"  # ours: --id names the primary key
FIELDS = frozenset({OP, DELETED, MICROS, MILLIS, ID_IS_KEY})

# An OUTCOME comes from a topic of labels. A ROW does not say which change made it.
PLAIN, OUTCOME, ROW, READ, CREATE, UPDATE, DELETE, TRUNCATE = range(8)
_OF_OP = {"r": READ, "c": CREATE, "u": UPDATE, "d": DELETE, "t": TRUNCATE}
CHANGE = np.dtype(
    [
        ("time", np.int64),  # by the database's clock, in microseconds; 0 if it is not known
        ("table", np.int32),  # a hash of the topic
        ("partition", np.int16),
        ("kind", np.int8),
        ("id_is_key", np.int8),
    ]
)


def read(batch: Batch, settings: Settings) -> tuple[Batch, Records | None]:
    """The batch with its deletes marked, and each record's change unless all are PLAIN."""
    are_rows, columns = settings.envelope == "debezium", batch.columns
    if not (are_rows or OP in columns or DELETED in columns) or DELETED in settings.target:
        return batch, None
    changes = np.zeros(batch.size, CHANGE)
    kinds, deleted = changes["kind"], batch.column(DELETED)
    kinds[deleted.has_value | are_rows] = ROW
    if OP in columns:
        stated = columns[OP].names().replace_strict(_OF_OP, default=PLAIN).to_numpy()
        kinds[:] = np.maximum(kinds, stated)
    kinds[(deleted.numbers == 1) & (kinds != TRUNCATE)] = DELETE
    roles = np.full(batch.size, role.RECORD, np.uint8) if batch.roles is None else batch.roles
    marked = np.where((kinds >= DELETE) & (roles != role.TOMBSTONE), np.uint8(role.DELETE), roles)
    kinds[(roles == role.LABEL) & (kinds != PLAIN)] = OUTCOME
    times = np.fmax(batch.column(MICROS).numbers, 1000 * batch.column(MILLIS).numbers)
    changes["time"] = np.where((times > 0) & (times < 2.0**62), times, 0)
    changes["id_is_key"] = batch.column(ID_IS_KEY).has_value | (settings.id == KEY)
    if batch.places is not None:
        changes["table"] = hashing.hash_names(batch.places["topic"])
        changes["partition"] = batch.places["partition"].to_numpy()
    changes[kinds == PLAIN] = np.zeros((), CHANGE)
    return replace(batch, roles=marked), changes
