"""The text of `t2t size --explain`, which derives each count in symbols and then in numbers."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from t2t import paper
from t2t.config import AdaptConfig
from t2t.config.spec import ModelSpec
from t2t.errors import needs_extra
from t2t.sizing import costs
from t2t.sizing.costs import BYTES
from t2t.sizing.estimate import DRIVER_SECONDS, PAUSED_SHARE, Scenario
from t2t.sizing.parameters import (
    LETTER_MEANINGS,
    adapting_parts,
    count_parameters,
    count_trainable,
    layer_matrices,
    parts_of,
    widest_adapters,
)

with needs_extra("explain", "--explain"):
    import sympy

_LETTER_ORDER = "LNVSPCDFQUKWM"


class _Symbols:
    """Creates SymPy symbols and formats formulas. Records symbol values, and which are used."""

    def __init__(self) -> None:
        self.values: dict[str, int] = {}
        self.used: set[str] = set()

    def letter(self, name: str, value: int) -> sympy.Symbol:
        self.values[name] = value
        return sympy.Symbol(name)

    def format(self, formula: Any) -> str:
        """Format a formula as a sum of products, such as 4D² + 4D."""
        terms = []
        for term in sympy.expand(formula).as_ordered_terms(order="grlex"):
            factor, rest = term.as_coeff_Mul()
            powers = {
                str(name): power for name, power in rest.as_powers_dict().items() if name != 1
            }
            self.used |= powers.keys()
            names = "".join(
                f"{name}²" if powers[name] == 2 else name
                for name in _LETTER_ORDER
                if name in powers
            )
            terms.append(names if factor == 1 and names else f"{factor}{names}")
        return " + ".join(terms)

    def value(self, formula: Any) -> int:
        return int(
            sympy.sympify(formula).subs({sympy.Symbol(k): v for k, v in self.values.items()})
        )

    def derive(self, formula: Any) -> str:
        """Format a formula in letters, in numbers and as its value: 4D = 4 × 512 = 2,048."""
        letters = self.format(formula)
        spaced = re.sub(r"(?<=[\w²])(?=[A-Z])", " × ", letters)
        numbers = re.sub("[A-Z]", lambda match: f"{self.values[match[0]]:,}", spaced)
        return " = ".join(dict.fromkeys([letters, numbers, f"{self.value(formula):,}"]))


def explain(scenario: Scenario, tasks: int) -> str:
    """Return text that derives a model's parameter count, FLOPs, time and memory step by step."""
    symbols = _Symbols()
    sections = [
        list(_explain_parameters(scenario.model_spec, symbols)),
        list(_explain_adapters(scenario.model_spec, symbols, tasks)),
        list(_explain_flops(scenario, symbols)),
        list(_explain_memory(scenario)),
    ]
    legend = [
        f"  {name} = {symbols.values[name]:<7,} {meaning}"
        for name, meaning in LETTER_MEANINGS.items()
        if name in symbols.used
    ]
    if scenario.model_spec.config.share_layers:
        legend.append("  The layers of a stack share their weights, so they count as one.")
    return "\n\n".join(map("\n".join, [[f"The letters, for {scenario.name}", *legend], *sections]))


def _explain_parameters(model_spec: ModelSpec, symbols: _Symbols) -> Iterator[str]:
    yield "Parameters"
    parts = parts_of(model_spec, symbols.letter)
    for name, part in parts.items():
        yield f"  {name.replace('_', ' ').capitalize()}: {part.why}."
        if symbols.value(part.size):
            yield f"    one:  {symbols.derive(part.each)}"
        if symbols.value(part.size) and part.copies != 1:
            copies, each = (f"({symbols.format(factor)})" for factor in part[:2])
            numbers = f"{symbols.value(part.copies)} × {symbols.value(part.each):,}"
            yield f"    all:  {copies}{each} = {numbers} = {symbols.value(part.size):,}"
    yield f"  Together: {symbols.derive(sum(part.size for part in parts.values()))}"
    if model_spec.adapt.freezes:
        names = ", ".join(adapting_parts(model_spec)).replace("_", " ")
        trained = sum(parts[name].size for name in adapting_parts(model_spec))
        yield f"  Trained ({names}): {symbols.derive(trained)}"
    elif model_spec.freeze_embeddings:
        yield f"  Trained, which is all but one table: {count_trainable(model_spec):,}"


