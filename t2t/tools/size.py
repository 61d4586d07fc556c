"""`t2t.size`, which estimates a model's size and cost, or finds the largest model for a budget.

It imports JAX only for `measure=True`. The formulas are in `t2t.sizing`.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from t2t.config import SMALLEST_VOCABULARY, Config
from t2t.config.loading import (
    ConfigLike,
    Override,
    configure,
    is_config,
    load_config,
    parse_overrides,
)
from t2t.config.plugin import LAYERS, PluginRecord
from t2t.config.spec import ModelSpec, OutputLayer
from t2t.errors import UserError
from t2t.interop.importing import hub_name, shape_of
from t2t.runs.model_folder import CONFIG_FILE, ModelMetadata
from t2t.runs.run_folder import Run, not_a_model
from t2t.runtime.files import locate
from t2t.sizing.estimate import Scenario, cost_figures, model_figures
from t2t.sizing.known_devices import COMMON_DEVICES, device_named
from t2t.sizing.parameters import count_parameters
from t2t.tasks.registry import spec_of
from t2t.tools import autoconfig_rules as rules

# A model folder records no corpus, but a config must name one.
_NO_DATA = {"source_lang": "source", "target_lang": "target", "train": "none"}
# The shapes that --fit considers, as layers in each stack, d_model, d_ff and heads. Each shape has
# about twice the weights of the shape before it.
_SHAPES = [
    (1, 64, 128, 4),
    (2, 64, 128, 4),
    (2, 96, 192, 4),
    (3, 128, 256, 4),
    (3, 192, 512, 4),
    (3, 256, 1024, 4),
    (6, 256, 1024, 4),
    (6, 384, 1536, 6),
    (6, 512, 2048, 8),
    (6, 768, 3072, 12),
    (6, 1024, 4096, 16),
    (12, 1024, 4096, 16),
    (12, 1536, 6144, 24),
    (12, 2048, 8192, 32),
]
# --fit assumes a micro-batch of this many tokens. Fewer would save memory, but idle the device.
_MICRO_BATCH = 1024


def size(
    model: ConfigLike = "base",
    *overrides: Override,
    device: str | None = None,
    devices: int | None = None,
    length: int = 30,
    tasks: int = 10,
    explain: bool = False,
    measure: bool = False,
    memory: float | None = None,
    decoding_memory: float | None = None,
    latency: float | None = None,
    hours: float | None = None,
    pairs: int | None = None,
) -> dict[str, Any]:
    """Estimate a run's time, device-hours and memory, and count its parameters and operations.

    The last five arguments are limits. With any of them, the figures are for the largest model
    that is within all the limits, and "suggested" has that model's settings.

    Args:
        model: A config, a run folder, a model folder or a Hugging Face name.
        *overrides: Settings such as "model.d_ff=4096".
        device: The kind of device to estimate for, such as "a100", "tpu-v4" or "cpu".
            By default "costs" compares the common devices, and the other figures are for an H100.
        devices: The number of devices. By default "costs" has figures for one and for eight.
        length: The number of tokens in a sentence.
        tasks: The number of tasks for which adapters are compared with whole models.
        explain: Add an "explanation" of how each count is derived.
        measure: Also time the model on this machine.
        memory: The gigabytes of each device in training.
        decoding_memory: The gigabytes for decoding.
        latency: The milliseconds to translate one sentence.
        hours: The hours for training.
        pairs: The number of sentence pairs in the corpus.

    Returns:
        The figures that `t2t size --json` prints.

    Example:
        >>> t2t.size("big", devices=8)["parameters"]
    """
    limits = memory, decoding_memory, latency, hours, pairs
    if not all(limit is None or limit > 0 for limit in limits):
        raise UserError(
            "A limit of the budget is not above 0. Give a larger limit, or leave it out."
        )
    if min(length, tasks) < 2 or (devices is not None and devices < 1):
        raise UserError("length and tasks must be at least 2, and devices at least 1.")
    config, model_spec = config_and_spec(model, overrides)
    name = model if isinstance(model, str) else config.name
    count = devices or config.train.devices or 1
    scenario = Scenario(name, config, model_spec, device_named(device or "h100"), count, length)
    extras: dict[str, Any] = {}
    if any(limits):
        budget = memory or scenario.device.gigabytes, decoding_memory, latency, hours
        scenario, keys, why = _largest_within(scenario, budget, pairs)
        extras["suggested"] = {"settings": keys, "limit": why}
    if measure:
        from t2t.tools import benchmark

        scenario, extras["measured"] = benchmark.measure(scenario)
    if explain:
        from t2t.sizing import explanation

        extras["explanation"] = explanation.explain(scenario, tasks)
    is_fixed = measure or any(limits)
    kinds = [scenario.device] if device or is_fixed else list(map(device_named, COMMON_DEVICES))
    counts = [scenario.devices] if devices or config.train.devices or is_fixed else [1, 8]
    costs = [cost_figures(replace(scenario, device=k, devices=n)) for k in kinds for n in counts]
    return model_figures(scenario, tasks) | {"costs": costs} | extras


def config_and_spec(model: ConfigLike, overrides: Sequence[Override]) -> tuple[Config, ModelSpec]:
    """Return the config and the `ModelSpec` of a preset, a config, a run or a trained model.

    A model folder records no training settings, so it gets those of the preset `base`.
    """
    name = "the config" if isinstance(model, Config | Mapping) else str(model)
    is_model = hub_name(name) or locate(name).is_dir() or "/" in name
    known: ModelSpec | None = None
    if is_config(name) or not is_model:
        config = load_config(model, *overrides)
        settings = config.model_dump(exclude_unset=True)
        if config.train.init:
            start, start_spec = _read_model(config.train.init)
            settings["model"] = start["model"] | settings.get("model", {})
            if "media" in start:
                settings["media"] = start["media"] | settings.get("media", {})
                settings["data"] |= {"max_length": start["data"]["max_length"]} | settings["data"]
            if not config.train.new_vocabulary:
                known = replace(start_spec, output_layer=OutputLayer())
    else:
        settings, known = _read_model(name)
    if known:
        settings["data"]["vocab_size"] = max(SMALLEST_VOCABULARY, known.text_vocab_size)
    config = configure(settings, overrides, name)

    # Without a tokenizer, `spec_of` assumes the sizes of the vocabularies and the number of labels.
    # A trained model knows the real sizes.
    model_spec = spec_of(config)
    if known and "vocab_size" not in parse_overrides(overrides).get("data", {}):
        model_spec = replace(model_spec, vocab_size=known.vocab_size)
        is_apart = config.model.embeddings in ("target", "separate")
        if known.input_layer.table_rows and is_apart and not model_spec.input_layer.media:
            model_spec = replace(model_spec, input_layer=known.input_layer)
    if known and known.output_layer.head_size and model_spec.output_layer.head_size:
        model_spec = replace(model_spec, output_layer=known.output_layer)
    return config, model_spec


def _read_model(name: str) -> tuple[dict[str, Any], ModelSpec]:
    """Return the settings and the `ModelSpec` of a trained model, without reading its weights."""
    folder = locate(name)
    if imported := shape_of(name):
        settings: dict[str, Any] = {"data": dict(_NO_DATA), "model": imported.config.model_dump()}
        if media := imported.input_layer.media:
            settings |= {"task": "transcription", "media": media.model_dump()}
            settings["data"]["max_length"] = media.window
        elif imported.config.positions == "learned":
            settings["data"]["max_length"] = min(256, imported.config.max_positions)
        return settings, imported
    if (run := Run(folder)).exists:
        _refuse_plugin_layers(name, run.record().plugin)
        return run.config().model_dump(), spec_of(run.config(), run.tokenizer())
    if not (folder / CONFIG_FILE).is_file():
        raise not_a_model(folder)
    metadata = ModelMetadata.read(folder)
    _refuse_plugin_layers(name, metadata.plugin_record)
    model_spec = metadata.spec()
    settings = metadata.task.config_keys | {
        "model": metadata.model.model_dump(),
        "decode": metadata.decode.model_dump(),
        "data": _NO_DATA | {"max_length": max(2, metadata.task.max_length)},
        "adapt": model_spec.adapt.model_dump(),
    }
    if metadata.base and not metadata.added_layers:
        settings["adapt"] = {"method": "head"}
    return settings, model_spec


def _refuse_plugin_layers(name: str, record: PluginRecord | None) -> None:
    if record and record.defines_any(*LAYERS):
        raise UserError(
            f"{name} has layers from the plug-in {record.file}, and the formulas know only the "
            "built-in layers.\nTraining prints the number of parameters, and so does print(model)."
        )


def _excesses(scenario: Scenario, limits: Sequence[float | None]) -> list[str]:
    """Describe each exceeded limit. `limits` are training GB, decoding GB, latency ms and hours."""
    needs = {
        "GB to train": sum(scenario.training_memory(scenario.precision)) / 1e9,
        "GB to decode": sum(scenario.decoding_memory(scenario.precision)) / 1e9,
        "ms for a sentence": 1000 * scenario.latency(scenario.precision),
        "hours to train": scenario.total_seconds / 3600,
    }
    return [
        f"needs {need:.3g} {unit}, and the budget is {limit:g}"
        for (unit, need), limit in zip(needs.items(), limits, strict=True)
        if limit and need > limit
    ]


def _largest_within(
    original: Scenario, limits: Sequence[float | None], pairs: int | None
) -> tuple[Scenario, dict[str, int], str]:
    """Find the largest model size in `_SHAPES` that stays within `limits` and suits `pairs`.

    Returns `original` at that size, the changed config keys, and why no larger size was chosen.
    """
    corpus_limit = rules.largest_shape_for_pairs(pairs) if pairs else _SHAPES[-1]
    suggestion = None
    for shape in _SHAPES:
        scenario, keys = _resize(original, shape, pairs)
        excesses = _excesses(scenario, limits)
        if math.prod(shape[:3]) > math.prod(corpus_limit[:3]):
            excesses.append(f"is more than {pairs:,} pairs can feed")
        if excesses:
            size = f"{count_parameters(scenario.model_spec):,} parameters"
            if not suggestion:
                raise UserError(f"Nothing fits. The smallest shape, of {size}, {excesses[0]}.")
            return *suggestion, f"The next larger shape, of {size}, {excesses[0]}."
        suggestion = scenario, keys
    return scenario, keys, "No larger shape is considered."


def _resize(
    original: Scenario, shape: tuple[int, ...], pairs: int | None
) -> tuple[Scenario, dict[str, int]]:
    """Return `original` with the model sizes in `shape`, and the config keys that changed.

    If `pairs` is given, the vocabulary, batch size and steps are chosen for that many pairs.
    """
    layers, d_model, d_ff, heads = shape
    keys = {"model.encoder_layers": layers, "model.decoder_layers": layers}
    keys |= {"model.d_model": d_model, "model.d_ff": d_ff, "model.heads": heads}
    if pairs:
        tokens = rules.useful_tokens(pairs, original.length, is_tuning=False)
        batch = min(original.config.train.batch_tokens, rules.batch_tokens(tokens, math.inf))
        keys |= {"data.vocab_size": rules.vocab_size(pairs, alphabet=0, d_model=d_model)}
        keys |= {"train.batch_tokens": batch, "train.steps": round(tokens / batch)}
    # With `pairs`, the user has their own corpus, so do not count the time to download WMT14.
    corpus = {"data.train": "corpus"} if pairs else {}
    config = load_config(original.config, keys, corpus, {"train.micro_batch_tokens": _MICRO_BATCH})
    vocabulary = keys.get("data.vocab_size", original.model_spec.vocab_size)
    model_spec = replace(original.model_spec, config=config.model, vocab_size=vocabulary)
    return replace(original, name="the suggested shape", config=config, model_spec=model_spec), keys
