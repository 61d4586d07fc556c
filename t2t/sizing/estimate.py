"""Estimates of a run's time and memory on given devices, which `t2t size --json` prints."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from t2t import paper
from t2t.config import Config
from t2t.config.spec import ModelSpec
from t2t.data.batches import MOST_BUCKETS
from t2t.sizing import costs
from t2t.sizing.costs import BYTES
from t2t.sizing.known_devices import Device, device_named
from t2t.sizing.parameters import (
    count_parameters,
    count_tables,
    count_trainable,
    layer_matrices,
    parts_of,
    widest_adapters,
)

KERNEL_SIZE, NEIGHBORHOOD = 3, 8  # Kernel size k and neighborhood r in the paper's table 1.
# These costs were measured by compiling `base` for an H100, and timing training on its host.
_COMPILE_SECONDS_PER_LAYER = 1.7
PAUSED_SHARE = 0.05  # The time that saving and validating add, as a share of the steps' time.
_VALIDATION_PROGRAMS = 1  # Compiling validation costs about as much as this many batch shapes.
# The assumed number of host cores, and the assumed time to import JAX and start the driver.
_HOST_CORES, DRIVER_SECONDS = 8, 20


@dataclass(frozen=True)
class Scenario:
    """A model, its training config and its devices, from which time and memory are estimated."""

    name: str
    config: Config
    model_spec: ModelSpec
    device: Device
    devices: int
    length: int
    """The number of tokens in a sentence."""

    @property
    def precision(self) -> str:
        return self.device.precision(self.config.train.precision)

    @property
    def lengths(self) -> tuple[int, int]:
        """The number of tokens in a source and in its target."""
        return self.length, self.model_spec.output_layer.target_length(self.length)

    @property
    def beam(self) -> int:
        return 1 if self.model_spec.output_layer.head_size else self.config.decode.beam

    @property
    def flops_per_token(self) -> float:
        """The training FLOPs of one sentence pair, divided by its number of source tokens."""
        source, target = self.lengths
        sizes = self.micro_batch_tokens, np.array([source]), np.array([target])
        return costs.flops_of_training(self.model_spec, self.config, *sizes) * target / source

    @property
    def tokens(self) -> int:
        """The number of source (or target) tokens that the whole run trains on."""
        return self.config.train.steps * self.config.train.batch_tokens

    @property
    def launch_seconds(self) -> float:
        """The run's total overhead of launching kernels, which depends on depth but not width."""
        layers = self.model_spec.config.encoder_layers + self.model_spec.config.decoder_layers
        return self.config.train.steps * 3 * layers * self.device.layer_seconds

    @property
    def computing_seconds(self) -> float:
        """The time to compute the run's steps, if no device waits for another's gradients."""
        speed = self.devices * self.device.flops(self.precision) * self.device.utilisation
        again = 4 / 3 if self.config.train.rematerialise else 1
        return again * self.flops_per_token * self.tokens / speed + self.launch_seconds

    @property
    def exchanging_seconds(self) -> float:
        """The time to exchange the run's gradients over PCIe, which overlaps with computing."""
        # In a ring all-reduce, each device sends nearly all the fp32 gradients twice.
        sent = 2 * (1 - 1 / self.devices) * 4 * count_trainable(self.model_spec)
        link = self.device.link_gigabytes_per_second
        return self.config.train.steps * sent / (1e9 * link) if link else 0

    @property
    def steps_seconds(self) -> float:
        """The time of all the training steps, without start-up and pauses."""
        return max(self.computing_seconds, self.exchanging_seconds)

    @property
    def compiling_seconds(self) -> float:
        """The time to compile all batch shapes and validation, one program per core at a time."""
        layers = self.model_spec.config.encoder_layers + self.model_spec.config.decoder_layers
        shapes = 1 if self.config.train.batching == "packed" else MOST_BUCKETS
        cores = self.devices if self.device.name == "cpu" else _HOST_CORES
        rounds = -(-(shapes + _VALIDATION_PROGRAMS) // cores)
        return rounds * layers * _COMPILE_SECONDS_PER_LAYER

    @property
    def startup_seconds(self) -> float:
        """The time before a new run's first step, in which the devices stand idle."""
        preparing = paper.preparing_seconds(self.config) or 0
        return DRIVER_SECONDS + self.compiling_seconds + preparing

    @property
    def total_seconds(self) -> float:
        """The time of a whole new run, with its start-up and its pauses to save and to validate."""
        return self.startup_seconds + (1 + PAUSED_SHARE) * self.steps_seconds

    @property
    def micro_batch_tokens(self) -> int:
        """The source (or target) tokens in one device's micro-batch, as training would choose."""
        sizes = self.devices, BYTES[self.precision], self.device.bytes_for_jax
        most = costs.micro_batch_tokens(self.model_spec, self.config, *sizes)
        return min(most, -(-self.config.train.batch_tokens // self.devices))

    def training_memory(self, precision: str) -> costs.TrainingMemory:
        sizes = self.devices, BYTES[precision], self.micro_batch_tokens, self.length
        return costs.training_memory(self.model_spec, self.config, *sizes)

    def decoding_memory(self, precision: str) -> costs.DecodingMemory:
        return costs.decoding_memory(self.model_spec, BYTES[precision], *self.lengths, self.beam)

    def latency(self, precision: str) -> float:
        """Estimate the seconds to translate a sentence, on one accelerator or all CPU cores."""
        model_spec, device, (source, target) = self.model_spec, self.device, self.lengths
        cores = self.devices if device.name == "cpu" else 1

        def one_pass(multiply_adds: float, weights: float, layers: int) -> float:
            """Estimate the seconds of one pass through the encoder or the decoder.

            This is the longer of computing and reading the weights, plus kernel launch overhead.
            """
            arithmetic = 2 * multiply_adds / (cores * device.flops(precision))
            reading = BYTES[precision] * weights / (1e9 * (cores * device.gigabytes_per_second))
            return max(arithmetic, reading) + layers * device.layer_seconds

        def weights_read(source: int, target: int) -> int:
            return sum(costs.multiply_adds(model_spec, source, target)._replace(attention=0))

        model, encoder = model_spec.config, sum(costs.multiply_adds(model_spec, source, 0))
        step = self.beam * (sum(costs.multiply_adds(model_spec, source, target)) - encoder) / target
        steps = target * one_pass(step, weights_read(0, 1), model.decoder_layers)
        return one_pass(encoder, weights_read(1, 0), model.encoder_layers) + steps


def cost_figures(scenario: Scenario) -> dict[str, Any]:
    """Return a run's time and memory on its devices, as one of the "costs" of `t2t size --json`."""
    needed = sum(scenario.training_memory(scenario.precision))
    return {
        "device": scenario.device.name,
        "devices": scenario.devices,
        "seconds": scenario.total_seconds,
        "startup_seconds": scenario.startup_seconds,
        "device_hours": scenario.devices * scenario.total_seconds / 3600,
        "training_bytes": needed,
        "fits": needed <= (scenario.device.bytes_for_jax or 1e9 * scenario.device.gigabytes),
        "latency_seconds": scenario.latency(scenario.precision),
    }


def model_figures(scenario: Scenario, tasks: int) -> dict[str, Any]:
    """Return a model's parameter counts, FLOPs, memory and times, for `t2t size --json`."""
    model_spec, (source, target) = scenario.model_spec, scenario.lengths
    published = paper.hours(scenario.config)
    return {
        "name": scenario.name,
        "parameters": count_parameters(model_spec),
        "trainable": count_trainable(model_spec),
        "parts": {name: part.size for name, part in parts_of(model_spec).items()},
        "tables": count_tables(model_spec),
        "flops": {
            "forward_per_token": 2 * sum(costs.multiply_adds(model_spec, source, target)) / source,
            "training_per_token": scenario.flops_per_token,
            "run": scenario.flops_per_token * scenario.tokens,
        },
        "training_bytes": {
            precision: _with_total(scenario.training_memory(precision))
            for precision in ("fp32", "bf16")
        },
        "decoding_bytes": {
            precision: _with_total(scenario.decoding_memory(precision)) for precision in BYTES
        },
        "training_seconds": scenario.steps_seconds,
        "latency_seconds": {precision: scenario.latency(precision) for precision in BYTES},
        "paper_cost": {
            "estimated": scenario.steps_seconds
            * scenario.devices
            * scenario.device.flops(scenario.precision),
            "published": published and 3600 * published * 8 * device_named("p100").flops("fp32"),
            "published_hours": published,
        },
        "widest_adapters": {
            "one_task": widest_adapters(model_spec, 1),
            "many_tasks": widest_adapters(model_spec, tasks),
        },
        "layer_kinds": _layer_kinds(source, model_spec.config.d_model, KERNEL_SIZE, NEIGHBORHOOD),
        # From this length on, an encoder layer's attention costs more than all of its matrices.
        "attention_dominates_from": sum(layer_matrices(model_spec))
        // costs.query_key_cost(model_spec.config),
        "assumptions": {
            "device": scenario.device._asdict(),
            "devices": scenario.devices,
            "precision": scenario.precision,
            "length": scenario.length,
            "beam": scenario.beam,
            "steps": scenario.config.train.steps,
            "batch_tokens": scenario.config.train.batch_tokens,
            "tokens_at_once": scenario.micro_batch_tokens,
            "d_model": model_spec.config.d_model,
            "vocabulary": model_spec.vocab_size,
            "classes": model_spec.output_layer.head_size,
            "tasks": tasks,
            "data_seconds": paper.preparing_seconds(scenario.config),
        },
    }


def _layer_kinds(n: int, d: int, k: int, r: int) -> list[dict[str, Any]]:
    """Compute the paper's table 1 for length n, width d, kernel size k and neighborhood r."""
    convolutions = max(1, int(np.ceil(np.log(n) / np.log(k) - 1e-9)))
    rows = {
        "self-attention": (("n²d", n * n * d), ("1", 1), ("1", 1)),
        "restricted attention": (("rnd", r * n * d), ("1", 1), ("n/r", -(-n // r))),
        "recurrence": (("nd²", n * d * d), ("n", n), ("n", n)),
        "convolution": (("knd²", k * n * d * d), ("1", 1), ("log_k n", convolutions)),
    }
    columns = "complexity", "sequential_steps", "path_length"
    return [{"layer": name, **dict(zip(columns, row, strict=True))} for name, row in rows.items()]


def _with_total(parts: costs.TrainingMemory | costs.DecodingMemory) -> dict[str, int]:
    return parts._asdict() | {"total": sum(parts)}
