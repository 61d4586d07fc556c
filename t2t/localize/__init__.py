"""Translating real text, which has placeholders, inline tags, glossary terms and a file format.

`pipeline.py` takes a text through these steps:

1. `documents/` finds a file's segments.
2. `protection.py` cuts a segment into words and protected spans, using `markup.py`.
3. `masking.py` takes the spans out, and with `coverage.py` the words that the vocabulary lacks.
4. `sentence.py` makes the model's input for each sentence, and restores the spans in its output.
5. `alignment.py` puts the inline tags around the corresponding words of the translation.
6. `escaping.py` writes the translation in the file's format, and checks its structure.
7. `translated.py` holds the result, and `report.py` says what a person should check.

These words are used throughout:

- A *segment* is a line, or a part of a document such as a paragraph, that is translated as a whole.
- A *protected span*, or just *span*, must appear in the translation unchanged and exactly once. It
  may be a placeholder, a URL, a piece of code, an inline tag or a line break.
- A *piece* is a protected span, or a string of the ordinary text between spans.
- *Raw* text is as it stands in the file, with the format's escapes such as `&amp;`.
- A *stand-in* is a letter or a number that the model reads in place of a span, and usually copies.
- A *constraint* is a stand-in or a glossary's term that a sentence's translation must contain.
- An *atom* is a word, a number, or any other single character. Text is aligned atom by atom.
- A *cell* is a piece of a translation, together with its alignment to the source.

Models write unforeseen things, and some dialect of markup will always be misread. So each written
translation is parsed again, and if its structure has changed, the segment is translated in smaller
parts or is left as it was.
"""
