"""What real files have beyond their format's standard. The model writes its words in capitals."""

import json
import re
import shutil
import subprocess

import polib
import pytest

from t2t.localize.report import Reason, Report
from tests import fake_models as fake

HEADER = 'msgid ""\nmsgstr "Language: de\\nContent-Type: text/plain; charset=UTF-8\\n"\n\n'


def loud(text, format):
    return fake.document(text, format, fake.louder)


def shown(text, format):
    searches = []
    fake.document(text, format, searches=searches)
    return searches[0][0]


def xliff(units, languages='source-language="en" target-language="de"'):
    return f'<xliff version="1.2"><file {languages}><body>{units}</body></file></xliff>'


def target(source):
    """The target that a source gets in XLIFF 1.2, from a model that turns sentences round."""
    unit = f'<trans-unit id="1"><source>{source}</source></trans-unit>'
    return re.search(
        "<target.*?>(.*)</target>", fake.document(xliff(unit), "xliff", fake.backwards)
    )[1]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("> [!TIP]\n> **the dog:** is here", "> [!TIP]\n> **THE DOG:** IS HERE"),
        (r"the $a \times bc$ or \(ab + c\) dog", r"THE $a \times bc$ OR \(ab + c\) DOG"),
        ('!!! tip "the dog"\n\n    the fox\n', '!!! tip "THE DOG"\n\n    THE FOX\n'),
        ('=== "the dog"\n    the fox\n', '=== "THE DOG"\n    THE FOX\n'),
        ("{% highlight sh %}\nthe dog\n{% endhighlight %}\n\nfox", None),
        ("the [dog](go.md){ .wide } is", "THE [DOG](go.md){ .wide } IS"),
        (
            "dog[^ab] fox[^cd]\n\n[^ab]: the dog\n[^cd]: fox",
            "DOG[^ab] FOX[^cd]\n\n[^ab]: THE DOG\n[^cd]: FOX",
        ),
        ("---\n# note\ntitle: the dog\n---\n\nfox", None),
        ("> <div>the dog</div>", "> <div>THE DOG</div>"),
        ('<img alt="dog" src="ab"> ![fox](ab "dog")', '<img alt="DOG" src="ab"> ![FOX](ab "DOG")'),
        ('<div translate="no">\n\nthe dog\n\n</div>\n\nfox', None),
        ("[fox](#the-dog)\n\n## the dog", '[FOX](#the-dog)\n\n## <a id="the-dog"></a>THE DOG'),
        ("# the dog {#own-name}", "# THE DOG {#own-name}"),
    ],
)
def test_markdown_s_extensions_keep_their_syntax_and_have_their_prose_translated(text, expected):
    assert loud(text, "markdown") == (expected or text.replace("fox", "FOX"))


def test_markdown_is_translated_below_the_tenth_level_of_a_list_and_after_it():
    text = "".join(f"{'  ' * level}- dog\n" for level in range(15)) + "\n# fox\n"
    assert loud(text, "markdown") == text.upper()


@pytest.mark.parametrize(
    "text",
    [
        "<p>the <?php echo $user->name; ?> dog and <%= user.name %> fox</p>",
        "<p>{% if a > b and c < d %}the dog{% else %}the fox{% endif %}</p>",
        """<img alt="{{ _('house') }}" title="the dog" {% if x %}hidden{% endif %}>""",
        '<table><tr><td lang="fr">oui<tr><td>the dog</table><p translate="no">foo<h2>the fox</h2>',
        '<dl><dt translate="no">foo<dd>the dog</dl>',
        '<button><span class="material-icons">search</span> the dog</button>',
        '<input type="submit" name="action" value="save" title="the dog">',
        "<p>the dog&#39;s &lt;fox&gt; and &quot;a&amp;b=c&quot;</p>".replace("fox", "tag"),
    ],
)
def test_html_keeps_its_templates_and_values_in_their_own_bytes(text):
    expected = re.sub(r"\b(?:the|dog|fox|and(?= <| &))\b", lambda word: word[0].upper(), text)
    assert loud(text, "html") == expected


def test_an_option_still_submits_its_old_text():
    output = loud("<select><option>small<option value=l>large</select>", "html")
    assert output == '<select><option value="small">SMALL<option value=l>LARGE</select>'


