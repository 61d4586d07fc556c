"""t2t's normalisation of text as rules of a SentencePiece model, for tools that know only that."""

import functools
import sys
import tempfile
import unicodedata
from itertools import permutations
from pathlib import Path

import sentencepiece
from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

from t2t.data.tokenizers.imported import ImportedTokenizer
from t2t.data.tokenizers.protocol import WORD_MARK, Tokenizer
from t2t.data.tokenizers.subword import SentencePieceTokenizer, escape


def model_of(tokenizer: Tokenizer) -> bytes:
    """A SentencePiece model that gives the tokenizer's ids for text that t2t has not normalized."""
    assert isinstance(tokenizer, SentencePieceTokenizer | ImportedTokenizer)
    model = ModelProto.FromString(tokenizer.model)
    if model.normalizer_spec.precompiled_charsmap:  # An imported model's NFKC does all of this.
        _keep_added_characters(model)
    else:
        escapes_marks = not isinstance(tokenizer, ImportedTokenizer)
        model.normalizer_spec.name = "user_defined"
        model.normalizer_spec.precompiled_charsmap = _compiled_rules(escapes_marks)
    return model.SerializeToString()


def _keep_added_characters(model: ModelProto) -> None:
    """Remove the rules that rewrite a character which fine-tuning added, such as a joiner.

    SentencePiece exempts a user-defined piece from its rules, but transformers does not.
    """
    normalizer = sentencepiece.SentencePieceNormalizer(model_proto=model.SerializeToString())
    added = [x for x in model.pieces if x.type == x.USER_DEFINED and len(x.piece) == 1]
    if not added:
        return
    characters = {entry.piece for entry in added}
    rules = {text: normal for text, normal in normalizer.Decompile() if text[0] not in characters}
    model.normalizer_spec.precompiled_charsmap = _compile(rules)
    for entry in added:
        entry.type = entry.NORMAL


@functools.cache
def _compiled_rules(escapes_marks: bool) -> bytes:
    """Every kind of white space becomes a space, and every spelling of a letter its NFC form."""
    rules = {WORD_MARK: escape(WORD_MARK)} if escapes_marks else {}
    for character in map(chr, range(sys.maxunicode + 1)):
        if character.isspace():
            rules[character] = " "
        elif not unicodedata.is_normalized("NFD", character):
            rules |= {text: _composed(text) for text in _spellings(character)}
    return _compile(rules)


def _compile(rules: dict[str, str]) -> bytes:
    lines = (f"{_hex(text)}\t{_hex(normal)}\n" for text, normal in rules.items() if text != normal)
    with tempfile.TemporaryDirectory() as folder:
        (table := Path(folder, "rules.tsv")).write_text("".join(lines))
        sentencepiece.set_min_log_level(2)
        normalizer = sentencepiece.SentencePieceNormalizer(rule_tsv=str(table))
    compiled = ModelProto.FromString(normalizer.serialized_model_proto())
    return compiled.normalizer_spec.precompiled_charsmap


def _spellings(character: str) -> set[str]:
    """Every spelling of a character: composed, partly composed, or decomposed in any order."""
    base, *marks = list(unicodedata.normalize("NFD", character))
    apart = [base + "".join(order) for order in permutations(marks)]
    partly = (_composed(text[:cut]) + text[cut:] for text in apart for cut in range(1, len(text)))
    return {text for text in (character, *partly) if _composed(text) == _composed(character)}


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _hex(text: str) -> str:
    return " ".join(f"{ord(character):X}" for character in text)
