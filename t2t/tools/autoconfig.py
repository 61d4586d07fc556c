"""Chooses a config for a corpus, by measuring it and the devices and applying `autoconfig_rules`.

This module only produces the config. Training then proceeds as with any other config.
"""

import contextlib
import copy
import math
import os
import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jax.sharding import Mesh

from t2t.backends import Backend, devices, multihost
from t2t.config import HELD_OUT, RULES, Config, validate
from t2t.config.loading import ConfigLike, configure, given_settings, load_config
from t2t.config.plugin import Plugin, PluginLike
from t2t.config.spec import ModelSpec
from t2t.data import corpora
from t2t.data.batches import row_tokens
from t2t.data.corpora import data_by_pair
from t2t.data.sides import Ragged
from t2t.data.splits import Splits, gather_for_training
from t2t.data.store import encode_pairs
from t2t.errors import UserError
from t2t.inference.loading import describe
from t2t.runs import run_corpora
from t2t.runs.model_folder import ModelMetadata
from t2t.runs.run_folder import Run
from t2t.runtime.console import duration, notice, warn
from t2t.runtime.files import check_writable
from t2t.sizing.parameters import count_parameters
from t2t.tools import autoconfig_rules as rules
from t2t.training import compiling, plan, timing, training_data
from t2t.training.input_pipeline import make_data_loader
from t2t.training.trainer import TrainSetup
from t2t.training.training_data import load_or_learn_tokenizer
from t2t.training.validation import epochs_text
from t2t.training.variants.fine_tuning import adapt_tokenizer
from t2t.training.variants.new_language import lacking
from t2t.training.variants.synthetic import with_back_translations

_SAMPLE_PAIRS = 20_000
_ASSUMED_UTILIZATION = 0.35  # The share of peak FLOP/s that is assumed until steps have been timed.
_TIME_MARGIN = 0.95  # Plan to use only this share of the remaining time.
_WHERE = "the chosen settings"
_Settings = dict[str, Any]


def choose_config(
    config: ConfigLike,
    folder: str | os.PathLike[str] | None,
    minutes: float | None,
    plugin: PluginLike | None = None,
) -> Config:
    """Choose a value for each key that `config` leaves unset, to train for about `minutes`.

    If the run in `folder` has begun, its stored config supplies those values.
    """
    started = time.monotonic()
    given = given_settings(config)
    run = Run.of(load_config(_defaults(given), given), folder)
    if run.has_begun:
        if minutes:
            notice(
                "--minutes is ignored, because this run has chosen its number of steps already. "
                "To change that number, set train.steps."
            )
        return _resume_config(run, given)
    return _choose_for_new_run(with_defaults(given), run, minutes, started, plugin)


def with_defaults(given: _Settings) -> Config:
    """Return a config with the user's settings, and with cleaning, validation and test sets."""
    config = load_config(_defaults(given), given)
    if not config.data.is_parallel:
        raise UserError(f"task={config.task} needs a config: t2t train PRESET data.train=FILE.")
    # Look for the corpus's files now, to report a bad corpus before JAX claims the devices.
    for data in data_by_pair(config.data).values():
        corpora.local_parts(data.train, corpora.read_options(data))
    return _use_splits_of_folders(config, {"valid", "test"} - given["data"].keys())


def _defaults(given: _Settings) -> _Settings:
    is_translation = given.get("task", "translation") == "translation"
    clean = RULES if is_translation else ("duplicate", "overlap")
    return {"data": {"valid": HELD_OUT, "test": HELD_OUT, "clean": clean}}


def _resume_config(run: Run, given: _Settings) -> Config:
    """Return the run's stored config, overridden by the `given` settings.

    The corpus is read from the path that the user gives now, so that changed text is noticed.
    """
    stored = run.config().model_dump(mode="json")
    if "alpha" in given.get("decode", {}):
        stored["train"]["choose_alpha"] = False
    not_held_out = {split for split in ("valid", "test") if stored["data"][split] != HELD_OUT}
    config = configure(stored, [given], "the run's config")
    # If the corpus's folder is now unreadable, the run can still use the files it has recorded.
    with contextlib.suppress(UserError):
        config = _use_splits_of_folders(config, not_held_out - given["data"].keys())
    return config


