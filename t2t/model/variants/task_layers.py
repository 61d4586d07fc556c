"""The input and output layers of tasks other than translation."""

from dataclasses import replace
from functools import partial

from flax import nnx
from jax.typing import DTypeLike

from t2t.config import ModelConfig
from t2t.config.spec import ModelSpec
from t2t.model.embeddings import Embeddings
from t2t.model.parts import Parts, parts_for
from t2t.model.variants.class_head import ClassHead
from t2t.model.variants.convolutions import Convolutions
from t2t.model.variants.next_word import NextWord
from t2t.model.variants.patches import Patches
from t2t.tasks.parsing.grammar import Grammar


def parts_with_task_layers(model_spec: ModelSpec) -> Parts:
    config, source, target = model_spec.config, model_spec.input_layer, model_spec.output_layer
    usual = parts_for(config, source.media.grid if source.media else ())

    def embeddings(
        config: ModelConfig, vocab_size: int, start_id: int | None, dtype: DTypeLike, rngs: nnx.Rngs
    ) -> Embeddings:
        source_size = None if source.is_shared else source.table_rows
        tables = usual.embeddings(config, vocab_size, start_id, dtype, rngs, source_size)
        tables.input_only_id = model_spec.input_only_id
        if target.labels:  # Drawn and then dropped, so that later layers get the same keys.
            tables.output = tables.bias = None
        return tables

    parts = replace(usual, embeddings=embeddings)
    if source.media:
        layer = Convolutions if source.media.has_windows else Patches
        parts = replace(parts, input_layer=partial(layer, config, source.media))
    if target.labels:
        parts = replace(parts, output_layer=partial(ClassHead, config.d_model, len(target.labels)))
    if config.next_word and isinstance(target.constraint, Grammar):
        parts = replace(parts, decoder_hint=NextWord(target.constraint))
    return parts
