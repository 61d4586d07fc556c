"""An H100 SXM as XLA's compiler must be told of it when there is no card to ask."""

from typing import Any

from jax.experimental import topologies
from jax.sharding import Mesh

from t2t.backends import devices

NAME = "NVIDIA H100 80GB HBM3"
MEMORY_BYTES = 84_942_979_072
_GHZ, _TENSOR_CORE_GHZ = 1.98, 1.8295201
_S8, _S32, _U32, _F16, _F32, _F64, _BF16 = 2, 4, 8, 10, 11, 12, 16  # XLA's PrimitiveType.
# For each type: the units on one multiprocessor, and each unit's operations a clock.
_SCALAR_UNITS = {_S32: (64, 1), _U32: (64, 1), _F64: (64, 1), _F32: (128, 1)}
_SCALAR_UNITS |= {_F16: (128, 2), _BF16: (128, 2)}
_TENSOR_CORES = {_S8: (4, 1024), _F16: (4, 512), _BF16: (4, 512), _F32: (4, 256)}


def _rates(units: dict[int, tuple[int, int]], ghz: float) -> dict[str, Any]:
    fields = "clock_rate_ghz", "units_per_core", "ops_per_clock"
    rates = {kind: dict(zip(fields, (ghz, *rate), strict=True)) for kind, rate in units.items()}
    return {"rate_infos": [{"key": kind, "value": rate} for kind, rate in rates.items()]}


# The fields of XLA's GpuTargetConfigProto, with the figures that the XLA project publishes.
_TARGET = {
    "platform_name": '"CUDA"',
    "device_description_str": f'"{NAME}"',
    "dnn_version_info": {"major": 9, "minor": 12},
    "gpu_device_info": {
        "name": f'"{NAME}"',
        "device_vendor": '"NVIDIA Corporation"',
        "cuda_compute_capability": {"major": 9, "feature_extension": "ACCELERATED_FEATURES"},
        **dict.fromkeys(
            ["driver_version", "runtime_version", "compile_time_toolkit_version"], '"13.0.0"'
        ),
        "dnn_version": '"9.12.0"',
        "cub_version": '"3.1.2"',
        "core_count": 132,
        "fpus_per_core": 128,
        "clock_rate_ghz": _GHZ,
        "scalar_unit_description": _rates(_SCALAR_UNITS, _GHZ),
        "matrix_unit_description": _rates(_TENSOR_CORES, _TENSOR_CORE_GHZ),
        "device_memory_size": MEMORY_BYTES,
        "memory_bandwidth": 3_352_320_000_000,
        "l2_cache_size": 50 * 2**20,
        "shared_memory_per_core": 228 * 2**10,
        "shared_memory_per_block": 48 * 2**10,
        "shared_memory_per_block_optin": 227 * 2**10,
        **dict.fromkeys(["registers_per_core_limit", "registers_per_block_limit"], 2**16),
        "threads_per_warp": 32,
        "threads_per_core_limit": 2048,
        **dict.fromkeys(
            ["threads_per_block_limit", "thread_dim_limit_x", "thread_dim_limit_y"], 1024
        ),
        "thread_dim_limit_z": 64,
        "block_dim_limit_x": 2**31 - 1,
        **dict.fromkeys(["block_dim_limit_y", "block_dim_limit_z"], 2**16 - 1),
        "device_address_bits": 64,
        "device_interconnect_info": {"active_links": 18},
    },
}


def mesh(cards: int) -> Mesh:
    """Cards of one host, for which programs can be compiled but not run."""
    topology = topologies.get_topology_desc(
        platform="cuda", target_config=_text_proto(_TARGET), topology=f"1x1x{cards}"
    )
    return devices.mesh_of(topology.devices)


def _text_proto(message: dict[str, Any]) -> str:
    fields = []
    for name, values in message.items():
        for value in values if isinstance(values, list) else [values]:
            is_message = isinstance(value, dict)
            fields.append(
                f"{name} {{ {_text_proto(value)} }}" if is_message else f"{name}: {value}"
            )
    return " ".join(fields)
