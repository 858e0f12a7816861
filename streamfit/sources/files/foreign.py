"""Text that would be taken for a table of one column, and what to do with it."""

import re
import shlex

from streamfit.config.files import FileOptions
from streamfit.errors import StreamfitError
from streamfit.sources.files.numbers import looks_like_number

_RELATION = re.compile(rb"\s*+(?:%.*\s++)*+@relation\s", re.IGNORECASE)
_ATTRIBUTE = re.compile(r"""^\s*@attribute\s+(?:'(.*?)'|"(.*?)"|(\S+))""", re.I | re.MULTILINE)
_SPARSE_ROW = re.compile(r"[-+\d.,e]+(\s+(qid|\d+):[-+\d.eE]+)+\s*(#.*)?")
_MOST_NAMES = 50


def refuse_other_formats(
    head: bytes, lines: list[str], separator: str, name: str, options: FileOptions
) -> None:
    """`lines` are the first of `head`, and `separator` is the likeliest for them."""
    if _RELATION.match(head):
        names = ["".join(parts) for parts in _ATTRIBUTE.findall(head.decode(errors="replace"))]
        header = shlex.quote(",".join(names)) if 0 < len(names) <= _MOST_NAMES else "A,B,..."
        raise StreamfitError(
            f"{name} is in Weka's ARFF format: take its rows with grep -v '^[@%]', and name their "
            f"columns with --header {header}"
        )
    rows = [line.strip() for line in lines if line.strip() and not line.startswith("#")]
    if 2 * sum(bool(_SPARSE_ROW.fullmatch(row)) for row in rows) > len(rows):
        raise StreamfitError(
            f"{name} is in the sparse format of libsvm: read it with scikit-learn's "
            "load_svmlight_file, and save it as CSV with a header and a column for each feature"
        )
    if options.separator is None and rows and separator not in rows[0] and _are_spaced(rows):
        has_header = options.header or not all(map(looks_like_number, rows[0].split()))
        names_too = "" if has_header else ", and name its columns, as in --header size,rooms,y"
        raise StreamfitError(
            f"{name} has spaces between its cells: give --separator ' '{names_too}"
        )


def _are_spaced(rows: list[str]) -> bool:
    """Whether most rows have as many words as the first, and a number among them."""
    width = len(rows[0].split())
    words = (row.split() for row in rows if "\t" not in row)
    alike = sum(len(cells) == width and any(map(looks_like_number, cells)) for cells in words)
    return width > 1 and 2 * alike >= len(rows) and not any(mark in rows[-1] for mark in ";|")
