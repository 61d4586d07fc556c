"""Each format, with a model that copies and with one that turns sentences round."""

import json
import re

import polib
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lxml import etree
from markdown_it import MarkdownIt

import t2t
from t2t.localize import documents
from tests import fake_models as fake

HTML = """<!DOCTYPE html>\r
<HTML><head><title>the dog</title><style>a { color: red }</style></head>\r
<nav><a href=a>quick fox</a> | <a href=b>lazy dog</a></nav>
<p class=x>
  click <b>Save</B> &amp; <code>run it</code> <img src=a.png alt="brown fox">here<br>the end
</p><script>if (a<b) go()</script><pre>keep <i>this</i></pre> &nbsp;42 <!-- a note -->
<p translate="no">Red Dog <span translate="yes">lazy fox</span><p lang="fr">le chien</p>"""
MARKDOWN = """---
title: the dog
---
# the *lazy* dog

> read the [user guide](https://example.com "a title") over
> here and `run it` \\* now

```python
print("the dog")
```

| the name | a \\| b |
|---|---|
| brown fox | 3 |

- [x] quick fox\\
  lazy dog
  1. see <https://example.com> ![brown fox](a.png)

<div>the fox</div>
"""
SRT = "1\r\n00:00:01,000 --> 00:00:03,500\r\nthe quick brown\r\n<i>fox</i> jumps\r\n\r\n"
SRT += "2\r\n00:00:04,000 --> 00:00:06,000\r\n{\\an8}- the dog\r\n- the fox\r\n"
VTT = "WEBVTT\n\nNOTE the dog\n\nintro\n00:01.000 --> 00:02.000 line:0\n<v Bob>fox &amp; dog\n"
JSON = '{"the key": ["the dog", 1.0, null, "{n} lazy\\nbrown \\"fox\\""],\n\t"b" : "42"}'
PO = r"""msgid ""
msgstr "Language: de\nContent-Type: text/plain; charset=UTF-8\n"
"Plural-Forms: nplurals=3; plural=n == 0 ? 0 : n == 1 ? 1 : 2;\n"

#: main.c:1
#, c-format
msgid "Save "
"%s here\n"
msgstr ""

msgid "the dog"
msgstr "der Hund"

msgctxt "pets"
msgid "one fox"
msgid_plural "%d foxes"
msgstr[0] ""
msgstr[1] ""
msgstr[2] ""

#~ msgid "old"
#~ msgstr ""
"""
XLIFF_1 = """<?xml version='1.0'?>
<xliff version="1.2" xmlns="urn:oasis:names:tc:xliff:document:1.2">
<file source-language='en-US'><body>
  <trans-unit id="1">
    <source>click <g id="1">Save</g> &amp; <ph id="2">%s</ph> here</source>
  </trans-unit>
  <trans-unit id="2"><source>ä dog</source><target state="final">der Hund</target></trans-unit>
  <trans-unit id="3"><source>the fox</source><target state='new'/></trans-unit>
  <group translate="no"><trans-unit id="4"><source>the fox</source></trans-unit></group>
</body></file></xliff>"""
XLIFF_2 = """<xliff version="2.0" srcLang="en"><file id="f"><unit id="1">
<segment><source>the <pc id="1">lazy</pc> dog</source></segment>
<segment state="reviewed"><source>a fox</source><target>ein Fuchs</target></segment>
</unit></file></xliff>"""


@pytest.mark.parametrize(
    ("format", "text"),
    [
        ("html", HTML),
        ("markdown", MARKDOWN),
        ("markdown", MARKDOWN.replace("\n", "\r\n")),
        ("srt", SRT),
        ("vtt", VTT),
        ("json", JSON),
        ("text", "  the dog\r\n\r\n\tthe fox \u2028a"),
    ],
)
def test_a_model_that_copies_gives_the_file_back(format, text):
    assert fake.document(text, format) == text


def test_html_has_its_prose_and_its_descriptions_translated():
    changes = {
        "the dog": "dog the",
        "quick fox": "fox quick",
        "lazy dog": "dog lazy",
        'click <b>Save</B> &amp; <code>run it</code> <img src=a.png alt="brown fox">here': (
            '<img src=a.png alt="fox brown">here <code>run it</code> &amp; <b>Save</B> click'
        ),
        "the end": "end the",
    }
    output = fake.document(HTML, "html", fake.backwards)
    assert all(new in output for new in changes.values())
    assert '<span translate="yes">fox lazy</span>' in output
    assert all(kept in output for kept in ("Red Dog ", "le chien", "keep <i>this", "a note"))
    page = '<html lang=en><meta charset="latin1"><p lang="en-GB" title="a dog">'
    expected = '<html lang="de"><meta charset="utf-8"><p lang="de" title="dog a">'
    assert fake.document(page, "html", fake.backwards) == expected


