"""Training without a config: measure the corpus and the devices, and apply `autoconfig_rules`."""

import contextlib
import copy
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jax.sharding import Mesh

from t2t.backends import devices, multihost
from t2t.config import Config, DataConfig, validate
from t2t.config.loading import Override, configure, parse_overrides
from t2t.config.plugin import Plugin, PluginLike
from t2t.config.spec import ModelSpec
from t2t.data.batches import row_tokens
from t2t.data.sides import Ragged
from t2t.data.splits import Splits, gather_for_training
from t2t.data.store import encode_pairs, extend_for_task
from t2t.data.tokenizers.protocol import Tokenizer
from t2t.errors import UserError
from t2t.inference.loading import describe
from t2t.runs import run_corpora
from t2t.runs.model_folder import ModelMetadata
from t2t.runs.run_folder import Run
from t2t.runtime.console import duration, notice, warn
from t2t.runtime.files import check_writable
from t2t.sizing.parameters import count_parameters
from t2t.tools import autoconfig_rules
from t2t.training import compiling, host_checks, timing
from t2t.training.input_pipeline import make_data_loader
from t2t.training.trainer import Trainer
from t2t.training.validation import epochs_text
from t2t.training.variants import fine_tuning, plugins
from t2t.training.variants.given_vocabulary import given_or_learned

_CPU_MINUTES, _ACCELERATOR_MINUTES = 60, 12 * 60
_SAMPLE = 20_000
_UTILISATION = 0.35  # The share of the peak FLOP/s to assume, until a trial has measured it.
_MARGIN = 0.95
_WHERE = "the chosen settings"


def choose(
    user_config: Config,
    run: Run,
    overrides: Sequence[Override],
    minutes: float | None,
    plugin: PluginLike | None = None,
) -> Config:
    """Choose a value for each key that `user_config` leaves unset.

    A run that has begun keeps its config.
    """
    started = time.monotonic()
    if not user_config.data.is_parallel:
        raise UserError(
            f"task={user_config.task} needs a config: t2t train PRESET data.train=FILE."
        )
    with multihost.initialize():
        host_checks.check_same_config(user_config)
        mesh = devices.init_mesh(user_config.train.devices)
        devices.require_accelerator()
        if stored := multihost.broadcast(lambda: run.has_begun and _settings(run.config())):
            return _resumed(stored, user_config, overrides, minutes)
        if multihost.is_leader():
            check_writable(run.folder, "Choose another run folder with --run.")
            run.check_settings(user_config)
        seconds = 60 * (minutes or (_CPU_MINUTES if devices.is_cpu(mesh) else _ACCELERATOR_MINUTES))
        loaded = Plugin.load(plugin, user_config.plugin) if plugin else None
        with loaded.blamed() if loaded else contextlib.nullcontext():
            dtype = devices.compute_dtype(user_config.train.precision, mesh.devices.flat[0])
            peak = multihost.broadcast(lambda: devices.peak_flops(mesh, dtype))
            flops_per_second = _UTILISATION * peak
            chooser = _measure(user_config, run, mesh, flops_per_second * seconds)
            config = replace(chooser, plugin=loaded).within(seconds, started, flops_per_second)
    _announce(config, run, chooser)
    return config


