"""Tokens for SASL/OAUTHBEARER, by OAuth's grant for client credentials."""

import base64
import functools
import http.client
import re
import threading
import time
import urllib.error
import urllib.parse
import urllib.request
from typing import Any

import msgspec
from kafka import errors
from kafka.net.sasl.oauth import AbstractTokenProvider

from streamfit.errors import StreamfitError

PREFIX = "sasl_oauthbearer_"
REQUIRED = tuple(PREFIX + name for name in ("token_endpoint_url", "client_id", "client_secret"))
SETTINGS = (*REQUIRED, PREFIX + "scope", PREFIX + "extensions")
"""As librdkafka names them, in the order of `ClientCredentials`' arguments."""

_TIMEOUT_SECONDS = 5
_LONGEST_ANSWER = 1 << 20


class _Grant(msgspec.Struct):
    access_token: str
    expires_in: float = 60


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """urllib would take the secret along to any host."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


class ClientCredentials(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, url: str, client: str, secret: str, scope: str, extensions: str) -> None:
        if not re.match(r"https?://[^/]", url):
            raise StreamfitError(f"--kafka-option {REQUIRED[0]} must start with https://")
        pairs = [pair.strip().partition("=") for pair in extensions.split(",") if pair.strip()]
        if not all(name and value for name, _, value in pairs):
            raise StreamfitError(f"--kafka-option {PREFIX}extensions must be NAME=VALUE,...")
        self._extensions = {name: value for name, _, value in pairs}
        form = {"grant_type": "client_credentials"} | ({"scope": scope} if scope else {})
        login = base64.b64encode(f"{client}:{secret}".encode()).decode()
        self._request = (
            url,
            urllib.parse.urlencode(form).encode(),
            {"Authorization": f"Basic {login}"},
        )
        self._lock = threading.Lock()
        self._token, self._renew_at, self._expires_at = "", 0.0, 0.0

    def extensions(self) -> dict[str, str]:
        return self._extensions

    def token(self) -> str:
        """Renewed at half its life. While the endpoint fails, the old one serves to its end."""
        with self._lock:
            if (now := time.monotonic()) >= self._renew_at:
                try:
                    grant = self._fetch()
                    self._token, self._expires_at = grant.access_token, now + grant.expires_in
                except errors.SaslAuthenticationFailedError:
                    if time.monotonic() >= self._expires_at:
                        raise
                self._renew_at = (now + self._expires_at) / 2
            return self._token

    def _fetch(self) -> _Grant:
        opener, request = (
            urllib.request.build_opener(_NoRedirects),
            urllib.request.Request(*self._request),
        )
        try:
            with opener.open(request, timeout=_TIMEOUT_SECONDS) as answer:
                return msgspec.json.decode(answer.read(_LONGEST_ANSWER), type=_Grant, strict=False)
        except urllib.error.HTTPError as error:
            with error:
                cause = f"answered {error.code} {error.read(300).decode(errors='replace')}"
        except msgspec.DecodeError:
            cause = "answered without an access_token"
        except (OSError, http.client.HTTPException, ValueError) as error:
            cause = f"cannot be reached: {getattr(error, 'reason', error)}"
        raise errors.SaslAuthenticationFailedError(f"the token endpoint {cause}")


shared_credentials = functools.cache(ClientCredentials)
"""A worker has dozens of connections, which all use one token."""
