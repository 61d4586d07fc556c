"""A stand-in for publishers' servers, on loopback, that can be told to fail in their ways."""

import contextlib
import threading
from collections import defaultdict
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any


class Publisher(ThreadingHTTPServer):
    """Serves `files`, by the last part of the address, and honours ranges.

    Each request for a file first uses up one of its `faults`: an HTTP status, "cut" (half of what
    is asked for), "stall", "trickle", "no ranges", or other bytes to send in its place.
    """

    def __init__(self, files: dict[str, bytes]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files, self.url = files, f"http://127.0.0.1:{self.server_port}"
        self.faults: dict[str, list[int | str | bytes]] = defaultdict(list)
        self.asked: list[tuple[str, int]] = []
        """Each request's path, and the first byte that it wanted."""
        self.closing = threading.Event()


@contextlib.contextmanager
def serving(files: dict[str, bytes]) -> Iterator[Publisher]:
    with Publisher(files) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    server: Publisher

    def do_GET(self) -> None:
        server, name = self.server, self.path.rpartition("/")[2]
        first = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-"))
        server.asked.append((self.path, first))
        fault = server.faults[name].pop(0) if server.faults[name] else None
        content = fault if isinstance(fault, bytes) else server.files.get(name)
        if isinstance(fault, int) or content is None:
            self.send_error(fault if isinstance(fault, int) else 404)
            return
        if first >= len(content) > 0:
            self.send_error(416)
            return
        first = 0 if fault == "no ranges" else first
        body = content[first:]
        self.send_response(206 if first else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        with contextlib.suppress(ConnectionError):  # The client has given up.
            self._send(body, fault)

    def _send(self, body: bytes, fault: object) -> None:
        half = len(body) // 2
        self.wfile.write(body[:half] if fault in ("cut", "stall", "trickle") else body)
        if fault == "stall":
            self.server.closing.wait()
        while fault == "trickle" and half < len(body) and not self.server.closing.wait(0.02):
            self.wfile.write(body[half : (half := half + 1)])

    def log_message(self, *_: Any) -> None:
        pass
