import html
import json

import pytest
from markdown_it import MarkdownIt

import t2t
from t2t.localize.glossary import Glossary, glossary_of, occurrences, read_terms
from t2t.localize.segments import ATOM
from tests import fake_models as fake


def found(terms, text):
    return [term.targets for term in Glossary(terms).find(ATOM.findall(text))]


def test_the_longest_match_wins_and_only_whole_words_match():
    terms = [("red dog", "A"), ("dog food bowl", "B"), ("dog", "C"), ("dog", "D"), ("IT", "E")]
    assert found(terms, "A red dog food bowl, dogs, it, IT and a Dog.") == [
        ("B",),
        ("E",),
        ("C", "D"),
    ]
    assert found([("京都", "Kyoto")], "私は京都に行く") == [("Kyoto",)]


@pytest.mark.parametrize(
    ("target", "translation", "count"),
    [
        ("Lösung", "Lösungen und eine Notlösung", 2),
        ("wiederholt", "Wiederholt", 1),
        ("Apple", "an apple", 0),
        ("AC", "ACDC und AC.", 1),
    ],
)
def test_a_target_may_be_inflected_or_in_a_compound(target, translation, count):
    assert occurrences([target], translation) == count


def test_a_term_that_the_model_writes_anyway_changes_nothing():
    searches, glossary = [], Glossary([("dog", "Köter"), ("dog", "Hund")])
    (result,) = fake.translated(["the dog"], lambda s: "der Hund", searches, glossary=glossary)
    assert (result.text, len(searches)) == ("der Hund", 1)


def test_terms_that_the_vocabulary_lacks_and_terms_in_tags_get_their_translations():
    glossary = Glossary([("Łódź", "Lodsch"), ("fox", "Liška"), ("lazy dog", "Faulpelz")])
    line = "the fox over Łódź jumps <b>lazy dog</b>"
    expected = "the Liška over Lodsch jumps <b>Faulpelz</b>"
    assert fake.texts([line], glossary=glossary) == [expected]


def test_a_stand_in_is_no_part_of_a_term_and_a_term_may_have_accents():
    glossary = Glossary([("dog", "Model X"), ("naïve", "blau")])
    assert fake.texts(["the naïve dog of {name}"], glossary=glossary) == [
        "the blau Model X of {name}"
    ]


def test_a_model_that_meets_no_constraint_still_gives_its_text_and_every_term():
    glossary = Glossary((word, f"Wort{n}") for n, word in enumerate(["quick", "brown", "fox"]))
    (output,) = fake.texts(["the quick brown fox"], lambda s: "the dog", glossary=glossary)
    assert {"Wort0", "Wort1", "Wort2", "the"} <= set(output.split())


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("terms.tsv", "en\tde\ndog\tKatze\n"),
        ("terms.csv", "\ufeffGerman;English\r\nKatze;dog\r\n\r\n"),
        ("terms.csv", "German term,English term\nKatze,dog\n"),
        ("terms.json", json.dumps({"dog": "Katze"})),
        ("terms.json", json.dumps({"en": ["dog", "tree"], "de": ["Katze", "Baum"]})),
        ("terms.json", json.dumps({"de": {"0": "Katze"}, "en": {"0": "dog"}})),
        ("terms.txt", "# Glossary in tab-separated format\ndog\tKatze\ta note\ntree\tBaum\n"),
        ("terms.json", json.dumps([{"en": "dog", "de": "Katze"}])),
    ],
)
def test_the_command_constrains_the_search_with_any_table(
    cli, finished_run, tmp_path, name, content
):
    (tmp_path / name).write_text(content, "utf-8")
    out = cli("translate", finished_run, "--glossary", name, stdin=b"big red dog\nred\n").out
    assert out == "groß rot Katze\nrot\n"


def test_every_candidate_and_sample_has_the_term(finished_run):
    model, glossary = t2t.load(finished_run), {"dog": "zwei"}
    (ranked,), (sampled,) = (
        method(["red dog"], n=2, glossary=glossary) for method in (model.candidates, model.sample)
    )
    assert ["zwei" in candidate.text for candidate in ranked + sampled] == [True] * 4
    with pytest.raises(t2t.UserError, match="takes no glossary"):
        model.translate(["red dog"], glossary=glossary, raw=True)


