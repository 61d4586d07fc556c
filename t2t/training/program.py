"""A config's training step on a mesh: the state that it takes, and its compilation."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jaxtyping import PRNGKeyArray

from t2t import devices
from t2t.blueprint import Blueprint
from t2t.config import Config, MediaConfig
from t2t.console import progress
from t2t.data.batches import Layout
from t2t.data.grammar import Grammar
from t2t.data.sides import Batch, Side
from t2t.description import transforms_of
from t2t.devices import Tree
from t2t.machine import cores
from t2t.model import Transformer
from t2t.parameters import Parameters, is_trained
from t2t.training.distillation import distillation
from t2t.training.fusing import fused_attention
from t2t.training.loss import likelihood
from t2t.training.optimizer import make_optimizer
from t2t.training.r_drop import r_drop
from t2t.training.rematerialise import rematerialised
from t2t.training.step import Fixed, Objective, State, make_step

_MOST_AT_ONCE = 6  # Each compilation takes a gigabyte or two.


class Program:
    def __init__(
        self,
        config: Config,
        vocab_size: int,
        mesh: Mesh,
        start_id: int | None = None,
        classes: int = 0,
        grammar: Grammar | None = None,
        teacher: Blueprint | None = None,
    ) -> None:
        dtype = devices.compute_dtype(config.train.precision, mesh.devices.flat[0])
        self.config, self.mesh = config, mesh
        others = transforms_of(config.adapt), config.data.media, grammar
        self.blueprint = Blueprint(config.model, vocab_size, dtype, start_id, classes, *others)
        self.teacher = teacher and replace(teacher, dtype=dtype)
        self.fused_widths: Collection[int] = ()
        """Rows of these widths get the platform's attention kernel, in what is compiled next."""
        self._optimizer = make_optimizer(config.train, config.model.d_model, mesh, dtype)
        parameters, frozen = self.split(self.blueprint.shapes)
        self._fixed_shapes = Fixed(frozen, teacher.shapes if teacher else {})
        self.shapes = State(parameters, jax.eval_shape(self._optimizer.init, parameters))
        self._compiled: dict[Layout, Any] = {}

    def split(self, parameters: Parameters) -> tuple[Parameters, Parameters]:
        """Into the trained and the frozen."""
        frozen = {name: x for name, x in parameters.items() if not is_trained(name, self.config)}
        return {name: x for name, x in parameters.items() if name not in frozen}, frozen

    def first_weights(self, given: Parameters) -> Parameters:
        """All of the model's. Those that are not given are drawn."""
        names = self.blueprint.shapes.keys()
        if names - given.keys():
            given = jax.device_get(self.blueprint.initialise(self.config.train.seed)) | given
        return {name: given[name] for name in names}

    def first_state(self, given: Parameters | None = None) -> State:
        """In host memory, as a restored one is."""
        return State(self.split(self.first_weights(given or {}))[0], _zeros(self.shapes.optimizer))

    @cached_property
    def fixed(self) -> Fixed:
        """A run sets the real weights. Zeros will do to time a step."""
        return self.place(_zeros(self._fixed_shapes))

    def place(self, tree: Tree) -> Tree:
        """A state, or fixed weights."""
        specs = devices.specs_for(tree, self.mesh, self.config.train.shard)
        return jax.tree.map(lambda x, spec: devices.place(x, self.mesh, spec), tree, specs)

    def trace(self, layout: Layout) -> Any:
        train = self.config.train
        attention = fused_attention(self.mesh.devices.flat[0].platform, self.fused_widths)

        def objective(
            model: Transformer, batch: Batch, key: PRNGKeyArray, teacher: Any = None
        ) -> Any:
            model = rematerialised(model) if train.rematerialise else model
            loss: Objective = partial(r_drop, weight=train.r_drop) if train.r_drop else likelihood
            if teacher:
                loss = partial(distillation, teacher=teacher, weight=self.config.distill.weight)
            return loss(model, batch, key, smoothing=train.label_smoothing, attention=attention)

        def on_mesh(like: Any, spec: Any) -> jax.ShapeDtypeStruct:
            sharding = NamedSharding(self.mesh, spec)
            return jax.ShapeDtypeStruct(like.shape, like.dtype, sharding=sharding)

        step = make_step(
            self.blueprint,
            objective,
            self._optimizer,
            self.mesh,
            train.seed,
            train.shard,
            self.teacher,
        )

        def side(width: int, media: MediaConfig | None) -> Side:
            values = cells = jax.ShapeDtypeStruct((*layout[:2], width), np.int32)
            if media:
                values = jax.ShapeDtypeStruct((*cells.shape, media.features), media.dtype)
            return Side(*(on_mesh(x, devices.MICRO_BATCH_ROWS) for x in (values, cells, cells)))

        batch = Batch(
            side(layout.source_width, self.config.data.media), side(layout.target_width, None)
        )
        shapes = self.shapes, self._fixed_shapes
        specs = devices.specs_for(shapes, self.mesh, train.shard)
        state, fixed = jax.tree.map(on_mesh, shapes, specs)
        return step.trace(state, batch, 1, fixed)

    def compile(self, layouts: Collection[Layout]) -> None:
        """Compile side by side, or load from the cache, in place of what was compiled before."""
        self._compiled = {}
        workers = ThreadPoolExecutor(min(cores(), _MOST_AT_ONCE))
        try:
            with progress("Compiling", len(layouts)) as show:
                jobs = [workers.submit(self.trace(layout).lower().compile) for layout in layouts]
                for done, (layout, job) in enumerate(zip(layouts, jobs, strict=True), 1):
                    self._compiled[layout] = job.result()
                    show(done)
        finally:
            workers.shutdown(cancel_futures=True)

    @property
    def bytes_needed(self) -> int:
        return max(map(bytes_needed, self._compiled.values()), default=0)

    def update(self, state: State, batch: Batch, number: int) -> tuple[State, dict[str, jax.Array]]:
        """The step, for a batch whose layout has been compiled. It uses up `state`."""
        layout = Layout._make([*batch.source.segments.shape, batch.target.segments.shape[2]])
        return self._compiled[layout](state, batch, number, self.fixed)


def _zeros(shapes: Tree) -> Tree:
    return jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), shapes)


def bytes_needed(compiled: Any) -> int:
    """By the compiler's own account. The new state takes the place of the old."""
    memory = compiled.memory_analysis()
    arrays = (
        memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    )
    return arrays + memory.temp_size_in_bytes + memory.generated_code_size_in_bytes
