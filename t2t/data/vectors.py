"""Word vectors in GloVe's text format (Pennington et al. 2014): each line is a word and numbers."""

import glob
from collections.abc import Collection
from pathlib import Path

import numpy as np

from t2t.data.text import normalize
from t2t.data.tokenizers.protocol import WORD_MARK, Tokenizer
from t2t.errors import UserError
from t2t.runtime.cache import search_roots
from t2t.runtime.streams import raw_lines


def find(name: str) -> Path:
    """Find the word vectors' file, in the working directory or else in `T2T_DATA`."""
    path = Path(name).expanduser()
    for root in search_roots(name):
        if (root / path).is_file():
            return root / path
        matches = [root / match for match in sorted(glob.glob(str(path), root_dir=root))]  # noqa: PTH207
        if matches[1:]:
            raise UserError(f"train.vectors matches {matches[0]} and {matches[1]}. Name one.")
        if matches:
            return matches[0]
    raise UserError(
        f"train.vectors is {name}, and no such file is here or in T2T_DATA.\nFor GloVe, unpack "
        "glove.6B.zip from https://nlp.stanford.edu/projects/glove/ into a folder named glove."
    )


def of_tokens(path: Path, tokenizer: Tokenizer, width: int) -> dict[int, np.ndarray]:
    """Map token ids to their word vectors in `path`, falling back on the lower-case word."""
    words = [piece.removeprefix(WORD_MARK) for piece in tokenizer.pieces]
    known = read(path, {*words, *map(str.lower, words)}, width)
    by_token = {token: known.get(word, known.get(word.lower())) for token, word in enumerate(words)}
    if not known:
        raise UserError(f"{path} has none of the corpus's words.")
    return {token: vector for token, vector in by_token.items() if vector is not None}


def read(path: Path, wanted: Collection[str], width: int) -> dict[str, np.ndarray]:
    """Read the vectors of the wanted words. Every line must have `width` numbers."""
    by_word: dict[str, np.ndarray] = {}
    is_first = True
    for number, line in enumerate(raw_lines(path, None), 1):
        word, *numbers = line.replace("\t", " ").rstrip(" \r").split(" ")
        is_count = number == 1 and len(numbers) == 1 and (word + numbers[0]).isdecimal()
        if not line.strip() or is_count:  # word2vec and fastText begin with a line of sizes.
            continue
        if len(numbers) > width and _parse(numbers[:-width]) is None and not is_first:
            continue  # Skip GloVe's words that contain spaces, since no token can match them.
        if len(numbers) != width and is_first:
            raise UserError(
                f"The vectors in {path} have {len(numbers)} numbers, but model.d_model is "
                f"{width}.\nChoose a file of that width, or change model.d_model."
            )
        if len(numbers) != width:
            raise UserError(
                f"{path}, line {number:,} has {len(numbers)} numbers, but the lines before it "
                f"have {width}.\nThe file is damaged or cut short. Get it again."
            )
        is_first = False
        if (word := normalize(word)) in wanted:
            if (vector := _parse(numbers)) is None:
                raise UserError(f"{path}, line {number:,} holds something that is not a number.")
            by_word.setdefault(word, vector)
    return by_word


def _parse(numbers: list[str]) -> np.ndarray | None:
    try:
        vector = np.array(numbers, np.float32)
    except ValueError:
        return None
    return vector if np.isfinite(vector).all() else None
