"""The HTTP routes.

Starlette runs a plain function on a worker thread and a coroutine on the server's own. Routes
that read many models are plain, so that they hold up no prediction. `/predict` is a coroutine,
since each change of thread means another wait for the GIL while a backlog is being learned.
"""

from typing import Annotated, Any, Literal, TypeVar

import msgspec
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route

from streamfit.config.web import WebOptions
from streamfit.runtime.service import Service
from streamfit.web import page, views
from streamfit.web.guard import Guard
from streamfit.web.metrics import Metrics
from streamfit.web.model_list import ORDERS, ModelList
from streamfit.web.predict import MAX_BODY, predict

_QUICK_BODY = 16 << 10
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


class ViewQuery(msgspec.Struct, forbid_unknown_fields=True):
    key: str | None = None
    search: str = ""
    offset: Annotated[int, msgspec.Meta(ge=0)] = 0
    show: Annotated[str, msgspec.Meta(pattern=r"\A(\d{1,6},?){0,30}\Z")] = ""


def application(service: Service, options: WebOptions, token: str | None) -> Starlette:
    routes = _Routes(service, options)
    own_host = None if options.allow_remote else options.address()[0].lower()
    return Starlette(
        routes=[
            Route("/predict", routes.predict, methods=["POST"]),
            Route("/healthz", routes.healthz),
            Route("/readyz", routes.readyz),
            Route("/metrics", routes.metrics),
            Route("/api/models", routes.models),
            Route("/api/view", routes.view),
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
    def __init__(self, service: Service, options: WebOptions) -> None:
        self._service = service
        self._metrics = Metrics(service, options.max_series)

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
            summary["models"] = [model_list.summary(row) for row in shown]
        return _json(summary | {"total": len(rows), "offset": query.offset, "limit": query.limit})

    def view(self, request: Request) -> Response:
        query = _query(request, ViewQuery)
        shown = [int(index) for index in query.show.split(",") if index]
        with self._service.tasks.lock:
            view = views.live(self._service, query.key, shown, query.search, query.offset)
        return _json(view)

    async def predict(self, request: Request) -> Response:
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY:
                raise HTTPException(413, f"the body is over {MAX_BODY:,} bytes: send fewer events")
        lock = self._service.tasks.lock
        if len(body) <= _QUICK_BODY:
            return _json(predict(self._service, bytes(body), lock))
        return _json(await run_in_threadpool(predict, self._service, bytes(body), lock))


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