def test_markdown_keeps_its_structure_and_a_reference_its_label():
    def structure(text):
        return sorted(re.findall("<.*?>", MarkdownIt().enable("table").render(text)))

    output = fake.document(MARKDOWN, "markdown", fake.backwards)
    restored = output.replace("fox brown]", "brown fox]").replace("title a", "a title")
    assert structure(restored) == structure(MARKDOWN)
    assert "# dog *lazy* the" in output and '[guide user](https://example.com "title a")' in output
    assert "title: the dog" in output and 'print("the dog")' in output and "<div>fox the" in output
    linked = fake.document("the [lazy dog]\n\n[lazy dog]: /a\n", "markdown", fake.backwards)
    assert linked == "[dog lazy][lazy dog] the\n\n[lazy dog]: /a\n"


@pytest.mark.parametrize(
    "text",
    [
        "Save &lt;script&gt;go(1)&lt;/script&gt; and \\<b\\> or \\`a\\` &amp;lt; here",
        "the dog\\![a fox](b) ![a *big* dog \\] cat](x.png)",
        "| the dog |\n|---|\n| a {b&#124;c} fox |",
        "> <div>\n> the dog\n> </div>\n",
        "- <div>\n  the dog\n  </div>\n",
        "the R&D dog_fox is < 2 * 3 [sic]",
    ],
)
def test_markdown_that_is_copied_renders_as_it_did(text):
    render = MarkdownIt().enable("table").render
    assert render(fake.document(text, "markdown")) == render(text)


def test_markdown_keeps_the_html_that_is_not_prose():
    text = 'click <kbd>the key</kbd> or <span translate="no">Red *Dog*</span> here'
    expected = 'here <span translate="no">Red *Dog*</span> or <kbd>the key</kbd> click'
    assert fake.document(text, "markdown", fake.backwards) == expected


def test_markdown_s_common_extensions_keep_their_lines():
    text = ":::tip the dog\n{}\n:::\n\n$$\nthe = dog + fox\n$$\n\n[TOC]\n\nfox\n: {}\n"
    output = fake.document(text.format("the dog", "a fox"), "markdown", fake.backwards)
    assert output == text.format("dog the", "fox a")


def test_labels_and_elements_that_touch_are_texts_of_their_own():
    page = "<span>The dog</span><span>A fox</span>\n<label>the name</label> <label>a size</label>"
    expected = (
        "<span>dog The</span><span>fox A</span>\n<label>name the</label> <label>size a</label>"
    )
    assert fake.document(page, "html", fake.backwards) == expected


def test_po_keeps_the_meaning_of_every_escape():
    output = fake.document(
        r'msgid "\033[1mthe \303\244 dog\\\t"' + '\nmsgstr ""', "po", fake.louder
    )
    assert output.endswith(r'msgstr "\033[1mTHE \303\244 DOG\\\t"')


def test_a_cue_s_lines_are_one_text_unless_two_people_speak():
    output = fake.document(SRT, "srt", fake.backwards)
    assert "jumps <i>fox</i> brown\r\nquick the\r\n" in output
    assert "{\\an8}- dog the\r\n- fox the\r\n" in output


def test_json_has_only_its_string_values_translated():
    output = json.loads(fake.document(JSON, "json", fake.backwards))
    assert output == {"the key": ["dog the", 1.0, None, '"fox"\nbrown lazy {n}'], "b": "42"}


def test_po_has_its_empty_entries_filled_for_every_plural_and_flagged():
    output = fake.document(PO, "po", fake.backwards)
    first, second, third, _ = polib.pofile(output)
    assert (first.msgstr, first.flags) == ("here %s Save\n", ["fuzzy", "c-format"])
    assert (second.msgstr, second.flags) == ("der Hund", [])
    assert third.msgstr_plural == {0: "foxes %d", 1: "fox one", 2: "foxes %d"} and third.fuzzy
    assert 'msgid "Save "\n"%s here\\n"' in output and output.endswith('#~ msgstr ""\n')


def test_xliff_1_has_its_empty_targets_filled_and_marked_for_review():
    state = 'state="needs-review-translation" state-qualifier="mt-suggestion"'
    target = f'<target {state}>here <ph id="2">%s</ph> &amp; <g id="1">Save</g> click</target>'
    assert fake.document(XLIFF_1, "xliff", fake.backwards) == (
        XLIFF_1.replace("here</source>", f"here</source>\n    {target}")
        .replace("<target state='new'/>", f"<target {state}>fox the</target>")
        .replace("'en-US'", "'en-US' target-language=\"de\"")
    )


def test_xliff_2_has_its_empty_targets_filled_and_marked_for_review():
    assert fake.document(XLIFF_2, "xliff", fake.backwards) == (
        XLIFF_2.replace("dog</source>", 'dog</source><target>dog <pc id="1">lazy</pc> the</target>')
        .replace("<segment>", '<segment state="translated" subState="t2t:needs-review">')
        .replace('"en"', '"en" trgLang="de"')
    )


