"""Changing a config's languages changes which column or file is read for each side."""

import json

import pytest
import yaml

ROW = {"en": "water", "ha": "ruwa", "yo": "omi"}
CORPORA = {
    "named columns": {"path": "a.tsv", "columns": ["en", "hau"]},
    "numbered columns": {"path": "a.tsv", "columns": ["1", "2"]},
    "named files": {"source": "a.eng", "target": "a.hau"},
    "other files": [{"source": "first.txt", "target": "second.txt"}],
}


@pytest.fixture
def first_pair(cli, tmp_path):
    files = {"a.tsv": "en\thau\tyor\n" + "\t".join(ROW.values())}
    files |= {"a.eng": ROW["en"], "first.txt": ROW["en"]}
    files |= {"a.hau": ROW["ha"], "second.txt": ROW["ha"]}
    for name, text in files.items():
        (tmp_path / name).write_text(f"{text}\n")

    def first_pair(corpus, languages, *overrides):
        data = dict(zip(["source_lang", "target_lang"], languages, strict=True))
        data |= {"train": CORPORA[corpus], "check_languages": False}
        (tmp_path / "config.yaml").write_text(yaml.safe_dump({"data": data}))
        result = cli("data", "show", "config.yaml", *overrides)
        lines = result.out.splitlines()
        return result.err if result.status else tuple(json.loads(lines[-1]).values())

    return first_pair


@pytest.mark.parametrize("corpus", CORPORA)
def test_sides_follow_languages_that_are_swapped_by_overrides(first_pair, corpus):
    assert first_pair(corpus, ["en", "ha"]) == ("water", "ruwa")
    swap = "data.source_lang=ha", "data.target_lang=en"
    assert first_pair(corpus, ["en", "ha"], *swap) == ("ruwa", "water")


@pytest.mark.parametrize("corpus", ["named columns", "named files"])
def test_sides_that_are_named_for_each_other_s_language_are_refused(first_pair, corpus):
    assert "as en, but their names say the opposite" in first_pair(corpus, ["ha", "en"])


def test_a_column_that_was_chosen_by_its_language_follows_a_new_language(first_pair):
    assert first_pair("named columns", ["en", "ha"], "data.target_lang=yo") == ("water", "omi")
