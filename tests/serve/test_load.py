import contextlib
import json
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

import t2t
from t2t.decoding.scheduler import OnlineScheduler
from t2t.localize.pipeline import Pipeline
from tests import toys
from tests.servers import held, serving, until


def predict(client, text):
    return client.post("/predict", json={"q": text})


def upload(client, content):
    fields = {"source": "en", "target": "de"}
    return client.build_request("POST", "/translate_file", data=fields, files={"file": content})


@contextlib.contextmanager
def uploading(client, content):
    """A client that sends a file, and hangs up at the end of the block."""
    request = upload(client, content)
    head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
    with socket.create_connection(("127.0.0.1", client.base_url.port)) as connection:
        connection.sendall(f"POST /translate_file HTTP/1.1\r\n{head}\r\n".encode() + request.read())
        yield


def test_clients_share_batches_and_each_gets_its_own_answer(client, finished_run):
    random = Random(0)
    lines = [" ".join(random.choices(list(toys.WORDS), k=random.randint(1, 30))) for _ in range(40)]
    with ThreadPoolExecutor(len(lines) + 1) as clients:
        with held(client):
            answers = [clients.submit(predict, client, line) for line in lines]
            assert predict(client, [3]).status_code == 400
            until(lambda: client.routes.batcher.open_requests == len(lines))
        found = [answer.result().json()["prediction"] for answer in answers]
    assert found == t2t.load(finished_run).translate(lines, beam=3)
    counts = dict(line.rsplit(" ", 1) for line in client.get("/metrics").text.splitlines())
    few, any_number = (f't2t_batch_sentences_bucket{{le="{n}"}}' for n in ("16.0", "+Inf"))
    assert float(counts[few]) < float(counts[any_number])


def test_a_full_queue_turns_requests_away_and_then_recovers(client, monkeypatch):
    monkeypatch.setattr(client.routes.batcher, "max_requests", 2)
    with ThreadPoolExecutor(2) as clients, held(client):
        answers = [clients.submit(predict, client, word) for word in ("dog", "cat")]
        until(lambda: client.routes.batcher.open_requests == 2)
        refused = predict(client, "red")
        assert client.get("/ready").status_code == 200
    assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
    assert [own.result().json()["prediction"] for own in answers] == ["Hund", "Katze"]
    assert predict(client, "red").json() == {"prediction": "rot"}


def test_an_abandoned_request_is_dropped_and_a_large_one_takes_turns(client):
    body, batcher = json.dumps({"q": ["dog"] * 200}), client.routes.batcher
    head = f"Content-Type: application/json\r\nContent-Length: {len(body)}"
    capacity = batcher.queues[0].capacity
    with ThreadPoolExecutor(2) as clients, held(client) as given:
        with socket.create_connection(("127.0.0.1", client.base_url.port)) as connection:
            connection.sendall(
                f"POST /predict HTTP/1.1\r\nHost: x\r\n{head}\r\n\r\n{body}".encode()
            )
            until(lambda: len(given) == capacity)
        until(lambda: batcher.open_requests == 0)
        large = clients.submit(predict, client, ["red"] * 200)
        until(lambda: batcher.open_requests == 1)
        small = clients.submit(predict, client, "two big cat")
        until(lambda: batcher.open_requests == 2)
    assert large.result().json() == {"prediction": ["rot"] * 200}
    assert small.result().json() == {"prediction": "zwei groß Katze"}
    assert len(given) == capacity + 201
    assert max(given, key=lambda sentence: sentence.width) == given[capacity + 1]


