"""Every option, defined once.

Options are the fields of frozen dataclasses, one for each concern. The command line, the
`STREAMFIT_*` variables, the TOML file and `Learner`'s keywords are all made from them. A class
checks its values in `__post_init__`. Nothing here imports a heavy library: `--help` must be quick.
"""

import dataclasses
import re
from typing import Any

from streamfit.errors import StreamfitError

_MILLISECONDS = {"ms": 1, "s": 1_000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}


def option(
    default: Any = dataclasses.MISSING, *, help: str, metavar: str = "", flags: tuple[str, ...] = ()
) -> Any:
    """Declare an option. Its annotation gives its type, and a tuple may be repeated.

    The long flag is the field's name, unless `flags` has one. Without a default it is required.
    """
    return dataclasses.field(
        default=default, metadata={"help": help, "metavar": metavar, "flags": flags}
    )


def duration_ms(text: str, flag: str) -> int:
    """Read a duration such as `90s` or `6h`."""
    match = re.fullmatch(r"(\d{1,12}(?:\.\d+)?)\s*(ms|s|m|h|d)", text.strip().lower())
    if not match or not (length := round(float(match[1]) * _MILLISECONDS[match[2]])):
        raise StreamfitError(f"{flag} {text!r} is not a duration: write it as 90s, 15m, 6h or 2d")
    return length


def count_or_duration(value: int | str, flag: str) -> tuple[int, int]:
    """Read a span as (events, milliseconds), of which one is 0."""
    text = str(value).strip()
    return (int(text), 0) if text.isdecimal() else (0, duration_ms(text, flag))
