"""How to read files."""

from dataclasses import dataclass
from typing import Literal

from streamfit.config import option
from streamfit.errors import StreamfitError


@dataclass(frozen=True)
class FileOptions:
    """Files"""

    encoding: str | None = option(None, metavar="NAME", help="The text encoding, such as cp1250.")
    separator: str | None = option(
        None, metavar="CHAR", help="What parts the cells of a table: a character, or 'tab'."
    )
    decimal: Literal["auto", "point", "comma"] = option(
        "auto", help="The decimal mark of a table's numbers."
    )
    header: str | None = option(
        None, metavar="A,B,...", help="The column names of a table that has no header."
    )

    def __post_init__(self) -> None:
        try:
            b"\n\n\n\n".decode(self.encoding or "utf-8", "replace")
        except (LookupError, UnicodeError):
            raise StreamfitError(
                f"--encoding {self.encoding!r} is not a text encoding: try utf-8, cp1252 or utf-16"
            ) from None
        if self.separator in ("tab", "\\t"):
            object.__setattr__(self, "separator", "\t")
        mark = self.separator
        if mark is not None and (len(mark) != 1 or not mark.isascii() or mark in '"\r\n\0'):
            raise StreamfitError(
                f"--separator {mark!r} cannot part cells: give one ASCII character, or 'tab'"
            )
