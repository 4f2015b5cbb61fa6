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

# An OUTCOME comes from a topic of labels. A ROW does not say which change made it. An INSERT is a
# CREATE under an id that may not be the primary key, and so may be another row's too.
PLAIN, OUTCOME, ROW, READ, INSERT, CREATE, UPDATE, DELETE, TRUNCATE = range(9)
_OF_OP = {"r": READ, "c": CREATE, "u": UPDATE, "d": DELETE, "t": TRUNCATE}
CHANGE = np.dtype(
    [
        ("time", np.int64),  # by the database's clock, in microseconds; 0 if it is not known
        ("table", np.int32),  # a hash of the topic
        ("partition", np.int16),
        ("kind", np.int8),
        ("had_label", np.int8),  # set by the join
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
    if (ops := batch.column(OP).texts) is not None:
        kinds[:] = np.maximum(kinds, [_OF_OP.get(op, PLAIN) for op in ops.to_list()])
    kinds[(deleted.numbers == 1) & (kinds != TRUNCATE)] = DELETE
    if settings.id != KEY:
        kinds[(kinds == CREATE) & ~batch.column(ID_IS_KEY).has_value] = INSERT
    roles = np.full(batch.size, role.RECORD, np.uint8) if batch.roles is None else batch.roles
    marked = np.where((kinds >= DELETE) & (roles != role.TOMBSTONE), np.uint8(role.DELETE), roles)
    kinds[(roles == role.LABEL) & (kinds != PLAIN)] = OUTCOME
    times = np.fmax(batch.column(MICROS).numbers, 1000 * batch.column(MILLIS).numbers)
    changes["time"] = np.where((times > 0) & (times < 2.0**62), times, 0)
    if batch.places is not None:
        changes["table"] = hashing.hash_names(batch.places["topic"])
        changes["partition"] = batch.places["partition"].to_numpy()
    changes[kinds == PLAIN] = np.zeros((), CHANGE)
    return replace(batch, roles=marked), changes
