"""`POST /predict`: events read as training reads them, and answered whole or not at all."""

from typing import Any

import numpy as np
from starlette.exceptions import HTTPException

from streamfit.errors import StreamfitError
from streamfit.events import NO_MODEL
from streamfit.runtime.service import Service

MAX_BODY = 1 << 20

_UNTRAINED = "the model has learned no event yet"


def predict(service: Service, body: bytes) -> dict[str, Any] | list[dict[str, Any]]:
    decoder, shares_keys = service.tasks.decoder(), service.tasks.shares_keys
    if not service.health.restored or not (decoder or shares_keys):
        raise HTTPException(503, "the state is being restored: try again", {"Retry-After": "1"})
    if decoder is None:
        raise HTTPException(421, "this worker holds no partition: ask another")
    try:
        requests = decoder.decode_requests(body)
    except StreamfitError as error:
        raise HTTPException(400, str(error)) from None

    def refuse(row: int, code: int, reason: str) -> HTTPException:
        return HTTPException(code, f"event {row}: {reason}" if requests.is_list else reason)

    if requests.rejects:
        reject = requests.rejects[0]
        raise refuse(reject.offset, 400 if reject.reason == "malformed" else 422, reject.detail)
    if requests.schema is None:
        raise HTTPException(421 if shares_keys else 409, _UNTRAINED)
    if not len(requests.events):
        return []
    with service.tasks.lock:
        predictions = service.tasks.predict(requests.events)
    learned = np.array([NO_MODEL]) if predictions is None else predictions.model_events
    # An untrained model's 0 must not pass for a prediction.
    if predictions is None or (learned <= 0).any():
        row, keys = int(np.argmax(learned <= 0)), requests.events.key
        key = None if keys is None else keys.names[keys.codes[row]]
        raise refuse(row, *_why_not(key, learned[row] != NO_MODEL, shares_keys))
    names = ("prediction", "lower", "upper", "model_events")
    columns = (predictions.value, predictions.lower, predictions.upper, predictions.model_events)
    rows = zip(*(column.tolist() for column in columns), strict=True)
    answers = [dict(zip(names, values, strict=True)) for values in rows]
    return answers if requests.is_list else answers[0]


def _why_not(key: str | None, has_model: bool, shares_keys: bool) -> tuple[int, str]:
    if key is None:
        return 409, _UNTRAINED
    if has_model:
        return 409, f"{_UNTRAINED} for key {key!r}"
    if shares_keys:
        cure = "ask the one that reads its partition"
        return 421, f"this worker has no model for key {key!r}: {cure}"
    return 404, f"there is no model for key {key!r}"
