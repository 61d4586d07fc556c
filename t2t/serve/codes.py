"""LibreTranslate's codes for languages, from which its clients build their menus and pairs."""

from collections import Counter
from collections.abc import Sequence

from t2t.text import languages

_BEFORE_1_7 = {"zt": "zh-Hant", "pb": "pt-BR"}  # Clients still send these.


def code_of(spelling: str) -> str:
    """LibreTranslate's code for a language: `en` for `eng` or `en-US`.

    Only Chinese keeps its script, and only Brazilian Portuguese its region.
    """
    if not (language := languages.parse(spelling)):
        return spelling
    base = languages.code(spelling)
    if base == "zh":
        return f"zh-{language.update_dict({'language': 'zh'}).maximize().script}"
    if base == "pt" and language.territory == "BR":
        return "pt-BR"
    return {"no": "nb", "fil": "tl"}.get(base, base)


def codes_of(spellings: Sequence[str]) -> dict[str, str]:
    """The code of each of a model's languages. Of several that share one, the plainest gets it."""
    counts, codes = Counter[str](), {}
    for spelling in sorted(dict.fromkeys(spellings), key=lambda s: (s != code_of(s), len(s))):
        counts[code := code_of(spelling)] += 1
        full = languages.tag(spelling) if languages.tag(spelling) != code else spelling
        codes[spelling] = code if counts[code] == 1 else full
    return codes


def spelling_of(asked: str, codes: dict[str, str]) -> str:
    """The model's spelling of a language that a client asks for, or else the client's own."""
    asked = _BEFORE_1_7.get(asked.lower(), asked)
    return next(
        (spelling for spelling, code in codes.items() if code.lower() == asked.lower()), asked
    )
