"""Fine-tuning in a loop of one's own, with t2t's batches, search and scores.

    python examples/own_loop.py runs/demo demo models/tuned [train.steps=200 ...]

The arguments are the model, a config that names the data, and the model folder to make.
"""

import sys

import optax
from flax import nnx

import t2t

name, config, output, *overrides = sys.argv[1:]
languages = t2t.load_config(config, *overrides).data
model = t2t.load(name, source_lang=languages.source_lang, target_lang=languages.target_lang)
batches = t2t.batches(config, "train.steps=200", *overrides, tokenizer=model.tokenizer)
print("Before:", t2t.evaluate(model, test=batches.valid).scores)


@nnx.jit
def train_step(module, optimizer, source, target, rngs):
    def loss_fn(module, rngs):
        logits = module(source, target, rngs=rngs)
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, target.values)
        return losses.mean(where=target.segments > 0)  # Segment 0 is padding.

    loss, grads = nnx.value_and_grad(loss_fn)(module, rngs)
    optimizer.update(module, grads)
    return loss


module, rngs = model.module(), nnx.Rngs(dropout=0)
adam = optax.adam(optax.linear_schedule(3e-4, 0, len(batches)))
optimizer = nnx.Optimizer(module, adam, wrt=nnx.Param)
for step, (source, target) in enumerate(batches, 1):
    loss = train_step(module, optimizer, source, target, rngs)
    if step % 50 == 0:
        print(f"step {step}: loss {loss:.3f}")

tuned = model.with_module(module)
print("After:", t2t.evaluate(tuned, test=batches.valid).scores)
print(f"{tuned.save(output)} holds {tuned}.")
