"""CTranslate2's shortlist, which needs a parallel corpus: the likely targets of each source token.

Its own tool starts from a Moses phrase table. This one ranks by the Dice coefficient.
"""

from pathlib import Path

import numpy as np
from scipy import sparse

from experiments.decoding_speed.translators import tokenizer
from experiments.real_text import lines_of

CORPORA = [f"newstest/newstest{year}.en-de" for year in range(2008, 2013)]
CORPORA += ["commoncrawl/train.10k", *(f"europarl/part{number}" for number in range(1, 6))]
_ALWAYS, _FOR_EACH = 2000, 20


def write(file: Path) -> None:
    english, german = map(_occurrences, ("en", "de"))
    of_source, of_target = english.sum(axis=0), german.sum(axis=0)
    together, name = (english.T @ german).tocsr(), tokenizer.convert_ids_to_tokens
    lines = ["\t" + " ".join(name(np.argsort(-of_target)[:_ALWAYS].tolist()))]
    for token in range(len(tokenizer)):
        row = slice(*together.indptr[token : token + 2])
        targets = together.indices[row]
        dice = together.data[row] / (of_source[token] + of_target[targets])
        likeliest = targets[np.argsort(-dice)[:_FOR_EACH]].tolist()
        lines.append(f"{name(token)}\t{' '.join(name([token, *likeliest]))}")
    file.write_text("\n".join(lines) + "\n", "utf-8")


def _occurrences(language: str) -> sparse.csr_array:
    """[sentences, vocabulary]: whether a sentence has a token."""
    lines = [line for corpus in CORPORA for line in lines_of(f"{corpus}.{language}")]
    tokens = [sorted(set(ids)) for ids in tokenizer(lines).input_ids]
    columns, starts = np.concatenate(tokens), np.cumsum([0, *map(len, tokens)])
    ones = np.ones(len(columns), np.float32)
    return sparse.csr_array((ones, columns, starts), (len(lines), len(tokenizer)))
