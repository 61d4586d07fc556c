"""A reverse proxy on loopback, which can be made to fail or to stand still as real ones do."""

import contextlib
import threading
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Proxy(ThreadingHTTPServer):
    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.upstream = f"http://127.0.0.1:{self.server_port}/", port
        self.failing, self.stalled = set(), set()  # Paths.
        self.goes_on = threading.Event()

    def handle_error(self, request, client_address):
        """A browser may hang up at any time."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path in self.server.stalled:
            self.server.goes_on.wait()
        if self.path in self.server.failing:
            self.send_error(503)
            return
        with contextlib.closing(HTTPConnection("127.0.0.1", self.server.upstream)) as upstream:
            upstream.request(self.command, self.path, body, dict(self.headers))
            answer = upstream.getresponse()
            self.send_response_only(answer.status)
            for header in answer.getheaders():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(answer.read())

    do_POST = do_GET

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def before(port):
    with Proxy(port) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01]).start()
        try:
            yield proxy
        finally:
            proxy.goes_on.set()
            proxy.shutdown()