def test_an_element_of_a_framework_is_part_of_its_sentence_unless_it_stands_in_a_row():
    assert shown("<p>you can <x-link>save it</x-link> here</p>", "html") == ["you can save it here"]
    assert shown("<x-a><x-b>the dog</x-b>\n<x-c>a fox</x-c></x-a>", "html") == ["the dog", "a fox"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Save $1 over $2 here", "here $2 over $1 Save"),
        ("Save $OPEN$the dog$CLOSE$ here", "here $OPEN$dog the$CLOSE$ Save"),
        ("Save **the dog** or [lazy fox](terms)", "[fox lazy](terms) or **dog the** Save"),
        ("Save [name] here", "here [name] Save"),
        ("the Qu&ick fox", "fox Qu&ick the"),
        ("the B_rown fox", "fox B_rown the"),
        ("it''s the {0}", "{0} the it''s"),
        ("one dog | many dogs", "dog one | dogs many"),
        ("the dog &amp; <b>a fox</b>", "<b>fox a</b> &amp; dog the"),
    ],
)
def test_a_message_keeps_what_its_program_reads(text, expected):
    assert json.loads(fake.document(json.dumps(text), "json", fake.backwards)) == expected


def test_a_shortcut_is_hidden_from_the_model_and_goes_to_its_letter_or_to_the_first():
    assert shown('["Pre&ferences", "P_ause"]', "json") == ["Preferences", "Pause"]
    outputs = {"Save": "Sichern", "Close": "Schließen"}
    assert fake.document('["Sav&e", "Cl_ose"]', "json", outputs.get) == '["Sich&ern", "_Schließen"]'


def test_an_apostrophe_of_the_model_does_not_quote_an_icu_placeholder():
    assert fake.document('"the {dog}"', "json", lambda _: "l'X") == '"l’{dog}"'


def test_json_keeps_its_metadata_and_the_spelling_of_its_escapes():
    text = r"""{"@@locale": "en", "a": "the \u003cb\u003edog\u003c\/b\u003e",
    "@a": {"type": "text"}, "b": {"message": "the fox", "description": "a note"}}"""
    expected = re.sub("the|dog|fox", lambda word: word[0].upper(), text).replace('"en"', '"de"')
    assert loud(text, "json") == expected


def test_po_keeps_a_doubled_percent_sign_and_doubles_a_new_one():
    entry = '#, c-format\nmsgid "{}"\nmsgstr ""\n'
    assert '"IT IS 100%% %(user)s"' in loud(entry.format("it is 100%% %(user)s"), "po")
    output = fake.document(entry.format("%s is 5 percent"), "po", lambda _: "X ist 5%")
    assert output.endswith('msgstr "%s ist 5%%"\n')


def test_a_message_that_is_wrapped_is_one_sentence_and_keeps_its_margins():
    text = r'msgid "\n  Save the quick\n  brown fox here.\n  Size: %d\n"' + '\nmsgstr ""'
    assert shown(text, "po") == ["Save the quick brown fox here.", "Size: 37"]
    assert loud(text, "po").endswith(
        r'msgstr "\n  SAVE THE QUICK\n  BROWN FOX HERE.\n  SIZE: %d\n"'
    )


def test_a_half_filled_entry_gets_the_forms_that_it_lacks():
    text = 'msgid "a dog"\nmsgid_plural "%d dogs"\nmsgstr[0] "ein Hund"\nmsgstr[1] ""\n'
    (entry,) = polib.pofile(loud(text, "po"))
    assert entry.fuzzy and entry.msgstr_plural == {0: "ein Hund", 1: "%d DOGS"}


TEMPLATE = r"""msgid ""
msgstr ""
"Language: \n"
"Content-Type: text/plain; charset=CHARSET\n"
"Plural-Forms: nplurals=INTEGER; plural=EXPRESSION;\n"

#| msgid "the old dog"
msgid "the new dog"
msgstr ""

#, c-format
msgid "%d dog"
msgid_plural "%d dogs"
msgstr[0] ""
msgstr[1] ""
"""


@pytest.mark.skipif(not shutil.which("msgfmt"), reason="It needs gettext's msgfmt.")
@pytest.mark.parametrize(("language", "forms"), [("de", 2), ("pl", 3), ("ja", 1)])
def test_a_template_becomes_a_catalog_that_gettext_accepts(language, forms):
    output = fake.document(TEMPLATE, "po", fake.louder, task=fake.task(languages=("en", language)))
    command = ["msgfmt", "--check", "--use-fuzzy", "--output=/dev/null", "-"]
    assert subprocess.run(command, input=output, text=True, capture_output=True).returncode == 0
    catalog = polib.pofile(output)
    assert catalog.metadata["Language"] == language and len(catalog[1].msgstr_plural) == forms


def test_xliff_keeps_pairs_of_codes_around_words_and_translates_icu_s_branches():
    link = 'the <x id="START_LINK"/> lazy dog <x id="CLOSE_LINK"/> jumps'
    assert target(link) == 'jumps <x id="START_LINK"/>dog lazy<x id="CLOSE_LINK"/> the'
    plural = '{N, plural, =0 {no dogs} other {<x id="N"/> lazy dogs}}'
    assert target(plural) == '{N, plural, =0 {dogs no} other {dogs lazy <x id="N"/>}}'
    assert target("<![CDATA[the <b>dog</b>]]>") == "&lt;b&gt;dog&lt;/b&gt; the"


