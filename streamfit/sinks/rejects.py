"""Rejected events as text: for the log, a file or a topic's headers."""

import base64
import json
import logging
from collections import Counter
from collections.abc import Sequence
from typing import Any

from streamfit.batches import NULL, Reject
from streamfit.sinks.sink import Sink

log = logging.getLogger(__name__)


def describe(reject: Reject) -> dict[str, Any]:
    """Where a rejected event came from, what was wrong with it, and how to decode it again."""
    cause: dict[str, Any] = {"reason": reject.reason, "detail": reject.detail}
    if reject.timestamp != NULL:
        cause["timestamp"] = reject.timestamp
    if reject.item is not None:
        cause["item"] = reject.item
    if reject.headers:
        cause["headers_base64"] = base64.b64encode(reject.headers).decode()
    if reject.partition == NULL:
        return {"file": reject.source, "line": reject.offset} | cause
    return {"topic": reject.source, "partition": reject.partition, "offset": reject.offset} | cause


def dead_letter_line(reject: Reject, number: int | None = None) -> bytes:
    """A line of JSON that has the original bytes exactly in base64, and readably as text."""
    content = describe(reject) if number is None else {"number": number} | describe(reject)
    for name, data in (("key", reject.key), ("value", reject.value)):
        if data is not None:
            content[name] = data.decode(errors="replace")
            content[f"{name}_base64"] = base64.b64encode(data).decode()
    return json.dumps(content).encode() + b"\n"


class RejectLog(Sink):
    """Counts a process's rejects by reason, and logs the first few of each."""

    _SHOWN = 3

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.first: Reject | None = None

    def rejected(self, rejects: Sequence[Reject]) -> None:
        for reject in rejects:
            self.first = self.first or reject
            self.counts[reject.reason] += 1
            if self.counts[reject.reason] <= self._SHOWN:
                is_file = reject.partition == NULL
                unit = "line" if is_file else f"partition {reject.partition} offset"
                where = f"{reject.source} {unit} {reject.offset}"
                log.warning("rejected %s (%s): %s", where, reject.reason, reject.detail)
