"""Recognizing a language's many names: `en`, `EN`, `en-US`, `eng`, `English`, `text_en`."""

import functools
import re
from collections.abc import Sequence
from typing import Any

import langcodes
from langcodes import Language
from langcodes.data_dicts import MACROLANGUAGES
from langcodes.registry_parser import parse_registry

from t2t.errors import UserError

# Words that are never read as languages, although some are valid codes of rare languages.
_NO_LANGUAGES = {"src", "tgt", "trg", "ref", "hyp", "txt", "tok", "bpe", "raw", "und"}
# Words that a column's header may have beside its language, as in "source_text_en".
_FILLERS = _NO_LANGUAGES | {"source", "target", "text", "sentence", "sentences", "segment"}
_FILLERS |= {"original", "translation", "translated", "lang", "string", "word", "words", "phrase"}
_FILLERS |= {"term", "terms"}
# Tags that tools write and the standard lacks: .NET's for Chinese, and mBART's "any region".
_OLD_TAGS = {"-chs": "-Hans", "-cht": "-Hant", "-xx": ""}
_OWN_CODES = {"ns": "nso"}  # M2M-100 has its own code for Northern Sotho.
_LONGEST_SPELLING = 60
SAMPLE = 1000  # The characters of a text that `identifier` needs to tell its language.


@functools.lru_cache(maxsize=4096)
def parse(spelling: str) -> Language | None:
    """Parse a language's code or name, or return None. An ambiguous word is read as a code."""
    if len(spelling) > _LONGEST_SPELLING or spelling.lower() in _NO_LANGUAGES:
        return None
    if not (words := re.findall(r"[^\s_()\[\],-]+", spelling)) or not spelling.isprintable():
        return None
    tag = re.sub(r"-\w+$", lambda last: _OLD_TAGS.get(last[0].lower(), last[0]), "-".join(words))
    return _by_code(tag) or _by_name(words)


def listed(spelling: str) -> list[str]:
    """Split a list of languages such as `de,fr`. Any other string comes back as the only item."""
    parts = re.split(r"\s*[,;+/]\s*|\s+(?=[a-z]{2,3}\b)", spelling.strip())
    is_list = all(map(is_common, parts)) and len(set(map(tag, parts))) > 1
    return parts if is_list and ("," in spelling or len(set(map(code, parts))) > 1) else [spelling]


def check_one(spelling: str) -> None:
    """Refuse a list such as `de,fr`, which would be taken for German as it is spoken in France."""
    if len(set(map(code, listed(spelling)))) > 1:
        raise UserError(
            f"{spelling!r} names several languages, and only training takes more than one.\n"
            "Run the command once for each. A region is written with a hyphen: de-AT."
        )


def code(spelling: str) -> str:
    """Return the base language's code: `zh` for `zh-TW`, `cmn` or `Chinese`.

    For a label that names no language, return its part before any `-` or `_`, in lower case.
    """
    language = parse(spelling)
    if not language:
        return re.split("[-_]", spelling)[0].lower()
    base = str(language.prefer_macrolanguage().language)
    # Merge codes that mean one language here: Norwegian's "nb" and "no", and Tagalog's two codes.
    return {"nb": "no", "tl": "fil"}.get(base, base)


def tag(spelling: str) -> str:
    """Return a language's standard tag: `en-US` for `English (US)`.

    If `spelling` names no language, return its words joined by hyphens.
    """
    language = parse(spelling) or (parse(_bare(spelling)) if is_common(spelling) else None)
    return str(language) if language else "-".join(re.findall(r"\w+", spelling)) or "text"


def name(spelling: str) -> str:
    """The language's English name: `German` for `de-DE`."""
    return Language.get(code(spelling)).display_name("en") if parse(spelling) else spelling


def full_name(spelling: str) -> str:
    """The language's English name with its region: `German (Germany)` for `de-DE`."""
    return language.display_name("en") if (language := parse(spelling)) else spelling


@functools.cache
def usual_spellings(spelling: str) -> frozenset[str]:
    """Return a language's codes and its English and native names, in lower case."""
    if not parse(spelling):
        return frozenset([spelling.casefold()])
    base = Language.get(code(spelling))
    usual = spelling, tag(spelling), str(base), base.to_alpha3(), name(spelling), base.autonym()
    return frozenset(map(str.casefold, usual))


def is_common(label: str) -> bool:
    """Whether a label names a language that has a two-letter code.

    Other languages are excluded, because most words of three letters are some language's code.
    """
    return label.lower() != "id" and len(code(bare := _bare(label))) == 2 and bool(parse(bare))


def is_single(tag: str) -> bool:
    """Whether a tag is the code of one language, and not of a group (`gem`, `cpp`) or a name."""
    language = _by_code(tag.replace("_", "-"))
    return language is not None and language.language not in _groups()


def includes(tag: str, other: str) -> bool:
    """Whether `other` is the language `tag` or one of its varieties, as `yue` is of `zh`."""
    language = re.split("[-_]", other)[0]
    return code(tag) in (code(other), code(MACROLANGUAGES.get(code(language), other)))


