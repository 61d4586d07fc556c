"""The server's routes."""

import asyncio
import contextlib
import traceback
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

from fastapi import FastAPI, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from t2t import __version__
from t2t.errors import UserError
from t2t.localize.documents import ENDINGS
from t2t.runtime.console import notice
from t2t.serve import protocol, uploads
from t2t.serve.answers import Answers
from t2t.serve.downloads import SHUTTING_DOWN
from t2t.serve.monitoring import Metrics
from t2t.serve.protocol import HTTPError
from t2t.serve.request_parser import FORM, JSON, MULTIPART, RequestParser

_PAGE = Path(__file__).with_name("page")
_ONLY_ITSELF = {"Content-Security-Policy": "default-src 'self'; img-src data:"}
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


def make_app(answers: Answers, request_parser: RequestParser, origins: Sequence[str]) -> FastAPI:
    # FastAPI's pages about the API load their scripts from another host.
    app = FastAPI(title="t2t", version=__version__, docs_url=None, redoc_url=None)
    metrics = Metrics(answers.batcher)
    app.add_middleware(_without_text_in_the_log)
    app.add_middleware(metrics.around)
    if origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            expose_headers=["Retry-After"],
        )
    for kind in HTTPError, UserError, HTTPException, ClientDisconnect:
        app.add_exception_handler(kind, _refuse)

    def post(work: Callable[[Any], Awaitable[Any]], asked: Any, answered: Any = None) -> None:
        async def route(request: Request) -> Response:
            question = await request_parser.read(request, asked)
            interruptions = [partial(_raise_on_disconnect, request)]
            if asked is protocol.FileRequest:
                interruptions.append(partial(_raise_on_shutdown, answers.downloads.closed))
            with answers.batcher.admitted():
                answer = await _first_of(partial(work, question), *interruptions)
            if asked is protocol.FileRequest:
                answer["translatedFileUrl"] = f"{request.base_url}{answer['translatedFileUrl']}"
            return JSONResponse(answer)

        kinds = [MULTIPART] if asked is protocol.FileRequest else [JSON, FORM, MULTIPART]
        forms = dict.fromkeys(kinds, {"schema": asked.model_json_schema()})
        app.post(
            f"/{work.__name__}",
            name=work.__name__,
            description=work.__doc__,
            response_model=answered,
            responses=_REFUSALS,
            openapi_extra={"requestBody": {"required": True, "content": forms}},
            include_in_schema=answered is not None,
        )(route)

    post(answers.translate, protocol.TranslateRequest, protocol.Translated)
    post(answers.translate_file, protocol.FileRequest, protocol.TranslatedFile)
    post(answers.predict, protocol.PredictRequest, protocol.Predicted)
    post(answers.detect, protocol.DetectRequest, list[protocol.Detection])
    post(answers.sentences, protocol.SentencesRequest)  # These two are the page's own, and private.
    post(answers.attention, protocol.AttentionRequest)
    offers = answers.directions.offers

    @app.get("/download_file/{token}", response_class=Response)
    async def download_file(token: str) -> Response:
        """A file that /translate_file has translated."""
        name, content = answers.downloads.get(token)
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
            charLimit=request_parser.most_characters,
            language={side: {"code": offer.code, "name": offer.name} for side, offer in sides},
            filesTranslation=bool(offers),
            supportedFilesFormat=list(ENDINGS) if offers else [],
            fileFormats=uploads.list_formats() if offers else "",
            fileByteLimit=request_parser.most_file_bytes,
        )

    @app.get("/spec", include_in_schema=False)
    async def specification() -> dict[str, Any]:
        """The OpenAPI document.

        Clients take its title to mean that a server speaks their protocol.
        """
        about = {
            "title": "LibreTranslate",
            "description": "LibreTranslate's protocol, served by t2t.",
        }
        return app.openapi() | {"info": app.openapi()["info"] | about}

    @app.get("/health")
    async def health() -> protocol.Status:
        """Answers as soon as the server listens."""
        return protocol.Status(status="ok")

    @app.get("/ready", responses={503: _REFUSALS[503]})
    async def ready() -> protocol.Status:
        """Answers 503 until the models are compiled."""
        answers.batcher.check_ready()
        return protocol.Status(status="ok")

    @app.get("/metrics", response_class=Response)
    async def prometheus_metrics() -> Response:
        """Counts and times of requests, for Prometheus."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return HTMLResponse((_PAGE / "index.html").read_bytes(), headers=_ONLY_ITSELF)

    @app.get("/docs", include_in_schema=False)
    async def api_page() -> Response:
        return HTMLResponse((_PAGE / "api.html").read_bytes(), headers=_ONLY_ITSELF)

    app.mount("/page", StaticFiles(directory=_PAGE))
    return app


def _without_text_in_the_log(app: ASGIApp) -> ASGIApp:
    """Log only an exception's type and traceback, because its message may quote a user's text."""

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await app(scope, receive, send)
        except Exception as error:
            frames = "".join(traceback.format_tb(error.__traceback__))
            notice(f"A request failed with {type(error).__name__}, at:\n{frames}")
            with contextlib.suppress(RuntimeError):  # An answer has begun already.
                await JSONResponse({"error": "The server failed."}, 500)(scope, receive, send)

    return guarded


async def _first_of(*calls: Callable[[], Awaitable[Any]]) -> Any:
    """The result or the error of the call that ends first. The other calls are cancelled."""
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
    """A file that is finished after the server has stopped listening could not be fetched."""
    await closed.wait()
    raise HTTPError(503, SHUTTING_DOWN)


async def _refuse(request: Request, error: Exception) -> Response:
    headers: dict[str, str] = {}
    match error:
        case HTTPError():
            status, cause = error.status, str(error)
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
