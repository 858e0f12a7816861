"""What is served over HTTP, and to whom."""

from dataclasses import dataclass

from streamfit.options import option


@dataclass(frozen=True)
class WebOptions:
    """HTTP"""

    listen: str | None = option(
        None, metavar="HOST:PORT", help="Serve here. run and demo default to 127.0.0.1:8000."
    )