def _explain_adapters(model_spec: ModelSpec, symbols: _Symbols, tasks: int) -> Iterator[str]:
    adapted = replace(
        model_spec, adapt=AdaptConfig(method="adapters", width=model_spec.adapt.width)
    )
    parts = parts_of(adapted, symbols.letter)
    whole = count_parameters(replace(model_spec, adapt=AdaptConfig()))
    trained = sympy.expand(sum(parts[name].size for name in adapting_parts(adapted)))
    slope, rest = (symbols.value(trained.coeff(sympy.Symbol("M"), power)) for power in (1, 0))
    cost = f"{slope:,} M + {rest:,}"
    yield "Adapters against full fine-tuning"
    yield "  One adapter has 2DM + D + M parameters, and a pair of layers has five adapters."
    yield f"  With the norms and any head, a task trains {symbols.format(trained)} = {cost}."
    yield f"  One task: {cost} < {whole:,} up to M = {widest_adapters(model_spec, 1):,}."
    yield (
        f"  {tasks} tasks, stored: {whole:,} + {tasks} × ({cost}) < {tasks} × {whole:,} "
        f"up to M = {widest_adapters(model_spec, tasks):,}."
    )


def _explain_flops(scenario: Scenario, symbols: _Symbols) -> Iterator[str]:
    model_spec, (source, target) = scenario.model_spec, scenario.lengths
    train = scenario.config.train
    model, matrices = model_spec.config, layer_matrices(model_spec, symbols.letter)
    products = costs.multiply_adds(model_spec, source, target)
    passes = costs.training_passes(model_spec)
    for_keys = symbols.derive(matrices.key_and_value)
    yield f"Operations, for a pair of {source} and {target} tokens"
    yield "  A token meets each weight of a matrix once, in a multiply-add, which is two FLOPs."
    yield f"    in an encoder layer: {symbols.derive(sum(matrices))}"
    yield f"    in a decoder layer:  {symbols.derive(sum(matrices) + matrices.query_and_output)}"
    yield f"    and a source token, for its keys and values: {for_keys}"
    per_pair = costs.query_key_cost(model)
    yield f"  Each query-key pair takes {per_pair:,} more, for its score and its value."
    yield "  Training makes a product up to three times: forward, and for two gradients."
    for name, count, times in zip(products._fields, products, passes, strict=True):
        if count:
            yield f"    {name + ':':11}{count:,} × {times} × 2 = {2 * count * times:,}"
    twice = ", and twice that for R-Drop" if train.r_drop else ""
    yield f"  A token: their sum / {source}{twice} = {scenario.flops_per_token:.3g} FLOPs"
    run = scenario.flops_per_token * scenario.tokens
    yield f"  The run: that × {train.batch_tokens:,} tokens × {train.steps:,} steps = {run:.3g}"
    speed = f"{scenario.device.flops(scenario.precision):.3g} × {scenario.device.utilisation:.0%}"
    again = " × 4/3 to rematerialise" if train.rematerialise else ""
    yield (
        f"  Its time: that{again} / ({scenario.devices} devices × {speed}) + "
        f"{scenario.launch_seconds:,.0f} to launch kernels = "
        f"{scenario.computing_seconds:,.0f} seconds"
    )
    if scenario.exchanging_seconds > scenario.computing_seconds:
        yield f"  Sending gradients over PCIe takes longer: {scenario.steps_seconds:,.0f} seconds"
    yield (
        f"  Start-up: {DRIVER_SECONDS} + {scenario.compiling_seconds:,.0f} to compile + "
        f"{paper.preparing_seconds(scenario.config) or 0:,.0f} for the data = "
        f"{scenario.startup_seconds:,.0f} seconds\n"
        f"  With saving and validating: {scenario.startup_seconds:,.0f} + {1 + PAUSED_SHARE} × "
        f"{scenario.steps_seconds:,.0f} = {scenario.total_seconds:,.0f} seconds on each device"
    )


def _explain_memory(scenario: Scenario) -> Iterator[str]:
    model_spec, (source, target) = scenario.model_spec, scenario.lengths
    model = model_spec.config
    trained, size = count_trainable(model_spec), BYTES[scenario.precision]
    activations = scenario.training_memory(scenario.precision).activations
    yield f"Memory in {scenario.precision}, in bytes"
    count = count_parameters(model_spec)
    yield f"  Weights: 4 × {count:,} = {4 * count:,}, or half in bf16 and a quarter in int8."
    yield f"  Gradients and Adam's two moments: 3 × 4 × {trained:,} = {12 * trained:,}"
    tokens = scenario.micro_batch_tokens
    yield f"  Activations that the gradient needs, for {tokens:,} tokens: {activations:,}"
    yield (
        f"  Decoding's cache: {model.decoder_layers} layers × ({source} + {scenario.beam} beams × "
        f"{target}) × {model.num_kv_heads * sum(model.head_widths):,} keys and values × {size} = "
        f"{scenario.decoding_memory(scenario.precision).cache:,}"
    )
