"""A real server on loopback, in a thread of this process."""

import contextlib
import threading
import time

import pytest

from t2t.backends import devices
from t2t.inference.loading import read
from t2t.inference.predictor import Predictor


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)


@contextlib.contextmanager
def serving(
    model,
    beam=None,
    most_requests=64,
    api_key=None,
    wait=True,
    origins=(),
    others=(),
    glossary=None,
    port=0,
):
    """Yields an HTTP client, which carries the `routes` and the `server`."""
    httpx = pytest.importorskip("httpx")
    pytest.importorskip("fastapi", reason="needs the extra serve")
    from t2t.serve.server import Server, listen

    mesh = devices.make_mesh(2)
    models = [Predictor(*read(name), mesh, "auto") for name in (model, *others)]
    with listen("127.0.0.1", port) as listener:
        limits = {"max_requests": most_requests, "max_characters": 1000, "max_file_bytes": 20_000}
        options = {"beam": beam, "glossary": glossary, "api_key": api_key, "origins": origins}
        server = Server(models, listener, **limits, **options)
        thread, batcher = threading.Thread(target=server.run), server.routes.batcher
        thread.start()
        try:
            with httpx.Client(base_url=server.url, trust_env=False, timeout=60) as client:
                client.routes, client.server, client.thread = server.routes, server, thread
                until(lambda: not wait or batcher.is_ready or not thread.is_alive(), 600)
                assert thread.is_alive()
                yield client
        finally:
            server.should_exit = True
            thread.join()


@contextlib.contextmanager
def held(client):
    """The model's thread stands still. Yields all that is then handed to it."""
    gate, queue, given = threading.Event(), client.routes.batcher.queues[0], []
    step = queue.step

    def slow_step(arrivals):
        given.extend(arrivals.values())
        gate.wait()
        return step(arrivals)

    queue.step = slow_step
    try:
        yield given
    finally:
        gate.set()
        until(lambda: not (queue.running or queue.waiting) or not client.thread.is_alive())
        queue.step = step
