import base64
import json
import socket

import numpy as np
import pytest

import t2t
from t2t.inference import attention_maps
from t2t.localize import alignment
from tests.servers import serving
from tests.support.hub_models import downloaded

PAIR = {"source": "en", "target": "de"}


def translate(client, q, **more):
    return client.post("/translate", json=PAIR | {"q": q} | more)


def test_json_forms_and_multipart_give_the_translation(client):
    fields = PAIR | {"q": "big red dog"}
    answers = [
        client.post("/translate", json=fields),
        client.post("/translate", data=fields),
        client.post("/translate", params=fields),
        client.post("/translate", files={key: (None, value) for key, value in fields.items()}),
    ]
    assert [own.json() for own in answers] == [{"translatedText": "groß rot Hund"}] * 4


def test_a_form_in_raw_utf8_equals_one_that_is_escaped(client):
    body = "source=en&target=de&format=html&q=<i id=größer>dog</i>"
    answer = client.post("/translate", content=body.encode()).json()
    assert answer == {"translatedText": "<i id=größer>Hund</i>"}


def test_a_list_gets_lists_and_the_layout_stays(client):
    answer = translate(client, ["  red dog\r\n\r\ncat\n", "", "two"], source="auto").json()
    assert answer["translatedText"] == ["  rot Hund\r\n\r\nKatze\n", "", "zwei"]
    assert [own["language"] for own in answer["detectedLanguage"]] == ["en"] * 3
    assert translate(client, []).json() == {"translatedText": []}


def test_alternatives_are_the_next_best_of_the_python_api(client, finished_run):
    best, *others = (own.text for own in t2t.load(finished_run).candidates(["red cat"], beam=3)[0])
    answer = translate(client, "red cat", alternatives=9).json()
    assert answer == {"translatedText": best, "alternatives": others} and len(others) == 2


def test_auto_refuses_a_language_that_the_model_does_not_read(client):
    english = translate(client, "The weather was fine, and we walked home.", source="auto").json()
    assert english["detectedLanguage"]["confidence"] > 50
    french = translate(client, "Il faisait très beau ce jour.", source="auto")
    assert french.status_code == 400 and "seems to be in French" in french.json()["error"]


