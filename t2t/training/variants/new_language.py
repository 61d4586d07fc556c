"""Adding a language to a multilingual model: its token, and the subwords that its text needs."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

import regex

from t2t.config import Config
from t2t.data.splits import Splits
from t2t.data.tokenizers.imported import ImportedTokenizer
from t2t.data.tokenizers.protocol import WORD_MARK, Tokenizer
from t2t.data.tokenizers.subword import SentencePieceTokenizer
from t2t.errors import UserError
from t2t.runtime.console import notice_once
from t2t.tasks.task import Task
from t2t.text import languages

_SAMPLE_PAIRS = 100_000
# A new subword must occur this often, and once in this many words, to be worth its embedding.
_LEAST_COUNT, _WORDS_PER_OCCURRENCE = 8, 50_000
_MERGES_PER_ROUND, _MOST_ROUNDS = 500, 16
_PART_OF_A_WORD = regex.compile(rf"{WORD_MARK}?[\p{{L}}\p{{M}}]*")
_LETTER = regex.compile(r"[\p{L}\p{M}\p{P}]")
_Subwords = SentencePieceTokenizer | ImportedTokenizer


def tokens_of(tokenizer: Tokenizer) -> Mapping[str, int]:
    """Return each language's token, if the model is one of ours, NLLB, M2M-100 or mBART."""
    if isinstance(tokenizer, SentencePieceTokenizer):
        return tokenizer.language_tokens
    if isinstance(tokenizer, ImportedTokenizer) and tokenizer.marks_source_language:
        return tokenizer.numbering.tags
    return {}


def lacking(task: Task, config: Config) -> list[str]:
    """List the config's languages that a multilingual model with `task` does not know."""
    if not (tokens := tokens_of(task.tokenizer)) or not config.task == task.name == "translation":
        return []
    known = [*tokens, *(source for source, _ in task.directions), task.source_lang]
    named = (language for pair in config.data.language_pairs for language in pair)
    return [each for each in dict.fromkeys(named) if not _is_among(each, known)]


def _is_among(language: str, known: Sequence[str]) -> bool:
    label = languages.choose(language, list(dict.fromkeys(filter(None, known))))
    return bool(label) and not languages.differ_in_script(language, str(label))


def check(task: Task, config: Config, name: object) -> None:
    """Refuse a `train.like` that means nothing, and a new language for frozen embeddings."""
    new, tokens = lacking(task, config), tokens_of(task.tokenizer)
    if like := config.train.like:
        if not new:
            cause = "has this run's languages already" if tokens else "has no language tokens"
            raise UserError(f"--like is for a new language, and {name} {cause}. Leave it out.")
        if not languages.choose(like, list(tokens)):
            raise UserError(
                f"--like is {like}, but {name} has tokens only for {', '.join(tokens)}."
            )
    is_frozen = config.adapt.freezes or config.train.freeze_embeddings
    if new and is_frozen and not config.train.new_vocabulary:
        raise UserError(
            f"{name} lacks {' and '.join(new)}, and frozen embeddings cannot learn a language.\n"
            "Fine-tune the whole model first (adapt.method=full), and then adapt that run."
        )


def extend(tokenizer: Tokenizer, new: Sequence[str], text: Splits) -> Tokenizer:
    """Return `tokenizer` with the tokens of the `new` languages, and with subwords for their text.

    One of our models gets its tokens later, like any that is trained in several directions.
    """
    if not new:
        return tokenizer
    assert isinstance(tokenizer, SentencePieceTokenizer | ImportedTokenizer)
    words, known_words = Counter[str](), set[str]()
    for direction, pairs in text.samples_by_direction(_SAMPLE_PAIRS).items():
        for language, sentences in zip(direction, zip(*pairs, strict=True), strict=True):
            for sentence in sentences:
                (words if language in new else known_words).update(sentence.split())
    larger = _with_subwords(tokenizer, words, known_words)
    added = len(set(larger.pieces).difference(tokenizer.pieces))
    notice_once(f"The model lacks {' and '.join(new)}, for which it gains {added:,} subwords.")
    for language in new:
        if isinstance(larger, ImportedTokenizer):
            larger = larger.with_tag(*_spell_tag(language, larger))
    return larger


def starting_tokens(new: Tokenizer, old: Tokenizer, like: str | None) -> dict[int, list[int]]:
    """Map each language token that only `new` has to the tokens of `old` that it starts from."""
    if not (known := tokens_of(old)):
        return {}
    label = like and languages.choose(like, list(known))
    origins = [known[label]] if label else list(known.values())
    return {token: origins for name, token in tokens_of(new).items() if name not in known}


def _spell_tag(language: str, tokenizer: ImportedTokenizer) -> tuple[str, str]:
    """Return the label and the token of a new language, in the style of the model's own."""
    if not (parsed := languages.parse(language)):
        raise UserError(f"{language} is no language's name or code, so it cannot get a token.")
    label, token = next(iter(tokenizer.numbering.tags.items()))
    piece, code = tokenizer.pieces[token], str(parsed.language)
    if re.fullmatch(r"[a-z]{3}_[A-Z][a-z]{3}", piece):  # NLLB's labels are its tokens.
        label = piece = f"{parsed.to_alpha3()}_{parsed.maximize().script}"
    else:
        label, piece = code, f"__{code}__" if piece.startswith("__") else f"{code}_XX"
    if label in tokenizer.numbering.tags:
        raise UserError(f"The model has one token for {label}, whatever the script. Ask for that.")
    return label, piece


def _with_subwords(tokenizer: _Subwords, words: Counter[str], known: Iterable[str]) -> _Subwords:
    """Go on with byte-pair encoding (section 5.1) from where the vocabulary stopped.

    Two subwords are never merged if they also meet in the `known` words, so that the model goes on
    reading its own languages as it has learned them.
    """
    least = max(_LEAST_COUNT, words.total() // _WORDS_PER_OCCURRENCE)
    pieces = set(tokenizer.pieces)
    letters = {letter for word in words for letter in word if _LETTER.match(letter)}
    known_words = sorted(known)
    # Our vocabularies spell a missing letter in bytes, which cannot be merged.
    tokenizer = tokenizer.with_subwords(sorted(letters - pieces - set("".join(known_words))))
    untouchable = {"".join(pair) for pair in _neighbors(tokenizer, dict.fromkeys(known_words, 1))}
    for _ in range(_MOST_ROUNDS):
        merges, lefts, rights = list[str](), set[str](), set[str]()
        pieces = set(tokenizer.pieces)
        for (left, right), count in _neighbors(tokenizer, words).most_common():
            if count < least or len(merges) == _MERGES_PER_ROUND:
                break
            merged = left + right
            # Of two merges that may overlap, the rarer waits until it has been counted again.
            is_free = left not in rights and right not in lefts and merged not in pieces
            if is_free and merged not in untouchable and _PART_OF_A_WORD.fullmatch(merged):
                merges.append(merged)
                lefts.add(left)
                rights.add(right)
                pieces.add(merged)
        if not merges:
            break
        tokenizer = tokenizer.with_subwords(merges)
    return tokenizer


def _neighbors(tokenizer: Tokenizer, words: Mapping[str, int]) -> Counter[tuple[str, str]]:
    """Count the pairs of subwords that meet within `words`, which maps each word to its count."""
    counts = Counter[tuple[str, str]]()
    for ids, count in zip(tokenizer.encode(list(words)), words.values(), strict=True):
        for left, right in pairwise(ids[:-1]):
            counts[tokenizer.pieces[left], tokenizer.pieces[right]] += count
    return counts
