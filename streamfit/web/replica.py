"""The routes of `streamfit serve`.

`/predict` is plain ASGI, since Starlette's layers would cost more than the prediction. All of it
runs on the server's thread: nothing learns here, so the tasks' lock is never held for long.
"""

import contextlib
from collections import Counter
from collections.abc import Iterator
from typing import Any

import msgspec
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from streamfit.config.web import WebOptions
from streamfit.runtime.replica import Replica
from streamfit.web.coalescing import Coalescer
from streamfit.web.guard import Guard
from streamfit.web.predict import MAX_BODY, PLAIN, Extras, predict

_HEADERS = [
    (b"content-type", b"application/json"),
    (b"cache-control", b"no-store"),
    (b"x-content-type-options", b"nosniff"),
]


def application(replica: Replica, options: WebOptions, token: str | None) -> ASGIApp:
    predictions = _Predictions(replica)
    metrics = _Metrics(replica, predictions.statuses)

    async def healthz(_: Request) -> Response:
        return PlainTextResponse("ok\n")

    async def readyz(_: Request) -> Response:
        if replica.service.health.restored:
            return PlainTextResponse("ok\n")
        return PlainTextResponse(f"{replica.problem or 'no commit has been read yet'}\n", 503)

    async def scrape(_: Request) -> Response:
        return Response(generate_latest(metrics), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    others = Starlette(
        routes=[
            Route("/predict", predictions, methods=["POST"]),
            Route("/healthz", healthz),
            Route("/readyz", readyz),
            Route("/metrics", scrape),
        ],
        exception_handlers={HTTPException: _refusal},
    )

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        is_prediction = scope["path"] == "/predict" and scope["method"] == "POST"
        await (predictions if is_prediction else others)(scope, receive, send)

    return Guard(route, token, None if options.allow_remote else options.address()[0].lower())


class _Predictions:
    def __init__(self, replica: Replica) -> None:
        self.statuses = Counter({200: 0})
        self._replica, self._coalescer = replica, Coalescer(self._predict)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        status, headers = 200, _HEADERS.copy()
        try:
            if (body := await _body(receive)) is None:
                return
            if scope["query_string"] and any(extras := Extras.of(Request(scope).query_params)):
                answer = self._predict(body, extras)
            else:
                answer = await self._coalescer.answer(body)
        except HTTPException as error:
            status, answer = error.status_code, {"error": error.detail}
            headers += [(name.encode(), v.encode()) for name, v in (error.headers or {}).items()]
        self.statuses[status] += 1
        content = msgspec.json.encode(answer)
        headers.append((b"content-length", b"%d" % len(content)))
        if (age := self._replica.age()) is not None:
            headers.append((b"streamfit-state-age", b"%.3f" % age))
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": content})

    def _predict(self, body: bytes, extras: Extras = PLAIN) -> Any:
        # The lock is held throughout, so that the decoder and the models are of one commit.
        with (service := self._replica.service).tasks.lock:
            return predict(service, body, contextlib.nullcontext(), extras)


async def _body(receive: Receive) -> bytes | None:
    """None if the client has gone."""
    body = bytearray()
    while (message := await receive())["type"] == "http.request":
        body += message["body"]
        if len(body) > MAX_BODY:
            raise HTTPException(413, f"the body is over {MAX_BODY:,} bytes: send fewer events")
        if not message["more_body"]:
            return bytes(body)
    return None


async def _refusal(_: Request, error: Any) -> Response:
    return JSONResponse({"error": error.detail}, error.status_code, error.headers)


class _Metrics(Collector):
    """None of the learner's series, which would be counted again for each replica."""

    def __init__(self, replica: Replica, statuses: Counter[int]) -> None:
        self._replica, self._statuses = replica, statuses
        self._process = ProcessCollector(registry=None)

    def collect(self) -> Iterator[Metric]:
        replica = self._replica
        for name, meaning, value in (
            ("state_age_seconds", "Time since the newest commit that answers.", replica.age()),
            ("state_following", "0 while new commits cannot be read.", not replica.problem),
            ("served_models", "Models that answer here.", replica.models()),
        ):
            if value is not None:
                yield GaugeMetricFamily(f"streamfit_{name}", meaning, value)
        requests = CounterMetricFamily(
            "streamfit_predict_requests", "Requests to /predict by status.", labels=["status"]
        )
        for status, count in self._statuses.items():
            requests.add_metric([str(status)], count)
        yield requests
        yield from self._process.collect()
