"""A config's training step on a mesh: the state that it takes, and its compilation."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jaxtyping import PRNGKeyArray

from t2t import devices
from t2t.blueprint import Blueprint, Parameters
from t2t.config import Config
from t2t.console import progress
from t2t.data.batches import Layout
from t2t.data.sides import Batch, Side
from t2t.machine import cores
from t2t.model import Transformer
from t2t.training.fusing import fused_attention
from t2t.training.loss import likelihood
from t2t.training.optimizer import make_optimizer
from t2t.training.r_drop import r_drop
from t2t.training.rematerialise import rematerialised
from t2t.training.step import State, make_step

_MOST_AT_ONCE = 6  # Each compilation takes a gigabyte or two.


class Program:
    def __init__(
        self, config: Config, vocab_size: int, mesh: Mesh, start_id: int | None = None
    ) -> None:
        dtype = devices.compute_dtype(config.train.precision, mesh.devices.flat[0])
        self.config, self.mesh = config, mesh
        self.blueprint = Blueprint(config.model, vocab_size, dtype, start_id)
        self.fused_widths: Collection[int] = ()
        """Rows of these widths get the platform's attention kernel, in what is compiled next."""
        self._optimizer = make_optimizer(config.train, config.model.d_model, mesh, dtype)
        parameters = self.blueprint.shapes
        self.shapes = State(parameters, jax.eval_shape(self._optimizer.init, parameters))
        self._specs = devices.specs_for(self.shapes, mesh, config.train.shard)
        self._compiled: dict[Layout, Any] = {}

    def first_state(self, parameters: Parameters | None = None) -> State:
        """In host memory, as a restored one is."""
        parameters = parameters or jax.device_get(self.blueprint.initialise(self.config.train.seed))
        zeros = jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), self.shapes.optimizer)
        return State(parameters, zeros)

    def place(self, state: State) -> State:
        return jax.tree.map(lambda x, spec: devices.place(x, self.mesh, spec), state, self._specs)

    def trace(self, layout: Layout) -> Any:
        train = self.config.train
        attention = fused_attention(self.mesh.devices.flat[0].platform, self.fused_widths)

        def objective(model: Transformer, batch: Batch, key: PRNGKeyArray) -> Any:
            model = rematerialised(model) if train.rematerialise else model
            loss = partial(r_drop, weight=train.r_drop) if train.r_drop else likelihood
            return loss(model, batch, key, smoothing=train.label_smoothing, attention=attention)

        def on_mesh(like: Any, spec: Any) -> jax.ShapeDtypeStruct:
            sharding = NamedSharding(self.mesh, spec)
            return jax.ShapeDtypeStruct(like.shape, like.dtype, sharding=sharding)

        step = make_step(
            self.blueprint, objective, self._optimizer, self.mesh, train.seed, train.shard
        )
        cells = on_mesh(jax.ShapeDtypeStruct(layout, np.int32), devices.MICRO_BATCH_ROWS)
        side = Side(cells, cells, cells)
        return step.trace(jax.tree.map(on_mesh, self.shapes, self._specs), Batch(side, side), 1)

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
        return self._compiled[batch.source.values.shape](state, batch, number)


def bytes_needed(compiled: Any) -> int:
    """By the compiler's own account. The new state takes the place of the old."""
    memory = compiled.memory_analysis()
    arrays = (
        memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    )
    return arrays + memory.temp_size_in_bytes + memory.generated_code_size_in_bytes
