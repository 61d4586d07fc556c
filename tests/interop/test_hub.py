"""Names, against a stand-in for the hub on loopback."""

import hashlib
import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlparse

import pytest

from t2t.interop.importing import hub_name
from tests import toys
from tests.interop import saved

COMMIT = "1" * 40


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        path, files = urlparse(self.path).path, self.server.files
        self.server.asked.append(path)
        if status := next((s for part, s in self.server.failures.items() if part in path), None):
            self.send_response(status)
            return self.end_headers()
        if path.startswith("/api/models/some/model/tree"):
            listed = [
                {"type": "file", "path": name, "size": len(content), "oid": COMMIT}
                for name, content in files.items()
            ]
            body = json.dumps(listed).encode()
        elif path.startswith("/api/models/some/model"):
            listed = [{"rfilename": name} for name in files]
            body = json.dumps({"id": "some/model", "sha": COMMIT, "siblings": listed}).encode()
        elif path.startswith("/some/model/resolve/"):
            body = files[path.rpartition("/")[2]]
        else:
            self.send_response(404)
            self.send_header("X-Error-Code", "RepoNotFound")
            return self.end_headers()
        self.send_response(200)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.send_header("Content-Length", len(body))
        self.end_headers()
        return self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET


@pytest.fixture
def hub(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files = {
            path.name: path.read_bytes() for path in saved.t5(tmp_path / "t5").iterdir()
        }
        server.files |= {"modeling.py": b"", "pytorch_model.bin": b""}
        server.asked, server.failures = [], {}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def fetch(hub, tmp_path, empty_cache):
    clean = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
    endpoint = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path)}
    # The hub's client waits between its attempts.
    code = f"import time; time.sleep = lambda seconds: None; {toys.T2T[-1]}"

    def fetch(name, output):
        command = [*toys.T2T[:-1], code, "import", name, "--output", output]
        options = {"cwd": tmp_path, "capture_output": True, "text": True}
        return subprocess.run(command, env=clean | endpoint | {"NO_PROXY": "*"}, **options)

    return fetch


@pytest.mark.slow
@pytest.mark.parametrize(
    ("part", "status"), [("/api/", 429), ("config.json", 500), ("spiece", 429)]
)
def test_a_hub_that_fails_is_named_as_the_cause(hub, fetch, part, status):
    hub.failures = {part: status}
    result = fetch("some/model", "out")
    assert result.returncode == 2 and f"answered HTTP {status}" in result.stderr


@pytest.mark.slow
def test_a_model_is_fetched_once_and_then_needs_no_network(hub, fetch):
    assert fetch("some/model", "first").returncode == 0
    assert not [path for path in hub.asked if path.endswith((".py", ".bin"))]
    unknown = fetch("some/other", "unknown")
    assert unknown.returncode == 2 and "no such model" in unknown.stderr

    hub.shutdown(), hub.server_close()
    assert fetch("hf:some/model", "second").returncode == 0
    unreached = fetch("some/other", "unreached")
    assert unreached.returncode == 2 and "the network" in unreached.stderr


def test_what_begins_with_a_local_folder_is_never_a_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").mkdir()
    paths = ["models/bsae", "runs/bsae", "./a/b", "/a/b", "a/b/c", "gs://a/b", "base"]
    assert list(map(hub_name, paths)) == [None] * len(paths)
    assert [hub_name("a/b"), hub_name("hf:models/b")] == ["a/b", "models/b"]
