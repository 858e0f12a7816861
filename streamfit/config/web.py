"""What is served over HTTP, and to whom."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from streamfit.config import option
from streamfit.errors import StreamfitError

DEFAULT_LISTEN = "127.0.0.1:8000"
TOKEN_VARIABLE = "STREAMFIT_TOKEN"


@dataclass(frozen=True)
class WebOptions:
    """HTTP"""

    listen: str | None = option(
        None, metavar="HOST:PORT", help=f"Serve here. All but replay default to {DEFAULT_LISTEN}."
    )
    allow_remote: bool = option(
        False, help="Let --listen go beyond loopback, and answer to any host name."
    )
    token_file: str | None = option(
        None,
        metavar="FILE",
        help=f"Ask for this bearer token on all but the health routes. Or set {TOKEN_VARIABLE}.",
    )
    max_series: int = option(3000, metavar="N", help="Per-key series in /metrics.")

    def __post_init__(self) -> None:
        self.address()
        if self.max_series < 1:
            raise StreamfitError("--max-series must be at least 1")

    def address(self) -> tuple[str, int]:
        """The host and port of `--listen`."""
        match = re.fullmatch(r"(?:\[(.+)\]|([^:]+)):(\d{1,5})", self.listen or DEFAULT_LISTEN)
        if not match or int(match[3]) > 65535:
            raise StreamfitError(
                f"--listen {self.listen!r} is not HOST:PORT: write it as {DEFAULT_LISTEN}"
            )
        return match[1] or match[2], int(match[3])

    def token(self) -> str | None:
        """Read the token. It is no field, so that it is never on a command line or in a log."""
        source, text = TOKEN_VARIABLE, os.environ.get(TOKEN_VARIABLE)
        if self.token_file is not None:
            source = f"--token-file {self.token_file}"
            try:
                text = Path(self.token_file).read_text("utf-8-sig", errors="replace")
            except OSError as error:
                raise StreamfitError(f"cannot read {source}: {error.strerror}") from None
        if text is None:
            return None
        # An empty token is most often a secret that failed to load, so it must not open the door.
        if not re.fullmatch(r"[!-~]+", text.strip()):
            raise StreamfitError(
                f"{source} must hold one token of ASCII characters, with no spaces"
            )
        return text.strip()
