"""Serving HTTP on a thread beside the loop."""

import asyncio
import contextlib
import errno
import functools
import ipaddress
import logging
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager
from typing import Any, Literal

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from streamfit.config.web import TOKEN_VARIABLE, WebOptions
from streamfit.errors import StreamfitError
from streamfit.runtime.service import Service
from streamfit.web.connections import TIMEOUT_SECONDS, Connections
from streamfit.web.routes import application

log = logging.getLogger(__name__)

_BACKLOG = 2048


def serving(service: Service, options: WebOptions) -> AbstractContextManager[str]:
    """Serve a learner's routes until the block ends, and yield the URL."""
    routes = functools.partial(application, service, options)
    return listening(routes, options, H11Protocol, "asyncio")


@contextlib.contextmanager
def listening(
    make_app: Callable[[str | None], ASGIApp],
    options: WebOptions,
    http: type[asyncio.Protocol],
    loop: Literal["asyncio", "uvloop"],
) -> Iterator[str]:
    """The same for any application, which is made for the token."""
    token = options.token()
    connections = Connections(make_app(token))
    config = uvicorn.Config(
        connections,
        http=http,
        loop=loop,
        lifespan="off",
        ws="none",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=TIMEOUT_SECONDS,
        timeout_graceful_shutdown=1,
    )
    listener = _listener(options)
    server = _Server(config, connections, listener)
    if options.allow_remote and not token:
        log.warning("anyone who can reach the port may read the models: set %s", TOKEN_VARIABLE)
    host, port = listener.getsockname()[:2]
    thread = threading.Thread(target=server.run, args=([],), name="http", daemon=True)
    thread.start()
    try:
        yield f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    finally:
        server.ended.set_result(None)
        # The port is closed first. The rest of the shutdown would add 0.1 s to every exit.
        while listener.fileno() >= 0 and thread.is_alive():
            thread.join(0.001)
        if loop == "uvloop":
            thread.join()  # It crashes if the interpreter ends under it.


class _Server(uvicorn.Server):
    """Serves what `connections` accepts until it is told to end. Run it with no sockets."""

    def __init__(
        self, config: uvicorn.Config, connections: Connections, listener: socket.socket
    ) -> None:
        super().__init__(config)
        self._connections, self._listener = connections, listener
        self.ended: Future[None] = Future()

    async def main_loop(self) -> None:
        with self._listener, contextlib.suppress(asyncio.CancelledError):
            accepting = asyncio.create_task(self._connections.serve(self._listener, self._protocol))
            asyncio.wrap_future(self.ended).add_done_callback(lambda _: accepting.cancel())
            await accepting

    def _protocol(self, state: dict[str, Any]) -> asyncio.Protocol:
        make: Callable[..., asyncio.Protocol] = self.config.http_protocol_class
        return make(config=self.config, server_state=self.server_state, app_state=state)


def _listener(options: WebOptions) -> socket.socket:
    """Bind here and not on the server's thread, so that a failure reaches the user."""
    host, port = options.address()
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda entry: entry[0])  # IPv4 first.
        if not (options.allow_remote or ipaddress.ip_address(address[0]).is_loopback):
            raise StreamfitError(
                f"--listen {host}:{port} is open to other machines: add --allow-remote,"
                f" and set {TOKEN_VARIABLE} unless the network is trusted"
            )
        listener = socket.create_server(address, family=family, backlog=_BACKLOG)
    except (OSError, UnicodeError) as error:
        in_use = getattr(error, "errno", None) == errno.EADDRINUSE
        cause = "the port is in use" if in_use else getattr(error, "strerror", error)
        raise StreamfitError(
            f"cannot listen on {host}:{port}: {cause}; choose another address with --listen"
        ) from None
    # Connections inherit this. Without it, an answer's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
