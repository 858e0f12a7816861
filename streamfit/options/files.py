"""How to read files."""

from dataclasses import dataclass

from streamfit.options import option


@dataclass(frozen=True)
class FileOptions:
    """Files"""

    encoding: str | None = option(None, metavar="NAME", help="The text encoding, such as cp1250.")
