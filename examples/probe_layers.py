"""How early does a trained decoder know the next token? Each layer's output goes to the logits.

    python examples/probe_layers.py runs/demo

This is the "logit lens". It takes any run that has a validation set.
"""

import sys

import numpy as np
from flax import nnx

import t2t


class Recorder(nnx.Module):
    """A decoder layer that also appends its output to a list."""

    def __init__(self, layer, record):
        self.layer, self.cross_attention, self.record = layer, layer.cross_attention, record

    def __call__(self, *arguments, **named):
        output = self.layer(*arguments, **named)
        self.record(output)
        return output


run = sys.argv[1]
config = t2t.load_config(f"{run}/config.yaml")
model = t2t.load(run).with_languages(*config.data.languages)
pairs = t2t.batches(config, tokenizer=model.tokenizer).valid[:200]
source, target = model.batch(*zip(*pairs, strict=True))

module, outputs = model.module(), []
decoder = module.decoder
decoder.layers = nnx.List([Recorder(layer, outputs.append) for layer in decoder.layers])
module(source, target)

is_real = target.segments > 0
for number, hidden in enumerate(outputs, 1):
    logits = module.output.logits(hidden if decoder.norm is None else decoder.norm(hidden))
    accuracy = np.mean(logits.argmax(axis=-1) == target.values, where=is_real)
    print(f"layer {number}: {accuracy:.1%} of the next tokens are right")
