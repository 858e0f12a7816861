"""Warnings about lasting conditions, which must not flood the log."""

import logging
import math
import time

_SECONDS = 600


class Throttle:
    """Logs a warning for each cause at once, and then at most every ten minutes."""

    def __init__(self, log: logging.Logger) -> None:
        self._log = log
        self._warned: dict[str, float] = {}

    def warn(self, what: str, cause: str) -> None:
        if (now := time.monotonic()) >= self._warned.get(cause, -math.inf) + _SECONDS:
            self._warned[cause] = now
            self._log.warning("%s: %s", what, cause)