def words_in(label: str) -> list[str]:
    """Split a header such as `source_text`, `sourceLang` or `English words/phrases` into words."""
    spaced = re.sub(r"(?<=[a-z]{3})(?=[A-Z][a-z])", " ", label[: _LONGEST_SPELLING + 1])
    return re.findall(r"[^\s_()\[\],:/-]+", spaced)


def closeness(wanted: str, label: str) -> int:
    """Score how well `label` matches the column or language `wanted`, from 0 (no match) to 5."""
    if label.casefold() == wanted.casefold() and label.casefold() != "id":
        return 4 + (label == wanted)
    one, other = parse(wanted), parse(bare := _bare(label))
    if not one or not other or code(wanted) != code(bare) or _conflict(one, other):
        return 0
    if label.casefold() == "id":  # "id" is taken for Indonesian only if no label fits better.
        return 1
    return 3 if one == other else 1 if differ_in_script(wanted, bare) else 2


def nearest(wanted: str, labels: Sequence[str]) -> str | None:
    """Return the label that best matches the language `wanted`, or None if no label matches."""
    best = max(labels, key=lambda label: closeness(wanted, label), default="")
    return best if closeness(wanted, best) or best.casefold() == wanted.casefold() else None


def choose(wanted: str, labels: Sequence[str]) -> str | None:
    """Return the label that best matches the language `wanted`, or None. A tie is an error."""
    if wanted in labels:
        return wanted
    if best := nearest(wanted, labels):
        tied = [each for each in labels if closeness(wanted, each) == closeness(wanted, best) > 0]
    else:
        # No label matches, so look for a variety of the language, such as Southern Pashto for
        # Pashto.
        tied = [each for each in labels if includes(wanted, each) and code(wanted) != code(each)]
        best = tied[0] if tied else None
    if tied[1:]:
        listed = " or ".join(f"{label} for {full_name(label)}" for label in tied)
        raise UserError(f"The model has {wanted} in several forms. Say which: {listed}.")
    return best


def differ_in_script(wanted: str, label: str) -> bool:
    """Whether `wanted` implies a different script from `label`'s, as `zh-TW` does from `zh`."""
    one, other = parse(wanted), parse(label)
    return bool(one and other and (one.script or one.territory) and _script(one) != _script(other))


def match(wanted: Sequence[str], labels: Sequence[str]) -> tuple[list[int], list[int]]:
    """Return the indices of the labels that best match each of the two `wanted` languages.

    A label that is the only best match for one language is not offered for the other.
    """
    scores = [[closeness(side, label) for label in labels] for side in wanted]
    first = int(max(scores[1], default=0) > max(scores[0], default=0))
    best: dict[int, list[int]] = {}
    for side in first, 1 - first:
        taken = best[first] if len(best.get(first, ())) == 1 else []
        free = {place: s for place, s in enumerate(scores[side]) if s and place not in taken}
        best[side] = [place for place, score in free.items() if score == max(free.values())]
    return best[0], best[1]


@functools.cache
def identifier() -> Any:
    """Load py3langid. Its `classify(text)` gives the likeliest language, and `rank(text)` all."""
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


@functools.cache
def _groups() -> set[str]:
    entries = parse_registry()
    return {entry["Subtag"] for entry in entries if entry.get("Scope") in ("collection", "special")}


def _bare(label: str) -> str:
    """Remove from a column's label the words that name no language, such as "source" or "text"."""
    words = words_in(label.removeprefix("translation."))
    # A column called en_id holds identifiers, and not the English of Indonesia.
    if words[-1:] in (["id"], ["Id"]) and set(words[:-1]) - _FILLERS:
        return ""
    return " ".join(word for word in words if word.lower() not in _FILLERS)


def _conflict(one: Language, other: Language) -> bool:
    """Whether two forms of a language name different regions or different scripts."""
    if one.territory and other.territory and one.territory != other.territory:
        return True
    is_specific = all(language.script or language.territory for language in (one, other))
    return is_specific and _script(one) != _script(other)


def _script(language: Language) -> str | None:
    script = language.maximize().script
    # Treat Hangul ("Hang") as the Korean script ("Kore"), which only adds a few Han characters.
    return "Kore" if script == "Hang" else script


def _by_code(tag: str) -> Language | None:
    try:
        language = Language.get(_OWN_CODES.get(tag, tag))
    except ValueError:
        return None
    is_plain = len(language.language or "") in (2, 3) and not language.extlangs
    return language if is_plain and language.is_valid() else None


def _by_name(words: list[str]) -> Language | None:
    """Return the language that all the `words` name together, or None.

    langcodes alone would take "German shepherd" for German.
    """
    whole = _find("language", words)
    if not whole or len(words) == 1 or whole != _find("language", words[:-1]):
        return whole
    for cut in range(1, len(words)):
        head, rest = _find("language", words[:cut]), words[cut:]
        region = _find("territory", rest) or _find("script", rest)
        if head == whole and region:
            return whole.update(region)
    return _by_code(f"{whole}-{words[-1]}") if len(words) == 2 else None


def _find(kind: str, words: list[str]) -> Language | None:
    try:
        return langcodes.find_name(kind, " ".join(words))
    except LookupError:
        return None