def test_a_faulty_glossary_is_refused_with_its_line(tmp_path):
    (tmp_path / "terms.tsv").write_text("en\tde\ndog\tHund\ncat\t\n")
    with pytest.raises(t2t.UserError, match="terms.tsv, line 3: 'cat' has a blank or an error"):
        glossary_of(tmp_path / "terms.tsv", ("en", "de"))
    for wrong in {"dog": ""}, {"dog": []}, ["dog"], 5, {"a " * 101: "b"}:
        with pytest.raises(t2t.UserError, match="glossary"):
            glossary_of(wrong, ("en", "de"))


def test_a_spreadsheet_s_error_is_no_translation(tmp_path):
    (tmp_path / "terms.csv").write_text("en,de\ncat,Katze\ndog,#N/A\n")
    with pytest.raises(t2t.UserError, match="terms.csv, line 3: 'dog' has a blank or an error"):
        glossary_of(tmp_path / "terms.csv", ("en", "de"))


def test_a_term_that_json_lists_twice_has_both_translations(tmp_path):
    (tmp_path / "terms.json").write_text('{"dog": "Dackel", "dog": "Hund"}')
    (term,) = glossary_of(tmp_path / "terms.json", ("en", "de")).find(["dog"])
    assert term.targets == ("Dackel", "Hund")


def test_a_request_s_term_in_capitals_does_not_hide_the_server_s_in_lower_case():
    glossary = Glossary([("House", "Parlament")], fallback=Glossary([("house", "Haus")]))
    terms = glossary.find(ATOM.findall("the House and a house"))
    assert [term.targets for term in terms] == [("Parlament",), ("Haus",)]


@pytest.mark.parametrize("target", ["Hund <b>", "`Hund`", "[Hund](x) *so*"])
def test_a_term_stays_text_in_markdown(target):
    output = fake.document("the dog", "markdown", glossary=Glossary([("dog", target)]))
    assert MarkdownIt().render(output) == f"<p>the {html.escape(target)}</p>\n"


def test_a_forced_term_does_not_cost_the_rest_of_the_sentence():
    """The model is synthetic. Once it is shown the term, it writes words that it finds unlikely."""
    outputs = {"the lazy dog": "the lazy dog", "the lazy brown": "brownf quick quick quick"}
    glossary = Glossary([("dog", "brown")])
    assert fake.texts(["the lazy dog"], outputs.get, glossary=glossary) == ["the lazy brown"]


def test_columns_are_joined_by_their_index_and_must_be_whole():
    columns = {"en": {"a": "dog", "b": "cat"}, "de": {"b": "Katze", "a": "Hund"}}
    assert glossary_of(columns, ("en", "de")).find(["dog"])[0].targets == ("Hund",)
    for wrong in (
        {"en": ["dog", "cat"], "de": ["Hund"]},
        {"en": ["dog"], "fr": ["chien"]},
        {"dog": {"fr": "chien", "de": "Hund"}},
    ):
        with pytest.raises(t2t.UserError, match="glossary"):
            glossary_of(wrong, ("en", "de"))


def test_terms_that_are_codes_of_other_languages_than_the_model_s_are_terms(tmp_path, monkeypatch):
    terms, warnings = {"to": ["zu"], "be": ["sein"]}, []
    monkeypatch.setattr("t2t.localize.glossary.warn", warnings.append)
    assert glossary_of(terms, ("en", "de")).find(["be"])[0].targets == ("sein",)
    assert "(to, be) are read as terms" in warnings[0]
    (tmp_path / "terms.json").write_text(json.dumps({"en": ["dog"], "de": ["Hund"]}))
    with pytest.raises(t2t.UserError, match="needs columns for fr and es"):
        read_terms(tmp_path / "terms.json", ("fr", "es"), other_languages=["en", "de"])
