"""Training without a config: measures the corpus and the devices, and has `recipe` choose."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax.sharding import Mesh

from t2t import devices, hardware, hosts, recipe
from t2t.api import agreement, fine_tuning
from t2t.api.loading import load
from t2t.config import Config, validate
from t2t.console import duration, notice
from t2t.data.prepare import vocabulary
from t2t.data.sides import Ragged
from t2t.data.splits import Splits, gather_for_training
from t2t.data.tokenizer import Tokenizer
from t2t.errors import UserError
from t2t.files import check_writable
from t2t.presets import configure
from t2t.runs import Run
from t2t.training import fitting, timing
from t2t.training.feed import make_batches
from t2t.training.program import Program

_CPU_MINUTES, _ACCELERATOR_MINUTES = 60, 12 * 60
_SAMPLE = 20_000
_UTILISATION = 0.35  # Of the peak, until a trial has shown better.
_MARGIN = 0.95
_ALWAYS = {
    "model": {},
    "train": {
        "batching": "packed",
        "decay": "linear",
        "decay_fraction": 0.7,
        "weight_decay": 0.05,
        "clip_norm": 1.0,
        "average_last": 1,
    },
    "decode": {"alpha": 1.0},
}


def choose(given: Config, run: Run, overrides: Sequence[str], minutes: float | None) -> Config:
    """`given` with a value for each key that it leaves open. A run that has begun keeps its own."""
    started = time.monotonic()
    with hosts.together():
        agreement.on_settings(given)
        mesh = agreement.on_devices(given.train.devices)
        if stored := hosts.from_leader(lambda: run.has_begun and _settings(run.config())):
            return _resumed(stored, given, overrides, minutes)
        if hosts.is_leader():
            check_writable(run.folder, "Choose another run folder with --run.")
            run.check_settings(given)
        seconds = 60 * (minutes or (_CPU_MINUTES if devices.is_cpu(mesh) else _ACCELERATOR_MINUTES))
        config = _measure(given, run, mesh).within(seconds, started)
    _announce(config, run)
    return config


@dataclass(frozen=True)
class _Chooser:
    given: Config
    run: Run
    mesh: Mesh
    corpus: recipe.Corpus
    sample: tuple[Ragged, Ragged]

    def within(self, seconds: float, started: float) -> Config:
        """Guess the speed, try the model that suits it, and choose again by what was measured."""

        def left(ahead: float) -> float:
            own = max(seconds / 2, seconds - (time.monotonic() - started) - ahead)
            return hosts.from_leader(lambda: _MARGIN * own)

        dtype = devices.compute_dtype(self.given.train.precision, self.mesh.devices.flat[0])
        flops = _UTILISATION * hosts.from_leader(lambda: hardware.peak_flops(self.mesh, dtype))
        config = self._for(flops * left(0))
        ample = 4 * self.corpus.most_tokens * self.corpus.flops_per_token(config.model)
        if "steps" in self.given.train.model_fields_set or flops * left(0) > ample:
            return config
        notice(f"Timing a few steps, to fill {duration(seconds)}.")
        for _ in range(2):
            tried, (speed, compiling) = config, self._trial(config, min(30, max(3, seconds / 100)))
            flops = speed * self.corpus.flops_per_token(tried.model)
            config = self._for(flops * left(ahead=2 * compiling))  # The search compiles too.
            if self.corpus.flops_per_token(config.model) == self.corpus.flops_per_token(
                tried.model
            ):
                break
        return config

    def _trial(self, config: Config, seconds: float) -> timing.Timing:
        at_once = fitting.micro_batch_tokens(config, self.mesh)
        batches = make_batches(*self.sample, config.train, self.mesh, at_once)
        return timing.trial(Program(config, self.corpus.vocab_size, self.mesh), batches, seconds)

    def _for(self, flops: float) -> Config:
        """Each rule sees what was given or chosen before it, so the rest follows an override."""
        corpus, settings = self.corpus, _settings(self.given, exclude_unset=True)
        settings |= {name: keys | settings.get(name, {}) for name, keys in _ALWAYS.items()}
        if not corpus.is_fine_tuning:
            settings["model"] = recipe.shape(corpus, flops) | settings["model"]
        config = fine_tuning.adopt(validate(Config, settings, "the chosen settings"), self.run)
        train, model = settings["train"], config.model

        tokens = recipe.training_tokens(corpus, flops / corpus.flops_per_token(model))
        batch = train.setdefault("batch_tokens", recipe.batch_tokens(tokens))
        steps = train.setdefault("steps", recipe.steps(corpus, tokens, batch))
        warmup = train.setdefault("warmup_steps", recipe.warmup_steps(steps))
        train.setdefault("lr_scale", recipe.lr_scale(corpus, model.d_model, warmup))
        train.setdefault("checkpoint_every", max(1, steps // recipe.validations(corpus, tokens)))
        train.setdefault("log_every", min(100, max(1, steps // 20)))
        if train.setdefault("keep", "best" if corpus.valid_pairs else "average") == "best":
            train.setdefault("patience", recipe.PATIENCE)
        settings["model"].setdefault("dropout", recipe.dropout(corpus, steps * batch))
        return fine_tuning.adopt(validate(Config, settings, "the chosen settings"), self.run)


def _measure(given: Config, run: Run, mesh: Mesh) -> _Chooser:
    start = fine_tuning.adopt(given, run) if given.train.init else None
    text = gather_for_training(given.data)
    agreement.on_text(text.digests)
    if text.kept < recipe.FEW_PAIRS and not start:
        notice(
            f"Warning: {text.kept:,} pairs are too few to learn a language from. Expect poor "
            f"translations of all but very similar text: that takes {recipe.FEW_PAIRS:,} in a "
            "narrow field, and millions for any text.\nAdd text, or fine-tune a model with --init."
        )
    alphabet = text.cleaned.alphabet if text.cleaned else 0
    given = _with_data(given, vocab_size=recipe.vocab_size(text.kept, alphabet))
    tokenizer = Tokenizer(bytes.fromhex(hosts.from_leader(lambda: _vocabulary(given, text).hex())))
    sides = list(map(tokenizer.encode_by_word, zip(*text.sample(_SAMPLE), strict=True)))
    longer = np.maximum(*(side.lengths() for side in sides))
    longest, model = recipe.max_length(longer), (start or given).model
    given = _with_data(
        given,
        max_length=min(longest, model.max_positions) if model.positions == "learned" else longest,
    )
    fitting_pairs = np.flatnonzero(longer <= given.data.max_length)
    if not len(fitting_pairs):
        raise UserError(
            f"Every pair is longer than data.max_length={given.data.max_length} tokens.\n"
            "Cut the text into sentences, or raise that."
        )
    source, target = (side.take(fitting_pairs) for side in sides)
    corpus = recipe.Corpus(
        pairs=text.kept,
        vocab_size=tokenizer.size,
        source=source.lengths(),
        target=target.lengths(),
        valid_pairs=len(text.scored.get("valid", ())),
        test_pairs=len(text.scored.get("test", ())),
        is_fine_tuning=bool(start),
    )
    return _Chooser(given, run, mesh, corpus, (source, target))


def _vocabulary(config: Config, text: Splits) -> bytes:
    if config.train.init:
        return load(config.train.init).description.task.tokenizer.model
    return vocabulary(config.data, text).model


def _resumed(
    stored: dict[str, Any], given: Config, overrides: Sequence[str], minutes: float | None
) -> Config:
    """With the corpora as they are named now, so that other text is noticed."""
    if minutes:
        notice("This run's steps are chosen already, so --minutes is ignored. Set train.steps.")
    stored["data"] |= _settings(given, exclude_unset=True)["data"]
    stored["train"]["init"] = given.train.init
    return configure(stored, overrides, "the run's config")


def _settings(config: Config, exclude_unset: bool = False) -> dict[str, Any]:
    return config.model_dump(mode="json", exclude_unset=exclude_unset)


def _with_data(config: Config, **chosen: int) -> Config:
    new = {key: value for key, value in chosen.items() if key not in config.data.model_fields_set}
    return config.model_copy(update={"data": config.data.model_copy(update=new)})


def _announce(config: Config, run: Run) -> None:
    model, train = config.model, config.train
    notice(
        f"Chosen: {model.encoder_layers}+{model.decoder_layers} layers of width {model.d_model}, "
        f"dropout {model.dropout}, and {train.steps:,} steps of {train.batch_tokens:,} tokens.\n"
        f"All settings go to {run.config_file}. To change some, edit a copy and run "
        "`t2t train COPY.yaml --run DIR`."
    )
