"""A model's hundreds of tensors as a dozen arrays, for the optimizer and the all-reduce.

Every array costs an accelerator a kernel launch for each thing that is done to it, and costs the
host time in every dispatch. So the training state holds tensors of equal shape in one stack. The
model and the checkpoints see the tensors one by one, under their stored names.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from t2t.parameters import Parameters

Stacks = dict[str, Any]
"""Arrays of shape [tensors, ...], each under a name such as "encoder.512x2048.weight"."""


class Stacking:
    """Which tensors share a stack: those of one shape and kind, in one part of the model.

    The parts stay apart because their gradients are ready at different times. The decoder's can
    then be all-reduced while the encoder's are still being computed.

    A tensor of more than `largest` numbers gets a stack to itself, which costs no copy.
    """

    def __init__(
        self, shapes: Mapping[str, jax.ShapeDtypeStruct], largest: float = math.inf
    ) -> None:
        members = defaultdict(list)
        for name, tensor in sorted(shapes.items()):
            part, size = name.partition(".")[0], "x".join(map(str, tensor.shape))
            kind = "weight" if is_projection(name) else "other"
            members[name if tensor.size > largest else f"{part}.{size}.{kind}"].append(name)
        self.shapes = dict(shapes)
        self.members: dict[str, list[str]] = dict(members)

    def stack(self, tensors: Parameters) -> Stacks:
        """Stack the tensors. NumPy arrays stay in host memory."""
        is_on_host = all(isinstance(tensor, np.ndarray) for tensor in tensors.values())
        stack = np.stack if is_on_host else jnp.stack
        return {key: stack([tensors[n] for n in names]) for key, names in self.members.items()}

    def unstack(self, stacks: Stacks) -> Parameters:
        """Split the stacks into named tensors. For NumPy arrays, those are views."""
        return {
            name: stacks[key][index]
            for key, names in self.members.items()
            for index, name in enumerate(names)
        }


def is_projection(name: str) -> bool:
    """Whether a tensor, or a stack, is the matrix of a linear layer."""
    return name.endswith(".weight")