@dataclass(frozen=True)
class _Chooser:
    fixed: dict[str, Any]
    """The settings that do not depend on the time budget."""
    mesh: Mesh
    corpus: autoconfig_rules.Corpus
    sample: tuple[Ragged, Ragged]
    row_tokens: float
    valid_sizes: list[int]
    """The number of pairs in each validation set and direction."""
    plugin: Plugin | None = None

    def within(self, seconds: float, started: float, flops_per_second: float) -> Config:
        """Choose a config that trains in `seconds`.

        `flops_per_second` is a guess. It times a model that suits the guess, and chooses again.
        """

        def left(ahead: float) -> float:
            seconds_left = max(seconds / 2, seconds - (time.monotonic() - started) - ahead)
            return multihost.broadcast(lambda: _MARGIN * seconds_left)

        config = self._for(flops_per_second * left(0))
        ample = 4 * self.corpus.most_tokens * self.corpus.flops_per_token(config.model)
        if "steps" in self.fixed["train"] or flops_per_second * left(0) > ample:
            return config
        notice(f"Timing a few steps, to fill {duration(seconds)}.")
        for _ in range(2):
            tried, (speed, compiling) = config, self._trial(config, min(30, max(3, seconds / 100)))
            flops_per_second = speed * self.corpus.flops_per_token(tried.model)
            seconds_left = left(ahead=2 * compiling)  # The search compiles too.
            config = self._for(flops_per_second * seconds_left)
            if self.corpus.flops_per_token(config.model) == self.corpus.flops_per_token(
                tried.model
            ):
                break
        return config

    def _trial(self, config: Config, seconds: float) -> tuple[float, float]:
        """The tokens per second, and the seconds that compiling took."""
        config = plugins.checked(config, self.plugin) if self.plugin else config
        micro_batch_tokens = compiling.micro_batch_tokens(config, self.mesh)
        batches = make_data_loader(
            *self.sample, config.train, self.mesh, micro_batch_tokens, config.data.sides_are_alike
        )
        model_spec = replace(ModelSpec.of(config, self.corpus.vocab_size), plugin=self.plugin)
        timed = timing.trial(Trainer(config, model_spec, self.mesh), batches, seconds)
        return timed.tokens_per_second, timed.seconds_to_compile

    def _for(self, flops: float) -> Config:
        """The config for a budget of `flops`.

        Each rule reads the settings chosen before it, so a user's override affects the later ones.
        """
        corpus, settings = self.corpus, copy.deepcopy(self.fixed)
        shape = autoconfig_rules.shape(corpus, flops)
        if width := settings["model"].get("d_model"):
            shape |= autoconfig_rules.at_width(width)
        settings["model"] = shape | settings["model"]
        train, model = settings["train"], validate(Config, settings, _WHERE).model

        affordable = flops / corpus.flops_per_token(model)
        tokens = autoconfig_rules.training_tokens(corpus, affordable)
        unit = self.row_tokens * self.mesh.size
        batch = train.setdefault("batch_tokens", autoconfig_rules.batch_tokens(tokens, unit))
        batch = min(batch, corpus.epoch_tokens)  # An update holds no pair twice.
        if "steps" in train:
            tokens = affordable = train["steps"] * batch
        steps = train.setdefault("steps", autoconfig_rules.steps(corpus, tokens, batch))
        warmup = train.setdefault("warmup_steps", autoconfig_rules.warmup_steps(steps))
        optimizer = train.setdefault("optimizer", autoconfig_rules.optimizer(corpus))
        train.setdefault(
            "lr_scale", autoconfig_rules.lr_scale(corpus, optimizer, model.d_model, warmup)
        )
        train.setdefault("weight_decay", autoconfig_rules.WEIGHT_DECAY[optimizer])
        validations = autoconfig_rules.validations(corpus, tokens)
        train.setdefault("checkpoint_every", math.ceil(steps / validations))
        count = math.ceil(steps / (train.get("valid_every") or train["checkpoint_every"]))
        if (lines := autoconfig_rules.valid_lines(corpus, affordable, count)) < corpus.valid_pairs:
            train.setdefault("valid_lines", math.ceil(lines / len(self.valid_sizes)))
        train.setdefault("log_every", min(100, max(1, steps // 20)))
        if train.setdefault("keep", "best" if corpus.valid_pairs else "average") == "best":
            train.setdefault("patience", autoconfig_rules.PATIENCE)
        settings["model"].setdefault("dropout", autoconfig_rules.dropout(corpus, steps * batch))
        return validate(Config, settings, _WHERE)


def _measure(user_config: Config, run: Run, mesh: Mesh, flops: float) -> _Chooser:
    """Read the corpus, and learn a vocabulary that suits a budget of about `flops`."""
    fixed: dict[str, Any] = {"model": {}, "decode": {}} | _settings(user_config, exclude_unset=True)
    fixed["train"] = autoconfig_rules.TRAINING | fixed["train"]
    fixed["train"].setdefault("choose_alpha", "alpha" not in fixed["decode"])
    start = describe(user_config.train.init) if user_config.train.init else None
    inherited = fine_tuning.inherit_model_config(user_config, run)
    model = inherited.model
    text = gather_for_training(user_config.data, run_corpora.history(user_config, None))
    host_checks.check_same_data(text.digests)
    if start:
        fixed["model"] = model.model_dump(exclude={"dropout"}) | fixed["model"]
        fixed["decode"] = _inherited_search(start, user_config) | fixed["decode"]
    else:
        fixed["decode"] = {"alpha": autoconfig_rules.ALPHA} | fixed["decode"]
        _warn_if_few(text.kept)
    if start and not user_config.train.new_vocabulary:
        if fixed["data"].get("vocab_size", inherited.data.vocab_size) != inherited.data.vocab_size:
            warn(
                "data.vocab_size is ignored, as fine-tuning keeps the model's vocabulary. "
                "train.new_vocabulary=true learns another."
            )
        tokenizer = extend_for_task(start.task.tokenizer, user_config.data, text)
    else:
        width = fixed["model"].get("d_model") or autoconfig_rules.likely_width(
            text.kept, text.alphabet, flops
        )
        size = fixed["data"].setdefault(
            "vocab_size", autoconfig_rules.vocab_size(text.kept, text.alphabet, width)
        )
        tokenizer = _vocabulary(user_config.data.model_copy(update={"vocab_size": size}), text)

    sides = encode_pairs(text.sample(_SAMPLE), tokenizer, user_config.data.languages)
    longer = np.maximum(*(side.lengths() for side in sides))
    usual = autoconfig_rules.max_length(longer, model)
    longest = fixed["data"].setdefault("max_length", usual)
    if longer.min() > longest:
        raise UserError(
            f"Every pair is longer than data.max_length={longest} tokens.\n"
            "Cut the text into sentences, or raise that."
        )
    source, target = (side.take(np.flatnonzero(longer <= longest)) for side in sides)
    corpus = autoconfig_rules.Corpus(
        pairs=math.ceil(text.kept * len(source) / len(longer)),
        vocab_size=tokenizer.size,
        source=source.lengths(),
        target=target.lengths(),
        valid_pairs=sum(_set_sizes(text, "valid")),
        test_pairs=sum(_set_sizes(text, "test")),
        starting_weights=count_parameters(ModelSpec(model, tokenizer.size)) if start else None,
        is_frozen=user_config.adapt.freezes,
    )
    row = row_tokens(corpus.source, corpus.target)
    return _Chooser(fixed, mesh, corpus, (source, target), row, _set_sizes(text, "valid"))


def _set_sizes(text: Splits, split: str) -> list[int]:
    return [len(text.scored[key]) for key in text.data.scored_sets(split) if key in text.scored]


def _warn_if_few(pairs: int) -> None:
    if pairs < autoconfig_rules.FEW_PAIRS:
        warn(
            f"{pairs:,} pairs are too few to learn a language from, so expect poor "
            f"translations. A narrow field takes {autoconfig_rules.FEW_PAIRS:,} or more, "
            "and general text millions.\nAdd text, or fine-tune a trained model with --init."
        )


def _vocabulary(data: DataConfig, text: Splits) -> Tokenizer:
    return host_checks.broadcast_tokenizer(lambda: given_or_learned(data, text))


def _resumed(
    stored: dict[str, Any],
    user_config: Config,
    overrides: Sequence[Override],
    minutes: float | None,
) -> Config:
    """The stored config with the corpora as they are named now, so that changed text is noticed."""
    if minutes:
        notice("--minutes is ignored, as this run has its steps. Only train.steps changes them.")
    stored["data"] |= _settings(user_config, exclude_unset=True)["data"]
    stored["train"]["init"] = user_config.train.init
    if "alpha" in parse_overrides(overrides).get("decode", {}):
        stored["train"]["choose_alpha"] = False
    return configure(stored, overrides, "the run's config")


def _settings(config: Config, exclude_unset: bool = False) -> dict[str, Any]:
    return config.model_dump(mode="json", exclude_unset=exclude_unset)


def _announce(config: Config, run: Run, chooser: _Chooser) -> None:
    """Say what was chosen and what the budget covers, before any of it is spent on training."""
    model, train, corpus = config.model, config.train, chooser.corpus
    epochs = train.steps * min(1, train.batch_tokens / corpus.epoch_tokens)
    plan = [f"{epochs_text(epochs)} of the {corpus.pairs:,} training pairs"]
    if corpus.valid_pairs:
        count = math.ceil(train.steps / (train.valid_every or train.checkpoint_every))
        lines = sum(min(size, train.valid_lines or size) for size in chooser.valid_sizes)
        share = f"{lines:,} of the " if lines < corpus.valid_pairs else ""
        times = "one validation" if count == 1 else f"{count:,} validations"
        plan.append(f"{times} on {share}{corpus.valid_pairs:,} lines")
    if corpus.test_pairs:
        plan.append(f"a test on {corpus.test_pairs:,} lines")
    notice(
        f"Chosen: {model.encoder_layers}+{model.decoder_layers} layers of width {model.d_model}, "
        f"dropout {model.dropout}, and {train.steps:,} steps of {train.batch_tokens:,} tokens.\n"
        f"The run covers {'; '.join(plan)}.\n"
        f"All settings go to {run.config_file}. To change some, edit a copy and run "
        "`t2t train COPY.yaml --run DIR`."
    )
    if epochs < 0.5 and "steps" not in chooser.fixed["train"]:
        warn(
            f"The time suffices for {epochs_text(epochs)}, so the model will never see most of the "
            "corpus.\nTo train on more of it, start a run with more --minutes."
        )


def _inherited_search(start: ModelMetadata, user_config: Config) -> dict[str, Any]:
    """The starting model's search, without the settings that suit only its own corpus or task."""
    search, keys = start.decode.model_dump(), ["min_length", "max_length"]
    search["alpha"] = min(search["alpha"], autoconfig_rules.ALPHA)
    keys += ["no_repeat"] if start.task.name != user_config.task else []
    limits = {key: search.pop(key) for key in keys}
    unset = limits.keys() - user_config.decode.model_fields_set
    if dropped := [f"decode.{key}={limits[key]}" for key in sorted(unset) if limits[key]]:
        notice(
            f"The starting model's {' and '.join(dropped)} suit its own corpus. This run, and the "
            "score from before it, go without them unless you set them."
        )
    return search
