"""The counts and the model of an H100's time, on a program small enough to count in one's head."""

import pytest

from experiments.gpu_compile import hlo
from experiments.gpu_compile.cost import cost_of

PROGRAM = """
%one_layer (p: f32[6,1000,1000]) -> bf16[1,1000,1000] {
  %p = f32[6,1000,1000]{2,1,0} parameter(0)
  %slice = f32[1,1000,1000]{2,1,0} slice(%p), slice={[0:1], [0:1000], [0:1000]}
  ROOT %cast = bf16[1,1000,1000]{2,1,0} convert(%slice)
}

%body (x: bf16[3000,1000]) -> bf16[3000,1000] {
  %x = bf16[3000,1000]{1,0} parameter(0)
  %w = bf16[1000,1000]{1,0} constant({...})
  ROOT %gemm = (bf16[3000,1000]{1,0}, s8[4096]{0}) custom-call(%x, %w), custom_call_target="__cublas$lt$matmul", backend_config={"lhs_contracting_dimensions":["1"]}
}

ENTRY %main (stack: f32[6,1000,1000], x: bf16[3000,1000]) -> f32[6,1000,1000] {
  %stack = f32[6,1000,1000]{2,1,0} parameter(0)
  %x = bf16[3000,1000]{1,0} parameter(1)
  %start = f32[6,1000,1000]{2,1,0} all-reduce-start(%stack), to_apply=%add
  %layer = bf16[1,1000,1000]{2,1,0} fusion(%stack), kind=kLoop, calls=%one_layer
  %loop = bf16[3000,1000]{1,0} while(%x), body=%body, backend_config={"known_trip_count":{"n":"2"}}
  ROOT %done = f32[6,1000,1000]{2,1,0} all-reduce-done(%start)
}
"""  # noqa: E501


def test_slices_loops_workspaces_and_overlap_are_counted():
    cost = cost_of(hlo.kernels(PROGRAM), link_bytes_a_second=420e9)
    assert cost[:4] == (3, 6e6 + 2 * 14e6, 1, 24e6)
    kernels = 6e6 / 2.7e12 + 2 * 6e9 / 600e12 + 3 * 2e-6
    assert cost.seconds == pytest.approx(
        125e-6
    )  # The all-reduce: 25 microseconds, and 100 to send.
    assert cost.waiting_seconds == pytest.approx(125e-6 - kernels)
