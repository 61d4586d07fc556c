"""Prometheus metrics. Their labels are routes and statuses, and never what a user sent."""

import time

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from t2t.serve.batcher import Batcher


class Metrics:
    def __init__(self, batcher: Batcher) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._requests = Counter(
            "t2t_requests", "Answered requests.", ["route", "status"], registry=registry
        )
        self._seconds = Histogram(
            "t2t_request_seconds",
            "From a request to its answer, if that is no error.",
            ["route"],
            buckets=[0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60],
            registry=registry,
        )
        in_hand = Gauge("t2t_requests_in_hand", "Waiting or being worked on.", registry=registry)
        in_hand.set_function(lambda: batcher.requests)
        batcher.on_step = Histogram(
            "t2t_batch_sentences",
            "Sentences in each call of the model.",
            buckets=[2**power for power in range(9)],
            registry=registry,
        ).observe

    def around(self, app: ASGIApp) -> ASGIApp:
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
