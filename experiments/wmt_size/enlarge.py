"""A synthetic corpus of any size, from the samples of WMT in `T2T_DATA`."""

from collections.abc import Iterator
from pathlib import Path
from random import Random

from tests.support.wmt_archives import read_sides

PAIRS = 4_508_785  # As many as WMT14 has of English and German.
SAMPLES = [
    *(f"europarl/part{number}" for number in range(1, 6)),
    "commoncrawl/train.10k",
    *(f"newstest/newstest{year}.en-de" for year in range(2008, 2013)),
]


def enlarged(data: Path, language: str, pairs: int) -> Iterator[bytes]:
    """One side, in pieces: the samples over and over, with an invented word in every other line.

    Plain repetition would hold too few different words, and flatter whatever counts or caches them.
    """
    lines = read_sides(data, SAMPLES, "de")[language]
    words = sorted({word for line in lines for word in line.split() if word.isalpha()})
    random = Random(pairs)
    for first in range(0, pairs, len(lines)):
        piece = lines[: pairs - first]
        for index in range(first // len(lines) % 2, len(piece), 2):
            piece[index] += b" " + b"".join(random.choices(words, k=2)).lower()
        yield b"\n".join(piece) + b"\n"
