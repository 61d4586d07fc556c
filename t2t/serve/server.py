"""The HTTP server: it listens, compiles, serves, and on a signal finishes its open requests.

Neither its log nor its Prometheus metrics ever hold what a user sent.
"""

import asyncio
import contextlib
import logging
import signal
import socket
import time
import traceback
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from t2t import __version__
from t2t.errors import UserError
from t2t.inference.predictor import Predictor
from t2t.localize.documents import ENDINGS
from t2t.runtime.console import notice
from t2t.serve import files, protocol
from t2t.serve.files import SHUTTING_DOWN
from t2t.serve.protocol import FORM, JSON, MULTIPART, RequestParser
from t2t.serve.routes import TranslateRoutes
from t2t.serve.worker import Batcher, ModelWorker

IDLE_SECONDS = 10  # How long a connection may take to send a request's headers.
_PAGE = Path(__file__).with_name("page")
_SAME_ORIGIN_ONLY = {"Content-Security-Policy": "default-src 'self'; img-src data:"}
_REFUSALS: dict[int | str, Any] = {
    status: {"model": protocol.Error, "description": cause}
    for status, cause in {
        400: "A malformed body, a wrong type, an unknown language or a missing api_key.",
        403: "The api_key is wrong.",
        413: "The body or the text is over its limit.",
        429: "The queue is full. Retry-After gives the seconds to wait.",
        503: "The model is being compiled, or a shutdown would lose the translated file.",
    }.items()
}


class Server(uvicorn.Server):
    """Serves models on a socket that `listen` has opened.

    `origins` are the web sites whose pages may call it (CORS). The other arguments are the options
    of `t2t serve`.
    """

    def __init__(
        self,
        models: Sequence[Predictor],
        listener: socket.socket,
        *,
        max_requests: int,
        max_characters: int,
        max_file_bytes: int,
        beam: int | None = None,
        glossary: Path | None = None,
        api_key: str | None = None,
        origins: Sequence[str] = (),
    ) -> None:
        workers = [ModelWorker(model, beam) for model in models]
        self.routes = routes = TranslateRoutes(workers, max_requests, glossary)
        self._listener = listener
        self._parser = RequestParser(max_characters, api_key, max_file_bytes)
        # An access log would hold any text that is sent in a URL, and the form parser's
        # warnings quote the body.
        logs: dict[str, Any] = {"log_config": None, "log_level": "warning", "access_log": False}
        logging.getLogger("python_multipart").setLevel(logging.CRITICAL)
        app = _make_app(routes, self._parser, origins)
        super().__init__(uvicorn.Config(app, http=_Connection, ws="none", lifespan="off", **logs))
        host, port = listener.getsockname()[:2]
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    def run(self, sockets: list[socket.socket] | None = None) -> None:
        """Serve until SIGINT or SIGTERM arrives, or `should_exit` is set.

        An error in decoding stops the server too, because the searches in progress are lost.
        """

        async def run_models() -> None:
            await self.routes.batcher.warm_up()
            notice(f"Ready at {self.url}. Ctrl-C ends.")
            await self.routes.batcher.run()

        async def run_both() -> None:
            async with asyncio.TaskGroup() as tasks:
                models = tasks.create_task(run_models())
                await self.serve([self._listener])
                models.cancel()

        notice(f"Listening on {self.url}. Compiling, which is slow only the first time.")
        asyncio.run(run_both())

    def run_until_signal(self) -> None:
        # uvicorn re-raises these signals after its shutdown. This handler keeps them from killing
        # the process then.
        for number in signal.SIGINT, signal.SIGTERM:
            signal.signal(number, lambda *_: setattr(self, "should_exit", True))
        self.run()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Let clients download finished files, shorten slow uploads' timeouts, and stop serving."""
        await self.routes.downloads.close()
        self._parser.cut_uploads_short()
        await super().shutdown(sockets)


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        cause = error.strerror or error
        raise UserError(f"Cannot listen on {host}: {cause}.\nChange --host or --port.") from error
    # Without this option, Nagle's algorithm delays each answer by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class _Connection(H11Protocol):
    """An HTTP connection that closes if headers arrive too slowly. uvicorn's would wait forever."""

    _deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._await_request()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._await_request()

    def connection_lost(self, error: Exception | None) -> None:
        super().connection_lost(error)
        if self._deadline:
            self._deadline.cancel()

    def _await_request(self) -> None:
        if self._deadline:
            self._deadline.cancel()
        self._deadline = self.loop.call_later(IDLE_SECONDS, self._end_if_idle)

    def _end_if_idle(self) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self.transport.abort()


