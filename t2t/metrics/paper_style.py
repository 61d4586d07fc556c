"""The tokenisation behind the paper's BLEU. sacremoses approximates Moses's Perl scripts."""

import re
from collections.abc import Iterable

from sacremoses import MosesPunctNormalizer, MosesTokenizer


def tokenise(lines: Iterable[str], language: str, punctuation: bool = True) -> list[str]:
    """Replace Unicode punctuation, tokenise as Moses does, and split compounds at hyphens."""
    normaliser, tokeniser = MosesPunctNormalizer(language), MosesTokenizer(language)
    tokenised = []
    for line in lines:
        if punctuation:  # Moses's list has the closing German quotation mark, but not the opening.
            line = normaliser.replace_unicode_punct(line).replace("„", '"')
        line = tokeniser.tokenize(line, return_str=True)
        tokenised.append(re.sub(r"(\S)-(\S)", r"\1 ##AT##-##AT## \2", line))
    return tokenised
