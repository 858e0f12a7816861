"""A cap and a timeout for HTTP connections, which share the process's open files with its state.

uvicorn has neither for a connection that sends nothing, and asyncio accepts all that are waiting
before a protocol could refuse one. So connections are accepted here, one at a time. At the cap a
new one takes the place of the one that has been idle longest: were it refused, idle clients would
shut out the health checks.
"""

import asyncio
import functools
import logging
import resource
import socket
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from streamfit.throttle import Throttle
from streamfit.web.guard import OPEN_PATHS

log = logging.getLogger(__name__)

MOST_CONNECTIONS = 1000
TIMEOUT_SECONDS = 75
"""How long a connection may be idle. Load balancers count on 60."""
_RETRY_SECONDS = 0.1

Result = TypeVar("Result")
ProtocolFactory = Callable[[dict[str, Any]], asyncio.Protocol]
"""Makes an HTTP protocol whose requests have this as their scope's `state`."""


@dataclass(eq=False)
class _Connection:
    socket: socket.socket
    transport: asyncio.Transport | None = None
    work: int = 0
    """Its requests, less their waits for the client. It is idle unless this is above 0."""


class Connections:
    """`serve` accepts them. As ASGI middleware, this sees which are idle and which are busy."""

    def __init__(self, app: ASGIApp) -> None:
        self._app, self._log = app, Throttle(log)
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        # A download holds a file too, which leaves half of the files for the rest of the process.
        self._cap = MOST_CONNECTIONS if files < 0 else min(MOST_CONNECTIONS, files // 4)
        self._busy: set[_Connection] = set()
        self._idle: dict[_Connection, float] = {}
        """Since when, the earliest first. Some may have been closed."""

    async def serve(self, listener: socket.socket, protocol: ProtocolFactory) -> None:
        """Accept connections and time them out, until this is cancelled."""
        listener.setblocking(False)
        await asyncio.gather(self._accept(listener, protocol), self._time_out())

    async def _accept(self, listener: socket.socket, protocol: ProtocolFactory) -> None:
        loop = asyncio.get_running_loop()
        while True:
            try:
                connection = _Connection((await loop.sock_accept(listener))[0])
                self._make_room()
                factory = functools.partial(protocol, {"connection": connection})
                accepted = await loop.connect_accepted_socket(factory, connection.socket)
            except OSError as error:
                self._log.warn("cannot accept an HTTP connection", str(error.strerror))
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                connection.transport = accepted[0]
                self._note(connection, 0)

    def _make_room(self) -> None:
        if len(self._idle) + len(self._busy) >= self._cap:
            self._idle = {c: since for c, since in self._idle.items() if c.socket.fileno() >= 0}
        while self._idle and len(self._idle) + len(self._busy) >= self._cap:
            what = f"HTTP connections are at their cap of {self._cap:,}"
            self._log.warn(what, "those that have been idle longest are closed")
            self._close_oldest()

    async def _time_out(self) -> None:
        while True:
            now = time.monotonic()
            if (left := next(iter(self._idle.values()), now) + TIMEOUT_SECONDS - now) > 0:
                await asyncio.sleep(left)
            else:
                self._close_oldest()

    def _close_oldest(self) -> None:
        del self._idle[oldest := next(iter(self._idle))]
        if oldest.transport and oldest.socket.fileno() >= 0:
            oldest.transport.abort()  # `close` would wait for the client to read its answer.

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app, connection = self._app, scope["state"]["connection"]
        # Some connections must stay idle, or none could make room for a health check.
        if len(self._busy) >= self._cap * 3 // 4 and scope["path"] not in OPEN_PATHS:
            self._log.warn("HTTP requests are refused", "too many are waiting for their answer")
            error = "too many requests are waiting: try again"
            app = JSONResponse({"error": error}, 503, {"Retry-After": "1"})

        async def idly(for_the_client: Awaitable[Result]) -> Result:
            self._note(connection, -1)
            try:
                return await for_the_client
            finally:
                self._note(connection, +1)

        self._note(connection, +1)
        try:
            await app(scope, lambda: idly(receive()), lambda message: idly(send(message)))
        finally:
            self._note(connection, -1)

    def _note(self, connection: _Connection, work: int) -> None:
        connection.work += work
        self._idle.pop(connection, None)
        if connection.work > 0:
            self._busy.add(connection)
        else:
            self._busy.discard(connection)
            self._idle[connection] = time.monotonic()