def _use_splits_of_folders(config: Config, splits: set[str]) -> Config:
    """Take validation and test sets from the training corpus's folders, if they contain any.

    `splits` says which of "valid" and "test" to look for. Every language pair must have the split.
    """
    for split in sorted(splits):
        by_language_pair = [
            corpora.names_with_split(data.train, split, corpora.read_options(data))
            for data in data_by_pair(config.data).values()
        ]
        if all(by_language_pair):
            folders = tuple(dict.fromkeys(name for names in by_language_pair for name in names))
            config = load_config(config, {f"data.{split}": folders if folders[1:] else folders[0]})
    return config


def _choose_for_new_run(
    user_config: Config, run: Run, minutes: float | None, started: float, plugin: PluginLike | None
) -> Config:
    """Choose a new run's config, on all hosts together. `minutes` count from the time `started`."""
    with multihost.initialize():
        plan.check_same_config(user_config)
        mesh = devices.init_mesh(user_config.train.devices)
        devices.require_accelerator()
        if multihost.is_leader():
            check_writable(run.folder, "Choose another run folder with --run.")
            run.check_settings(user_config)
        backend = Backend.of(mesh)
        seconds = 60 * (minutes or backend.default_training_minutes)
        loaded = Plugin.load(plugin, user_config.plugin) if plugin else None
        with loaded.blamed() if loaded else contextlib.nullcontext():
            dtype = backend.compute_dtype(user_config.train.precision)
            peak = multihost.broadcast(lambda: devices.peak_flops(mesh, dtype))
            flops_per_second = _ASSUMED_UTILIZATION * peak
            chooser = _measure_corpus(user_config, run, mesh, loaded, flops_per_second * seconds)
            config = chooser.config_for_time(seconds, started, flops_per_second)
    _announce_choice(config, run, chooser)
    return config