def _make_app(
    routes: TranslateRoutes, request_parser: RequestParser, origins: Sequence[str]
) -> FastAPI:
    # FastAPI's own documentation pages are off, because they load scripts from another host.
    app = FastAPI(title="t2t", version=__version__, docs_url=None, redoc_url=None)
    metrics = _Metrics(routes.batcher)
    app.add_middleware(_log_errors_without_text)
    app.add_middleware(metrics.middleware)
    if origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            expose_headers=["Retry-After"],
        )
    for kind in UserError, HTTPException, ClientDisconnect:
        app.add_exception_handler(kind, _refuse)

    def post(
        work: Callable[[Any], Awaitable[Any]], body_type: Any, answer_type: Any = None
    ) -> None:
        """Register `work`, a method of `TranslateRoutes`, as the POST route of the same name."""

        async def route(request: Request) -> Response:
            body = await request_parser.read(request, body_type)
            interruptions = [partial(_raise_on_disconnect, request)]
            if body_type is protocol.FileRequest:
                interruptions.append(partial(_raise_on_shutdown, routes.downloads.closed))
            with routes.batcher.admit_request():
                answer = await _first_of(partial(work, body), *interruptions)
            if body_type is protocol.FileRequest:
                answer["translatedFileUrl"] = f"{request.base_url}{answer['translatedFileUrl']}"
            return JSONResponse(answer)

        kinds = [MULTIPART] if body_type is protocol.FileRequest else [JSON, FORM, MULTIPART]
        forms = dict.fromkeys(kinds, {"schema": body_type.model_json_schema()})
        app.post(
            f"/{work.__name__}",
            name=work.__name__,
            description=work.__doc__,
            response_model=answer_type,
            responses=_REFUSALS,
            openapi_extra={"requestBody": {"required": True, "content": forms}},
            include_in_schema=answer_type is not None,
        )(route)

    post(routes.translate, protocol.TranslateRequest, protocol.Translated)
    post(routes.translate_file, protocol.FileRequest, protocol.TranslatedFile)
    post(routes.predict, protocol.PredictRequest, protocol.Predicted)
    post(routes.detect, protocol.DetectRequest, list[protocol.Detection])
    # Only the web page uses the last two routes, so they are left out of the schema.
    post(routes.sentences, protocol.SentencesRequest)
    post(routes.attention, protocol.AttentionRequest)
    offers = routes.directions.offers

    @app.get("/download_file/{token}", response_class=Response)
    async def download_file(token: str) -> Response:
        """Download a file that /translate_file has translated."""
        name, content = routes.downloads.get(token)
        headers = {
            "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}",
            "X-Content-Type-Options": "nosniff",
            "Cache-Control": "no-store",
        }
        return Response(content, headers=headers, media_type="application/octet-stream")

    @app.get("/languages")
    async def languages() -> list[protocol.LanguageInfo]:
        """The languages that are served, each with those that it can be translated into."""
        return offers

    @app.get("/frontend/settings")
    async def frontend_settings() -> protocol.FrontendSettings:
        """The server's limits, and whether it needs a key."""
        sides = zip(("source", "target"), offers, strict=False)
        return protocol.FrontendSettings(
            keyRequired=bool(request_parser.api_key),
            apiKeys=bool(request_parser.api_key),
            charLimit=request_parser.max_characters,
            language={side: {"code": offer.code, "name": offer.name} for side, offer in sides},
            filesTranslation=bool(offers),
            supportedFilesFormat=list(ENDINGS) if offers else [],
            fileFormats=files.list_formats() if offers else "",
            fileByteLimit=request_parser.max_file_bytes,
        )

    @app.get("/spec", include_in_schema=False)
    async def specification() -> dict[str, Any]:
        """The OpenAPI document.

        LibreTranslate's clients recognize a server by this document's title.
        """
        about = {
            "title": "LibreTranslate",
            "description": "LibreTranslate's protocol, served by t2t.",
        }
        return app.openapi() | {"info": app.openapi()["info"] | about}

    @app.get("/health")
    async def health() -> protocol.Status:
        """Answer "ok" as soon as the server is listening, even while the models are compiling."""
        return protocol.Status(status="ok")

    @app.get("/ready", responses={503: _REFUSALS[503]})
    async def ready() -> protocol.Status:
        """Answer 503 until the models are compiled, and "ok" after that."""
        routes.batcher.check_ready()
        return protocol.Status(status="ok")

    @app.get("/metrics", response_class=Response)
    async def prometheus_metrics() -> Response:
        """Counts and times of requests, for Prometheus."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return HTMLResponse((_PAGE / "index.html").read_bytes(), headers=_SAME_ORIGIN_ONLY)

    @app.get("/docs", include_in_schema=False)
    async def api_page() -> Response:
        return HTMLResponse((_PAGE / "api.html").read_bytes(), headers=_SAME_ORIGIN_ONLY)

    app.mount("/page", StaticFiles(directory=_PAGE))
    return app


def _log_errors_without_text(app: ASGIApp) -> ASGIApp:
    """Log only an exception's type and traceback, because its message may quote a user's text."""

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await app(scope, receive, send)
        except Exception as error:
            frames = "".join(traceback.format_tb(error.__traceback__))
            notice(f"A request failed with {type(error).__name__}, at:\n{frames}")
            with contextlib.suppress(RuntimeError):  # The response has been started already.
                await JSONResponse({"error": "The server failed."}, 500)(scope, receive, send)

    return guarded


async def _first_of(*calls: Callable[[], Awaitable[Any]]) -> Any:
    """Run `calls` concurrently, return or raise as the first to end does, and cancel the others."""
    tasks = [asyncio.ensure_future(call()) for call in calls]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task.done()).result()
    finally:
        for task in tasks:
            task.cancel()


async def _raise_on_disconnect(request: Request) -> None:
    await request.receive()  # After the body, the only message is that the client has gone.
    raise ClientDisconnect


async def _raise_on_shutdown(closed: asyncio.Event) -> None:
    """Raise HTTP 503 once `closed` is set at shutdown, to cancel a file's translation.

    The server would be gone before the client could download the result.
    """
    await closed.wait()
    raise HTTPException(503, SHUTTING_DOWN)


async def _refuse(request: Request, error: Exception) -> Response:
    headers: dict[str, str] = {}
    match error:
        case HTTPException():
            status, cause = error.status_code, error.detail
            headers |= error.headers or {}
        case ClientDisconnect():
            status, cause = 499, "The client has gone."
        case _:
            status, cause = 400, " ".join(str(error).split())
    if status in (429, 503):
        headers["Retry-After"] = "1"
    return JSONResponse({"error": cause}, status, headers)


class _Metrics:
    """The Prometheus metrics. Their only labels are routes and statuses."""

    def __init__(self, batcher: Batcher) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._requests = Counter(
            "t2t_requests", "Answered requests.", ["route", "status"], registry=registry
        )
        self._seconds = Histogram(
            "t2t_request_seconds",
            "The time from a request to its answer, for the requests that succeed.",
            ["route"],
            buckets=[0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60],
            registry=registry,
        )
        open_requests = Gauge("t2t_requests_in_hand", "Open requests.", registry=registry)
        open_requests.set_function(lambda: batcher.open_requests)
        batcher.on_step = Histogram(
            "t2t_batch_sentences",
            "Sentences in each call of the model.",
            buckets=[2**power for power in range(9)],
            registry=registry,
        ).observe

    def middleware(self, app: ASGIApp) -> ASGIApp:
        async def counted(scope: Scope, receive: Receive, send: Send) -> None:
            started = time.monotonic()

            async def count_and_send(message: Message) -> None:
                if message["type"] == "http.response.start":
                    route = getattr(scope.get("route"), "path", None) or "other"
                    self._requests.labels(route, message["status"]).inc()
                    if message["status"] == 200:
                        self._seconds.labels(route).observe(time.monotonic() - started)
                await send(message)

            await app(scope, receive, count_and_send)

        return counted
