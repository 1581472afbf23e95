"""Forks, cores, folders, devices and versions that differ from the usual."""

import ast
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import torch_mlir_indexing as tmi
from torch_mlir_indexing import device_table, torch_compat
from torch_mlir_indexing.compiler import cache
from torch_mlir_indexing.compiler.job import Job
from torch_mlir_indexing.device_table import device_for
from torch_mlir_indexing.manifest import Input, Manifest
from torch_mlir_indexing.runtime.call import arguments
from torch_mlir_indexing.runtime.devices import pool
from torch_mlir_indexing.runtime.devices.cuda import CudaDevice
from torch_mlir_indexing.targets import Target
from torch_mlir_indexing.targets.cpu import usable_cores

FORKING = """
import os, signal, torch, torch_mlir_indexing as tmi
class Sums(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("held", torch.zeros(4096, 64))
    def forward(self, i, v):
        return self.held.index_add_(0, i, v)[0, 0]
args = torch.arange(2048), torch.ones(64, 2048).t()
program = tmi.compile(Sums(), args, "cpu")
program(*args)
if not (child := os.fork()):
    signal.alarm(60)
    print(program(*args).item(), program.state()["held"][0, 0].item(), flush=True)
    raise SystemExit
print(os.waitpid(child, 0)[1], program(*args).item())
"""


def test_a_forked_child_goes_on_from_its_parents_state():
    run = subprocess.run([sys.executable, "-c", FORKING], capture_output=True, text=True)
    assert run.stdout == "2.0 2.0\n0 2.0\n", run.stderr


