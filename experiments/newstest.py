"""WMT's news test sets, from `T2T_DATA`."""

import sys

from t2t.cache import data_root


def english_and_german(year: int) -> tuple[list[str], list[str]]:
    root = data_root() or sys.exit("Point T2T_DATA at the data that docs/development.md lists.")
    files = (root / "newstest" / f"newstest{year}.en-de.{language}" for language in ("en", "de"))
    english, german = (file.read_text("utf-8").removesuffix("\n").split("\n") for file in files)
    return english, german