def test_xliff_has_only_the_empty_sentences_of_a_target_filled():
    first, second = '<mrk mtype="seg" mid="1">{}</mrk> ', '<mrk mtype="seg" mid="2">{}</mrk>'
    sources = first.format("the dog") + second.format("the fox")
    unit = f"<source>the dog the fox</source><seg-source>{sources}</seg-source>"
    unit += f"<target>{first.format('der Hund')}{second.format('')}</target>"
    output = loud(xliff(f'<trans-unit id="1">{unit}</trans-unit>'), "xliff")
    assert f"{first.format('der Hund')}{second.format('THE FOX')}</target>" in output


def test_xliff_2_keeps_the_text_between_markers_even_over_several_segments():
    start, end = '<sm id="m" translate="no"/>', '<em startRef="m"/>'
    segments = f"the {start}red dog{end} fox", f"the {start}red", f"red dog{end}"
    units = "".join(f"<segment><source>{each}</source></segment>" for each in segments)
    output = loud(f'<xliff version="2.0"><file><unit>{units}</unit></file></xliff>', "xliff")
    targets = re.findall("<target>(.*?)</target>", output)
    assert targets == [f"THE {start}red dog{end} FOX", f"THE {start}red"]


def test_a_template_whose_target_language_is_its_source_s_is_translated():
    unit = '<trans-unit id="1"><source>the dog</source><target>the dog</target></trans-unit>'
    output = loud(xliff(unit, 'source-language="en" target-language="en"'), "xliff")
    assert 'target-language="de"' in output and ">THE DOG</target>" in output


def cues(*texts):
    times = "{0}\n00:00:0{0},000 --> 00:00:0{0},900\n{1}\n\n"
    return "".join(times.format(number, text) for number, text in enumerate(texts, 1))


def test_a_sentence_that_runs_over_cues_is_translated_whole_and_shared_among_them():
    text = cues("<i>the quick</i>", "<i>lazy dog.</i>", "Save it.")
    assert shown(text, "srt") == ["the quick lazy dog.", "Save it."]
    expected = cues("<i>dog. lazy</i>", "<i>quick the</i>", "it. Save")
    assert fake.document(text, "srt", fake.backwards) == expected
    one_word = fake.document(cues("the", "dog."), "srt", lambda source: "so")
    assert one_word == cues("so", "so")


def test_a_cue_may_have_an_empty_line_within_it():
    text = cues("the dog\n\nthe fox.", "here.")
    assert loud(text, "srt") == text.upper()


def test_a_sound_and_a_speaker_s_name_keep_their_lines():
    assert loud(cues("[dog barks]\nANNA: who is it?"), "srt") == cues(
        "[DOG BARKS]\nANNA: WHO IS IT?"
    )
    assert shown(cues("[dog barks]\nANNA: who is it?"), "srt") == ["dog barks", "who is it?"]


def test_automatic_captions_keep_their_line_of_one_space_and_their_times_rise():
    text = (
        "WEBVTT\n\n00:00.000 --> 00:02.000\n \nthe<00:00.400><c> lazy</c><00:00.800><c> dog</c>\n"
    )
    output = fake.document(text, "vtt", fake.backwards)
    assert re.findall(r"<(\d.*?)>", output) == ["00:00.400", "00:00.800"]
    assert re.sub("<.*?>", "", output).endswith("02.000\n \ndog lazy the\n")


def test_every_segment_is_accounted_for_and_a_copy_is_not_marked_as_a_translation():
    entries = ["the dog", "Save", "%s/%s", "the fox", "click here"]
    text = HEADER + "".join(f'msgid "{each}"\nmsgstr ""\n\n' for each in entries)
    text += 'msgid "lazy"\nmsgstr "faul"\n'
    outputs = {"the dog": "der Hund", "Save": "Save", "the fox": "der *Fuchs", "click here": "..."}
    report = Report(print)
    catalog = polib.pofile(fake.document(text, "po", outputs.get, report))
    assert [(each.msgstr, each.fuzzy) for each in catalog] == [
        ("der Hund", True),
        *[("", False)] * 4,
        ("faul", False),
    ]
    reasons = Reason.COPY, Reason.CODE, Reason.STRUCTURE, Reason.STRUCTURE, Reason.TRANSLATED
    assert (report.translated, report.left) == (1, list(zip(range(7, 20, 3), reasons, strict=True)))


