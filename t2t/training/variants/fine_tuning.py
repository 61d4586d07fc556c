"""`train.init`: a run that starts from a trained model, and takes its shape and vocabulary.

`train.vectors`: embeddings that start from GloVe's.
"""

from pathlib import Path
from typing import Any

import numpy as np
import regex

from t2t.backends import multihost
from t2t.config import LONGEST_INPUT, SMALLEST_VOCABULARY, Config, Role, role_of, validate
from t2t.config.plugin import Plugin
from t2t.config.spec import ModelSpec
from t2t.data import vectors
from t2t.data.splits import Splits
from t2t.data.store import Prepared
from t2t.data.tokenizers.imported import ImportedTokenizer, trim_vocabulary
from t2t.data.tokenizers.protocol import Tokenizer, spell_with_old_tokens, unknown_characters
from t2t.errors import UserError
from t2t.inference.loading import describe, load_plain
from t2t.interop import importing
from t2t.model.weights import parameter_shapes
from t2t.parameters import TABLES, Parameters
from t2t.runs.run_folder import ELSEWHERE, Run
from t2t.runtime.console import notice, warn
from t2t.runtime.files import is_cloud, locate
from t2t.text.languages import closeness, nearest

# Not spaces, SentencePiece's sign for one, or invisible characters but for the two joiners.
_IS_WRITTEN = regex.compile(r"[^\s\u2581\p{Cc}\p{Cf}]|[\u200c\u200d]")
_MOST_LISTED = 40


def inherit_model_config(config: Config, run: Run | None, parent: Run | None = None) -> Config:
    """The config with the shape and the vocabulary size of the model in `train.init`.

    A run that resumes, or forks `parent`, has stored those already, so that model may be gone.
    """
    if not config.train.init:
        if config.train.trim_vocabulary:
            raise UserError("train.trim_vocabulary needs a model whose vocabulary to trim: --init.")
        if config.adapt.freezes:
            raise UserError(f"adapt.method={config.adapt.method} needs a model to adapt: --init.")
        return config
    init = absolute_path(config.train.init)
    if run and run.folder.resolve() in (init, init.parent) and run.exists:
        raise UserError(f"{run.folder} cannot start from its own model.\n{ELSEWHERE}")
    known = run if run and run.has_begun else parent if parent and parent.exists else None
    if stored := multihost.broadcast(lambda: known and known.config().model_dump(mode="json")):
        shape, size = stored["model"], stored["data"]["vocab_size"]
        config = _with_media(config, stored.get("media", {}))
        limit = stored["data"]["max_input_length"]
        if stored["train"]["init"] == str(path := locate(str(config.train.init)).resolve()):
            init = path  # Once its folder is gone, a relative path looks like a Hugging Face name.
    else:
        start = describe(init)
        config = _with_media(config, start.task.settings.get("media", {}))
        start.task.check_fine_tuning(config, init)
        shape = start.model.model_dump()
        size = max(SMALLEST_VOCABULARY, start.spec().text_vocab_size)
        limit = None if start.task.reads_files else min(start.task.max_length, LONGEST_INPUT)
        source, target = config.data.languages
        target = nearest(target, start.task.choices) or start.task.target_lang or target
        languages = start.task.source_lang or source, target
        known_pairs = start.task.directions or [languages]
        is_same_pair = any(all(map(closeness, config.data.languages, p)) for p in known_pairs)
        both_translate = start.task.name == config.task == "translation"
        is_same_pair |= bool(start.task.choices and start.task.tokenizer.marks_source_language)
        if both_translate and not is_same_pair and not config.train.new_vocabulary:
            warn(
                f"{init} translates {', '.join(map(' to '.join, known_pairs))}, and this run "
                f"{' to '.join(config.data.languages)}. Its vocabulary may fit badly: "
                "train.new_vocabulary=true learns another."
            )

    user_keys = config.model.model_dump(exclude_unset=True)
    clashes = [
        f"  model.{key} is {shape[key]} there, and {value} here"
        for key, value in user_keys.items()
        if value != shape[key] and role_of(f"model.{key}") != Role.REGULARIZER
    ]
    if clashes:
        lines = [f"Fine-tuning keeps the shape of {init}:", *clashes, "Leave those keys out."]
        raise UserError("\n".join(lines))
    settings = config.model_dump() | {"model": shape | user_keys}
    settings["train"]["init"] = str(init)
    is_learned = shape["positions"] == "learned" and not config.data.media
    if is_learned and "max_length" not in config.data.model_fields_set:
        settings["data"]["max_length"] = min(config.data.max_length, shape["max_positions"])
    if limit and limit > config.data.max_length and not config.data.max_input_length:
        settings["data"]["max_input_length"] = limit
    if not config.train.new_vocabulary:
        settings["data"]["vocab_size"] = size
    return validate(Config, settings, f"the config, with the shape of {init}")


def _with_media(config: Config, media: dict[str, Any]) -> Config:
    """The config with a Whisper's way of reading audio, where it sets none of its own."""
    if media.get("front_end") != "whisper" or config.media.kind != "audio":
        return config
    settings = config.model_dump(exclude_unset=True)
    settings["media"] = media | {"language": None} | settings["media"]
    settings["data"]["max_length"] = settings["media"]["window"]
    return validate(Config, settings, "the config, with Whisper's audio")


def absolute_path(model: str) -> Path:
    """A name for the model that holds from any working directory."""
    path = locate(model)
    return path if is_cloud(path) or importing.name_of(path) else path.resolve()


