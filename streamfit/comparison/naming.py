"""Saying which try a log message or an error is about, when several run at once."""

import contextlib
import logging
from collections.abc import Iterator
from contextvars import ContextVar

from streamfit.errors import StreamfitError
from streamfit.runtime.pipeline import alarm_log

_prefix = ContextVar("prefix", default="")


@contextlib.contextmanager
def on_behalf_of(name: str) -> Iterator[None]:
    """Put a name before this thread's errors, and within `named_logs` before its messages."""
    token = _prefix.set(f"{name}: " if name else "")
    try:
        yield
    except StreamfitError as error:
        raise StreamfitError(f"{_prefix.get()}{error}") from None
    finally:
        _prefix.reset(token)


@contextlib.contextmanager
def named_logs() -> Iterator[None]:
    """Alarms are left out: each try would repeat them, and they would bury the table."""
    plain = logging.getLogRecordFactory()

    def named(*arguments: object, **keywords: object) -> logging.LogRecord:
        record = plain(*arguments, **keywords)
        record.msg, record.args = _prefix.get() + record.getMessage(), ()
        return record

    logging.setLogRecordFactory(named)
    alarm_log.disabled = True
    try:
        yield
    finally:
        logging.setLogRecordFactory(plain)
        alarm_log.disabled = False
