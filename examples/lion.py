"""Another optimizer as a plug-in: Lion (Chen et al. 2023), with a cosine schedule.

t2t train demo --plugin examples/lion.py plugin.peak_rate=0.002
"""

import optax

import t2t

settings = t2t.plugin_settings(peak_rate=1e-3, weight_decay=0.1)


def schedule(train, d_model):
    warmup = min(train.warmup_steps, train.steps - 1)
    return optax.warmup_cosine_decay_schedule(0, settings.peak_rate, warmup, train.steps)


def optimizer(train, learning_rate):
    def is_matrix(parameters):
        """The parameters are a dictionary, with names such as encoder.0.norm.scale."""
        return {name: tensor.ndim == 2 for name, tensor in parameters.items()}

    return optax.lion(learning_rate, weight_decay=settings.weight_decay, mask=is_matrix)
