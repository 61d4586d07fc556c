"""Running the server: it listens, compiles, serves, and on a signal finishes its open requests."""

import asyncio
import logging
import signal
import socket
from collections.abc import Sequence
from typing import Any

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from t2t.errors import UserError
from t2t.runtime.console import notice
from t2t.serve.answers import Answers
from t2t.serve.app import make_app
from t2t.serve.downloads import Downloads
from t2t.serve.request_parser import RequestParser

IDLE_SECONDS = 10


class _Connection(H11Protocol):
    """A connection that closes if a request's headers come too slowly, which uvicorn allows."""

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


class _Http(uvicorn.Server):
    def __init__(
        self, config: uvicorn.Config, request_parser: RequestParser, downloads: Downloads
    ) -> None:
        super().__init__(config)
        self._request_parser, self._downloads = request_parser, downloads

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await self._downloads.close()
        self._request_parser.cut_uploads_short()
        await super().shutdown(sockets)


class Server:
    def __init__(
        self,
        answers: Answers,
        request_parser: RequestParser,
        listener: socket.socket,
        origins: Sequence[str] = (),
    ) -> None:
        """`origins` are the web sites whose pages may call it (CORS)."""
        self._batcher, self._listener = answers.batcher, listener
        # An access log would hold any text that is sent in an address, and the form parser's
        # warnings quote the body.
        logs: dict[str, Any] = {"log_config": None, "log_level": "warning", "access_log": False}
        logging.getLogger("python_multipart").setLevel(logging.CRITICAL)
        app = make_app(answers, request_parser, origins)
        config = uvicorn.Config(app, http=_Connection, ws="none", lifespan="off", **logs)
        self._http = _Http(config, request_parser, answers.downloads)
        host, port = listener.getsockname()[:2]
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    def run_until_signal(self) -> None:
        for number in signal.SIGINT, signal.SIGTERM:  # uvicorn sends it again once it has ended.
            signal.signal(number, lambda *_: self.stop())
        self.run()

    def run(self) -> None:
        """Serve until SIGINT or SIGTERM arrives.

        An error in decoding stops the server too, because the searches in progress are lost.
        """
        notice(f"Listening on {self.url}. Compiling, which is slow only the first time.")
        asyncio.run(self._run())

    def stop(self) -> None:
        self._http.should_exit = True

    async def _run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            working = tasks.create_task(self._work())
            await self._http.serve([self._listener])
            working.cancel()

    async def _work(self) -> None:
        await self._batcher.prepare()
        notice(f"Ready at {self.url}. Ctrl-C ends.")
        await self._batcher.run()


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        cause = error.strerror or error
        raise UserError(f"Cannot listen on {host}: {cause}.\nChange --host or --port.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or answers wait for 40 ms.
    return listener
