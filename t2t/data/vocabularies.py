"""From the files of a vocabulary, of whatever kind, to its tokenizer."""

import json
from collections.abc import Mapping

from t2t.data.classes import LABELS_FILE, Labels
from t2t.data.imported_tokenizer import IMPORTED_FILES, NUMBERING_FILE, ImportedTokenizer
from t2t.data.tokenizer import SUBWORDS_FILE, Tokenizer
from t2t.data.words import WORDS_FILE, Words

FILES = SUBWORDS_FILE, *IMPORTED_FILES, WORDS_FILE, LABELS_FILE


def tokenizer_of(files: Mapping[str, bytes]) -> Tokenizer:
    if LABELS_FILE in files:
        others = {name: file for name, file in files.items() if name != LABELS_FILE}
        return Labels(tokenizer_of(others), json.loads(files[LABELS_FILE]))
    if WORDS_FILE in files:
        return Words(files[WORDS_FILE])
    return ImportedTokenizer(files) if NUMBERING_FILE in files else Tokenizer(files[SUBWORDS_FILE])