@pytest.mark.parametrize(
    ("content", "clients", "most_prepared"),
    [(b"red dog\n" * 40_000, 1, 60_000), (b"red dog " * 10_000, 3, 80_000)],
    ids=["many lines", "one long line"],
)
def test_the_text_of_abandoned_uploads_is_not_prepared_for_the_model(
    client, monkeypatch, content, clients, most_prepared
):
    gate, prepared, batcher = threading.Event(), [], client.routes.batcher

    def steps(self, texts):
        prepared.append(sum(len(text.raw) for text in texts))
        gate.wait()
        yield from ()
        return []

    monkeypatch.setattr(Pipeline, "steps", steps)
    monkeypatch.setitem(vars(client.server._parser), "max_file_bytes", 10**6)
    try:
        for _ in range(clients):
            with uploading(client, content):
                until(lambda: prepared and batcher.open_requests == 1)
                assert client.get("/health").status_code == 200
            until(lambda: batcher.open_requests == 0)
    finally:
        gate.set()
    monkeypatch.undo()
    assert predict(client, "dog").json() == {"prediction": "Hund"}
    assert sum(prepared) <= most_prepared


def test_a_job_in_several_groups_keeps_its_order(client, monkeypatch):
    monkeypatch.setattr("t2t.serve.worker._GROUP_CHARACTERS", 8)
    answer = predict(client, ["dog", "cat", "two big cat", "", "red"]).json()
    assert answer == {"prediction": ["Hund", "Katze", "zwei groß Katze", "", "rot"]}


def test_it_is_alive_but_not_ready_while_it_compiles(finished_run, monkeypatch):
    gate, warmup_calls = threading.Event(), OnlineScheduler.warmup_calls
    monkeypatch.setattr(
        OnlineScheduler, "warmup_calls", lambda self: [gate.wait, *warmup_calls(self)]
    )
    with serving(finished_run, beam=3, wait=False) as client:
        answers = client.get("/health"), client.get("/ready"), predict(client, "dog")
        gate.set()
        assert [answer.status_code for answer in answers] == [200, 503, 503]
        until(lambda: client.get("/ready").status_code == 200)


def test_a_shutdown_finishes_the_work_in_hand(finished_run):
    with serving(finished_run, beam=3) as client, ThreadPoolExecutor(1) as clients:
        with held(client) as given:
            answer = clients.submit(predict, client, "big dog")
            until(lambda: given)
            client.server.should_exit = True
            until(lambda: socket.socket().connect_ex(("127.0.0.1", client.base_url.port)))
        assert answer.result().json() == {"prediction": "groß Hund"}
        until(lambda: not client.thread.is_alive())


def test_a_shutdown_gives_no_address_that_cannot_be_fetched(finished_run, monkeypatch):
    monkeypatch.setattr("t2t.serve.files._SECONDS_TO_FETCH", 30)
    with serving(finished_run, beam=3) as client, ThreadPoolExecutor(1) as clients:
        address = client.send(upload(client, b"red dog")).json()["translatedFileUrl"]
        with held(client) as given:
            unfinished = clients.submit(client.send, upload(client, b"big cat"))
            until(lambda: given)
            client.server.should_exit = True
            refusal = unfinished.result(timeout=10)
            assert client.get(address).text == "rot Hund"
        assert (refusal.status_code, refusal.headers["Retry-After"]) == (503, "1")
        until(lambda: not client.thread.is_alive())


@pytest.mark.slow
def test_the_command_ends_well_on_sigterm(finished_run):
    httpx = pytest.importorskip("httpx")
    command = [*toys.T2T, "serve", finished_run, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            ready = next(line for line in server.stderr if line.startswith("Ready"))
            url = ready.split()[2].rstrip(".")
            answer = httpx.post(f"{url}/predict", data={"q": "dog"}, trust_env=False)
        finally:
            server.send_signal(signal.SIGTERM)
        assert url.startswith("http://127.0.0.1:") and answer.json() == {"prediction": "Hund"}
        assert (server.stderr.read(), server.wait()) == ("", 0)


def test_the_command_names_what_keeps_it_from_serving(cli, finished_run, monkeypatch):
    pytest.importorskip("fastapi", reason="needs the extra serve")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = cli("serve", finished_run, "--port", taken.getsockname()[1])
    assert result.status == 2 and "Change --host or --port" in result.err
    monkeypatch.setenv("T2T_API_KEY", "")
    assert "T2T_API_KEY is empty" in cli("serve", finished_run).err
    monkeypatch.setattr("t2t.cli.serve.find_spec", lambda name: None)
    assert 'pip install ".[serve]"' in cli("serve", finished_run).err
