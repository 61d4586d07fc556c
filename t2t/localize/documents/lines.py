"""Plain text, in which each line is a segment."""

import re

from t2t.localize.documents.document import Document
from t2t.localize.marks import Segment, Syntax


def read(document: Document) -> None:
    syntax = Syntax(languages=document.languages)
    for line in re.finditer(r"\S(?:[^\n\r\u2028\u2029]*\S)?", document.text):
        document.splice(*line.span(), Segment(line[0], syntax, line.start()))
