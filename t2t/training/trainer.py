"""The `Trainer`, which holds a config's train step on a mesh, compiled for each batch shape."""

import math
import threading
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import jax
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PRNGKeyArray

from t2t.backends import devices, sharding, watchdog, xla_options
from t2t.backends.attention_kernels import fused_attention
from t2t.backends.sharding import Tree
from t2t.config import Config
from t2t.config.spec import InputLayer, ModelSpec
from t2t.data.batches import Layout
from t2t.data.sides import Batch, Side
from t2t.model import Transformer
from t2t.model.weights import init_parameters, parameter_shapes
from t2t.parameters import MOMENTS, Parameters, is_trained
from t2t.runtime.console import notice, progress
from t2t.runtime.machine import cores, free_memory
from t2t.training.input_pipeline import JoinedBatch
from t2t.training.loss import LossSums, cross_entropy_loss
from t2t.training.objectives import distillation, r_drop, with_likelihood, with_remat
from t2t.training.optimizer import make_optimizer, schedule
from t2t.training.parallel import Stacking, Stacks
from t2t.training.step import FrozenParams, Objective, TrainState, make_train_step
from t2t.training.variants import optimizers

# Steps that may wait on the devices. At XLA's own limit of 32, a CPU's devices can deadlock.
MOST_QUEUED = 24
_LARGEST_ON_A_CPU = 2**13
_BYTES_A_COMPILATION = 2 * 10**9
_Convert = Callable[[Parameters], Parameters]


