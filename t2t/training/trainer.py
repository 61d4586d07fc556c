"""`TrainSetup`, which defines a config's train step, and `Trainer`, which runs the compiled step.

Neither changes after it is built. `compiling.py` makes a `Trainer` from a `TrainSetup`.
"""

import threading
from collections import deque
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from t2t.backends import Backend, sharding, watchdog
from t2t.backends.attention_kernels import attention_for
from t2t.backends.sharding import Tree
from t2t.config import Config
from t2t.config.spec import InputLayer, ModelSpec
from t2t.data.batches import DataLoader, Layout
from t2t.data.sides import Batch, Side
from t2t.model import attention
from t2t.model.weights import init_parameters, parameter_shapes
from t2t.parameters import MOMENTS, Parameters, is_trained
from t2t.training.input_pipeline import JoinedBatch
from t2t.training.objectives import choose_objective
from t2t.training.optimizer import make_optimizer, schedule
from t2t.training.parallel import DataParallel, Stacking, Stacks
from t2t.training.step import FrozenParams, Objective, TrainState, train_step
from t2t.training.variants import optimizers

# The most steps that may wait on the devices. At XLA's own limit of 32, CPU devices can deadlock.
MOST_QUEUED = 24
_TRACING = threading.Lock()
_Convert = Callable[[Parameters], Parameters]


class StepKernels(NamedTuple):
    """The device-specific choices with which the train step is compiled."""

    fused_widths: frozenset[int]
    """The row widths at which attention uses the device's fused kernel."""
    compiler_options: dict[str, Any]


class TrainSetup:
    """A model, its objective and its optimizer on a mesh of devices.

    It makes the train state, moves it to and from the devices, and compiles the train step.

    Attributes:
        shapes: The shapes of the train state as a checkpoint holds it, each tensor under its name.
        frozen_shapes: The shapes of the weights that get no gradient.
        learning_rate: The schedule, or None if a plug-in's optimizer ignores the schedule.
    """

    def __init__(
        self,
        config: Config,
        model_spec: ModelSpec,
        mesh: Mesh,
        objective: Objective | None = None,
        teacher_spec: ModelSpec | None = None,
    ) -> None:
        """`objective` is by default the one that the config and the spec's plug-in ask for."""
        train, plugin = config.train, model_spec.plugin
        self.config, self.mesh, self.backend = config, mesh, Backend.of(mesh)
        dtype = self.backend.compute_dtype(train.precision)
        self.model_spec = replace(model_spec, dtype=dtype)
        self._teacher_spec = teacher_spec and replace(teacher_spec, dtype=dtype)
        self._objective = objective or choose_objective(config, plugin, bool(teacher_spec))

        trained, frozen = self.split_frozen(parameter_shapes(self.model_spec))
        teacher_shapes = parameter_shapes(teacher_spec) if teacher_spec else {}
        self.frozen_shapes = FrozenParams(frozen, teacher_shapes)
        self.stacking = Stacking(trained, self.backend.largest_stacked_tensor(dtype))

        plugin_parts = plugin.parts if plugin else {}
        rate = plugin_parts.get("schedule", schedule)(train, config.model.d_model)
        self.learning_rate: optax.Schedule | None = rate
        if make := plugin_parts.get("optimizer"):
            self._optimizer = optimizers.wrap_plugin_optimizer(
                make(train, rate), train.clip_norm, self.stacking
            )
            if not optimizers.follows_schedule(partial(make, train), rate, trained):
                self.learning_rate = None
        else:
            self._optimizer = make_optimizer(train, rate, mesh, dtype)
        self.shapes = TrainState(trained, jax.eval_shape(self._optimizer.init, trained))

    def split_frozen(self, parameters: Parameters) -> tuple[Parameters, Parameters]:
        """Split the parameters into those that are trained and those that are frozen."""
        frozen = {name: x for name, x in parameters.items() if not is_trained(name, self.config)}
        return {name: x for name, x in parameters.items() if name not in frozen}, frozen

    def first_state(self, pretrained: Parameters | None = None) -> TrainState:
        """Return the initial train state in host memory, in the form of a restored checkpoint."""
        weights = first_weights(self.model_spec, self.config.train.seed, pretrained or {})
        parameters, _ = self.split_frozen(weights)
        if self.model_spec.plugged("optimizer"):
            return TrainState(parameters, jax.device_get(jax.jit(self._optimizer.init)(parameters)))
        return TrainState(parameters, zeros_like(self.shapes.optimizer))

    def place(self, state: TrainState) -> TrainState:
        """Stack the named tensors of a state in host memory, and put the stacks on the devices."""
        return self._place(self._stacked(state), stacked=True)

    def place_parameters(self, parameters: Parameters) -> Stacks:
        return self._place(self.stacking.stack(parameters), stacked=True)

    def place_frozen(self, frozen: FrozenParams) -> FrozenParams:
        return self._place(frozen, stacked=False)

    def unstacked(self, state: TrainState) -> TrainState:
        """Split the stacks of a state in host memory into named tensors, for a checkpoint."""
        return _convert_state(state, self.stacking.unstack, optimizers.from_stacks)

    def jit_step(self, fused_widths: Collection[int] = ()) -> jax.stages.Wrapped:
        """Return `train_step` under `jax.jit`. The state is donated, so do not reuse it."""
        factory = attention_for(attention, self.backend, fused_widths)
        step = partial(
            train_step,
            model_spec=self.model_spec,
            objective=partial(self._objective, attention=factory),
            optimizer=self._optimizer,
            parallel=DataParallel(self.mesh, self.stacking, self.config.train.shard),
            seed=self.config.train.seed,
            teacher_spec=self._teacher_spec,
        )
        return jax.jit(step, donate_argnums=0)

    def trace(self, layout: Layout, fused_widths: Collection[int] = ()) -> jax.stages.Traced:
        state, batch, frozen = self.arguments(layout)
        return self.jit_step(fused_widths).trace(state, batch, 1, frozen)

    def compile(self, layout: Layout, kernels: StepKernels) -> jax.stages.Compiled:
        """Compile the step for one batch layout, or fetch it from JAX's compilation cache."""
        # Tracing holds the GIL, so tracing one layout at a time lets the first one compile sooner.
        with _TRACING:
            lowered = self.trace(layout, kernels.fused_widths).lower()
        return lowered.compile(kernels.compiler_options)

    def arguments(self, layout: Layout) -> tuple[TrainState, JoinedBatch, FrozenParams]:
        """Return the shapes and shardings of the train step's arguments, for a batch `layout`."""
        shard = self.config.train.shard

        def on_mesh(
            like: np.ndarray | jax.ShapeDtypeStruct, spec: PartitionSpec
        ) -> jax.ShapeDtypeStruct:
            sharding = NamedSharding(self.mesh, spec)
            return jax.ShapeDtypeStruct(like.shape, like.dtype, sharding=sharding)

        def padding(width: int, layer: InputLayer) -> Side:
            cells = np.zeros((*layout[:2], width), np.int32)
            return Side(layer.zeros(*cells.shape), cells, cells)

        source = padding(layout.source_width, self.model_spec.input_layer)
        empty = JoinedBatch.of(Batch(source, padding(layout.target_width, InputLayer())))
        batch = jax.tree.map(partial(on_mesh, spec=sharding.MICRO_BATCH_SHARDED), empty)
        stacks = jax.eval_shape(self._stacked, self.shapes)
        state, frozen = (
            jax.tree.map(on_mesh, tree, sharding.fsdp_specs(tree, self.mesh, shard, stacked))
            for tree, stacked in [(stacks, True), (self.frozen_shapes, False)]
        )
        return state, batch, frozen

    def _stacked(self, state: TrainState) -> TrainState:
        return _convert_state(state, self.stacking.stack, optimizers.as_stacks)

    def _place(self, tree: Tree, stacked: bool) -> Tree:
        specs = sharding.fsdp_specs(tree, self.mesh, self.config.train.shard, stacked)
        return jax.tree.map(lambda x, spec: sharding.to_devices(x, self.mesh, spec), tree, specs)


