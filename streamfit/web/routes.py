"""The HTTP routes.

Starlette runs a plain function on a worker thread and a coroutine on the server's own, which must
stay free for the health routes. So routes that read many models are plain. `/predict` stays on the
server's thread unless it would have to wait, since each change of thread means another wait for the
GIL while a backlog is being learned.
"""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route

from streamfit.config.web import WebOptions
from streamfit.runtime.service import Service
from streamfit.web import actions, page, views
from streamfit.web.guard import Guard, check_action
from streamfit.web.metrics import Metrics
from streamfit.web.model_list import ORDERS, ModelList
from streamfit.web.predict import MAX_BODY, Extras, predict

_QUICK_BODY = 16 << 10
_QUICK_SECONDS = 0.05
"""How long the server's thread waits for the tasks' lock, and a page of models holds it."""
_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}

Query = TypeVar("Query")


class ModelsQuery(msgspec.Struct, forbid_unknown_fields=True):
    key: str | None = None
    search: str = ""
    alarm: bool | None = None
    sort: str = "created"
    order: Literal["asc", "desc"] = "asc"
    offset: Annotated[int, msgspec.Meta(ge=0)] = 0
    limit: Annotated[int, msgspec.Meta(ge=0, le=1000)] = 100


class ActionsQuery(msgspec.Struct, forbid_unknown_fields=True):
    key: str | None = None


def application(service: Service, options: WebOptions, token: str | None) -> Starlette:
    routes = _Routes(service, options, bool(token))
    own_host = None if options.allow_remote else options.address()[0].lower()
    return Starlette(
        routes=[
            Route("/predict", routes.predict, methods=["POST"]),
            Route("/healthz", routes.healthz),
            Route("/readyz", routes.readyz),
            Route("/metrics", _in_turn(routes.metrics)),
            Route("/api/models", _in_turn(routes.models)),
            Route("/api/view", _in_turn(routes.view)),
            Route("/api/actions", routes.actions, methods=["GET", "POST"]),
            Route("/openapi.json", _openapi),
            Route("/", _dashboard),
            Route("/plotly.js", _plotly),
        ],
        middleware=[Middleware(Guard, token=token, own_host=own_host)],
        exception_handlers={
            HTTPException: _refusal,
            ClientDisconnect: lambda *_: Response(None, 400),
        },
    )


