"""Headers of several lines, as pandas saves columns with several levels, and so yfinance.

    Price,Close,Close
    Ticker,7203,AAPL
    Date,,

Each line begins with the name of its level. The last, if there is one, names the first column.
"""

import itertools
from collections import Counter
from typing import NamedTuple

from streamfit.decoding.paths import ColumnSelection

_MOST_LEVELS = 4
_TICKER_LEVELS = ("ticker", "tickers", "symbol", "symbols")


class StackedHeader(NamedTuple):
    levels: list[list[str]]
    index_name: str
    last_line: int

    def names(self, wanted: ColumnSelection) -> list[str]:
        """Those of the level that has the wanted columns. A repeated one is a path: Close.AAPL."""
        paths = [".".join(filter(None, cells)) for cells in zip(*self.levels, strict=True)]
        options = []
        for label, *cells in sorted(self.levels, key=lambda level: -len(set(level[1:]))):
            counts = Counter(cells)
            own = [c if counts[c] == 1 else path for c, path in zip(cells, paths[1:], strict=True)]
            options += [[self.index_name or label, *own], [label, *own]]
        options.append([options[0][0], *paths[1:]])
        return next(
            (names for names in options if wanted.among([*filter(None, names)])), options[0]
        )


def find_stacked(rows: dict[int, list[str]]) -> StackedHeader | None:
    """Look among a table's first rows, by line.

    A level may hold numbers, so only its first cell tells it from data: that is a word, and the
    rows below begin with dates or numbers.
    """
    top = list(itertools.takewhile(lambda line: not rows[line][0][:1].isdigit(), rows))
    body = list(rows.values())[len(top) :]
    if not top or not body:
        return None
    last = rows[top[-1]]
    index_name = "" if any(last[1:]) else last[0]
    if not index_name and len(top) > 2 and _is_of_tickers(rows[top[-2]]) and "" in last[1:3]:
        index_name = last[0]  # A column was added, with a value in this line too.
    above = [rows[line] for line in top[: -1 if index_name else None]]
    width = len(above[-1]) if above else 0
    named = max((i for row in above[-2:] for i, cell in enumerate(row, 1) if cell), default=0)

    def is_level(row: list[str]) -> bool:
        return len(row) == width and (all(row[1:named]) or _is_of_tickers(row))

    levels = list(itertools.takewhile(is_level, reversed(above)))[::-1]
    if not 2 <= len(levels) <= _MOST_LEVELS or named < 2 or (index_name and len(last) != width):
        return None
    labels = {index_name, *(level[0] for level in levels)}
    if sum(not (row[0][:1].isdigit() or row[0] in labels) for row in body) > 1:
        return None  # One such row may be of totals.
    # Rows of data that begin with words could look the same, but for a name that is repeated.
    is_sure = any(map(_repeats, levels)) and (index_name or _has_tickers(levels))
    return StackedHeader(levels, index_name, top[-1]) if is_sure else None


def _repeats(level: list[str]) -> bool:
    cells = [cell for cell in level[1:] if cell]
    return len(set(cells)) < len(cells)


def _is_of_tickers(level: list[str]) -> bool:
    return level[0].casefold() in _TICKER_LEVELS


def _has_tickers(levels: list[list[str]]) -> bool:
    """Whether a level says so or, having lost its name, has the same under Close and Volume."""
    first, *others = levels
    if any(map(_is_of_tickers, others)) or (_is_of_tickers(first) and _repeats(first)):
        return True
    below = dict(zip(first, levels[-1], strict=True))
    return not levels[-1][0] and "Close" in below and below["Close"] == below.get("Volume")
