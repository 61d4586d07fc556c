"""Test sets from `T2T_DATA`."""

import sys

from t2t.runtime.cache import data_root


def lines_of(name: str) -> list[str]:
    root = data_root() or sys.exit("Point T2T_DATA at the data that docs/development.md lists.")
    return (root / name).read_text("utf-8").removesuffix("\n").split("\n")


def english_and_german(year: int) -> tuple[list[str], list[str]]:
    prefix = f"newstest/newstest{year}.en-de"
    return lines_of(f"{prefix}.en"), lines_of(f"{prefix}.de")
