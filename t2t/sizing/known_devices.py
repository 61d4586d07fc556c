"""The memory and the speed of known GPUs and TPUs, as their makers publish them."""

import difflib
from typing import NamedTuple

from t2t.errors import UserError

GPU_MEMORY_FRACTION = 0.75  # The share of a GPU's memory that JAX takes, unless the user sets one.


class Device(NamedTuple):
    """The memory and speed of one kind of device. The fields are keys of `t2t size --json`."""

    name: str
    gigabytes: float
    gigabytes_per_second: float
    fp32_teraflops: float
    bf16_teraflops: float = 0
    kinds: tuple[str, ...] = ()
    """JAX's names for this device, as in `device.device_kind`."""
    link_gigabytes_per_second: float | None = None
    """The speed of PCIe between cards. None for NVLink and TPUs, whose links are no bottleneck."""
    utilisation: float = 0.35
    """Training's share of peak FLOP/s (MFU). The paper reached 32% and 42%, NVIDIA's A100 33%."""
    layer_seconds: float = 100e-6
    """The fixed time to launch the roughly 30 kernels of one layer, whatever the layer's size."""

    @property
    def bytes_for_jax(self) -> float | None:
        """The memory that JAX may use: three quarters of a GPU's, all of a TPU's, None on a CPU."""
        share = 1 if self.name.lower().startswith("tpu") else GPU_MEMORY_FRACTION
        return None if self.name == "cpu" else share * 1e9 * self.gigabytes

    def flops(self, precision: str) -> float:
        """Return the peak FLOP/s in `precision`. int8 counts as the fastest float type."""
        return 1e12 * (precision != "fp32" and self.bf16_teraflops or self.fp32_teraflops)

    def precision(self, asked: str) -> str:
        """Return "bf16" if this device has it and `asked` is not "fp32", or else "fp32"."""
        return "bf16" if self.bf16_teraflops and asked != "fp32" else "fp32"


# The manufacturers' figures, without sparsity, for one JAX device, which on a TPU v2 or v3 is half
# a chip. A TPU's fp32 speed reflects that it computes an fp32 product as six bf16 products. The
# P100's speed is the sustained rate that the paper assumes. The columns are the fields of `Device`,
# in order.
DEVICES = {
    device.name: device
    for device in [
        Device("cpu", 4, 10, 0.075, utilisation=0.65, layer_seconds=50e-6),  # One core with AVX2.
        Device("p100", 16, 732, 9.5),
        Device("v100", 16, 900, 15.7),
        Device("t4", 16, 320, 8.1, 0, ("Tesla T4",), 10),
        Device("a10g", 24, 600, 35, 70, ("NVIDIA A10G",), 20),
        Device("l4", 24, 300, 30.3, 121, ("NVIDIA L4",), 20),
        Device("l40s", 48, 864, 91.6, 362, ("NVIDIA L40S",), 20),
        Device("rtx-4090", 24, 1008, 82.6, 165.2, ("NVIDIA GeForce RTX 4090",), 20),
        Device("rtx-5090", 32, 1792, 104.8, 209.5, ("NVIDIA GeForce RTX 5090",), 40),
        Device(
            "a100-40gb", 40, 1555, 19.5, 312, ("NVIDIA A100-SXM4-40GB", "NVIDIA A100-PCIE-40GB")
        ),
        Device("a100", 80, 2039, 19.5, 312, ("NVIDIA A100-SXM4-80GB", "NVIDIA A100 80GB PCIe")),
        Device("h100-pcie", 80, 2000, 51, 756, ("NVIDIA H100 PCIe",), 40),
        Device("h100", 80, 3350, 67, 989, ("NVIDIA H100 80GB HBM3",)),
        Device("h200", 141, 4800, 67, 989, ("NVIDIA H200",)),
        Device("b200", 180, 8000, 80, 2250, ("NVIDIA B200",)),
        Device("tpu-v2", 8, 350, 22.5 / 6, 22.5, ("TPU v2",)),
        Device("tpu-v3", 16, 450, 61.5 / 6, 61.5, ("TPU v3",)),
        Device("tpu-v4", 32, 1200, 275 / 6, 275, ("TPU v4",)),
        Device("tpu-v5e", 16, 819, 197 / 6, 197, ("TPU v5 lite",)),
        Device("tpu-v5p", 95, 2765, 459 / 6, 459, ("TPU v5", "TPU v5p")),
        Device("tpu-v6e", 32, 1640, 918 / 6, 918, ("TPU v6 lite",)),
    ]
}
COMMON_DEVICES = "b200", "h100", "a100", "l40s", "rtx-4090", "l4", "tpu-v6e", "tpu-v5e"


def device_of_kind(device_kind: str) -> Device | None:
    """Return the known device with JAX's `device_kind`, or None if there is none."""
    return next((device for device in DEVICES.values() if device_kind in device.kinds), None)


def device_named(name: str) -> Device:
    """Return the known device called `name`, as in `--device h100`, or raise a `UserError`."""
    if name.lower() not in DEVICES:
        nearest = difflib.get_close_matches(name.lower(), DEVICES, n=1)
        hint = f" Did you mean {nearest[0]}?" if nearest else ""
        raise UserError(f"{name} is not a known device.{hint}\nChoose from {', '.join(DEVICES)}.")
    return DEVICES[name.lower()]