class Trainer:
    """Builds the train state, puts it on the devices, and compiles and runs the train step.

    Leaving it as a context manager cancels any compilations that have not begun.
    """

    def __init__(
        self,
        config: Config,
        model_spec: ModelSpec,
        mesh: Mesh,
        teacher: ModelSpec | None = None,
        earlier_kernels: Mapping[str, str] | None = None,
    ) -> None:
        dtype = devices.compute_dtype(config.train.precision, mesh.devices.flat[0])
        self.config, self.mesh = config, mesh
        self.model_spec = replace(model_spec, dtype=dtype)
        self.teacher = teacher and replace(teacher, dtype=dtype)
        self.fused_widths: Collection[int] = ()
        """The row widths that get the fused attention kernel, in whatever is compiled next."""
        self.kernel_choices = dict(earlier_kernels or {})
        """For each width, the attention that won its race in this start or in an earlier one."""
        self.compiler_options = xla_options(mesh)
        parameters, frozen = self.split(parameter_shapes(self.model_spec))
        self._frozen_shapes = FrozenParams(frozen, parameter_shapes(teacher) if teacher else {})
        # A CPU has no kernel launches to save, so stacking large tensors would only cost a copy.
        # In bf16 it is rehearsing an accelerator's run, and so stacks every tensor.
        is_plain_cpu = devices.is_cpu(mesh) and dtype == np.float32
        self.stacking = Stacking(parameters, _LARGEST_ON_A_CPU if is_plain_cpu else math.inf)
        self.plugged = model_spec.plugin.parts if model_spec.plugin else {}
        """A plug-in's functions, under the names of the built-in ones that they replace."""
        self.learning_rate = self.plugged.get("schedule", schedule)(
            config.train, config.model.d_model
        )
        self.token_loss = with_likelihood(self.plugged["loss"]) if "loss" in self.plugged else None
        self.follows_schedule = "optimizer" not in self.plugged or optimizers.follows_schedule(
            partial(self.plugged["optimizer"], config.train), self.learning_rate, parameters
        )
        self._optimizer = self._make_optimizer()
        self.shapes = TrainState(parameters, jax.eval_shape(self._optimizer.init, parameters))
        """The shapes of the state as a checkpoint holds it, with every tensor under its own name.
        """
        self._compiled: dict[Layout, jax.stages.Compiled] = {}
        self._queued: deque[jax.Array] = deque()
        self._jobs: dict[tuple[Layout, tuple[bool, ...]], Future[jax.stages.Compiled]] = {}
        most_at_once = free_memory() // _BYTES_A_COMPILATION
        self._workers = ThreadPoolExecutor(max(1, min(cores(), most_at_once)))
        self._tracing = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._drop_jobs()

    def _make_optimizer(self) -> optax.GradientTransformation:
        train = self.config.train
        if "optimizer" not in self.plugged:
            return make_optimizer(train, self.learning_rate, self.mesh, self.model_spec.dtype)
        clip = optax.clip_by_global_norm(train.clip_norm) if train.clip_norm else optax.identity()
        plugged = self.plugged["optimizer"](train, self.learning_rate)
        optimizer = optax.chain(clip, optax.GradientTransformation(plugged.init, plugged.update))
        return optimizers.on_named_tensors(optimizer, self.stacking)

    def split(self, parameters: Parameters) -> tuple[Parameters, Parameters]:
        """Split the parameters into those that are trained and those that are frozen."""
        frozen = {name: x for name, x in parameters.items() if not is_trained(name, self.config)}
        return {name: x for name, x in parameters.items() if name not in frozen}, frozen

    def first_weights(self, pretrained: Parameters) -> Parameters:
        """All the model's initial weights: those in `pretrained`, and random ones for the rest."""
        names = parameter_shapes(self.model_spec).keys()
        if names - pretrained.keys():
            pretrained = (
                jax.device_get(init_parameters(self.model_spec, self.config.train.seed))
                | pretrained
            )
        return {name: pretrained[name] for name in names}

    def first_state(self, pretrained: Parameters | None = None) -> TrainState:
        """The train state before the first step, in host memory as a restored one is."""
        parameters = self.split(self.first_weights(pretrained or {}))[0]
        if "optimizer" in self.plugged:
            return TrainState(parameters, jax.device_get(jax.jit(self._optimizer.init)(parameters)))
        return TrainState(parameters, _zeros(self.shapes.optimizer))

    @cached_property
    def frozen(self) -> FrozenParams:
        """The frozen weights on the devices.

        They are zeros, which suffice for timing, until a run assigns the real weights.
        """
        return self.place_frozen(_zeros(self._frozen_shapes))

    def place(self, state: TrainState) -> TrainState:
        """Stack the named tensors of a state in host memory, and put them on the devices."""
        return self._place(self._stacked(state), stacked=True)

    def place_parameters(self, parameters: Parameters) -> Stacks:
        return self._place(self.stacking.stack(parameters), stacked=True)

    def place_frozen(self, frozen_params: FrozenParams) -> FrozenParams:
        return self._place(frozen_params, stacked=False)

    def unstacked(self, state: TrainState) -> TrainState:
        """Split the stacks of a state in host memory into named tensors, for a checkpoint."""
        return _converted(state, self.stacking.unstack, optimizers.from_stacks)

    def _stacked(self, state: TrainState) -> TrainState:
        return _converted(state, self.stacking.stack, optimizers.as_stacks)

    def _place(self, tree: Tree, stacked: bool) -> Tree:
        specs = sharding.fsdp_specs(tree, self.mesh, self.config.train.shard, stacked)
        return jax.tree.map(lambda x, spec: sharding.to_devices(x, self.mesh, spec), tree, specs)

    def trace(self, layout: Layout) -> jax.stages.Traced:
        train = self.config.train
        attention = fused_attention(self.mesh.devices.flat[0].platform, self.fused_widths)

        def objective(
            model: Transformer, batch: Batch, key: PRNGKeyArray, teacher: Transformer | None = None
        ) -> tuple[LossSums, jax.Array]:
            model = with_remat(model) if train.rematerialise else model
            loss: Objective = (
                partial(r_drop, weight=train.r_drop) if train.r_drop else cross_entropy_loss
            )
            if teacher:
                loss = partial(distillation, teacher=teacher, weight=self.config.distill.weight)
            loss = partial(loss, smoothing=train.label_smoothing, attention=attention)
            return loss(model, batch, key, token_loss=self.token_loss)

        step = make_train_step(
            self.model_spec,
            self.stacking,
            objective,
            self._optimizer,
            self.mesh,
            train.seed,
            train.shard,
            self.teacher,
        )
        state, batch, frozen_params = self.arguments(layout)
        return step.trace(state, batch, 1, frozen_params)

    def arguments(self, layout: Layout) -> tuple[TrainState, JoinedBatch, FrozenParams]:
        """The shapes and shardings of the train step's arguments."""
        train = self.config.train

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
        state, frozen_params = (
            jax.tree.map(on_mesh, tree, sharding.fsdp_specs(tree, self.mesh, train.shard, stacked))
            for tree, stacked in [(stacks, True), (self._frozen_shapes, False)]
        )
        return state, batch, frozen_params

    def compiled_for(self, layout: Layout) -> jax.stages.Compiled:
        """Compile the step for one batch layout, or fetch it from JAX's compilation cache."""
        with self._tracing:
            # Tracing holds the GIL. Tracing one shape at a time lets the first compile sooner.
            lowered = self.trace(layout).lower()
        return lowered.compile(self.compiler_options)

    def compile_ahead(self, layouts: Iterable[Layout]) -> list[Future[jax.stages.Compiled]]:
        """Start compiling the step for these layouts in threads, unless that has begun already."""
        jobs = []
        for layout in layouts:
            key = layout, tuple(width in self.fused_widths for width in layout[2:])
            if key not in self._jobs:
                self._jobs[key] = self._workers.submit(self.compiled_for, layout)
            jobs.append(self._jobs[key])
        return jobs

    def compile(self, layouts: Collection[Layout]) -> None:
        """Wait until these layouts are compiled. They replace any that were compiled before.

        Compilations autotune on the same GPU, each with buffers of its own. So one that runs out of
        memory is tried again when all the others have ended.
        """
        self._compiled, autotunes = {}, self.mesh.devices.flat[0].platform != "tpu"
        try:
            with progress("Compiling", len(layouts)) as show:
                for layout, job in zip(layouts, self.compile_ahead(layouts), strict=True):
                    if (error := job.exception()) and devices.is_out_of_memory(error) and autotunes:
                        wait(self._jobs.values())
                        self._compiled[layout] = self.compiled_for(layout)
                    else:
                        self._compiled[layout] = job.result()
                    show(len(self._compiled))
        finally:
            self._drop_jobs()

    def _drop_jobs(self) -> None:
        begun = [job for job in self._jobs.values() if not job.cancel()]
        self._jobs = {}
        if not all(job.done() for job in begun):
            notice("Waiting for the compilations under way, which cannot be interrupted.")
        wait(begun)

    def attention_kernels(self) -> dict[str, str]:
        """For each compiled row width, whether its attention is "fused" or "plain".

        It is "off" if the fused kernel has not lost its race, but failed or is not allowed.
        """

        def kernel_at(width: int) -> str:
            if width in self.fused_widths:
                return "fused"
            return "plain" if self.kernel_choices.get(str(width)) == "plain" else "off"

        widths = sorted({width for layout in self._compiled for width in layout[2:]})
        return {str(width): kernel_at(width) for width in widths}

    @property
    def bytes_needed(self) -> int:
        return max(map(bytes_needed, self._compiled.values()), default=0)

    def update(
        self, state: TrainState, batch: JoinedBatch, number: int
    ) -> tuple[TrainState, dict[str, jax.Array]]:
        """Run the train step, which must have been compiled for this batch's layout.

        It donates `state`. It returns before the step has run, unless more than `MOST_QUEUED` steps
        are waiting on the devices.
        """
        with watchdog.waiting_for_devices():
            if len(self._queued) > MOST_QUEUED:
                self._queued.popleft().block_until_ready()
            state, results = self._compiled[batch.layout](state, batch, number, self.frozen)
        self._queued.append(results["tokens"])
        return state, results


def _converted(state: TrainState, convert: _Convert, convert_flat: _Convert) -> TrainState:
    """The state with `convert` applied to the parameters and to each of Adam's moments.

    A plug-in's optimizer has a flat state instead, to which `convert_flat` is applied.
    """
    if isinstance(state.optimizer, dict):
        return TrainState(convert(state.parameters), convert_flat(state.optimizer))
    moments = {name: convert(optax.tree.get(state.optimizer, name)) for name in MOMENTS}
    return TrainState(convert(state.parameters), optax.tree.set(state.optimizer, **moments))


def _zeros(shapes: Tree) -> Tree:
    return jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), shapes)


def bytes_needed(compiled: jax.stages.Compiled) -> int:
    """A compiled step's memory on one device, as XLA counts it.

    The state counts once, because the new state reuses the donated buffers of the old one.
    """
    memory: Any = compiled.memory_analysis()
    arrays = (
        memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    )
    return arrays + memory.temp_size_in_bytes + memory.generated_code_size_in_bytes
