"""For each pair, its logits as [target, vocabulary]. Each tool uses its own tokenizer."""

import jax
import numpy as np

from t2t.data.sides import Side
from t2t.inference.predictor import Predictor
from t2t.model.weights import build_model


def their_logits(name: object, sources: list[str], targets: list[str]) -> list[np.ndarray]:
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name, dtype=torch.float32)
    batch = tokenizer(sources, text_target=targets, padding=True, return_tensors="pt")
    with torch.no_grad():
        logits = model(**batch).logits.numpy()
    outputs = tokenizer(text_target=targets).input_ids
    return [own[: len(ids)] for own, ids in zip(logits, outputs, strict=True)]


def our_logits(model: Predictor, sources: list[str], targets: list[str]) -> list[np.ndarray]:
    pairs = model.metadata.task.encode_pairs(sources, targets, most_tokens=512, first=1)
    inputs, outputs = zip(*pairs, strict=True)
    (model_spec,) = model.engine.model_specs
    forward = jax.jit(lambda weights, *sides: build_model(model_spec, weights)(*sides))
    with jax.default_matmul_precision("highest"):
        logits = np.asarray(forward(model.weights(), Side.of(inputs), Side.of(outputs)))
    return [own[: len(ids)] for own, ids in zip(logits, outputs, strict=True)]