@dataclass(frozen=True)
class _Chooser:
    """Chooses a config for a time or FLOP budget, given a measured corpus and a device mesh."""

    fixed: _Settings
    """The settings that do not depend on the time budget."""
    mesh: Mesh
    plugin: Plugin | None
    corpus: rules.CorpusStats
    sample: tuple[Ragged, Ragged]
    """The token ids of a sample of the training pairs, on which steps are timed."""
    valid_sizes: list[int]
    """The number of pairs in each validation set and direction."""

    def config_for_time(self, seconds: float, started: float, flops_per_second: float) -> Config:
        """Choose a config whose run finishes `seconds` after the time `started`.

        `flops_per_second` is a guess. A model that suits the guess is timed, and the config is
        chosen again for the measured speed.
        """

        def seconds_left(reserved: float = 0) -> float:
            left = max(seconds / 2, seconds - (time.monotonic() - started) - reserved)
            return multihost.broadcast(lambda: _TIME_MARGIN * left)

        cost = self.corpus.flops_per_token
        config = self._config_for_flops(flops_per_second * seconds_left())
        ample = 4 * self.corpus.useful_tokens * cost(config.model)
        if "steps" in self.fixed["train"] or flops_per_second * seconds_left() > ample:
            return config
        notice(f"Timing a few steps, to see how many fit into {duration(seconds)}.")
        for _ in range(2):
            tried = config
            speed, compile_seconds = self._time_steps(tried, min(30, max(3, seconds / 100)))
            # Reserve time for two compilations: the real run's train step, and the beam search that
            # validation uses.
            left = seconds_left(reserved=2 * compile_seconds)
            config = self._config_for_flops(speed * cost(tried.model) * left)
            if cost(config.model) == cost(tried.model):
                break
        return config

    def _time_steps(self, config: Config, seconds: float) -> tuple[float, float]:
        """Train `config` for `seconds`. Returns tokens per second, and seconds of compiling."""
        config = plan.fit_to_plugin(config, self.plugin) if self.plugin else config
        micro_batch_tokens = compiling.micro_batch_tokens(config, self.mesh)
        batches = make_data_loader(
            *self.sample, config.train, self.mesh, micro_batch_tokens, config.data.sides_are_alike
        )
        model_spec = replace(ModelSpec.of(config, self.corpus.vocab_size), plugin=self.plugin)
        timed = timing.trial(TrainSetup(config, model_spec, self.mesh), batches, seconds)
        return timed.tokens_per_second, timed.seconds_to_compile

    def _config_for_flops(self, flops: float) -> Config:
        """Choose a config for a budget of `flops`.

        Each rule reads the settings chosen before it, so a user's setting affects the later rules.
        """
        corpus, settings = self.corpus, copy.deepcopy(self.fixed)
        shape = rules.model_shape(corpus, flops)
        if d_model := settings["model"].get("d_model"):
            shape |= rules.sizes_for_d_model(d_model)
        settings["model"] = shape | settings["model"]
        train, model = settings["train"], validate(Config, settings, _WHERE).model
        is_new = not corpus.starting_weights
        is_modern = is_new and not settings.get("export_to")
        if is_modern:
            layers = rules.modern_layers(model, settings["data"]["max_length"])
            settings["model"] |= layers | self.fixed["model"]
            model = validate(Config, settings, _WHERE).model

        affordable = flops / corpus.flops_per_token(model)
        tokens = rules.training_tokens(corpus, affordable)
        unit = row_tokens(corpus.source_lengths, corpus.target_lengths) * self.mesh.size
        batch = train.setdefault("batch_tokens", rules.batch_tokens(tokens, unit))
        batch = min(batch, corpus.epoch_tokens)  # A batch cannot be larger than the corpus.
        if "steps" in train:
            tokens = affordable = train["steps"] * batch
        steps = train.setdefault("steps", rules.steps(corpus, tokens, batch))
        warmup = train.setdefault("warmup_steps", rules.warmup_steps(steps))
        optimizer = train.setdefault("optimizer", rules.optimizer(corpus))
        train.setdefault("lr_scale", rules.lr_scale(corpus, optimizer, model.d_model, warmup))
        train.setdefault("weight_decay", rules.WEIGHT_DECAY[optimizer])
        if is_new:
            train |= rules.new_model_training(corpus, model, optimizer) | train
        if is_modern:
            settings["model"].setdefault("embeddings", rules.embedding_tying(corpus, steps * batch))
        validations = rules.validation_count(corpus, tokens)
        train.setdefault("checkpoint_every", math.ceil(steps / validations))
        validations = math.ceil(steps / (train.get("valid_every") or train["checkpoint_every"]))
        if (lines := rules.valid_lines(corpus, affordable, validations)) < corpus.valid_pairs:
            train.setdefault("valid_lines", math.ceil(lines / len(self.valid_sizes)))
        train.setdefault("log_every", min(100, max(1, steps // 20)))
        if train.setdefault("keep", "best" if corpus.valid_pairs else "average") == "best":
            train.setdefault("patience", rules.PATIENCE)
        settings["model"].setdefault("dropout", rules.dropout(corpus, steps * batch))
        return validate(Config, settings, _WHERE)


def _measure_corpus(
    user_config: Config, run: Run, mesh: Mesh, plugin: Plugin | None, flops: float
) -> _Chooser:
    """Read the corpus, learn a vocabulary for a budget of about `flops`, and encode a sample."""
    fixed: _Settings = {"model": {}, "train": {}, "decode": {}}
    fixed |= user_config.model_dump(mode="json", exclude_unset=True)
    fixed["train"] = rules.TRAIN_SETTINGS | fixed["train"]
    fixed["train"].setdefault("choose_alpha", "alpha" not in fixed["decode"])
    start = describe(user_config.train.init) if user_config.train.init else None
    inherited = plan.inherit_settings(user_config, run)
    model = inherited.model
    text = gather_for_training(user_config.data, run_corpora.history(user_config, None))
    text = with_back_translations(user_config, text, plugin)
    training_data.check_same_data(text.digests)
    if start:
        fixed["model"] = model.model_dump(exclude={"dropout"}) | fixed["model"]
        fixed["decode"] = _inherit_decode_settings(start, user_config) | fixed["decode"]
    else:
        fixed["decode"] = {"alpha": rules.ALPHA} | fixed["decode"]
        _warn_if_too_few(text.kept)
    if start and not user_config.train.new_vocabulary:
        if fixed["data"].get("vocab_size", inherited.data.vocab_size) != inherited.data.vocab_size:
            warn(
                "data.vocab_size is ignored, as fine-tuning keeps the model's vocabulary. "
                "To learn a new vocabulary, set train.new_vocabulary=true."
            )
        tokenizer = adapt_tokenizer(str(user_config.train.init), user_config, text)
    else:
        width = fixed["model"].get("d_model") or rules.likely_width(text.kept, text.alphabet, flops)
        fixed["data"].setdefault("vocab_size", rules.vocab_size(text.kept, text.alphabet, width))
        data = user_config.data.model_copy(update={"vocab_size": fixed["data"]["vocab_size"]})
        tokenizer = training_data.broadcast_tokenizer(lambda: load_or_learn_tokenizer(data, text))

    sides = encode_pairs(text.sample(_SAMPLE_PAIRS), tokenizer, user_config.data.languages)
    lengths = np.maximum(*(side.lengths() for side in sides))
    max_length = fixed["data"].setdefault("max_length", rules.max_length(lengths, model))
    if lengths.min() > max_length:
        raise UserError(
            f"Every pair is longer than data.max_length={max_length} tokens.\n"
            "Cut the text into sentences, or raise data.max_length."
        )
    source, target = (side.take(np.flatnonzero(lengths <= max_length)) for side in sides)
    corpus = rules.CorpusStats(
        pairs=math.ceil(text.kept * len(source) / len(lengths)),
        vocab_size=tokenizer.size,
        source_lengths=source.lengths(),
        target_lengths=target.lengths(),
        valid_pairs=sum(_set_sizes(text, "valid")),
        test_pairs=sum(_set_sizes(text, "test")),
        starting_weights=count_parameters(ModelSpec(model, tokenizer.size)) if start else None,
        is_frozen=user_config.adapt.freezes,
        has_new_language=bool(start and lacking(start.task, user_config)),
    )
    return _Chooser(fixed, mesh, plugin, corpus, (source, target), _set_sizes(text, "valid"))


def _set_sizes(text: Splits, split: str) -> list[int]:
    """Return the number of pairs in each corpus of `split`, which is "valid" or "test"."""
    return [len(text.scored[key]) for key in text.data.scored_sets(split) if key in text.scored]


def _inherit_decode_settings(start: ModelMetadata, user_config: Config) -> _Settings:
    """Return the starting model's `decode` settings, without its corpus-specific output limits."""
    decode, keys = start.decode.model_dump(), ["min_length", "max_length"]
    decode["alpha"] = min(decode["alpha"], rules.ALPHA)
    keys += ["no_repeat"] if start.task.name != user_config.task else []
    limits = {key: decode.pop(key) for key in keys}
    unset = limits.keys() - user_config.decode.model_fields_set
    if dropped := [f"decode.{key}={limits[key]}" for key in sorted(unset) if limits[key]]:
        notice(
            f"The starting model's {' and '.join(dropped)} suit its own corpus. Unless you set "
            "them, neither this run nor the starting model's score beside it uses them."
        )
    return decode


def _warn_if_too_few(pairs: int) -> None:
    if pairs < rules.FEW_PAIRS:
        warn(
            f"{pairs:,} pairs are too few to learn a language from, so expect poor "
            f"translations. A narrow field takes {rules.FEW_PAIRS:,} pairs or more, "
            "and general text millions.\nAdd text, or fine-tune a trained model with --init."
        )


def _announce_choice(config: Config, run: Run, chooser: _Chooser) -> None:
    """Print the chosen settings and how much of the corpus they cover, before training starts."""
    model, train, corpus = config.model, config.train, chooser.corpus
    epochs = train.steps * min(1, train.batch_tokens / corpus.epoch_tokens)
    covered = [f"{epochs_text(epochs)} of the {corpus.pairs:,} training pairs"]
    if corpus.valid_pairs:
        count = math.ceil(train.steps / (train.valid_every or train.checkpoint_every))
        lines = sum(min(size, train.valid_lines or size) for size in chooser.valid_sizes)
        share = f"{lines:,} of the " if lines < corpus.valid_pairs else ""
        times = "one validation" if count == 1 else f"{count:,} validations"
        covered.append(f"{times} on {share}{corpus.valid_pairs:,} lines")
    if corpus.test_pairs:
        covered.append(f"a test on {corpus.test_pairs:,} lines")
    notice(
        f"Chosen: {model.encoder_layers}+{model.decoder_layers} layers of width {model.d_model}, "
        f"dropout {model.dropout}, and {train.steps:,} steps of {train.batch_tokens:,} tokens.\n"
        f"The run covers {'; '.join(covered)}.\n"
        f"All settings go to {run.config_file}. To change some, edit a copy and run "
        "`t2t train COPY.yaml --run DIR`."
    )
    if epochs < 0.5 and "steps" not in chooser.fixed["train"]:
        warn(
            f"The time suffices for {epochs_text(epochs)}, so the model will never see most of the "
            "corpus.\nTo train on more of the corpus, start a new run with more --minutes."
        )