class _Routes:
    def __init__(self, service: Service, options: WebOptions, has_token: bool) -> None:
        self._service = service
        self._actions, self._actions_turn = actions.Actions(service, has_token), asyncio.Lock()
        self._metrics = Metrics(service, options.max_series)
        self._is_quick = False
        """Not before one prediction has been made, since the first may compile kernels."""

    async def healthz(self, _: Request) -> Response:
        return _health(self._service.health.stall())

    async def readyz(self, _: Request) -> Response:
        return _health(self._service.unready())

    def metrics(self, _: Request) -> Response:
        return Response(generate_latest(self._metrics), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    def models(self, request: Request) -> Response:
        query = _query(request, ModelsQuery)
        if query.sort not in ORDERS:
            raise HTTPException(400, f"sort must be one of {', '.join(ORDERS)}")
        with self._service.tasks.lock:
            model_list = ModelList(self._service)
            rows = model_list.ranked(query.sort, query.order == "desc")
            if query.key is not None:
                rows = rows[rows == model_list.row(query.key)]
            if query.alarm is not None:
                rows = rows[(model_list.active[rows] != 0) == query.alarm]
            rows = model_list.search(rows, query.search)
            shown = rows.tolist()[query.offset : query.offset + query.limit]
            summary = self._service.summary(models=False)
            waiting = deque(shown)
            summary["models"] = _some_summaries(model_list, waiting)
        while waiting:
            with self._service.tasks.lock:
                summary["models"] += _some_summaries(model_list, waiting)
        return _json(summary | {"total": len(rows), "offset": query.offset, "limit": query.limit})

    def view(self, request: Request) -> Response:
        query, health = _query(request, views.ViewQuery), self._service.health
        if query.page:
            health.note_page(query.page)
        has_ended = health.ending
        with self._service.tasks.lock:
            view = views.view(self._service, query)
        response = _json(view)
        if has_ended:  # Not before it is sent, or the process could exit in mid-answer.
            response.background = BackgroundTask(health.forget_page, query.page)
        return response

    async def actions(self, request: Request) -> Response:
        if request.method != "POST":
            key = _query(request, ActionsQuery).key
            return _json(await run_in_threadpool(self._actions.listed, key))
        check_action(request.headers)
        if refusal := self._actions.refusal():
            raise HTTPException(403, refusal)
        if request.query_params:  # A key that was ignored there would mean all models.
            raise HTTPException(400, "an action takes no query: put all of it in the JSON body")
        body = await _body(request, actions.MAX_BODY, "send one action")
        by = f"HTTP from {request.client.host}" if request.client else "HTTP"
        async with self._actions_turn:
            return _json(await run_in_threadpool(self._actions.take, body, by))

    async def predict(self, request: Request) -> Response:
        body = await _body(request, MAX_BODY, "send fewer events")
        extras = Extras.of(request.query_params)
        service, lock = self._service, self._service.tasks.lock
        if self._is_quick and len(body) <= _QUICK_BODY:
            try:
                return _json(predict(service, body, lock.within(_QUICK_SECONDS), extras))
            except TimeoutError:
                self._is_quick = False
        answer = await run_in_threadpool(predict, service, body, lock, extras)
        self._is_quick |= bool(answer)
        return _json(answer)


async def _body(request: Request, most: int, cure: str) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > most:
            raise HTTPException(413, f"the body is over {most:,} bytes: {cure}")
    return bytes(body)


def _in_turn(route: Callable[[Request], Response]) -> Callable[[Request], Awaitable[Response]]:
    """Run a route's requests one at a time. A crowd of them would take all the worker threads,
    and most of the loop's turns at the tasks' lock."""
    turn = asyncio.Lock()

    async def answer(request: Request) -> Response:
        async with turn:
            if await request.is_disconnected():
                raise ClientDisconnect
            return await run_in_threadpool(route, request)

    return answer


def _some_summaries(model_list: ModelList, rows: deque[int]) -> list[dict[str, Any]]:
    """Take rows for a short while. Those whose model has been deleted meanwhile are left out."""
    summaries, end = [], time.monotonic() + _QUICK_SECONDS
    while rows:
        row = rows.popleft()
        if model_list.model(row)[0].index(model_list.keys[row]) is not None:
            summaries.append(model_list.summary(row))
        if time.monotonic() >= end:
            break
    return summaries


def _dashboard(_: Request) -> Response:
    return HTMLResponse(page.render(), headers=_HEADERS | {"X-Frame-Options": "SAMEORIGIN"})


def _plotly(_: Request) -> Response:
    return FileResponse(page.plotly_path(), headers={"Cache-Control": "private, max-age=86400"})


def _openapi(_: Request) -> Response:
    return FileResponse(page.ASSETS / "openapi.json")


def _query(request: Request, shape: type[Query]) -> Query:
    try:
        return msgspec.convert(dict(request.query_params), shape, strict=False)
    except msgspec.ValidationError as error:
        raise HTTPException(400, f"bad query: {error}") from None


def _json(content: object, status: int = 200) -> Response:
    """Answer in JSON, where NaN becomes null."""
    return Response(msgspec.json.encode(content), status, _HEADERS, "application/json")


def _health(problem: str | None) -> Response:
    return PlainTextResponse(f"{problem or 'ok'}\n", 503 if problem else 200, _HEADERS)


async def _refusal(_: Request, error: Any) -> Response:
    response = _json({"error": error.detail}, error.status_code)
    response.headers.update(error.headers or {})
    return response
