"""The package that adapts t2t to a CPU, a GPU or a TPU.

Other packages ask `Backend.of(mesh)` what the devices can do. Only `tools/verify` also asks which
kind they are, for its report. `devices.py` starts and measures the devices, `sharding.py` lays
arrays over them, and `multihost.py` and `watchdog.py` coordinate hosts. The other files hold
kernels and batch sizes.
"""

import functools
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jax.typing import DTypeLike

# On a GPU, matrix products go to cuBLASLt, which adds the bias and applies the ReLU in the same
# kernel. XLA would otherwise write many Triton kernels for each product, and time them all.
_GPU_MATMUL_OPTIONS = {"xla_gpu_enable_triton_gemm": False, "xla_gpu_enable_cublaslt": True}
_GPU_TRAINING_OPTIONS: dict[str, Any] = _GPU_MATMUL_OPTIONS | {
    # XLA would compute Q, K and V in one product. cuDNN takes them as three arrays, and slicing
    # the merged result costs more than the two kernel launches that merging saves.
    "xla_gpu_dot_merger_threshold_mb": 0,
    # The stacked gradients are large already. Combining their all-reduces would only add copies.
    "xla_gpu_all_reduce_combine_threshold_bytes": 2**20,
    # Start each all-reduce early enough to overlap with the rest of the train step.
    "xla_gpu_enable_latency_hiding_scheduler": True,
    # With this pass, tuning Triton kernels for the layer norms takes 40% of the compilation time.
    "xla_disable_hlo_passes": "triton-softmax-rewriter",
}
# By default XLA pads a decoding step's few queries to eight, which takes extra kernels. Unlike in
# training, Triton's fused softmax stays on, as a step's time is mostly kernel launches.
_GPU_DECODING_OPTIONS: dict[str, Any] = _GPU_MATMUL_OPTIONS | {
    "xla_disable_hlo_passes": "cublas-pad-for-gemms"
}
# A CPU's cores each run a search of their own, or share the matrix products of a single sentence.
# Dividing the other, small operations among threads as well would only add waiting.
_CPU_DECODING_OPTIONS: dict[str, Any] = {
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_prefer_vector_width": 512,
    "xla_llvm_disable_expensive_passes": True,  # It compiles sooner, and runs no slower.
}


@dataclass(frozen=True)
class Backend:
    """What the rest of t2t needs to know about a kind of device. The defaults suit accelerators."""

    platform: Literal["cpu", "gpu", "tpu"]
    """JAX's name for the kind of device. Only code in `backends/` may branch on it."""
    has_bf16: bool = True
    has_own_memory: bool = True
    """Whether each device has memory of its own, which then limits the size of a batch.

    A CPU's simulated devices share the host's memory, and their batches are sized for its caches.
    """
    leaves_host_idle: bool = True
    """Whether the host's cores are free for other work, such as compiling a second program."""
    compiles_in_device_memory: bool = True
    """Whether compiling uses the devices' memory: a GPU autotunes, and a CPU shares the host's."""
    has_vendor_attention: bool = True
    """Whether the fused attention kernel is a vendor's, which a faulty driver can make wrong."""
    token_multiple: int = 8
    """A micro-batch's tokens should be a multiple of this, so that XLA need not pad matrices."""
    default_training_minutes: int = 12 * 60
    """The time budget for training on a corpus, if the user gives neither a config nor a time."""

    @staticmethod
    def of(mesh: Mesh) -> "Backend":
        device = mesh.devices.flat[0]
        if device.platform != "gpu":
            return {"cpu": CPU, "tpu": TPU}.get(device.platform, replace(GPU, has_bf16=False))
        # NVIDIA has bf16 from compute capability 8. AMD reports a name instead, such as gfx90a.
        major = str(getattr(device, "compute_capability", "0")).split(".")[0]
        return replace(GPU, has_bf16=major.isdecimal() and int(major) >= 8)

    def compute_dtype(self, precision: str) -> DTypeLike:
        """Return the dtype of matrix products for `precision`. "auto" means bf16 if supported."""
        is_bf16 = self.has_bf16 if precision == "auto" else precision == "bf16"
        return jnp.bfloat16 if is_bf16 else jnp.float32

    def largest_stacked_tensor(self, dtype: DTypeLike) -> float:
        """Return the size, in elements, up to which training stacks tensors of the same shape.

        Stacking saves kernel launches. A CPU launches no kernels, so there stacking large tensors
        only costs a copy. But a CPU run in bf16 serves to test what an accelerator would do, so it
        has no limit, like an accelerator.
        """
        return 2**13 if self.platform == "cpu" and dtype == jnp.float32 else float("inf")


CPU = Backend(
    "cpu",
    has_bf16=False,
    has_own_memory=False,
    leaves_host_idle=False,
    has_vendor_attention=False,
    token_multiple=1,
    default_training_minutes=60,
)
GPU = Backend("gpu")
TPU = Backend("tpu", compiles_in_device_memory=False)


def xla_options(mesh: Mesh, is_decoding: bool = False) -> dict[str, Any]:
    """Return XLA's options for the mesh's devices, except those that the user set in XLA_FLAGS."""
    flags, platform = os.environ.get("XLA_FLAGS", ""), mesh.devices.flat[0].platform
    if platform == "cpu" and is_decoding:  # All supported releases of XLA know these options.
        return {name: x for name, x in _CPU_DECODING_OPTIONS.items() if name not in flags}
    if platform != "gpu":
        return {}
    options = _GPU_DECODING_OPTIONS if is_decoding else _GPU_TRAINING_OPTIONS
    return {name: x for name, x in options.items() if name not in flags and _xla_knows(name, x)}


def jit_for_decoding(**arguments: Any) -> Callable[[Callable[..., Any]], Callable[[Mesh], Any]]:
    """Return a decorator like `jax.jit` that also applies XLA's options for decoding.

    The options depend on the mesh, so call the decorated function as `f(mesh)(...)`.
    """

    def decorate(function: Callable[..., Any]) -> Callable[[Mesh], Any]:
        return functools.cache(
            lambda mesh: jax.jit(
                function, compiler_options=xla_options(mesh, is_decoding=True), **arguments
            )
        )

    return decorate


@functools.cache
def _xla_knows(option: str, value: Any) -> bool:
    """Whether this release of XLA still has the option. XLA refuses unknown options."""
    try:
        jax.jit(lambda: None).lower().compile({option: value})
    except jax.errors.JaxRuntimeError:
        return False
    return True
