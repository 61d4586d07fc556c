"""Which of a multilingual config's corpora hold which pair of languages."""

from dataclasses import replace
from pathlib import PurePath

from t2t.config import SPLITS, Corpus, DataConfig, FilePair, held_out
from t2t.config import data as tfds_names
from t2t.data import corpora, formats
from t2t.data.formats.names import language_of
from t2t.data.formats.options import OtherContent, ReadOptions
from t2t.data.text import Pair
from t2t.errors import UserError
from t2t.runtime.console import notice_once
from t2t.text.languages import closeness


def data_by_pair(data: DataConfig) -> dict[Pair, DataConfig]:
    """For each pair of languages, the settings with only the corpora that hold it."""
    pairs = data.language_pairs
    if len(pairs) == 1:
        return {pairs[0]: data.in_direction(pairs[0])}
    corpora_of: dict[Pair, dict[str, object]] = {pair: {} for pair in pairs}
    for split in SPLITS:
        by_name = {name: _by_pair(c, data, split) for name, c in data.corpora(split).items()}
        for pair in pairs:
            held = {name: found[pair] for name, found in by_name.items() if pair in found}
            if split == "train" and not held:
                raise UserError(
                    f"No corpus of data.train has {' and '.join(pair)}.\n"
                    "Add one, or leave that direction out."
                )
            corpora_of[pair][split] = held.get("", held or None)
    return {pair: data.in_direction(pair).model_copy(update=corpora_of[pair]) for pair in pairs}


def _by_pair(corpus: Corpus, data: DataConfig, split: str) -> dict[Pair, Corpus]:
    pairs = data.language_pairs
    if held_out(corpus) is not None:
        return dict.fromkeys(pairs, corpus)
    found: dict[Pair, tuple[corpora.Name, ...]] = {}
    for name in corpora.names_in(corpus):
        requests = {pair: corpora.request_for(data.in_direction(pair), split) for pair in pairs}
        held = _of_two_files(name, pairs) if isinstance(name, FilePair) else _tried(name, requests)
        if len(held) < len(pairs):
            label = name.source if isinstance(name, FilePair) else corpora.path_of(name)
            notice_once(f"{label} is read for {', '.join(map('-'.join, held))} only.")
        for pair, part in held.items():
            found[pair] = (*found.get(pair, ()), part)
    return dict(found)


def _of_two_files(files: FilePair, pairs: list[Pair]) -> dict[Pair, corpora.Name]:
    named = [language_of(PurePath(file)) or "" for file in (files.source, files.target)]
    swapped = files.model_copy(update={"source": files.target, "target": files.source})
    for pair in pairs:
        for order, oriented in (named, files), (named[::-1], swapped):
            if all(map(closeness, pair, order)):
                return {pair: oriented}
    raise UserError(
        f"The names of {files.source} and {files.target} do not end in the languages of any "
        "direction.\nWith several pairs of languages, name them like corpus.en and corpus.de."
    )


def _tried(name: corpora.Name, requests: dict[Pair, ReadOptions]) -> dict[Pair, corpora.Name]:
    """The pairs in which a corpus can be read. It must have at least one."""
    samples: dict[Pair, list[Pair]] = {}
    objections: list[UserError] = []
    path = corpora.path_of(name)
    named = [pair for pair in requests if not tfds_names.names_other_languages(path, pair)]
    for pair in named or requests:
        request = requests[pair]
        try:
            parts = corpora.local_parts(name, replace(request, is_among_others=True))
            samples[pair] = formats.sample(parts[0].files, parts[0].request) if parts else []
        except OtherContent as objection:
            objections.append(objection)
    if not samples:
        raise objections[0]
    read = [tuple(sample) for sample in samples.values() if sample]
    if len(set(read)) < len(read):
        raise UserError(
            f"{corpora.path_of(name)} gives the same text for several pairs of languages.\n"
            "Name its languages in a header row, and choose no columns."
        )
    return dict.fromkeys(samples, name)
