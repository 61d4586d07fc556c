"""Files, glossaries and several models behind one address."""

import encodings
import json
import pkgutil
import shutil

import pytest

import t2t
from tests.servers import serving

PAIR = {"source": "en", "target": "de"}


def upload(client, name, content, **more):
    return client.post("/translate_file", data=PAIR | more, files={"file": (name, content)})


def test_the_server_protects_as_python_does(client, finished_run):
    line = "\tbig <b>red</b> dog {name} 7"
    answer = client.post("/translate", json=PAIR | {"q": f"cat\n{line}"}).json()
    (candidate,) = t2t.load(finished_run).candidates([line], beam=3)[0][:1]
    assert answer["translatedText"] == f"Katze\n{candidate.text}"
    assert "<b>rot</b>" in candidate.text and "{name}" in candidate.text
    assert answer["warnings"] == [f"Line 2: {candidate.warning}"]


def test_a_request_may_bring_a_glossary(client):
    fields = PAIR | {"q": "red dog"}
    answers = [
        client.post("/translate", json=fields | {"glossary": {"dog": ["Katze"]}}),
        client.post("/translate", data=fields | {"glossary": '[["dog", "Katze"]]'}),
    ]
    assert [answer.json() for answer in answers] == [{"translatedText": "rot Katze"}] * 2
    for wrong in "dog", {"dog": 1}, {"dog": " "}:
        answer = client.post("/translate", json=fields | {"glossary": wrong})
        assert answer.status_code == 400 and "glossary" in answer.json()["error"]


def test_a_file_is_translated_and_fetched_as_a_download(client):
    address = upload(client, '../"ü".html', b"<p>red <i>dog</i>").json()["translatedFileUrl"]
    fetched = client.get(address)
    assert fetched.text == "<p>rot <i>Hund</i>"
    assert fetched.headers["content-type"] == "application/octet-stream"
    assert fetched.headers["content-disposition"].startswith("attachment; filename*=UTF-8''%")
    assert fetched.headers["content-disposition"].endswith(".de.html")
    assert client.get(f"{address}x").status_code == 404
    assert address.split("/")[-1] not in client.get("/metrics").text


@pytest.mark.parametrize(
    ("name", "content", "status", "cause"),
    [
        ("a.docx", b"PK\3\4", 400, "a.docx is a .docx file"),
        ("a.json", b'{\n"a"', 400, "a.json, line 2"),
        ("a.txt", b"dog\n\xff", 400, "line 2 is not UTF-8"),
        ("a.txt", b"dog " * 5001, 413, "over 20,000 bytes"),
    ],
    ids=lambda value: str(value)[:9],
)
def test_a_bad_file_is_told_its_cause(client, name, content, status, cause):
    answer = upload(client, name, content)
    assert answer.status_code == status and cause in answer.json()["error"]


PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"


@pytest.mark.parametrize(
    ("name", "content", "what_it_is"),
    [
        ("a.png", PNG, "an image"),
        ("a.MP3", b"ID3\4\0\0\xff\xfb", "a sound recording"),
        ("a.csv", b"red,dog", "a .csv file"),
        ("a.py", b"import dog", "a .py file"),
        ("photo", PNG, "a binary file"),
        ("a.txt", b"%PDF-1.7\n\xe2\xe3", "a binary file"),
        ("a.md", b"\0\0\0 ftypisom", "a binary file"),
    ],
    ids=lambda value: str(value)[:9],
)
def test_a_file_in_another_format_is_told_what_it_is_and_the_formats(
    client, name, content, what_it_is
):
    answer = upload(client, name, content)
    error = answer.json()["error"]
    assert answer.status_code == 400 and error.startswith(f"{name} is {what_it_is}, ")
    assert "HTML (.html" in error and "--" not in error and "UTF" not in error


@pytest.mark.parametrize(
    ("name", "content", "fields"),
    [
        ("README", b"red dog", {}),
        ("a.log", b"red dog", {"format": "text"}),
        ("a.txt", "red dog".encode("utf-16"), {}),
        ("a.txt", "red dog".encode("cp037"), {"encoding": "cp037"}),
    ],
    ids=["no ending", "a format", "UTF-16", "an encoding"],
)
def test_a_text_file_is_translated_if_its_format_and_encoding_are_clear(
    client, name, content, fields
):
    address = upload(client, name, content, **fields).json()["translatedFileUrl"]
    assert client.get(address).content == b"rot Hund"


def test_no_encoding_makes_the_server_fail(client):
    names = [module.name for module in pkgutil.iter_modules(encodings.__path__)] + ["a\0"]
    content = b"+2AA- \\ud800"  # In two codecs, this is half of a surrogate pair.
    answers = {name: upload(client, "a.json", content, encoding=name) for name in names}
    assert {answer.status_code for answer in answers.values()} == {400}
    assert "'undefined' is not an encoding" in answers["undefined"].json()["error"]


def test_several_models_are_chosen_by_language(finished_run, tmp_path):
    other = shutil.copytree(finished_run / "model", tmp_path / "model")
    config = json.loads((other / "config.json").read_text())
    config["source"]["language"] = "fra"
    (other / "config.json").write_text(json.dumps(config))
    (tmp_path / "terms.csv").write_text("fr,de\ndog,Katze\n")
    with serving(finished_run, beam=3, others=[other], glossary=tmp_path / "terms.csv") as client:

        def ask(q, source):
            return client.post("/translate", json={"q": q, "source": source, "target": "de"})

        offers = {offer["code"]: offer["targets"] for offer in client.get("/languages").json()}
        assert offers == {"en": ["de"], "de": [], "fr": ["de"]}
        assert [ask("dog", code).json()["translatedText"] for code in ("en", "fr")] == [
            "Hund",
            "Katze",
        ]
        texts = ["We walked to the old house.", "Il faisait très beau ce jour."]
        detected = ask(texts, "auto").json()["detectedLanguage"]
        assert [each["language"] for each in detected] == ["en", "fr"]
        refused = ask("Hoy hace muy buen tiempo en la ciudad.", "auto")
        assert refused.status_code == 400 and "seems to be in Spanish" in refused.json()["error"]
    with pytest.raises(t2t.UserError, match="Two of the models translate en to de"):
        serving(finished_run, others=[finished_run]).__enter__()


def test_a_file_s_answer_accounts_for_every_segment(client):
    answer = upload(client, "a.html", b"<p>red dog\n<p translate=no>big cat").json()
    (left,) = answer["segments"]["left"]
    assert (answer["segments"]["translated"], left["line"]) == (1, 2)
    assert "marked as not to be translated" in left["reason"]
    assert answer["summary"].startswith("Translated 1 of 2 segments.")