def test_many_warnings_of_one_kind_become_a_count_with_a_few_examples():
    messages = []
    report = Report(messages.append)
    fake.document("the dog\n" * 50 + "Save\n" * 12, "text", lambda s: s.replace("dog", "7"), report)
    report.finish(print)
    assert [message[:18] for message in messages[:3]] == [f"Line {n}: The number" for n in "123"]
    assert messages[3:] == [
        "In all, 50 translations have numbers that differ from their source's.",
        "12 segments were left as they were, because the model gave the text back unchanged: "
        "lines 51, 52, 53, 54, 55, 56, 57, 58, 59, 60 and 2 more.",
    ]
    assert report.summary == "Translated 50 of 62 segments."


@pytest.mark.parametrize(
    ("format", "text"),
    [
        ("html", "<p>the dog<sup>[1]</sup> and the fox<sup>*</sup></p>"),
        ("html", '<script src="a.js"/><p>the dog</p>'),
        ("html", """<script>write("<script><p>it<\\/script>")</script><p>the dog</p>"""),
        ("html", '<option value="1" label="the dog">the fox'),
        ("json", '"the dog<sup>{n}</sup> and the <style> and the fox"'),
        ("json", '["the dog", "{n, plural, other {a b"]'),
        ("text", "the <code>x</code> and <code> the dog"),
        ("markdown", "!!! the dog and the fox\n\n[a]: b (the dog)"),
    ],
)
def test_no_text_is_swallowed_or_doubled(format, text):
    assert loud(text, format) == re.sub(
        r"\b(the|dog|fox|and)\b", lambda word: word[0].upper(), text
    )


@pytest.mark.parametrize("invented", ["%d the dog", "the {0} dog", "<b>the</b> dog"])
def test_a_message_does_not_gain_a_placeholder(invented):
    text = '"Save 5% of it"'
    assert fake.document(text, "json", lambda source: invented) == text


def test_an_ampersand_within_a_word_of_prose_is_no_shortcut():
    assert fake.shown("It is rock&roll.") == ["It is rock&roll."]


def test_a_plural_entry_stays_empty_if_one_of_its_forms_is_a_copy():
    text = 'msgid "a dog"\nmsgid_plural "the dogs"\nmsgstr[0] ""\nmsgstr[1] ""\n'
    assert fake.document(text, "po", {"a dog": "a dog.", "the dogs": "die Hunde"}.get) == text


def test_po_s_escaped_bytes_are_read_character_by_character():
    output = fake.document(r'msgid "Gr\303\266\303\237e it"' + '\nmsgstr ""', "po", fake.backwards)
    assert output.endswith(r'msgstr "it Gr\303\266\303\237e"')


@pytest.mark.parametrize(
    ("format", "text", "sentences"),
    [
        ("html", 'in 1945<sup><a href="#n">2</a></sup> it is', ["in 1945 it is"]),
        ("html", "only <b>19</b><span>99</span> a day", ["only 19 a day"]),
        (
            "html",
            "@if (a(b)) {\nthe dog\n} @else if (c) { a fox }@let d = e;",
            ["the dog", "a fox"],
        ),
        ("json", '["MMM d, yyyy", "type yyyy-MM-dd here"]', ["type X here"]),
        ("json", '"Save [name] for $1 here"', ["Save X for Y here"]),
        ("json", '["<no name given>", "dog;fox;"]', ["no name given", "dog", "fox;"]),
        ("json", r'"use [gallery ids=\"1\"] here"', ["use X here"]),
        ("json", '"{n, plural, one {# dog} other {# dogs}}"', ["1 dog", "37 dogs"]),
        ("markdown", "export const a = 'red';\n\nit ==is so== here", ["it is so here"]),
    ],
)
def test_the_model_is_shown_only_prose(format, text, sentences):
    assert shown(text, format) == sentences


def test_a_placeholder_that_ends_a_word_stays_behind_it():
    assert fake.document("the dog{{ s }} jumps", "html", fake.backwards) == "jumps dog{{ s }} the"


def test_words_in_braces_are_reported():
    (result,) = fake.translated(["Save {0,choice,0#no dogs here|1#a dog} it"], fake.backwards)
    assert "Words in braces" in result.warning


def test_an_icu_key_that_only_ends_in_one_is_not_singular():
    text = '"{n,plural,one{# fox} other {{kind, select, phone {# dogs} none {# cats}}}}"'
    assert shown(text, "json") == ["1 fox", "37 dogs", "37 cats"]


@pytest.mark.parametrize(("first", "second"), [("&#39;", "&apos;"), ("&apos;", "&#39;")])
def test_a_character_that_the_source_escapes_in_two_ways_gets_the_first(first, second):
    assert loud(f"dog{first} fox{second}", "html") == f"DOG{first} FOX{first}"
