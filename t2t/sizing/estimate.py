"""The figures that `t2t size` reports for one model, as data that JSON can hold."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from t2t import paper
from t2t.config import Config
from t2t.config.spec import ModelSpec
from t2t.data.batches import MOST_BUCKETS
from t2t.sizing import flops, hardware, memory
from t2t.sizing.hardware import Device
from t2t.sizing.memory import BYTES
from t2t.sizing.parameters import (
    count_parameters,
    count_tables,
    count_trainable,
    parts_of,
    widest_adapters,
)

KERNEL, NEIGHBOURHOOD = 3, 8
# From compiling `base` for an H100, and timing its host's loop. See docs/results.md.
_COMPILE_SECONDS_PER_LAYER, _PROGRAMS_OF_VALIDATION, PAUSED_SHARE = 1.7, 1, 0.05
_HOST_CORES, DRIVER_SECONDS = 8, 20  # Assumed. The seconds are for imports and the driver.


@dataclass(frozen=True)
class Scenario:
    """A model, with the config that trains it and the devices that it runs on."""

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
        return self.length, self.model_spec.output_layer.target_length(self.length)

    @property
    def beam(self) -> int:
        return 1 if self.model_spec.output_layer.head_size else self.config.decode.beam

    @property
    def flops_per_token(self) -> float:
        """The training FLOPs per source token, including the matching share of the target."""
        source, target = self.lengths
        each = flops.flops_per_token(self.model_spec, np.array([source]), np.array([target]))
        return each * target / source * (2 if self.config.train.r_drop else 1)

    @property
    def tokens(self) -> int:
        return self.config.train.steps * self.config.train.batch_tokens

    @property
    def launch_seconds(self) -> float:
        """The run's kernel launch overhead, which its layers cost however small they are."""
        layers = self.model_spec.config.encoder_layers + self.model_spec.config.decoder_layers
        return self.config.train.steps * 3 * layers * self.device.layer_seconds

    @property
    def computing_seconds(self) -> float:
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
    def seconds(self) -> float:
        return max(self.computing_seconds, self.exchanging_seconds)

    @property
    def compiling_seconds(self) -> float:
        layers = self.model_spec.config.encoder_layers + self.model_spec.config.decoder_layers
        shapes = 1 if self.config.train.batching == "packed" else MOST_BUCKETS
        cores = self.devices if self.device.name == "cpu" else _HOST_CORES
        rounds = -(-(shapes + _PROGRAMS_OF_VALIDATION) // cores)
        return rounds * layers * _COMPILE_SECONDS_PER_LAYER

    @property
    def startup_seconds(self) -> float:
        """The time before the first step of a first start, in which the devices stand idle."""
        preparing = paper.preparing_seconds(self.config) or 0
        return DRIVER_SECONDS + self.compiling_seconds + preparing

    @property
    def total_seconds(self) -> float:
        """A whole first run, with its start-up and its pauses to save and to validate."""
        return self.startup_seconds + (1 + PAUSED_SHARE) * self.seconds

    @property
    def at_once(self) -> int:
        """The tokens on each side of one device's micro-batch, as training would choose it."""
        sizes = self.devices, BYTES[self.precision], self.device.bytes_for_jax
        most = memory.micro_batch_tokens(self.model_spec, self.config, *sizes)
        return min(most, -(-self.config.train.batch_tokens // self.devices))

    def training_memory(self, precision: str, tokens: int) -> memory.Training:
        sizes = self.devices, BYTES[precision], tokens, self.length
        return memory.training(self.model_spec, self.config, *sizes)

    def decoding_memory(self, precision: str) -> memory.Decoding:
        return memory.decoding(self.model_spec, BYTES[precision], *self.lengths, self.beam)

    def latency(self, precision: str) -> float:
        """Seconds for one sentence, on one accelerator or on all of a CPU's cores."""
        device, cores = self.device, self.devices if self.device.name == "cpu" else 1
        device = device._replace(
            gigabytes_per_second=cores * device.gigabytes_per_second,
            fp32_teraflops=cores * device.fp32_teraflops,
        )
        return hardware.latency(
            self.model_spec, device, precision, BYTES[precision], *self.lengths, self.beam
        )


def cost(plan: Scenario) -> dict[str, Any]:
    needed = sum(plan.training_memory(plan.precision, plan.at_once))
    return {
        "device": plan.device.name,
        "devices": plan.devices,
        "seconds": plan.total_seconds,
        "startup_seconds": plan.startup_seconds,
        "device_hours": plan.devices * plan.total_seconds / 3600,
        "training_bytes": needed,
        "fits": needed <= (plan.device.bytes_for_jax or 1e9 * plan.device.gigabytes),
        "latency_seconds": plan.latency(plan.precision),
    }


def facts(plan: Scenario, tasks: int) -> dict[str, Any]:
    model_spec, (source, target) = plan.model_spec, plan.lengths
    published = paper.hours(plan.config)
    return {
        "name": plan.name,
        "parameters": count_parameters(model_spec),
        "trainable": count_trainable(model_spec),
        "parts": {name: part.size for name, part in parts_of(model_spec).items()},
        "tables": count_tables(model_spec),
        "flops": {
            "forward_per_token": 2 * sum(flops.multiply_adds(model_spec, source, target)) / source,
            "training_per_token": plan.flops_per_token,
            "run": plan.flops_per_token * plan.tokens,
        },
        "training_bytes": {
            precision: _with_total(plan.training_memory(precision, plan.at_once))
            for precision in ("fp32", "bf16")
        },
        "decoding_bytes": {
            precision: _with_total(plan.decoding_memory(precision)) for precision in BYTES
        },
        "training_seconds": plan.seconds,
        "latency_seconds": {precision: plan.latency(precision) for precision in BYTES},
        "paper_cost": {
            "estimated": plan.seconds * plan.devices * plan.device.flops(plan.precision),
            "published": published and 3600 * published * 8 * hardware.named("p100").flops("fp32"),
            "published_hours": published,
        },
        "widest_adapters": {
            "one_task": widest_adapters(model_spec, 1),
            "many_tasks": widest_adapters(model_spec, tasks),
        },
        "layer_kinds": flops.layer_kinds(source, model_spec.config.d_model, KERNEL, NEIGHBOURHOOD),
        "attention_dominates_from": flops.attention_dominates(model_spec),
        "assumptions": {
            "device": plan.device._asdict(),
            "devices": plan.devices,
            "precision": plan.precision,
            "length": plan.length,
            "beam": plan.beam,
            "steps": plan.config.train.steps,
            "batch_tokens": plan.config.train.batch_tokens,
            "tokens_at_once": plan.at_once,
            "d_model": model_spec.config.d_model,
            "vocabulary": model_spec.vocab_size,
            "classes": model_spec.output_layer.head_size,
            "tasks": tasks,
            "data_seconds": paper.preparing_seconds(plan.config),
        },
    }


def _with_total(parts: memory.Training | memory.Decoding) -> dict[str, int]:
    return parts._asdict() | {"total": sum(parts)}
