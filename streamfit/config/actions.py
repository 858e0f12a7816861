"""What to do to saved models."""

import contextlib
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import ClassVar

from streamfit.config import duration_ms, option
from streamfit.errors import StreamfitError


@dataclass(frozen=True)
class KeyOptions:
    """Models"""

    command_line_only: ClassVar[bool] = True

    key: str | None = option(None, metavar="KEY", help="Only this key's model. Default: all.")


@dataclass(frozen=True)
class RollbackOptions:
    """Rollback"""

    command_line_only: ClassVar[bool] = True

    to: str | None = option(
        None,
        metavar="TIME|DURATION",
        help="Go to the newest snapshot from this time or before, or this long ago. "
        "Default: the newest of all.",
    )
    rewind: bool = option(
        False, help="Learn the events since the snapshot again, and do not forget them."
    )


def point_in_time(text: str) -> int:
    """Read a time, or a duration before now, as milliseconds since 1970."""
    with contextlib.suppress(StreamfitError):
        return max(0, time.time_ns() // 1_000_000 - duration_ms(text, ""))
    try:
        moment = datetime.fromisoformat(text.strip().upper())
        return max(0, round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000))
    except ValueError:
        raise StreamfitError(
            f"{text[:80]!r} is no time to go back to: write it as 2025-06-01T12:00:00Z,"
            " or as 6h for six hours ago"
        ) from None
