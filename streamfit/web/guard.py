"""Who may ask: a check of the host name, and of the token.

A page on any site can point its own name at 127.0.0.1 and then read a loopback server, so such a
server answers only to loopback names. A browser cannot be told to send a bearer token, so the
token also serves as the password of HTTP Basic, for which the browser prompts.
"""

import base64
import contextlib
import functools
import hmac
import ipaddress

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

OPEN_PATHS = ("/healthz", "/readyz")
_JSON = "application/json"


class Guard:
    """ASGI middleware. `own_host` is the name that we listen on, or None to answer to any."""

    def __init__(self, app: ASGIApp, token: str | None, own_host: str | None) -> None:
        self._app = app
        self._token = token
        self._own_host = own_host

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None if scope["path"] in OPEN_PATHS else self._refusal(Headers(scope=scope))
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, headers: Headers) -> Response | None:
        if self._own_host and not _is_own(headers.get("host", self._own_host), self._own_host):
            error = "this server answers only to loopback names: start it with --allow-remote"
            return JSONResponse({"error": error}, 403)
        if self._token and not hmac.compare_digest(_offered_token(headers), self._token.encode()):
            error = "send 'Authorization: Bearer TOKEN', or in a browser give it as the password"
            response = JSONResponse({"error": error}, 401)
            # A script's request must not open the browser's password dialog.
            for scheme in ("Bearer",) if "x-requested-with" in headers else ("Bearer", "Basic"):
                response.headers.append("WWW-Authenticate", f'{scheme} realm="streamfit"')
            return response
        return None


def check_action(headers: Headers) -> None:
    """Refuse what a page on another site can have a browser send, with the password that it knows.

    Such a page can set neither a bearer token nor the type of JSON, since this server never allows
    that across origins. Where the browser names the page's site, that is checked too.
    """
    if site := headers.get("sec-fetch-site"):
        is_foreign = site != "same-origin"
    else:
        is_foreign = headers.get("origin", "").partition("//")[2] != headers.get("host")
        is_foreign &= "origin" in headers
    if is_foreign:
        raise HTTPException(403, "a page on another site may not take actions")
    is_json = headers.get("content-type", "").partition(";")[0].strip().lower() == _JSON
    if not (is_json or headers.get("authorization", "").lower().startswith("bearer ")):
        raise HTTPException(415, f"send 'Content-Type: {_JSON}', or the token as a bearer token")


@functools.lru_cache(maxsize=16)
def _is_own(header: str, own_host: str) -> bool:
    name = header[1:].partition("]")[0] if header.startswith("[") else header.partition(":")[0]
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(name).is_loopback
    return name.lower() in ("localhost", own_host)


def _offered_token(headers: Headers) -> bytes:
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return credentials.strip().encode()
    if scheme.lower() == "basic":
        with contextlib.suppress(ValueError):
            return base64.b64decode(credentials).partition(b":")[2]
    return b""
