from hypothesis import given
from hypothesis import strategies as st

from t2t.serve.documents import Document

MARKUP = "<p>", "</p>", "<br/>", "<!-- a -->", "<!doctype html>", "<a href='x>y'>", "\n", " 1 "


def test_only_the_prose_of_html_is_replaced_and_it_stays_text():
    markup = """<!DOCTYPE html><P class=a>Fish &amp; chips <b>now</B></P>
    <script>if (a<b) go()</script><pre>keep <i>this</i></pre> &nbsp;42 <img alt="x"> a < b"""
    document = Document.of_html(markup)
    assert document.lines == ["Fish & chips", "now", "a < b"]
    assert document.filled(["<script>", "&", "c"]) == (
        """<!DOCTYPE html><P class=a>&lt;script&gt; <b>&amp;</B></P>
    <script>if (a<b) go()</script><pre>keep <i>this</i></pre> &nbsp;42 <img alt="x"> c"""
    )


@given(st.lists(st.sampled_from([*MARKUP, "<style>a{}</style>", "</code>"])))
def test_html_whose_text_is_put_back_is_as_it_was(pieces):
    markup = "<hr>word".join(pieces).replace("word\n", "word\n<hr>").replace("word 1", "word<hr>1")
    document = Document.of_html(markup)
    assert document.filled(document.lines) == markup
    assert len(document.lines) == markup.count("word")


@given(st.text(st.sampled_from("ab \t\r\n\u2028")))
def test_plain_text_keeps_its_lines_and_their_margins(text):
    document = Document.of_text(text)
    filled = document.filled("x" for _ in document.lines)
    expected = [line.replace(line.strip() or "?", "x", 1) for line in text.splitlines(True)]
    assert filled.splitlines(True) == expected