def test_the_published_client_works(client, monkeypatch):
    published = pytest.importorskip("libretranslatepy")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    theirs = published.LibreTranslateAPI(client.server.url)
    assert theirs.translate("two big cat", "en", "de") == "zwei groß Katze"
    assert theirs.detect("Das ist ein sehr schönes altes Haus.")[0]["language"] == "de"
    assert theirs.languages() == [
        {"code": "en", "name": "English", "targets": ["de"]},
        {"code": "de", "name": "German", "targets": []},
    ]


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b'{"q": "dog",', 400, "Invalid JSON"),
        (b'{"q": "\\ud800", "source": "en", "target": "de"}', 400, "Invalid JSON"),
        (b"[" * 5000, 400, "Invalid JSON"),
        (b"\xff", 400, "Invalid JSON"),
        (b"[]", 400, "should be an object"),
        (PAIR, 400, "q is missing"),
        (PAIR | {"q": 7}, 400, "q should be a string, or a list"),
        (PAIR | {"q": ["dog", None]}, 400, "q should be a string, or a list"),
        (PAIR | {"q": "dog", "alternatives": -1}, 400, "alternatives: "),
        (PAIR | {"q": "dog", "format": "pdf"}, 400, "'text', 'html'"),
        (PAIR | {"q": "dog", "target": "fr"}, 400, "from en to de only"),
        (PAIR | {"q": "dog", "source": "{0}--"}, 400, "from en to de only"),
        (PAIR | {"q": "a" * 1001}, 413, "1,001 characters, and the most is 1,000"),
        (PAIR | {"q": [""] * 1001}, 413, "the most is 1,000"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_bad_request_is_told_its_cause(client, body, status, cause):
    content = body if isinstance(body, bytes) else json.dumps(body)
    answer = client.post(
        "/translate", content=content, headers={"Content-Type": "application/json"}
    )
    assert answer.status_code == status and cause in answer.json()["error"]


def test_other_mistakes_are_errors_of_the_same_form(client):
    answers = [
        client.post("/translate", content=b"q=%FF"),
        client.post("/translate", content=b"dog", headers={"Content-Type": "text/plain"}),
        client.post("/translate", content=b"x", headers={"Content-Type": "multipart/form-data"}),
        client.get("/translate"),
        client.get("/nowhere"),
    ]
    assert [own.status_code for own in answers] == [400, 415, 400, 405, 404]
    assert all(list(own.json()) == ["error"] for own in answers)


@pytest.mark.parametrize(
    "opening",
    [
        b"Content-Length: 1000000000\r\n\r\n",
        b"Transfer-Encoding: chunked\r\n\r\n8000\r\n" + b"a" * 0x8000,
    ],
    ids=["declared", "chunked"],
)
def test_a_large_body_is_refused_before_it_has_arrived(client, opening):
    with socket.create_connection(("127.0.0.1", client.base_url.port), timeout=20) as connection:
        connection.sendall(b"POST /translate HTTP/1.1\r\nHost: x\r\n" + opening)
        assert connection.recv(1000).startswith(b"HTTP/1.1 413")


def test_attention_is_between_words_and_sums_to_one(client):
    texts = {"read": {"text": "red dog"}, "written": {"text": "rot Hund"}}
    maps = client.post("/attention", json=PAIR | texts).json()
    assert maps["cross"]["queries"] == ["rot", "Hund", "⟨end⟩"]
    assert maps["cross"]["keys"] == maps["encoder"]["queries"] == ["red", "dog", "⟨end⟩"]
    assert maps["decoder"]["keys"] == ["⟨start⟩", "rot", "Hund"]
    for own in maps.values():
        weights = np.frombuffer(base64.b64decode(own["weights"]), np.uint8).reshape(own["shape"])
        assert own["shape"] == [1, 2, 3, 3]
        np.testing.assert_allclose(weights.sum(axis=-1), 255, atol=2)


def test_attention_names_a_term_as_the_user_wrote_it(client):
    question = PAIR | {"q": "red dog", "glossary": {"dog": "zwei Katze"}}
    _, (best, *_), _ = client.post("/sentences", json=question).json()["parts"]
    assert best["read"]["text"] == "red zwei Katze"
    assert client.post("/attention", json=PAIR | best).json()["cross"]["keys"] == [
        "red",
        "dog",
        "⟨end⟩",
    ]


@pytest.mark.slow
def test_attention_has_the_letters_that_t5_cannot_spell():
    task = t2t.load(
        downloaded("google-t5/t5-small"), target_lang="de"
    ).metadata.task.as_translation()
    pair = alignment.TextPair.of(task, "Changes to X.", "Änderungen an X.")
    length = dict(zip("st", map(len, pair.tokens), strict=True))
    sides = {"encoder": "ss", "decoder": "tt", "cross": "ts"}
    weights = {kind: np.ones((1, 1, length[q], length[k])) for kind, (q, k) in sides.items()}
    cross = attention_maps.maps_of_texts(pair, ({"X": "%s"}, {"X": "%s"}), weights)["cross"]
    assert cross.queries == ["Änderungen", "an", "%s", ".", "⟨end⟩"]
    assert cross.keys == ["⟨task⟩", "Changes", "to", "%s", ".", "⟨end⟩"]
    assert cross.weights[0, 0, 0].sum() == length["s"]


def test_metrics_and_openapi_describe_the_routes_and_hold_no_text(client, capfd):
    translate(client, "secret dog")
    client.get("/secret?q=secret")
    metrics = client.get("/metrics").text
    assert 't2t_requests_total{route="/translate",status="200"}' in metrics
    assert "t2t_batch_sentences_count" in metrics and "t2t_requests_in_hand 0.0" in metrics
    assert "secret" not in metrics + "".join(capfd.readouterr())
    paths = client.get("/openapi.json").json()["paths"]
    assert {"/translate", "/languages", "/predict", "/ready"} < set(paths)
    forms = paths["/translate"]["post"]["requestBody"]["content"]
    assert sorted(forms["application/json"]["schema"]["required"]) == ["q", "source", "target"]


def test_a_key_guards_the_model_with_libretranslate_s_statuses_and_not_the_probes(finished_run):
    with serving(finished_run, beam=3, api_key="größe") as client:
        statuses = [
            translate(client, "dog", api_key=key).status_code for key in (None, "a", "größe")
        ]
        assert statuses == [400, 403, 200]
        assert client.post("/predict", json={"q": "dog"}).status_code == 400
        assert client.get("/ready").status_code == client.get("/health").status_code == 200
