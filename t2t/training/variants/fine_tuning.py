"""Starting from what exists already: a trained model, a vocabulary, or word vectors.

These are `train.init`, `data.tokenizer` and `train.vectors`.
"""

from pathlib import Path

import numpy as np
import regex

from t2t.config import Config
from t2t.config.plugin import Plugin
from t2t.config.spec import ModelSpec
from t2t.data import vectors
from t2t.data.splits import Splits
from t2t.data.store import Prepared, extend_for_task
from t2t.data.tokenizers.imported import ImportedTokenizer, trim_vocabulary
from t2t.data.tokenizers.protocol import Tokenizer, spell_with_old_tokens, unknown_characters
from t2t.data.tokenizers.subword import SentencePieceTokenizer
from t2t.errors import UserError
from t2t.inference.loading import describe, load_plain, names_a_model
from t2t.model.weights import parameter_shapes
from t2t.parameters import TABLES, Parameters
from t2t.runs.run_folder import Run
from t2t.runtime.console import notice, notice_once, warn
from t2t.runtime.files import locate
from t2t.tasks.task import Task
from t2t.text.languages import closeness, nearest
from t2t.training.variants import new_language, plugins

# A character worth adding to a vocabulary. That excludes spaces, SentencePiece's symbol for a
# space, and invisible characters other than the zero-width joiner and non-joiner.
_IS_WRITTEN = regex.compile(r"[^\s\u2581\p{Cc}\p{Cf}]|[\u200c\u200d]")
_MOST_LISTED = 40  # The most characters that a message lists.
_TOKENS_COUNTED_AT_ONCE = 10_000_000


def check_starting_model(task: Task, config: Config, name: Path) -> None:
    """Refuse a model that cannot be fine-tuned for the config, or warn if its languages differ."""
    task.check_fine_tuning(config, name)
    new_language.check(task, config, name)
    if not task.translates or task.name != config.task or config.train.new_vocabulary:
        return
    source, target = config.data.languages
    target = nearest(target, task.choices) or task.target_lang or target
    known_pairs = task.directions or [(task.source_lang or source, target)]
    is_known = any(all(map(closeness, config.data.languages, pair)) for pair in known_pairs)
    if not is_known and not new_language.tokens_of(task.tokenizer):
        warn(
            f"{name} translates {', '.join(map(' to '.join, known_pairs))}, and this run "
            f"{' to '.join(config.data.languages)}. Its vocabulary may fit badly: "
            "train.new_vocabulary=true learns another."
        )


def read_tokenizer(name: str) -> Tokenizer:
    """Load the tokenizer of a SentencePiece file, a run, a model folder or a Hugging Face model."""
    path = locate(name)
    if (run := Run(path)).exists:
        return run.tokenizer().without_head
    if names_a_model(name):
        return describe(name).task.tokenizer.without_head
    if not path.is_file():
        raise UserError(f"data.tokenizer is {name}, which does not exist.")
    try:
        # SentencePiece accepts empty bytes silently, so pass invalid bytes to make an empty file
        # fail.
        return SentencePieceTokenizer.adopted(path.read_bytes() or b"empty")
    except (RuntimeError, ValueError) as error:
        raise UserError(
            f"data.tokenizer is {name}, which is not a SentencePiece model.\n"
            "Give its .model file and not its .vocab, or the folder of a run or a model."
        ) from error


def adapt_tokenizer(init: str, config: Config, text: Splits) -> Tokenizer:
    """Return the tokenizer of the model `init`, extended for the corpus and optionally trimmed."""
    task = describe(init).task
    tokenizer = _add_missing_characters(task.tokenizer, config, text)
    tokenizer = new_language.extend(tokenizer, new_language.lacking(task, config), text)
    tokenizer = extend_for_task(tokenizer, config.data, text)
    if not config.train.trim_vocabulary:
        return tokenizer
    pairs = config.data.directions or [config.data.languages]
    prefixes = [token for pair in pairs for token in tokenizer.task_prefix(*pair)]
    smaller = trim_vocabulary(tokenizer, text.kept_pairs(), prefixes)
    notice_once(f"The vocabulary is trimmed from {tokenizer.size:,} to {smaller.size:,} subwords.")
    return smaller


