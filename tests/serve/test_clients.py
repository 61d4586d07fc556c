"""What LibreTranslate's clients rely on, and connections that misbehave."""

import contextlib
import json
import shutil
import socket

import pytest

from t2t.localize import documents
from tests.servers import serving, until

PAIR = {"source": "en", "target": "de"}


def translate(client, q, **more):
    return client.post("/translate", json=PAIR | {"q": q} | more)


def test_mastodon_s_request_keeps_what_is_marked_as_not_to_be_translated(client):
    posts = [
        '<p>dog <span translate="no">:cat:</span></p>',
        '<a class="x notranslate">big <b>cat</b><br></a> red',
        "<div translate=no>cat<p translate=yes>dog</div>two",
    ]
    answer = translate(client, posts, source="auto", format="html", api_key=None).json()
    first, second, third = answer["translatedText"]
    assert first.startswith("<p>Hund ") and first.count('<span translate="no">:cat:</span>') == 1
    assert second.count('<a class="x notranslate">big <b>cat</b><br></a>') == 1
    assert second.endswith(" rot")
    assert third == "<div translate=no>cat<p translate=yes>Hund</div>zwei"


@pytest.mark.parametrize(
    "fields", [{"format": None}, {"format": ""}, {"source": "AUTO"}, {"alternatives": None}]
)
def test_fields_are_as_lenient_as_libretranslate_s(client, fields):
    assert translate(client, "dog", **fields).json()["translatedText"] == "Hund"


def test_dialect_recognises_the_server(client):
    assert client.get("/spec").json()["info"]["title"] == "LibreTranslate"
    settings = client.get("/frontend/settings").json()
    assert (settings["charLimit"], settings["keyRequired"], settings["suggestions"]) == (
        1000,
        False,
        False,
    )


def test_languages_have_libretranslate_s_codes_and_a_site_may_be_allowed(finished_run, tmp_path):
    model = shutil.copytree(finished_run / "model", tmp_path / "model")
    config = json.loads((model / "config.json").read_text())
    config["source"]["language"], config["target"]["language"] = "eng", "cmn_Hans"
    (model / "config.json").write_text(json.dumps(config))
    with serving(model, beam=3, api_key="key", origins=["https://a.example"]) as client:
        offers = {offer["code"]: offer["targets"] for offer in client.get("/languages").json()}
        assert offers == {"en": ["zh-Hans"], "zh-Hans": []}
        answer = translate(client, "dog", source="auto", target="zh-Hans", api_key="key").json()
        assert (answer["translatedText"], answer["detectedLanguage"]["language"]) == ("Hund", "en")
        assert translate(client, "dog", api_key="other").json() == {"error": "Invalid API key"}
        for origin, allowed in (
            ("https://a.example", "https://a.example"),
            ("https://b.example", None),
        ):
            asking = {"Origin": origin, "Access-Control-Request-Method": "POST"}
            headers = client.options("/translate", headers=asking).headers
            assert headers.get("Access-Control-Allow-Origin") == allowed


def test_no_site_is_allowed_by_default(client):
    headers = client.get("/languages", headers={"Origin": "https://a.example"}).headers
    assert "Access-Control-Allow-Origin" not in headers


@pytest.mark.parametrize(
    ("spelling", "code"),
    [
        ("en-US", "en"),
        ("deu", "de"),
        ("zh", "zh-Hans"),
        ("zh-TW", "zh-Hant"),
        ("pt_br", "pt-BR"),
        ("no", "nb"),
    ],
)
def test_a_model_s_spelling_becomes_libretranslate_s_code(spelling, code):
    from t2t.serve.directions import code_of

    assert code_of(spelling) == code


def test_serbo_croatian_beside_serbian_gets_a_code_of_its_own():
    from t2t.serve.directions import assign_codes

    assert assign_codes(["sh", "sr"]) == {"sr": "sr", "sh": "sr-Latn"}


def test_every_value_of_a_form_counts_or_the_request_is_refused(client):
    answer = client.post("/translate", content="q=dog&q=cat&source=en&target=de")
    assert answer.json() == {"translatedText": ["Hund", "Katze"]}
    twice = client.post("/translate?target=fr", content="q=dog&source=en&target=de")
    body = '{"q": "dog", "q": "cat", "source": "en", "target": "de"}'
    in_json = client.post("/translate", content=body, headers={"Content-Type": "application/json"})
    assert [twice.status_code, in_json.status_code] == [400, 400]


@pytest.mark.parametrize(
    "markup", ["<![ secret text]>", "secret &#" + "9" * 5000 + ";"], ids=["section", "number"]
)
def test_broken_html_is_no_fault_of_the_server(client, capfd, caplog, markup):
    try:
        documents.read(markup, "html", "q", ("en", "de"))
    except Exception as error:
        assert type(error).__name__ == "UserError" and "secret" not in str(error)
    assert translate(client, markup[:900], format="html").status_code in (200, 400)


def test_an_exception_puts_no_text_into_the_log(client, capfd, caplog, monkeypatch):
    def fail(text):
        raise ValueError(text)

    monkeypatch.setattr("t2t.localize.protection.scan", fail)
    answer = translate(client, "".join(reversed("terces")))
    logged = "".join(capfd.readouterr()) + caplog.text
    assert answer.status_code == 500 and "ValueError" in logged
    assert "secret" not in logged + answer.text


@pytest.mark.parametrize(
    "sent", [b"", b"POST /translate HTTP/1.1\r\nHost:"], ids=["nothing", "half a head"]
)
def test_an_idle_connection_is_closed(client, monkeypatch, sent):
    monkeypatch.setattr("t2t.serve.server.IDLE_SECONDS", 0.2)
    with socket.create_connection(("127.0.0.1", client.base_url.port), timeout=15) as connection:
        connection.sendall(sent)
        with contextlib.suppress(ConnectionResetError):
            assert connection.recv(1) == b""


def test_a_stalled_upload_does_not_hold_up_the_end(finished_run, monkeypatch):
    monkeypatch.setattr("t2t.serve.protocol.UPLOAD_SECONDS", 3600)
    with serving(finished_run, wait=False) as client:
        assert client.get("/health").status_code == 200
        with socket.create_connection(
            ("127.0.0.1", client.base_url.port), timeout=30
        ) as connection:
            head = b"POST /translate HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n"
            connection.sendall(head + b"Expect: 100-continue\r\n\r\n")
            assert connection.recv(1000).startswith(b"HTTP/1.1 100")
            client.server.should_exit = True
            assert connection.recv(1000).startswith(b"HTTP/1.1 408")
        until(lambda: not client.thread.is_alive())
