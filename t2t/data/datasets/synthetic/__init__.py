"""The demo's corpus, `synthetic:train`, `synthetic:valid` and `synthetic:test`."""

from pathlib import Path
from random import Random
from typing import Any

from t2t.data.datasets.synthetic import grammar, lexicon
from t2t.data.text import write_lines
from t2t.errors import UserError
from t2t.runtime.cache import cached
from t2t.runtime.files import fingerprint, sha256

SIZES = {"test": 500, "valid": 200, "train": 60_000}


def fetch(name: str, languages: tuple[str, str]) -> tuple[Path, Path]:
    split = name.removeprefix("synthetic:")
    if split not in SIZES or set(languages) != {"en", "de"}:
        raise UserError(
            f"There is no {name} in {' and '.join(languages)}. "
            f"The synthetic corpus has {', '.join(SIZES)}, in en and de."
        )
    version = fingerprint(SIZES, [sha256(Path(str(code.__file__))) for code in (grammar, lexicon)])
    folder, _ = cached(f"text/synthetic-{version}", _generate)
    return folder / f"{split}.{languages[0]}", folder / f"{split}.{languages[1]}"


def _generate(folder: Path) -> dict[str, Any]:
    random = Random(0)
    seen: set[str] = set()  # No sentence comes twice, so the test set is new to the model.
    for split, size in SIZES.items():
        pairs: list[tuple[str, str]] = []
        while len(pairs) < size:
            english, german = grammar.sentence(random)
            if english not in seen:
                seen.add(english)
                pairs.append((english, german))
        write_lines(folder / f"{split}.en", (english for english, _ in pairs))
        write_lines(folder / f"{split}.de", (german for _, german in pairs))
    return {}
