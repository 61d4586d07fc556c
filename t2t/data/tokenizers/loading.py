"""From the files of a vocabulary, of whatever kind, to its tokenizer."""

import json
from collections.abc import Mapping

from t2t.data.media.features import FEATURES_FILE, Features
from t2t.data.tokenizers.brackets import BRACKETS_FILE, Brackets, WordPieces
from t2t.data.tokenizers.classes import LABELS_FILE, Labels
from t2t.data.tokenizers.imported import IMPORTED_FILES, NUMBERING_FILE, ImportedTokenizer
from t2t.data.tokenizers.pair import TokenizerPair
from t2t.data.tokenizers.subword import SUBWORDS_FILE, Tokenizer
from t2t.data.tokenizers.words import WORDS_FILE, Words

FILES = SUBWORDS_FILE, *IMPORTED_FILES, WORDS_FILE, LABELS_FILE, BRACKETS_FILE, FEATURES_FILE


def load_tokenizer(files: Mapping[str, bytes]) -> Tokenizer:
    def without(own: str) -> Tokenizer:
        return load_tokenizer({name: file for name, file in files.items() if name != own})

    if LABELS_FILE in files:
        return Labels(without(LABELS_FILE), json.loads(files[LABELS_FILE]))
    if FEATURES_FILE in files:
        return TokenizerPair(Features(files[FEATURES_FILE]), without(FEATURES_FILE))
    if BRACKETS_FILE in files:
        return TokenizerPair(WordPieces(files[SUBWORDS_FILE]), Brackets(files[BRACKETS_FILE]))
    if WORDS_FILE in files:
        return Words(files[WORDS_FILE])
    return ImportedTokenizer(files) if NUMBERING_FILE in files else Tokenizer(files[SUBWORDS_FILE])
