"""Exporting a model as a folder that `ctranslate2.Translator` opens."""

from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np

from t2t.config import ModelConfig
from t2t.data.tokenizers.imported import SOURCE_FILE, TARGET_FILE, NumberedTokenizer
from t2t.errors import UserError, install_hint
from t2t.interop import family, tokenizer_files
from t2t.model.embeddings import sinusoids
from t2t.parameters import Parameters
from t2t.runs.model_folder import ModelMetadata
from t2t.runtime.files import write_bytes

_FEWEST_POSITIONS = 1024
_NEVER = -1e4  # A logit low enough to get no probability, yet within fp16's range.
_ACTIVATIONS = {"relu": "RELU", "gelu": "GELU", "gelu_tanh": "GELUTanh", "swish": "SWISH"}


def unsupported_settings(metadata: ModelMetadata) -> list[str]:
    model, tokenizer = metadata.model, metadata.task.tokenizer
    reasons = family.unsupported_settings(
        model,
        d_v=model.head_widths[:1],
        positions=("sinusoidal", "learned", "relative", "rotary"),
        separate_positions=(False,),
        embedding_norm=(False,),
    )
    if metadata.task.media:
        reasons.append(f"it reads {metadata.task.corpus_format.name}, and must read text")
    if reasons and isinstance(tokenizer.sides[1], NumberedTokenizer):
        reasons.append("export it to transformers, and give that to CTranslate2's own converter")
    return reasons


def write(metadata: ModelMetadata, parameters: Parameters, folder: Path, int8: bool) -> None:
    try:
        from ctranslate2 import specs
    except ImportError as error:
        raise UserError(f"This format needs CTranslate2.\n{install_hint('export')}") from error
    model, tokenizer = metadata.model, metadata.task.tokenizer
    layers: dict[str, Any] = {
        "pre_norm": model.norm == "pre",
        "activation": getattr(specs.Activation, _ACTIVATIONS[model.activation]),
        "relative_attention_bias": model.positions == "relative",
        "ffn_glu": model.gated,
        "rms_norm": model.norm_kind == "rms",
    }
    if model.positions == "rotary":  # A `rotary_dim` of 0 rotates all of a head's features.
        layers |= {"rotary_dim": 0, "rotary_interleave": False, "rotary_base": model.rotary_base}
    spec = specs.TransformerSpec(
        specs.TransformerEncoderSpec(model.encoder_layers, model.heads, **layers),
        specs.TransformerDecoderSpec(model.decoder_layers, model.heads, **layers),
    )
    longest = metadata.task.max_length + metadata.decode.extra_length
    copier = _TensorCopier(model, parameters, max(_FEWEST_POSITIONS, longest))
    copier.copy_embeddings(spec)
    # CTranslate2 stores no list of banned tokens, so the output layer's bias rules them out.
    bias = parameters.get("embeddings.bias", np.zeros(tokenizer.size, np.float32)).copy()
    bias[list(tokenizer.unusable_ids)] = _NEVER
    spec.decoder.projection.bias = bias
    copier.copy_stack(spec.encoder, "encoder")
    copier.copy_stack(spec.decoder, "decoder")
    spec.decoder.start_from_zero_embedding = tokenizer.start_id is None

    pieces, config = tokenizer_files.distinct_pieces(tokenizer), spec.config
    spec.register_source_vocabulary(tokenizer_files.distinct_pieces(tokenizer.sides[0]))
    spec.register_target_vocabulary(pieces)
    config.unk_token, config.eos_token = pieces[tokenizer.unknown_id], pieces[tokenizer.end_id]
    start_id = tokenizer.pad_id if tokenizer.start_id is None else tokenizer.start_id
    config.bos_token = config.decoder_start_token = pieces[start_id]
    config.add_source_eos, config.layer_norm_epsilon = True, model.norm_epsilon
    spec.validate()
    spec.optimize("int8" if int8 else None)
    write_bytes(folder / SOURCE_FILE, tokenizer_files.export_sentencepiece(tokenizer.source))
    write_bytes(folder / TARGET_FILE, tokenizer_files.export_sentencepiece(tokenizer))
    spec.save(str(folder))


class _TensorCopier:
    """Copies t2t's tensors into a CTranslate2 model specification."""

    def __init__(self, model: ModelConfig, parameters: Parameters, positions: int) -> None:
        self.model, self.parameters, self.positions = model, parameters, positions

    def copy_embeddings(self, spec: Any) -> None:
        model, get = self.model, self.parameters.get
        # CTranslate2 quantizes in place, so each table is a copy, and never the model's own array.
        target = self.parameters["embeddings.target"]
        spec.encoder.embeddings[0].weight = np.array(get("embeddings.source", target))
        spec.decoder.embeddings.weight = np.array(target)
        spec.decoder.projection.weight = np.array(get("embeddings.output", target))
        if model.scale_logits:
            spec.decoder.scale_outputs = model.d_model**-0.5
        for stack in spec.encoder, spec.decoder:
            stack.scale_embeddings = model.scale_embeddings
            if model.positions == "sinusoidal":  # CTranslate2's own sinusoids are in another order.
                table = sinusoids(jnp.arange(self.positions), model.d_model)
                stack.position_encodings.encodings = np.asarray(table)
            elif model.positions == "learned":
                scale = model.d_model**0.5 if model.scale_embeddings else 1
                stack.position_encodings.encodings = self.parameters["embeddings.positions"] * scale

    def copy_stack(self, spec: Any, name: str) -> None:
        if self.model.norm == "pre":
            self._copy_norm(spec.layer_norm, name)
        for number, layer in enumerate(spec.layer):
            prefix = f"{name}.{number}"
            self._copy_attention(
                layer.self_attention, f"{prefix}.self_attention", ["query key value"]
            )
            if self.model.positions == "relative":
                attention, farthest = layer.self_attention, self.model.relative_distance
                attention.relative_attention_bias = self.parameters[f"{name}.positions.bias"]
                attention.relative_attention_max_distance = np.int32(farthest)
            if name == "decoder":
                self._copy_attention(
                    layer.attention, f"{prefix}.cross_attention", ["query", "key value"]
                )
            self._copy_norm(layer.ffn.layer_norm, f"{prefix}.feed_forward")
            self._copy_linear(layer.ffn.linear_0, f"{prefix}.feed_forward", "inner")
            self._copy_linear(layer.ffn.linear_1, f"{prefix}.feed_forward", "outer")
            if self.model.gated:
                self._copy_linear(layer.ffn.linear_0_noact, f"{prefix}.feed_forward", "gate")

    def _copy_attention(self, spec: Any, name: str, fused: list[str]) -> None:
        self._copy_norm(spec.layer_norm, name)
        spec.queries_scale = self.model.head_widths[0] ** -0.5
        for linear, parts in zip(spec.linear, [*fused, "output"], strict=True):
            self._copy_linear(linear, name, parts)

    def _copy_linear(self, spec: Any, name: str, parts: str) -> None:
        """Copy the projections that `parts` names, such as "key value", as one fused matrix."""
        for kind in ["weight", "bias"] if self.model.bias else ["weight"]:
            tensors = [self.parameters[f"{name}.{part}.{kind}"].T for part in parts.split()]
            setattr(spec, kind, np.ascontiguousarray(np.concatenate(tensors)))

    def _copy_norm(self, spec: Any, name: str) -> None:
        spec.gamma = self.parameters[f"{name}.norm.scale"]
        if self.model.norm_kind == "layer":
            spec.beta = self.parameters[f"{name}.norm.bias"]
