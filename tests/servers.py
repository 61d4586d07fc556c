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
    """Yields an HTTP client, which carries the `service` and the `server`."""
    httpx = pytest.importorskip("httpx")
    pytest.importorskip("fastapi", reason="needs the extra serve")
    from t2t.serve.answers import Answers
    from t2t.serve.request_parser import RequestParser
    from t2t.serve.running import Server, listen
    from t2t.serve.service import Service

    mesh = devices.make_mesh(2)
    services = [Service(Predictor(*read(name), mesh, "auto"), beam) for name in (model, *others)]
    service = Answers(services, most_requests, glossary)
    with listen("127.0.0.1", port) as listener:
        server = Server(service, RequestParser(1000, api_key, 20_000), listener, origins)
        thread = threading.Thread(target=server.run)
        thread.start()
        try:
            with httpx.Client(base_url=server.url, trust_env=False, timeout=60) as client:
                client.service, client.server, client.thread = service, server, thread
                until(lambda: not wait or service.batcher.is_ready or not thread.is_alive(), 600)
                assert thread.is_alive()
                yield client
        finally:
            server.stop()
            thread.join()


@contextlib.contextmanager
def held(client):
    """The model's thread stands still. Yields all that is then handed to it."""
    gate, lane, given = threading.Event(), client.service.batcher.lanes[0], []
    step = lane.step

    def slow_step(arrivals):
        given.extend(arrivals.values())
        gate.wait()
        return step(arrivals)

    lane.step = slow_step
    try:
        yield given
    finally:
        gate.set()
        until(lambda: not (lane.running or lane.waiting) or not client.thread.is_alive())
        lane.step = step
