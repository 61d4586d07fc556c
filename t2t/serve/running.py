"""A server's life: it listens, compiles, serves, and on a signal finishes the work in hand."""

import asyncio
import signal
import socket
from typing import Any

import uvicorn

from t2t.console import notice
from t2t.errors import UserError
from t2t.serve.app import make_app
from t2t.serve.reading import Door
from t2t.serve.service import Service


class Server:
    def __init__(self, service: Service, door: Door, listener: socket.socket) -> None:
        self._batcher, self._listener = service.batcher, listener
        # An access log would hold any text that is sent in an address.
        logs: dict[str, Any] = {"log_config": None, "log_level": "warning", "access_log": False}
        config = uvicorn.Config(make_app(service, door), lifespan="off", **logs)
        self._http = uvicorn.Server(config)
        host, port = listener.getsockname()[:2]
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    def run_until_signal(self) -> None:
        for number in signal.SIGINT, signal.SIGTERM:  # uvicorn sends it again once it has ended.
            signal.signal(number, lambda *_: self.stop())
        self.run()

    def run(self) -> None:
        """If the model fails, so does this, as the state of its search is then lost."""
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
