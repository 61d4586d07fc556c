"""Plain text in one language, for distillation and back-translation.

It is cut into sentences, and then cleaned by the rules for a corpus, as if each sentence were both
sides of a pair. So it streams, and each stage is cached.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from t2t.config import RULES, DataConfig, FilePair
from t2t.data import language_id
from t2t.data.cleaning import KEPT, REASONS, History, letters_and_digits
from t2t.data.formats import FORMATS, SGML
from t2t.data.splits import Splits, gather
from t2t.data.text import Pair, normalize, read_lines, write_lines
from t2t.errors import UserError
from t2t.runtime import cache
from t2t.runtime.console import notice_once, progress
from t2t.runtime.files import fingerprint, is_cloud, locate, sha256
from t2t.runtime.streams import ending, raw_lines
from t2t.text import sentences

_CACHE_VERSION = 1  # Part of the cache's keys. Raise it when the cutting into sentences changes.
_SAMPLE_LINES = 1000
_FILE = "sentences"
_SHORTEST_QUOTE = 20  # In letters and digits. A shorter test sentence may be in others by chance.
_NOT_PLAIN = {*FORMATS, *SGML, ".html", ".htm", ".srt", ".vtt", ".zip", ".tar", ".tgz"} - {".txt"}


@dataclass(frozen=True)
class PlainText:
    """The sentences that cleaning has kept of some files of plain text."""

    files: tuple[Path, ...]
    digest: str
    """The hash of the files."""
    _cleaned: Splits

    @property
    def count(self) -> int:
        return self._cleaned.kept

    def __iter__(self) -> Iterator[str]:
        return (sentence for sentence, _ in self._cleaned.kept_pairs())

    def __str__(self) -> str:
        return ", ".join(map(str, self.files))

    def sample(self, size: int) -> list[str]:
        return [sentence for sentence, _ in self._cleaned.sample(size)]

    def held_out(self, split: str) -> list[str]:
        return [sentence for sentence, _ in self._cleaned.scored[split]]

    def require(self, least: int, purpose: str) -> None:
        """Refuse a text of fewer than `least` sentences. `purpose` says what they are for."""
        if self.count < least:
            raise UserError(
                f"Cleaning leaves {self.count:,} of the sentences of {self}, which are too few "
                f"{purpose}.\nGive at least {least:,}."
            )


def read_plain_text(
    names: Sequence[str | os.PathLike[str]],
    language: str,
    scored: Iterable[Pair] = (),
    *,
    hold_out: Sequence[str] = (),
    encoding: str | None = None,
    check_language: bool = True,
) -> PlainText:
    """Read and clean text that has a sentence or a paragraph on each line.

    Args:
        names: The files, which may be compressed.
        language: The language that the text should be in.
        scored: The validation and test pairs. Their sentences are dropped from the text.
        hold_out: The splits, of "valid" and "test", to hold out of the text.
        encoding: The files' encoding, if it is not UTF-8.
        check_language: Whether to refuse a file that looks like another language.
    """
    files = tuple(map(find_file, names))
    for file in files:
        _check_beginning(file, language, encoding, check_language)

    def cut(folder: Path) -> dict[str, Any]:
        lines = chain.from_iterable(raw_lines(file, encoding) for file in files)
        with (folder / _FILE).open("wb") as output, progress("Reading lines", None) as show:
            for number, line in enumerate(lines, 1):
                for sentence in sentences.split(normalize(line), language):
                    output.write(f"{sentence}\n".encode())
                if number % _SAMPLE_LINES == 0:
                    show(number)
        return {}

    digest = fingerprint(list(map(sha256, files)), encoding)
    folder, _ = cache.cached(f"text/plain-{fingerprint(_CACHE_VERSION, digest, language)}", cut)
    data = DataConfig(
        source_lang=language,
        target_lang=language,
        train=FilePair(source=str(folder / _FILE), target=str(folder / _FILE)),
        clean=tuple(rule for rule in RULES if check_language or rule != "language"),
        check_languages=False,
    ).model_copy(update=dict.fromkeys(hold_out, "held-out"))
    whole = set(chain.from_iterable(scored))
    unseen = whole.union(*(sentences.split(text, language) for text in whole))
    unseen.update(_lines_quoting(sorted(unseen), folder) if unseen else ())
    cleaned = gather(data, History(elsewhere=sorted(unseen)))
    if not hold_out:
        notice_once(f"Plain text: {cleaned.kept:,} {language} sentences.{_dropped(cleaned)}")
    return PlainText(files, digest, cleaned)


def _lines_quoting(scored: list[str], text_folder: Path) -> list[str]:
    """Return the cached sentences in `text_folder` that hold a `scored` sentence among other text.

    A headline without a stop, for example, stays joined to the sentence after it.
    """
    by_beginning = defaultdict(list)
    for text in map(letters_and_digits, scored):
        if len(text) >= _SHORTEST_QUOTE:
            by_beginning[text[:_SHORTEST_QUOTE]].append(text)

    def is_quoting(line: str) -> bool:
        text = letters_and_digits(line)
        parts = [text[n : n + _SHORTEST_QUOTE] for n in range(len(text) - _SHORTEST_QUOTE + 1)]
        return any(x in text for part in by_beginning.keys() & parts for x in by_beginning[part])

    def search(folder: Path) -> dict[str, Any]:
        write_lines(folder / _FILE, filter(is_quoting, raw_lines(text_folder / _FILE, None)))
        return {}

    folder, _ = cache.cached(f"text/quoting-{fingerprint(text_folder.name, scored)}", search)
    return list(read_lines(folder / _FILE))


def find_file(name: str | os.PathLike[str]) -> Path:
    """Return the absolute path of a file of plain text, which may be in `T2T_DATA`."""
    if is_cloud(locate(name)):
        raise UserError(f"{name} must be on a disk. Copy it there from Cloud Storage.")
    paths = [root / locate(name) for root in cache.search_roots(str(name))]
    if not (file := next(filter(Path.is_file, paths), None)):
        problem = "is not a file" if paths[0].exists() else "does not exist"
        raise UserError(
            f"{name} {problem}.\nPlain text is a file with a sentence or a paragraph on each line."
        )
    return file


def _check_beginning(file: Path, language: str, encoding: str | None, check_language: bool) -> None:
    """Refuse a file whose first lines are no plain text in `language`."""
    if ending(file) in _NOT_PLAIN:
        raise UserError(
            f"{file} is a {ending(file)} file, and not plain text.\nSave its text in a .txt file, "
            "with a sentence or a paragraph on each line."
        )
    lines = list(islice(filter(str.strip, raw_lines(file, encoding)), _SAMPLE_LINES))
    if not lines:
        raise UserError(f"{file} is empty.")
    is_structured = ["\t" in line.strip() or line.lstrip()[0] in "{<" for line in lines]
    if 2 * sum(is_structured) > len(lines):
        raise UserError(
            f"{file} looks like a table, JSON or markup, as most of its lines have a tab or begin "
            "with { or <.\nGive plain text, with a sentence or a paragraph on each line."
        )
    if check_language:
        language_id.check_text(list(map(normalize, lines)), language, file)


def _dropped(text: Splits) -> str:
    assert text.cleaned
    reasons = dict(enumerate(REASONS.items(), KEPT + 1))
    counts = np.bincount(text.cleaned.verdicts, minlength=len(reasons) + 1)
    wording = {"length": "too long", "overlap": "too like the validation or test text"}
    parts = [
        f"{counts[verdict]:,} {wording.get(key, why)}"
        for verdict, (key, why) in reasons.items()
        if counts[verdict]
    ]
    return f" Left out {', '.join(parts)}." if parts else ""
