"""The stages of a run with `data.back_translate` (Sennrich et al. 2016).

First a baseline is trained on the real pairs alone, in a run folder beside the run's. Unless the
user has a model for the other direction, the baseline learns both directions, and so also
translates the plain text. The run itself then trains on the real and the synthetic pairs.
"""

from collections.abc import Callable
from typing import Any

from t2t.backends import multihost
from t2t.config import Config
from t2t.config.loading import parse_overrides
from t2t.config.spec import ModelSpec
from t2t.data.splits import Splits, gather_for_training
from t2t.data.store import extend_for_task
from t2t.errors import UserError
from t2t.inference.loading import absolute_path, describe
from t2t.runs import run_corpora
from t2t.runs.run_folder import ELSEWHERE, Run
from t2t.runtime.console import notice
from t2t.runtime.files import write_bytes
from t2t.sizing.parameters import count_parameters
from t2t.tools import autoconfig_rules as rules
from t2t.tools.budget import Budget
from t2t.training.variants import new_language
from t2t.training.variants.synthetic import text_to_back_translate

_BASELINE_SHARE = 0.4  # Of the time for training.
_BASELINE_MARK = ".t2t-baseline"  # This file tells a baseline from a user's run of the same name.
_Settings = dict[str, Any]


def train_baseline(
    given: _Settings,
    config: Config,
    run: Run,
    budget: Budget | None,
    train: Callable[[_Settings, Run, float | None], object],
) -> _Settings:
    """Train or finish the baseline of `run`, and return `given` with a `data.back_translator`.

    `given` has the settings that the user gave, and `config` those with their defaults.
    `train(settings, run, minutes)` trains a run. `budget` is None if the config is complete.
    """
    data = config.data
    if run.has_begun:  # Its translator was settled when it began.
        translator = data.back_translator or run.config().data.back_translator
        return parse_overrides([given, {"data.back_translator": translator}])
    run.check_settings(config)
    baseline = run.baseline.folder
    if any(baseline.glob("*")) and not (baseline / _BASELINE_MARK).exists():
        raise UserError(f"The baseline would go in {baseline}, which is in use.\n{ELSEWHERE}")
    if data.back_translator:
        task = describe(data.back_translator).task.as_translation()
        task.with_languages(*data.languages[::-1], data.back_translator).check_direction()
    text = gather_for_training(data, run_corpora.history(config, None))
    if not data.back_translator:
        _check_can_learn_both_directions(config, text)
    plain = text_to_back_translate(config, text)
    minutes = None
    if budget:
        translating = budget.minutes_to_translate(plain, _translator_size(config, text), beam=4)
        if "steps" not in config.train.model_fields_set:
            # Both models are sized for the time that they get, so neither needs a certain time.
            budget.check(plain, translating, trainings=(0, 0))
        minutes = _BASELINE_SHARE * max(budget.minutes_left - translating, 1)

    changes: _Settings = {"data.back_translate": [], "data.back_translator": None}
    if not data.back_translator:
        changes["data.directions"] = [data.languages, data.languages[::-1]]
    both = "" if data.back_translator else " in both directions"
    if run.baseline.has_begun:
        notice(f"The baseline {baseline} exists, and keeps its steps. For a new one, delete it.")
    else:
        notice(f"First a baseline trains{both} on the real pairs alone, in {baseline}.")
    if multihost.is_leader():
        write_bytes(baseline / _BASELINE_MARK, b"")
    train(parse_overrides([given, changes]), run.baseline, minutes)
    translator = str(absolute_path(data.back_translator or str(run.baseline.folder.absolute())))
    return parse_overrides([given, {"data.back_translator": translator}])


def _check_can_learn_both_directions(config: Config, text: Splits) -> None:
    """Refuse a starting model that cannot be told which language to write, such as a Marian."""
    init, pair = config.train.init, config.data.languages
    if not init or config.train.new_vocabulary:
        return
    tokenizer = describe(init).task.tokenizer
    if new_language.tokens_of(tokenizer):  # Any language can join a multilingual model.
        return
    both = config.data.model_copy(update={"directions": (pair, pair[::-1])})
    try:
        extend_for_task(tokenizer, both, text)
    except UserError as error:
        raise UserError(
            f"{init} translates in one direction, so it cannot back-translate.\n"
            f"Name a model from {pair[1]} to {pair[0]} as data.back_translator=MODEL."
        ) from error


def _translator_size(config: Config, text: Splits) -> int:
    """Return the number of parameters of the model that will translate, or an upper estimate."""
    if name := config.data.back_translator or config.train.init:
        return count_parameters(describe(name).spec())
    layers, d_model, d_ff, heads = rules.largest_shape_for_pairs(2 * text.kept)
    shape = {"encoder_layers": layers, "decoder_layers": layers, "d_model": d_model}
    model = config.model.model_copy(update=shape | {"d_ff": d_ff, "heads": heads})
    return count_parameters(ModelSpec(model, rules.vocab_size(text.kept, text.alphabet, d_model)))
