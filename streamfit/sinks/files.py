"""What all output files have in common."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from streamfit.errors import StreamfitError

if TYPE_CHECKING:
    import polars as pl

_FORMULA = re.compile(r"^\s*[=+\-@]|^[\t\r]")
_NEGATIVE = re.compile(r"^-[\d.]+$")


def inert(texts: "pl.Series") -> "pl.Series":
    """Users' text as a spreadsheet will show it, and not run it. Numbers stay numbers."""
    formula = texts.str.contains(_FORMULA.pattern) & ~texts.str.contains(_NEGATIVE.pattern)
    return ("'" + texts).zip_with(formula, texts).alias(texts.name)


def inert_text(text: str) -> str:
    """`inert` for one text."""
    return f"'{text}" if _FORMULA.match(text) and not _NEGATIVE.fullmatch(text) else text


def protect(inputs: tuple[str, ...], *outputs: str | None) -> None:
    """Check the files before any output is opened, since opening one empties it."""
    read = [Path(path).stat() for path in inputs if path != "-"]
    for output in map(Path, filter(None, outputs)):
        if not output.parent.is_dir():
            raise StreamfitError(f"there is no folder {output.parent} to write {output.name} in")
        if output.is_file() and any(output.stat()[1:3] == file[1:3] for file in read):
            raise StreamfitError(
                f"{output} is an input and would be overwritten: name another file"
            )