@dataclass(frozen=True)
class Trainer:
    """The train step, compiled for each layout of `batches`, and the frozen weights it reads."""

    setup: TrainSetup
    batches: DataLoader
    """The data loader, with micro-batches that fit the devices' memory."""
    kernels: StepKernels
    programs: Mapping[Layout, jax.stages.Compiled]
    frozen: FrozenParams
    _queued: deque[jax.Array] = field(default_factory=deque, init=False)

    @property
    def bytes_needed(self) -> int:
        """The memory that the largest of the compiled steps needs on each device."""
        return max(map(bytes_needed, self.programs.values()), default=0)

    def update(
        self, state: TrainState, batch: JoinedBatch, number: int
    ) -> tuple[TrainState, dict[str, jax.Array]]:
        """Dispatch train step `number` to the devices, and return the new state and the metrics.

        `state` is donated. The call blocks only if over `MOST_QUEUED` earlier steps have yet to
        run.
        """
        with watchdog.waiting_for_devices():
            if len(self._queued) > MOST_QUEUED:
                self._queued.popleft().block_until_ready()
            state, results = self.programs[batch.layout](state, batch, number, self.frozen)
        self._queued.append(results["tokens"])
        return state, results


def first_weights(model_spec: ModelSpec, seed: int, pretrained: Parameters) -> Parameters:
    """Return a model's initial weights: those in `pretrained`, and random ones for the rest."""
    names = parameter_shapes(model_spec).keys()
    if names - pretrained.keys():
        pretrained = jax.device_get(init_parameters(model_spec, seed)) | pretrained
    return {name: pretrained[name] for name in names}


def bytes_needed(compiled: jax.stages.Compiled) -> int:
    """Return the bytes of memory that a compiled step needs on one device, as XLA counts them.

    The state counts once, because the new state reuses the donated buffers of the old one.
    """
    memory: Any = compiled.memory_analysis()
    arrays = (
        memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    )
    return arrays + memory.temp_size_in_bytes + memory.generated_code_size_in_bytes


def zeros_like(shapes: Tree) -> Tree:
    """Return a tree of NumPy arrays of zeros, with the shapes and dtypes of the tree `shapes`."""
    return jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), shapes)


def _convert_state(state: TrainState, convert: _Convert, convert_flat: _Convert) -> TrainState:
    """Apply `convert` to the parameters and to each of Adam's moments.

    A plug-in optimizer's state is a flat dictionary instead, and goes through `convert_flat`.
    """
    if isinstance(state.optimizer, dict):
        return TrainState(convert(state.parameters), convert_flat(state.optimizer))
    moments = {name: convert(optax.tree.get(state.optimizer, name)) for name in MOMENTS}
    return TrainState(convert(state.parameters), optax.tree.set(state.optimizer, **moments))