def _add_missing_characters(tokenizer: Tokenizer, config: Config, text: Splits) -> Tokenizer:
    """Return an imported model's `tokenizer`, extended by the training characters that it lacks.

    t2t's own tokenizers can spell any character in bytes, and are returned as they are.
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
        characters = sorted(set(extended.pieces).difference(tokenizer.pieces))
        notice_once(
            f"Added {len(characters):,} characters of the corpus to the vocabulary: "
            f"{_list_characters(characters)}"
        )
    return extended


def _check_frozen_vocabulary(
    tokenizer: Tokenizer, sources: set[str], targets: set[str], text: Splits
) -> None:
    """Refuse target characters that a frozen vocabulary lacks, and warn if sources have any."""
    if unwritable := unknown_characters(tokenizer, targets):
        lacking = set(unwritable)
        count = sum(not lacking.isdisjoint(target) for _, target in text.kept_pairs())
        raise UserError(
            f"The model cannot write these characters, which {count:,} of the training targets "
            f"have: {_list_characters(unwritable)}\n"
            "LoRA, adapters, frozen embeddings and a teacher's distributions all keep the "
            "vocabulary as it is. Fine-tune the whole model instead (adapt.method=full), which "
            "adds the characters; that run can then be adapted or be a teacher. Or replace the "
            "characters in the corpus."
        )
    if unreadable := unknown_characters(tokenizer.source, sources):
        warn(
            f"The model reads these characters of the sources as its unknown token: "
            f"{_list_characters(unreadable)}\nFine-tuning the whole model would add them."
        )


def _list_characters(characters: list[str]) -> str:
    return " ".join(characters[:_MOST_LISTED]) + (" ..." if characters[_MOST_LISTED:] else "")


def pretrained_weights(config: Config, model_spec: ModelSpec, corpus: Prepared) -> Parameters:
    """Return the weights that a fresh run takes from `train.init` or `train.vectors`, if any."""
    if config.train.init:
        init, like = config.train.init, config.train.like
        weights = starting_weights(init, corpus.tokenizer, model_spec.plugin, like)
        plugins.check_starting_weights(weights, config, model_spec)
        return weights
    if config.train.vectors:
        return _tables_from_vectors(config.train.vectors, config, model_spec, corpus)
    return {}


def starting_weights(
    init: str, tokenizer: Tokenizer, plugin: Plugin | None = None, like: str | None = None
) -> Parameters:
    """Load the weights of the model `init`, with embeddings for the vocabulary of `tokenizer`.

    A subword that the model lacks starts as the mean of the model's subwords that spell it. A new
    language's token starts as that of the language `like`.
    """
    start, weights = load_plain(init, plugin)
    known = start.task.tokenizer
    if known.output_layer != tokenizer.output_layer:  # Other labels need a new classifier head.
        weights = {name: x for name, x in weights.items() if not name.startswith("head.")}
    if tokenizer.without_head.sha256 == known.without_head.sha256:
        return weights
    for name in {*TABLES, "embeddings.bias"} & weights.keys():
        new, old = (
            either.without_head.sides[name != "embeddings.source"] for either in (tokenizer, known)
        )
        if new.pieces != old.pieces:
            spelled, table = spell_with_old_tokens(new, old), weights[name]
            for token, ids in new_language.starting_tokens(new, old, like).items():
                spelled[token] = ids
            weights[name] = table[[ids[0] for ids in spelled]]
            for row, ids in ((row, ids) for row, ids in enumerate(spelled) if ids[1:]):
                weights[name][row] = table[ids].mean(axis=0)
    return weights


def _tables_from_vectors(
    name: str, config: Config, model_spec: ModelSpec, data: Prepared
) -> Parameters:
    """Build embedding tables from the word vectors in the file `name`, which has GloVe's format.

    Words that the file lacks get random vectors with the same standard deviation.
    """
    path, width = vectors.find(name), config.model.d_model
    by_token = vectors.of_tokens(path, data.tokenizer.without_head, width)
    known, rows = list(by_token), np.stack(list(by_token.values()))
    notice(f"Coverage of {path}:\n" + "\n".join(_coverage_lines(config, data, known)))
    random, tables = np.random.default_rng(config.train.seed), {}
    for table in sorted(TABLES & parameter_shapes(model_spec).keys()):
        values = random.normal(0, rows.std(), (model_spec.vocab_size, width)).astype(np.float32)
        values[known] = rows
        # The model multiplies embeddings by the square root of d_model, which this cancels.
        tables[table] = values * np.float32(width**-0.5 if config.model.scale_embeddings else 1)
    return tables


def _coverage_lines(config: Config, data: Prepared, known: list[int]) -> list[str]:
    """Return a line per language that says what share of its words have their ids in `known`."""
    tokenizer, lines = data.tokenizer.without_head, []
    sides = zip(config.data.languages, (data.source, data.target), strict=True)
    for language, side in list(sides)[: len(config.data.text_sides)]:
        counts = np.zeros(tokenizer.size, np.int64)
        for start in range(0, len(side.values), _TOKENS_COUNTED_AT_ONCE):
            tokens = side.values[start : start + _TOKENS_COUNTED_AT_ONCE]
            counts += np.bincount(tokens, minlength=tokenizer.size)
        counts[tokenizer.end_id] = 0
        words, covered = np.count_nonzero(counts), np.count_nonzero(counts[known])
        running = counts[known].sum() / counts.sum()
        lines.append(
            f"  {language}: {covered:,} of the vocabulary's {words:,} words "
            f"({covered / words:.1%}), and {running:.1%} of the running text."
        )
    return lines