def with_missing_characters(tokenizer: Tokenizer, config: Config, text: Splits) -> Tokenizer:
    """An imported model's tokenizer, with every character of the training text that it lacks.

    t2t's own tokenizers spell any character in bytes, so they need nothing.
    """
    if not isinstance(tokenizer, ImportedTokenizer) or not config.data.is_parallel:
        return tokenizer
    sources, targets = set[str](), set[str]()
    for source, target in text.kept_pairs():
        sources.update(source)
        targets.update(target)
    sources, targets = (set(filter(_IS_WRITTEN.match, side)) for side in (sources, targets))
    if config.adapt.freezes or config.train.freeze_embeddings or config.distill.distributions:
        _check_frozen_vocabulary(tokenizer, sources, targets, text)
        return tokenizer
    extended = tokenizer.with_characters(sources, targets)
    if extended is not tokenizer:
        signs = sorted(set(extended.pieces).difference(tokenizer.pieces))
        notice(f"Added {len(signs):,} characters of the corpus to the vocabulary: {_listed(signs)}")
    return extended


def _check_frozen_vocabulary(
    tokenizer: Tokenizer, sources: set[str], targets: set[str], text: Splits
) -> None:
    """Refuse targets that would teach the model to write its unknown token."""
    if unwritable := unknown_characters(tokenizer, targets):
        lacking = set(unwritable)
        count = sum(not lacking.isdisjoint(target) for _, target in text.kept_pairs())
        raise UserError(
            f"The model cannot write these characters, which {count:,} of the training targets "
            f"have: {_listed(unwritable)}\nLoRA, adapters, frozen embeddings and a teacher's "
            "distributions all keep the vocabulary as it is. Fine-tune the whole model instead "
            "(adapt.method=full), which adds the characters; that run can then be adapted or be "
            "a teacher. Or replace the characters in the corpus."
        )
    if unreadable := unknown_characters(tokenizer.source, sources):
        warn(
            f"The model reads these characters of the sources as its unknown token: "
            f"{_listed(unreadable)}\nFine-tuning the whole model would add them."
        )


def _listed(signs: list[str]) -> str:
    return " ".join(signs[:_MOST_LISTED]) + (" ..." if signs[_MOST_LISTED:] else "")


def trimmed_if_asked(tokenizer: Tokenizer, config: Config, text: Splits) -> Tokenizer:
    if not config.train.trim_vocabulary:
        return tokenizer
    pairs = config.data.directions or [config.data.languages]
    prefixes = [token for pair in pairs for token in tokenizer.task_prefix(*pair)]
    smaller = trim_vocabulary(tokenizer, text.kept_pairs(), prefixes)
    notice(f"The vocabulary is trimmed from {tokenizer.size:,} to {smaller.size:,} subwords.")
    return smaller


def starting_weights(init: str, tokenizer: Tokenizer, plugin: Plugin | None = None) -> Parameters:
    """The weights of `init`.

    A subword that it lacks starts as the mean of the ones that spell it.
    """
    start, weights = load_plain(init, plugin)
    known = start.task.tokenizer
    if known.output_layer != tokenizer.output_layer:
        weights = {name: x for name, x in weights.items() if not name.startswith("head.")}
    if tokenizer.without_head.sha256 == known.without_head.sha256:
        return weights
    for name in {*TABLES, "embeddings.bias"} & weights.keys():
        new, old = (
            either.without_head.sides[name != "embeddings.source"] for either in (tokenizer, known)
        )
        if new.pieces != old.pieces:
            spelled, table = spell_with_old_tokens(new, old), weights[name]
            weights[name] = table[[ids[0] for ids in spelled]]
            for row, ids in ((row, ids) for row, ids in enumerate(spelled) if ids[1:]):
                weights[name][row] = table[ids].mean(axis=0)
    return weights


_CHUNK = 10_000_000


def starting_tables(name: str, config: Config, model_spec: ModelSpec, data: Prepared) -> Parameters:
    """Embedding tables that hold the file's vectors.

    Other words get random ones of the same spread.
    """
    path, width = vectors.find(name), config.model.d_model
    by_token = vectors.of_tokens(path, data.tokenizer.without_head, width)
    known, rows = list(by_token), np.stack(list(by_token.values()))
    notice(f"Coverage of {path}:\n" + "\n".join(_coverage(config, data, known)))
    random, tables = np.random.default_rng(config.train.seed), {}
    for table in sorted(TABLES & parameter_shapes(model_spec).keys()):
        values = random.normal(0, rows.std(), (model_spec.vocab_size, width)).astype(np.float32)
        values[known] = rows
        tables[table] = values * np.float32(width**-0.5 if config.model.scale_embeddings else 1)
    return tables


def _coverage(config: Config, data: Prepared, known: list[int]) -> list[str]:
    tokenizer, lines = data.tokenizer.without_head, []
    sides = zip(config.data.languages, (data.source, data.target), strict=True)
    for language, side in list(sides)[: len(config.data.text_sides)]:
        counts = np.zeros(tokenizer.size, np.int64)
        for start in range(0, len(side.values), _CHUNK):
            counts += np.bincount(side.values[start : start + _CHUNK], minlength=tokenizer.size)
        counts[tokenizer.end_id] = 0
        words, covered = np.count_nonzero(counts), np.count_nonzero(counts[known])
        running = counts[known].sum() / counts.sum()
        lines.append(
            f"  {language}: {covered:,} of the vocabulary's {words:,} words "
            f"({covered / words:.1%}), and {running:.1%} of the running text."
        )
    return lines
