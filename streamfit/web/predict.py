"""`POST /predict`: events read as training reads them, and answered whole or not at all."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np
from starlette.exceptions import HTTPException

from streamfit import forecasting
from streamfit.errors import StreamfitError
from streamfit.events import NO_MODEL, Events, Predictions
from streamfit.prediction_fields import known_times, largest_first, row_names
from streamfit.runtime.service import Service

MAX_BODY = 1 << 20

_FLAGS = {"": True, "true": True, "1": True, "false": False, "0": False}
_UNTRAINED = "the model has learned no event yet"
_NEEDS_INPUTS = "; this model needs future inputs, so send a list with an event for each time"


class Extras(NamedTuple):
    """What a request's query asks for."""

    path: bool = False
    """Repeat one event for each time up to the horizon."""
    contributions: bool = False

    @classmethod
    def of(cls, query: Mapping[str, str]) -> "Extras":
        values = {name: query.get(name, "false").lower() for name in cls._fields}
        if bad := [name for name, value in values.items() if value not in _FLAGS]:
            raise HTTPException(400, f"bad query: {bad[0]} must be true or false")
        return cls(*(_FLAGS[value] for value in values.values()))


PLAIN = Extras()


def predict(
    service: Service, body: bytes, lock: AbstractContextManager[None], extras: Extras = PLAIN
) -> dict[str, Any] | list[dict[str, Any]]:
    """`lock` takes the tasks' lock."""
    path, explain = extras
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

    if path and requests.is_list:
        raise HTTPException(400, "a path is for one event: send an object, and not a list")
    if requests.rejects:
        reject = requests.rejects[0]
        detail = reject.detail + (
            _NEEDS_INPUTS if path and reject.reason == "missing_feature" else ""
        )
        raise refuse(reject.offset, 400 if reject.reason == "malformed" else 422, detail)
    if requests.schema is None:
        raise HTTPException(421 if shares_keys else 409, _UNTRAINED)
    if not len(requests.events):
        return []
    with lock:
        states = [task.state for task in service.tasks]
        if path and not all(state.metadata.model.horizon for state in states):
            raise HTTPException(400, "a path needs a model that was made with --horizon")
        events = (forecasting.path if path else forecasting.with_times)(states, requests.events)
        predictions = service.tasks.predict(events, explain)
        models = next((state.models for state in states if state.models is not None), None)
    learned = np.array([NO_MODEL]) if predictions is None else predictions.model_events
    # An untrained model's 0 must not pass for a prediction.
    if predictions is None or models is None or (learned <= 0).any():
        row, keys = int(np.argmax(learned <= 0)), events.key
        key = None if keys is None else keys.names[keys.codes[row]]
        raise refuse(row, *_why_not(key, learned[row] != NO_MODEL, shares_keys))
    answers = _answers(events, predictions, (models.target, *models.schema.features))
    return answers if requests.is_list or path else answers[0]


def _answers(
    events: Events, predictions: Predictions, fields: tuple[str, ...]
) -> list[dict[str, Any]]:
    columns: dict[str, list[Any]] = {
        "prediction": predictions.value.tolist(),
        "lower": predictions.lower.tolist(),
        "upper": predictions.upper.tolist(),
        "model_events": predictions.model_events.tolist(),
        "time": known_times(events),
        "surprise": predictions.surprise.tolist(),
        "unusual": row_names(predictions.unusual, fields),
    }
    if predictions.contributions is not None:
        columns["contributions"] = largest_first(predictions.contributions)
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _why_not(key: str | None, has_model: bool, shares_keys: bool) -> tuple[int, str]:
    if key is None:
        return 409, _UNTRAINED
    if has_model:
        return 409, f"{_UNTRAINED} for key {key!r}"
    if shares_keys:
        return 421, f"this worker does not answer for key {key!r}: ask another"
    return 404, f"there is no model for key {key!r}"
