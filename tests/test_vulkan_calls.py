"""Calls on Vulkan: they queue, stay in order with everything else, and reuse their memory."""

import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
import torch

import torch_mlir_indexing as tmi
from torch_mlir_indexing.device_table import device_for
from torch_mlir_indexing.passes.late.allocations import POOLED_BY_IREE
from torch_mlir_indexing.targets import Target

WIDTH = 1 << 20
LARGE = POOLED_BY_IREE // (4 * WIDTH) + 1  # Rows in a result that IREE would not pool.


@pytest.fixture(scope="module")
def rows(require):
    require("vulkan")
    example, sizes = (torch.zeros(2, WIDTH), torch.arange(2)), (None, {0: torch.export.Dim("n")})
    return tmi.compile(lambda x, i: x[i], example, "vulkan", sizes)


def on_device(tensor):
    return tmi.to_device(tensor, "vulkan")


def allocated():
    return device_for(Target.VULKAN).hal.allocator.statistics["device_bytes_allocated"]


def test_a_large_result_is_reused_once_it_is_dropped_and_not_before(rows):
    x = on_device(torch.tensor([[1.0], [2.0]]).expand(2, WIDTH))
    first, second = (on_device(torch.full((LARGE,), row)) for row in (0, 1))
    kept = rows(x, first)
    sizes = []
    for _ in range(6):
        rows(x, second)
        sizes.append(allocated())
    # The driver lets go of a buffer just after the call's end, so two may take turns.
    assert sizes[-1] - sizes[0] < 2 * 4 * WIDTH * LARGE
    assert kept.cpu().eq(1).all()


@pytest.mark.parametrize("width", [1, pytest.param(1000, marks=pytest.mark.long), WIDTH])
def test_results_and_copies_stay_whole_and_their_memory_comes_back(require, width):
    require("vulkan")
    index, count = on_device(torch.tensor([1])), 40
    example = torch.zeros(2, width), torch.tensor([1])
    program = tmi.compile(lambda x, i: (x[i], x[i - 1] + 1), example, "vulkan")
    sizes = []
    for _ in range(4):
        kept = [program(on_device(torch.full((2, width), n + 0.5)), index) for n in range(count)]
        firsts = [first for first, _ in kept]
        del kept
        for n, first in enumerate(firsts):
            assert first.cpu().eq(n + 0.5).all()
        del firsts
        sizes.append(allocated())
    assert sizes[-1] - sizes[1] < count * max(4 * width, 128)


def test_a_queued_call_comes_before_copies_and_other_programs(rows):
    double = tmi.compile(lambda x: x.mul_(2), (torch.zeros(2, WIDTH),), "vulkan")
    x, index = on_device(torch.ones(2, WIDTH)), on_device(torch.tensor([1]))
    results = []
    for _ in range(3):
        double.enqueue(x)
        double.enqueue(x)
        results.append(rows.enqueue(x, index))
    assert [result.cpu().unique().tolist() for result in results] == [[4], [16], [64]]


def test_a_forked_child_exits_and_leaves_the_device_alone(require):
    require("vulkan")
    script = """
import os, sys, torch, torch_mlir_indexing as tmi
x = tmi.to_device(torch.ones(1), "vulkan")
if not os.fork():
    sys.exit(3)
print(os.waitstatus_to_exitcode(os.wait()[1]), x.cpu().item())
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120)
    assert (run.stdout, run.returncode) == (b"3 1.0\n", 0)


def test_listing_the_targets_leaves_no_device_open(require):
    require("vulkan")
    script = """
import torch, torch_mlir_indexing as tmi
from torch_mlir_indexing.runtime.devices.vulkan import VulkanDevice
print("vulkan" in tmi.available_targets(), end=" ")
import gc
print(sum(type(found) is VulkanDevice for found in gc.get_objects()))
print(tmi.to_device(torch.ones(1), "vulkan").cpu().item(), "vulkan" in tmi.available_targets())
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120)
    assert (run.stdout, run.returncode) == (b"True 0\n1.0 True\n", 0)


def test_iree_runs_the_program_without_our_pool(rows, tmp_path):
    rows.save(tmp_path / "rows.vmfb")
    tool = Path(sysconfig.get_path("scripts"), "iree-run-module")
    inputs = f"--input=2x{WIDTH}xf32=7", "--input=3xi64=1", f"--expected_output=3x{WIDTH}xf32=7"
    command = [tool, "--device=vulkan", "--module=rows.vmfb", "--function=main", *inputs]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (run.returncode, "[SUCCESS]" in run.stdout) == (0, True), run.stderr
