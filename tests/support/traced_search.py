"""The programs of beam search, traced for devices that need not be at hand."""

from functools import partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding

from t2t.backends import sharding
from t2t.backends.buckets import Buckets
from t2t.config.spec import ModelSpec
from t2t.data.sides import Side
from t2t.decoding import compiled
from t2t.model.weights import lay_out_for_decoding, parameter_shapes

SEARCH_SIZE = 64
_MEMORY = 60 * 10**9


def search(model_spec: ModelSpec, beam: int, mesh: Mesh) -> Any:
    """The beam search of a full batch, traced."""
    return search_programs(model_spec, beam, mesh, SEARCH_SIZE)[1]


def search_programs(model_spec: ModelSpec, beam: int, mesh: Mesh, size: int) -> tuple[Any, Any]:
    """Those that start and advance a full batch with room for `size` tokens, traced."""

    def on_mesh(tree: Any, spec: Any) -> Any:
        like = partial(jax.ShapeDtypeStruct, sharding=NamedSharding(mesh, spec))
        return jax.tree.map(lambda leaf: like(leaf.shape, leaf.dtype), tree)

    job, many = compiled.StaticArgs((model_spec,), mesh, end_id=1, beam=beam), 2000
    rows = mesh.size * Buckets.of(job, parameter_shapes(model_spec), many, _MEMORY).batch_size(
        size, many
    )
    weights = jax.eval_shape(
        partial(lay_out_for_decoding, dtype=model_spec.dtype), parameter_shapes(model_spec)
    )
    mask = np.zeros(model_spec.vocab_size, bool)
    given = on_mesh(
        compiled.DynamicArgs([weights], mask, mask, np.float32(0.6)), sharding.REPLICATED
    )
    prefix = Side.of([[]] * rows, size)
    source = prefix._replace(values=model_spec.input_layer.zeros(rows, size))
    numbers = np.zeros(rows, np.int32)
    sentences = compiled.RequestBatch(
        source, prefix, numbers, numbers.astype(np.uint32), numbers, phrases=None
    )
    start = compiled.start(mesh).trace(job, given, on_mesh(sentences, sharding.BATCH_SHARDED))
    return start, compiled.advance(mesh).trace(
        job, given, on_mesh(start.out_info, sharding.BATCH_SHARDED), 8
    )
