"""The options with which XLA compiles the model for a GPU, in training and in decoding."""

import functools
import os
from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import Mesh

# Matrix products go to cuBLASLt, which adds the bias and applies the ReLU in the same kernel.
# XLA would otherwise write many Triton kernels for each product, and time them all.
_PRODUCTS = {"xla_gpu_enable_triton_gemm": False, "xla_gpu_enable_cublaslt": True}
_TRAINING: dict[str, Any] = _PRODUCTS | {
    # XLA would join Q, K and V in one product. cuDNN takes them as three arrays, and cutting the
    # result apart costs more than the two launches that are saved.
    "xla_gpu_dot_merger_threshold_mb": 0,
    # The stacks of gradients are large already. Joining them would only copy them twice more.
    "xla_gpu_all_reduce_combine_threshold_bytes": 2**20,
    # Each all-reduce starts early enough to run beside the rest of the step.
    "xla_gpu_enable_latency_hiding_scheduler": True,
    # The search for Triton tilings of the norms is two fifths of the time to compile.
    "xla_disable_hlo_passes": "triton-softmax-rewriter",
}
# XLA would pad attention's few queries to eight, in kernels of their own. The fused softmax stays,
# because a step of the search is mostly launches.
_DECODING: dict[str, Any] = _PRODUCTS | {"xla_disable_hlo_passes": "cublas-pad-for-gemms"}


def compiler_options(mesh: Mesh, is_decoding: bool = False) -> dict[str, Any]:
    """XLA's options for the mesh. Those that the user has set in XLA_FLAGS are left out."""
    if mesh.devices.flat[0].platform != "gpu":
        return {}
    flags, options = os.environ.get("XLA_FLAGS", ""), _DECODING if is_decoding else _TRAINING
    return {name: x for name, x in options.items() if name not in flags and _exists(name, x)}


def jit_for_decoding(**arguments: Any) -> Callable[[Callable[..., Any]], Callable[[Mesh], Any]]:
    """Like `jax.jit`, but `function(mesh)` gives the function with that mesh's decoding options."""

    def decorate(function: Callable[..., Any]) -> Callable[[Mesh], Any]:
        return functools.cache(
            lambda mesh: jax.jit(
                function, compiler_options=compiler_options(mesh, is_decoding=True), **arguments
            )
        )

    return decorate


@functools.cache
def _exists(name: str, value: Any) -> bool:
    """Whether this release of XLA still has the option. It refuses any that it does not know."""
    try:
        jax.jit(lambda: None).lower().compile({name: value})
    except jax.errors.JaxRuntimeError:
        return False
    return True