PAUSING = """
import os, signal, torch, torch_mlir_indexing as tmi
from torch_mlir_indexing.runtime.devices import host
def restarts_threads(worth_a_pause):
    host._WORTH_A_PAUSE = worth_a_pause
    assert [program(x, i)[0, 0] for _ in range(2)] == [1, 1]
    before = set(os.listdir("/proc/self/task"))
    assert x.exp().log().sum().round() == x.numel()
    return bool(set(os.listdir("/proc/self/task")) - before)
x, i = torch.ones(4096, 64), torch.arange(2048)
program = tmi.compile(lambda x, i: x[i], (x, i), "cpu")
x.exp()  # This starts PyTorch's threads.
if not (child := os.fork()):  # No device is open yet, so the child's has workers.
    signal.alarm(60)
    host._WORTH_A_PAUSE = 0
    print([program(x, i)[0, 0].item() for _ in range(2)], flush=True)
    raise SystemExit
print(os.waitpid(child, 0)[1], restarts_threads(100), restarts_threads(0))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only on Linux is OpenMP paused")
def test_a_long_call_ends_pytorchs_idle_threads_but_not_in_a_fork(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    run = subprocess.run([sys.executable, "-c", PAUSING], capture_output=True, text=True)
    assert run.stdout == "[1.0, 1.0]\n0 False True\n", run.stderr


def test_a_gpu_that_a_child_inherits_is_refused(monkeypatch):
    monkeypatch.setattr("torch_mlir_indexing.device_table._inherited", {Target.CUDA})
    with pytest.raises(tmi.DeviceError, match="cuda device was opened before this process"):
        device_for(Target.CUDA)


def test_a_cache_that_cannot_be_written(require, tmp_path, monkeypatch):
    require("metal-emulated")
    (tmp_path / "file").touch()
    monkeypatch.setenv("TMI_CACHE_DIR", str(tmp_path / "file" / "cache"))
    x = torch.ones(2)
    assert tmi.compile(torch.neg, (x,), "metal-emulated")(x).tolist() == [-1, -1]


def test_the_key_covers_the_tools_and_our_files(tmp_path, monkeypatch):
    job, keys = Job(Target.METAL_EMULATED), []
    monkeypatch.setattr(cache, "__file__", str(tmp_path / "compiler" / "cache.py"))
    for change in (
        lambda: (tmp_path / "kernel.mlir").write_text("one"),
        lambda: (tmp_path / "kernel.mlir").write_text("two"),
        lambda: (tmp_path / "kernel.mlir").rename(tmp_path / "other.mlir"),
        lambda: monkeypatch.setattr(cache, "find_clang", lambda: SimpleNamespace(version="99")),
        lambda: monkeypatch.setattr(cache, "_build_of", lambda name: name == "torch-mlir"),
    ):
        change()
        keys.append(cache.key_of(job))
    assert len(set(keys)) == 5


def test_a_compile_that_does_not_end(tmp_path):
    linker = tmp_path / "linker"
    linker.write_text("#!/bin/sh\nsleep 600\n")
    linker.chmod(0o755)
    flags = [f"--iree-llvmcpu-embedded-linker-path={linker}"]
    with pytest.raises(tmi.CompileError, match=r"the compiler was still \w+.* after 2 s") as late:
        tmi.compile(torch.neg, (torch.ones(2),), "cpu", flags=flags, timeout=2)
    os.remove(late.value.reproducer)
    with pytest.raises(ValueError, match="timeout must be a positive number of seconds, not 0"):
        tmi.compile(torch.neg, (torch.ones(2),), timeout=0)


@pytest.mark.skipif(usable_cores() < 2 or sys.platform != "linux", reason="needs two Linux cores")
def test_deterministic_sums_do_not_depend_on_the_cores():
    generator = torch.Generator().manual_seed(0)
    index = torch.randint(7, [300_000], generator=generator)
    args = torch.zeros(7), index, torch.randn(300_000, generator=generator)
    cores, sums = os.sched_getaffinity(0), []
    for allowed in ({min(cores)}, cores):
        os.sched_setaffinity(0, allowed)
        try:
            program = tmi.compile(
                lambda x, i, v: x.index_add(0, i, v), args, "cpu", deterministic=True
            )
        finally:
            os.sched_setaffinity(0, cores)
        sums.append(program(*args))
    assert torch.equal(*sums)


def test_the_class_of_an_error_does_not_come_from_its_words():
    def checked(x, mask):
        torch._assert_async(x.sum() > 0, "indexing is out of bounds")
        return x.index_put([mask], x[0])

    x, mask, dynamic = torch.ones(3), torch.ones(3, dtype=torch.bool), {0: torch.export.Dim.AUTO}
    program = tmi.compile(checked, (x, mask), "cpu", (dynamic, dynamic))
    with pytest.raises(RuntimeError, match="indexing is out of bounds"):
        program(-x, mask)
    with pytest.raises(IndexError, match="mask of shape"):
        program(x, mask[:2])


def test_an_old_cuda_device_is_named(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (7, 5))
    device = CudaDevice.__new__(CudaDevice)
    device.name, device.torch_device = "T4", None
    monkeypatch.setattr("torch_mlir_indexing.program.device_for", lambda target, work: device)
    manifest = Manifest("cuda", fresh_results=True, work=0)
    manifest.device_features = ["sm_70", "sm_80"]
    with pytest.raises(tmi.DeviceError, match="T4 lacks sm_80,"):
        tmi.Program(b"", manifest, [])()


def test_a_tensor_on_a_second_gpu_is_refused():
    class OnSecond(torch.Tensor):
        device = torch.device("cuda", 1)

    with pytest.raises(ValueError, match=r"`x` is on cuda:1, and .* on cuda:0"):
        arguments.refuse_other_gpu(Input("x", "tensor"), OnSecond(), torch.device("cuda", 0))


def test_vulkan_features_and_an_unknown_runtime(require, monkeypatch):
    require("vulkan")
    x, i = torch.arange(4).double(), torch.tensor([2])
    program = tmi.compile(lambda x, i: x[i] * 2, (x, i), "vulkan")
    assert {"shader_int64", "shader_float64"} <= set(program._manifest.device_features)
    device = device_for(Target.VULKAN)
    if "llvmpipe" in device.name:
        assert device.has_feature("shader_int64") and not device.has_feature("shader_bfloat16_type")
    monkeypatch.setattr(pool, "_KNOWN_RUNTIMES", ())
    monkeypatch.setattr(pool, "Resource", None)
    assert [program(x + n, i).item() for n in range(3)] == [4, 6, 8]


@pytest.mark.skipif(sys.platform != "linux", reason="scheduling policies are Linux's")
def test_a_wait_on_the_cpu_yields_to_the_workers_and_restores_the_policy():
    before = os.sched_getscheduler(0)
    with pytest.raises(KeyboardInterrupt), device_for(Target.CPU).around_launch():
        during = os.sched_getscheduler(0)
        raise KeyboardInterrupt
    assert during == (os.SCHED_BATCH if before == os.SCHED_OTHER else before)
    assert os.sched_getscheduler(0) == before


def test_damaged_caches_are_built_again(require, tmp_path, monkeypatch):
    require("metal-emulated")
    monkeypatch.setenv("TMI_CACHE_DIR", str(tmp_path))
    x, sizes = torch.ones(2), []
    for _ in range(2):
        assert tmi.compile(torch.neg, (x,), "metal-emulated")(x).tolist() == [-1, -1]
        entries = sorted(tmp_path.glob("*/*"))
        sizes.append([path.stat().st_size > 200 for path in entries])
        for path in entries:
            path.write_bytes(path.read_bytes()[:200])
    assert sizes == [[True] * 3] * 2  # The program, its shaders and their scheduler.


def test_spare_memory_is_freed_on_request_and_after_a_while(monkeypatch):
    x, index = torch.ones(2, 1 << 20), torch.zeros(20, dtype=torch.int64)
    program = tmi.compile(lambda x, i: x[i], (x, index), "cpu")
    allocator = device_for(Target.CPU).hal.allocator

    def spare_after_a_call():
        program(x, index)
        return in_use() - least

    def in_use():
        counts = allocator.statistics
        return sum(n * (("allocated" in k) - ("freed" in k)) for k, n in counts.items())

    kept = program(x, index)
    tmi.empty_cache()
    least = in_use()
    assert spare_after_a_call() >= kept.nbytes
    monkeypatch.setattr(device_table, "_IDLE_SECONDS", 0.05)
    monkeypatch.setattr(device_table, "_sweeper", None)
    device_for(Target.CPU)
    for _ in range(2000):
        if in_use() - least < kept.nbytes:
            break
        time.sleep(0.01)
    assert in_use() - least < kept.nbytes and kept.eq(1).all()


@pytest.mark.parametrize(
    ("target", "rows"),
    [("cpu", 4), ("cpu", 1 << 17), pytest.param("vulkan", 4, marks=pytest.mark.long), ("cuda", 4)],
    indirect=["target"],
)
def test_a_call_works_after_ctrl_c_at_any_point(target, rows):
    def function(x, index):
        x[index] = 7.0
        return x[index - 1] + x.cumsum(0)[:1]

    x, index = torch.arange(float(rows)), torch.tensor([2])
    program = tmi.compile(function, (x, index), target)
    arguments = [tmi.to_device(tensor, target) for tensor in (x, index)]
    remaining = 0

    def press(frame, event, _):
        nonlocal remaining
        if event in ("call", "c_return") and "torch_mlir_indexing" in frame.f_code.co_filename:
            remaining -= 1
            if not remaining:
                raise KeyboardInterrupt

    program(*arguments)
    for point in range(1, 1000):
        program._loaded.functions["main"]._specializations.clear()
        program._loaded.functions["main"]._latest, remaining = None, point
        sys.setprofile(press)
        try:
            for _ in range(3):  # Each takes a faster way than the one before.
                program(*arguments)
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.setprofile(None)
        assert [program(*arguments).cpu().item() for _ in range(3)] == [1] * 3
    assert 30 < point < 999


def test_a_private_name_that_torch_has_dropped_is_named(monkeypatch):
    monkeypatch.setitem(torch_compat.PRIVATE_NAMES, "gone", "torch._C:_gone")
    with pytest.raises(ImportError, match=r"needs torch\._C\._gone, which torch 2\..* 2\.11 to 2"):
        torch_compat.gone  # noqa: B018
    with (
        pytest.raises(ImportError, match=r"needs Tensor\._gone"),
        torch_compat.replaced(torch.Tensor, "_gone", None),
    ):
        pass


def test_only_one_module_imports_private_names_of_torch():
    found = []
    for path in Path(tmi.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            names = [ast.unparse(node)] if isinstance(node, ast.Attribute) else []
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if getattr(node, "module", None) else ""
                names = [prefix + alias.name for alias in node.names]
            private = r"torch(?!\.ops)(\.\w+)*\._[^_]"
            found += [f"{path.name}: {name}" for name in names if re.match(private, name)]
    assert found == []


def test_a_tensor_goes_to_metal_before_any_program_is_loaded():
    script = """
import torch, torch_mlir_indexing as tmi
from e2e.mac import on_a_mac
x = torch.ones(2)
with on_a_mac():
    print(tmi.to_device(x, "metal").cpu().tolist())
"""
    root = Path(__file__).parents[1]
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=root)
    assert (run.stdout, run.returncode) == ("[1.0, 1.0]\n", 0), run.stderr


def test_a_process_that_opens_no_device_ends_quietly():
    """IREE's bindings report each of their objects that is alive at the end."""
    script = """
import ctypes, torch_mlir_indexing as tmi
ctypes.pythonapi.Py_IncRef(ctypes.py_object(tmi.compile))  # As a library's registry would keep it.
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (run.stderr, run.returncode) == ("", 0)