def test_what_the_model_writes_stays_text_in_every_format():
    hostile = '1. <script>"a" & *b* [c](d) \\ --> |'

    def written(text, format):
        return fake.document(text, format, lambda source: hostile)

    page = etree.HTML(written("<p title='a dog'>the dog</p>", "html")).find(".//p")
    assert page.text == page.get("title") == hostile
    rendered = etree.HTML(MarkdownIt().render(written("the dog", "markdown")))
    assert [element.text for element in rendered.find("body").iterdescendants()] == [hostile]
    for text, format in ('"the dog"', "json"), ('msgid "the dog"\nmsgstr ""\n', "po"):
        assert written(text, format) == text  # A program would read those signs as its own.
    assert "<target" not in written(XLIFF_2, "xliff").partition("reviewed")[0]
    assert written(VTT, "vtt").count("-->") == 1 and "<script" not in written(VTT, "vtt")
    assert written(SRT, "srt").count("-->") == 2


@pytest.mark.parametrize(
    ("format", "text", "cause"),
    [
        ("json", '{\n"a": "b",\n}', "line 3: This is not valid JSON"),
        ("xliff", XLIFF_1.replace("</g>", ""), "line 5: This is not valid XML"),
        ("xliff", '<!DOCTYPE x [\n<!ENTITY a "b">]><xliff/>', "line 2: The XML declares entities"),
        ("xliff", XLIFF_2.replace('"en"', '"en" trgLang="fr"'), "line 1: The file's trgLang is fr"),
        ("po", 'msgid "a"\nmsgstr "b\n', "line 2: This is not valid PO"),
        ("po", '\nmsgid "a"\nmsgid "b"\nmsgstr ""', "line 2: An entry needs"),
        ("po", PO.replace("Language: de", "Language: pt_BR"), "line 2: The file is for pt_BR"),
        ("srt", SRT.replace("\r\n\r\n", "\r\n"), "line 6: A cue needs"),
        ("vtt", SRT, "line 1: A WebVTT file begins"),
    ],
)
def test_a_malformed_document_is_refused_with_its_line(format, text, cause):
    with pytest.raises(t2t.UserError, match=f"the file, {cause}"):
        fake.document(text, format)


SAMPLES = {"html": HTML, "markdown": MARKDOWN, "srt": SRT, "vtt": VTT, "json": JSON, "po": PO}


@pytest.mark.parametrize(
    ("format", "text"), [*SAMPLES.items(), ("xliff", XLIFF_1)], ids=lambda x: x[:8]
)
@given(random=st.randoms())
def test_a_damaged_document_is_translated_or_refused(format, text, random):
    start, end, place = sorted(random.randrange(len(text)) for _ in range(3))
    damaged = text[:start] + text[end : end + random.randrange(9)] + text[place:]
    try:
        assert isinstance(fake.document(damaged, format, fake.careless(0)), str)
    except t2t.UserError as error:
        assert re.match(r"the file, line \d+: ", str(error))


def test_the_ending_gives_the_format_and_an_unsupported_one_a_way_round():
    assert [documents.format_of(name) for name in ("A.HTM", "train.en", "")] == [
        "html",
        "text",
        "text",
    ]
    assert documents.format_of("a.csv", "text") == "text"
    with pytest.raises(t2t.UserError, match="(?s)report.docx is DOCX.*XLIFF"):
        documents.format_of("report.docx")


def test_the_command_and_python_translate_a_file_alike(cli, finished_run, tmp_path):
    (tmp_path / "a.html").write_text("\ufeff<p>big <b>red</b> dog</p>", "utf-8")
    assert cli("translate", finished_run, "--input", "a.html", "--output", "b.html").status == 0
    returned = t2t.load(finished_run).translate_file("a.html", "c.html")
    assert returned == "<p>groß <b>rot</b> Hund</p>"
    assert {(tmp_path / n).read_text("utf-8") for n in ("b.html", "c.html")} == {
        f"\ufeff{returned}"
    }
    assert cli("translate", finished_run, "--format", "json", stdin=b'["red"]').out == '["rot"]'
    assert "--raw is for lines" in cli("translate", finished_run, "--input", "a.html", "--raw").err
    (tmp_path / "scan").write_bytes(b"%PDF-1.7\nred dog")
    assert "scan is PDF" in cli("translate", finished_run, "--input", "scan").err


def test_the_command_and_python_say_what_they_left(cli, finished_run, tmp_path):
    (tmp_path / "a.md").write_text("red dog\n\n    some code\n")
    assert cli("translate", finished_run, "--input", "a.md").err.splitlines()[-2:] == [
        "1 segment was left as it was, because the text is code, an address or a placeholder: "
        "line 3.",
        "Translated 1 of 2 segments.",
    ]
    returned = t2t.load(finished_run).translate_file("a.md")
    assert (returned.translated, [each.line for each in returned.left]) == (1, [3])
