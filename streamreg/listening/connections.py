"""A listening socket that looks after its connections, whichever server takes them.

Clients that send nothing, or half a request, cannot use up the process's files. A connection is
hung up on when its time has passed without an answer, or sooner if a newcomer needs its place.
"""

import errno
import os
import socket
import threading
import time
from contextlib import suppress
from typing import Any

FIRST_SECONDS = 10.0  # for a connection's first request to arrive
IDLE_SECONDS = 75  # longer than a load balancer's, which must be the one to hang up
_MOST_LEAVING = 16
_OUT_OF_ROOM = errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM


class Doorway(socket.socket):
    """Its server must call `sweep` now and then, and take BlockingIOError from `accept`."""

    def __init__(self, listening: socket.socket, most: int) -> None:
        super().__init__(fileno=listening.detach())
        files = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else -1
        self._most = min(most, files * 3 // 4) if files > 0 else most  # the broker needs some
        self._lock = threading.RLock()
        # Since when each has waited, the longest first.
        self._new: dict[socket.socket, float] = {}
        self._answered: dict[socket.socket, float] = {}
        self._leaving: dict[socket.socket, float] = {}  # hung up on, and yet to be closed

    def accept(self) -> tuple[socket.socket, Any]:
        try:
            if len(self._leaving) >= _MOST_LEAVING:
                raise _not_now()
            accepted, address = super().accept()
        except OSError as error:
            if error.errno not in _OUT_OF_ROOM:
                raise
            self._make_room()
            raise _not_now() from None
        if len(self._new) + len(self._answered) >= self._most:
            self._make_room()
        connection = _Connection(accepted, self)
        with self._lock:
            self._new[connection] = time.monotonic()
        # Or an answer's body would wait 40 ms for the client to acknowledge its headers.
        with suppress(OSError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        return connection, address

    def sweep(self) -> None:
        now = time.monotonic()
        with self._lock:
            for waiting, seconds in (self._new, FIRST_SECONDS), (self._answered, IDLE_SECONDS):
                while waiting and next(iter(waiting.values())) < now - seconds:
                    self._hang_up(waiting)

    def note_answer(self, connection: socket.socket) -> None:
        with self._lock:
            self.forget(connection)
            self._answered[connection] = time.monotonic()

    def forget(self, connection: socket.socket) -> None:
        with self._lock:
            for waiting in self._answered, self._new, self._leaving:
                waiting.pop(connection, None)

    def _make_room(self) -> None:
        """From the larger group, so that neither a flood nor the regulars shut the others out."""
        with self._lock:
            if waiting := max(self._new, self._answered, key=len):
                self._hang_up(waiting)

    def _hang_up(self, waiting: dict[socket.socket, float]) -> None:
        """The server sees the end of its input, and closes. A first answer may still go out."""
        connection = next(iter(waiting))
        self._leaving[connection] = waiting.pop(connection)
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RD if waiting is self._new else socket.SHUT_RDWR)


class _Connection(socket.socket):
    def __init__(self, accepted: socket.socket, doorway: Doorway) -> None:
        super().__init__(accepted.family, accepted.type, accepted.proto, accepted.detach())
        self._doorway = doorway

    def send(self, *arguments: Any) -> int:
        self._doorway.note_answer(self)
        return super().send(*arguments)

    def sendall(self, *arguments: Any) -> None:
        self._doorway.note_answer(self)
        super().sendall(*arguments)

    def close(self) -> None:
        self._doorway.forget(self)
        super().close()


def _not_now() -> BlockingIOError:
    time.sleep(0.001)  # the server will ask again at once, and must not spin
    return BlockingIOError()
