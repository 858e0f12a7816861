"""`POST /predict`: events read as training reads them, and answered whole or not at all."""

from typing import Any

import numpy as np
from starlette.exceptions import HTTPException

from streamfit.errors import StreamfitError
from streamfit.events import Events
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
    # An untrained model's 0 must not pass for a prediction.
    if predictions is None or (predictions.model_events <= 0).any():
        row = 0 if predictions is None else int(np.argmax(predictions.model_events <= 0))
        raise refuse(row, *_why_not(service, requests.events, row))
    names = ("prediction", "lower", "upper", "model_events")
    columns = (predictions.value, predictions.lower, predictions.upper, predictions.model_events)
    rows = zip(*(column.tolist() for column in columns), strict=True)
    answers = [dict(zip(names, values, strict=True)) for values in rows]
    return answers if requests.is_list else answers[0]


def _why_not(service: Service, events: Events, row: int) -> tuple[int, str]:
    if events.key is None:
        return 409, _UNTRAINED
    key = events.key.names[events.key.codes[row]]
    with service.tasks.lock:
        known = service.tasks.models_with(key) is not None
    if known:
        return 409, f"{_UNTRAINED} for key {key!r}"
    if service.tasks.shares_keys:
        return (
            421,
            f"this worker has no model for key {key!r}: ask the one that reads its partition",
        )
    return 404, f"there is no model for key {key!r}"
