"""Shaders that IREE compiles for Metal, right and wrong, run under the emulator."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import iree.runtime as rt
import numpy as np
import pytest
import torch
from iree.compiler import compile_str, ir
from numpy.typing import NDArray
from torch_mlir import fx

from torch_mlir_indexing.metal.clang import (
    COMMON_FLAGS,
    INCLUDE,
    SHADER_FLAGS,
    Clang,
    build_library,
    find_clang,
)
from torch_mlir_indexing.metal.emulator import retarget
from torch_mlir_indexing.metal.errors import EmulatorError
from torch_mlir_indexing.metal.session import KernelFault, emulating, shuffled
from torch_mlir_indexing.metal.shaders import read_shaders
from torch_mlir_indexing.passes.ir.builder import working_on
from torch_mlir_indexing.passes.late.argument_slots import keep_argument_slots

Words = NDArray[np.int32]
Run = Callable[..., Words]

METAL = ["--iree-hal-target-device=metal", "--iree-metal-compile-to-metallib=false"]
FLOAT_ATOMICS = "cap:Shader,cap:AtomicFloat32AddEXT,ext:SPV_EXT_shader_atomic_float_add"
SEEDS = [0, 1, 2, 3]
ORDERS = [None, *SEEDS]
VALUES = np.arange(1024, dtype=np.int32) * 7 % 1000 + 1

# Every kernel takes 1024 words in and 1024 out. %t is the thread, %i its place in the grid.
KERNEL = """
stream.executable private @NAME {
  stream.executable.export public @k_NAME workgroups() -> (index, index, index) {
    %one = arith.constant 1 : index
    %groups = arith.constant GROUPS : index
    stream.return %groups, %one, %one : index, index, index
  }
  builtin.module {
    func.func @k_NAME(%in: !stream.binding, %out: !stream.binding) attributes {
        translation_info = #iree_codegen.translation_info<
          pipeline = #iree_codegen.no_pipeline
          workgroup_size = [THREADS, 1, 1] subgroup_size = 32>} {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c255 = arith.constant 255 : index
      %one = arith.constant 1 : i32
      %threads = arith.constant THREADS : index
      %In = stream.binding.subspan %in[%c0] : !stream.binding -> !words
      %Out = stream.binding.subspan %out[%c0] : !stream.binding -> !words
      %t = gpu.thread_id x
      %g = stream.dispatch.workgroup.id[0] : index
      %first = arith.muli %g, %threads : index
      %i = arith.addi %first, %t : index
      %v = memref.load %In[%i] : !words
      %at = arith.index_cast %v : i32 to index
      BODY
      return
    }
  }
}
util.func public @run_NAME(%in: !tensor, %out: !tensor) -> !tensor {
  %r = flow.dispatch @NAME::@k_NAME(%in, %out) : (!tensor, !tensor) -> %out
  util.return %r : !tensor
}"""
TYPES = """
!tensor = tensor<1024xi32>
!words = memref<1024xi32>
!shared = memref<256xi32, #gpu.address_space<workgroup>>
"""


def kernel(name: str, body: str, threads: int = 256, groups: int = 4) -> str:
    text = KERNEL.replace("NAME", name).replace("BODY", body)
    return text.replace("THREADS", str(threads)).replace("GROUPS", str(groups))


REVERSE = """
    %S = memref.alloc() : !shared
    memref.store %v, %S[%t] : !shared
    gpu.barrier
    %mirror = arith.subi %c255, %t : index
    %w = memref.load %S[%mirror] : !shared
    memref.store %w, %Out[%i] : !words"""
REUSE = """
    %S = memref.alloc() : !shared
    memref.store %v, %S[%t] : !shared
    gpu.barrier
    %w = memref.load %S[%c255] : !shared
    gpu.barrier // Before reuse.
    memref.store %one, %S[%t] : !shared
    memref.store %w, %Out[%i] : !words"""
PLAIN_ADD = """
    %old = memref.load %Out[%c0] : !words
    %new = arith.addi %old, %v : i32
    memref.store %new, %Out[%c0] : !words"""
KERNELS = [
    kernel("reverse", REVERSE),
    kernel("reverse_with_no_barrier", REVERSE.replace("gpu.barrier", "")),
    kernel("reuse", REUSE),
    kernel("reuse_with_no_barrier", REUSE.replace("gpu.barrier // Before reuse.", "")),
    kernel("plain_add", PLAIN_ADD),
    kernel("plain_increment", PLAIN_ADD.replace("%old, %v", "%old, %one")),
    kernel("plain_add_across_groups", PLAIN_ADD, threads=1, groups=1024),
    kernel("scatter", "memref.store %v, %Out[%at] : !words"),
    kernel(
        "barrier_in_a_branch",
        """
        %most = arith.cmpi ne, %t, %c1 : index
        scf.if %most { gpu.barrier }
        memref.store %v, %Out[%i] : !words""",
    ),
    kernel(
        "read_threadgroup",
        """
        %S = memref.alloc() : !shared
        %w = memref.load %S[%at] : !shared
        memref.store %w, %Out[%i] : !words""",
    ),
    kernel(
        "arrival",
        """
        %turn = memref.atomic_rmw addi %one, %Out[%c0] : (i32, !words) -> i32
        %after = arith.addi %i, %c1 : index
        memref.store %turn, %Out[%after] : !words""",
        threads=8,
        groups=100,
    ),
    kernel(
        "histogram",
        """
        %zero = arith.constant 0 : i32
        %S = memref.alloc() : !shared
        memref.store %zero, %S[%t] : !shared
        gpu.barrier
        %bin = arith.andi %at, %c255 : index
        %0 = memref.atomic_rmw addi %one, %S[%bin] : (i32, !shared) -> i32
        gpu.barrier
        %count = memref.load %S[%t] : !shared
        %1 = memref.atomic_rmw addi %count, %Out[%t] : (i32, !words) -> i32""",
    ),
    kernel(
        "atomics",
        """
        %c2 = arith.constant 2 : index
        %c3 = arith.constant 3 : index
        %Floats = stream.binding.subspan %out[%c0] : !stream.binding -> memref<1024xf32>
        %f = arith.sitofp %v : i32 to f32
        %0 = memref.atomic_rmw mins %v, %Out[%c0] : (i32, !words) -> i32
        %1 = memref.atomic_rmw maxu %v, %Out[%c1] : (i32, !words) -> i32
        %2 = memref.atomic_rmw ori %v, %Out[%c2] : (i32, !words) -> i32
        %3 = memref.atomic_rmw addf %f, %Floats[%c3] : (f32, memref<1024xf32>) -> f32""",
    ),
    kernel(
        "simd",
        """
        %width = arith.constant 32 : i32
        %neighbour, %valid = gpu.shuffle xor %v, %one, %width : i32
        %sum = gpu.subgroup_reduce add %v : (i32) -> i32
        %w = arith.subi %sum, %neighbour : i32
        memref.store %w, %Out[%i] : !words""",
    ),
    kernel(
        "simd_in_a_branch",
        """
        %odd = arith.trunci %v : i32 to i1
        %part = scf.if %odd -> i32 {
          %odds = gpu.subgroup_reduce add %one : (i32) -> i32
          scf.yield %odds : i32
        } else {
          scf.yield %v : i32
        }
        %w = gpu.subgroup_reduce add %part : (i32) -> i32
        memref.store %w, %Out[%i] : !words""",
    ),
    kernel(
        "bits",
        """
        %Bytes = stream.binding.subspan %in[%c0] : !stream.binding -> memref<4096xi8>
        %Quads = stream.binding.subspan %in[%c0] : !stream.binding -> memref<256xvector<4xi32>>
        %byte = memref.load %Bytes[%i] : memref<4096xi8>
        %quad = memref.load %Quads[%t] : memref<256xvector<4xi32>>
        %last = vector.extract %quad[3] : i32 from vector<4xi32>
        %wide = arith.extsi %byte : i8 to i32
        %ones = math.ctpop %wide : i32
        %large = arith.constant -123456789 : i32
        %low, %high = arith.mului_extended %last, %large : i32
        %w = arith.addi %ones, %high : i32
        memref.store %w, %Out[%i] : !words""",
    ),
    kernel(
        "divide",
        """
        %a = memref.load %Out[%i] : !words
        %w = arith.divsi %a, %v : i32
        memref.store %w, %Out[%i] : !words""",
    ),
]


def compile_to_hal(source: str, *flags: str) -> ir.Module:
    flow = compile_str(source, extra_args=[*METAL, *flags, "--compile-to=flow"]).decode()
    spirv = compile_str(
        flow.replace("cap:Shader", FLOAT_ATOMICS),
        extra_args=[*METAL, *flags, "--compile-from=flow", "--compile-to=executable-targets"],
    )
    module = ir.Module.parse(spirv, ir.Context())
    with working_on(module.operation):
        keep_argument_slots(module.operation)  # Some kernels here use only one of their buffers.
    phases = ["--compile-from=executable-targets", "--compile-to=hal"]
    hal = compile_str(str(module), extra_args=[*METAL, *flags, *phases])
    return ir.Module.parse(hal, ir.Context())


def emulate(module: ir.Module) -> Any:
    retarget(module.operation)
    vmfb = compile_str(str(module), extra_args=[*METAL, "--compile-from=hal"])
    config = rt.Config("local-sync")
    return rt.load_vm_module(rt.VmModule.copy_buffer(config.vm_instance, vmfb), config)


@pytest.fixture(autouse=True)
def no_seed(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.delenv("TMI_EMULATOR_SEED", raising=False)


@pytest.fixture(scope="module")
def run() -> Run:
    program = emulate(compile_to_hal(TYPES + "".join(KERNELS)))

    def call(name: str, values: Words = VALUES, start: int = 0) -> Words:
        with emulating():
            result = program[f"run_{name}"](values, np.full(1024, start, np.int32))
        return np.array(result.to_host())

    return call


@pytest.mark.parametrize("seed", ORDERS)
def test_right_shaders_are_right_in_any_order(run: Run, seed: int | None) -> None:
    groups, simds = VALUES.reshape(4, 256), VALUES.reshape(32, 32)
    parts = np.where(simds % 2, (simds % 2).sum(1, keepdims=True), simds)
    ones = [(int(byte) % 2**32).bit_count() for byte in VALUES.view(np.int8)[:1024]]
    high = np.tile(VALUES[3::4], 4).astype(np.int64) * (2**32 - 123456789) >> 32
    expected = {
        "reverse": groups[:, ::-1].ravel(),
        "reuse": groups[:, -1].repeat(256),
        "scatter": np.pad(np.arange(1001), (0, 23)),  # Some threads store to the same word.
        "histogram": np.bincount(VALUES % 256, minlength=1024),
        "simd": simds.sum(1).repeat(32) - VALUES[np.arange(1024) ^ 1],
        "simd_in_a_branch": parts.sum(1).repeat(32),
        "bits": ones + high,
    }
    with shuffled(seed):
        for name, values in expected.items():
            np.testing.assert_array_equal(run(name), values, err_msg=name)


@pytest.mark.parametrize("seed", ORDERS)
def test_atomics_lose_nothing(run: Run, seed: int | None) -> None:
    with shuffled(seed):
        out = run("atomics", VALUES - 5)
    assert out[:3].tolist() == [-4, -1, -1]
    assert out.view(np.float32)[3] == (VALUES - 5).sum()


@pytest.mark.parametrize("seed", ORDERS)
def test_a_missing_barrier_gives_wrong_values(run: Run, seed: int | None) -> None:
    with shuffled(seed):
        assert (run("reverse_with_no_barrier") != run("reverse")).any()
        assert (run("reuse_with_no_barrier") != run("reuse")).any()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", ["plain_add", "plain_increment", "plain_add_across_groups"])
def test_a_plain_add_loses_updates(run: Run, name: str, seed: int) -> None:
    ones = np.ones_like(VALUES)
    assert run(name, ones)[0] == 1024  # The fixed order runs each thread to its end.
    with shuffled(seed):
        assert 0 < run(name, ones)[0] < 1024


@pytest.mark.parametrize("seed", [None, 0])
def test_a_barrier_that_one_thread_skips_is_a_fault(run: Run, seed: int | None) -> None:
    with shuffled(seed), pytest.raises(KernelFault, match=r"thread 1 of .* missed the barrier"):
        run("barrier_in_a_branch")


@pytest.mark.parametrize("seed", [None, 0])
@pytest.mark.parametrize("index", [1024, -1])
def test_a_write_out_of_bounds_is_a_fault(run: Run, index: int, seed: int | None) -> None:
    values = VALUES.copy()
    values[300] = index
    with shuffled(seed), pytest.raises(KernelFault) as fault:
        run("scatter", values)
    assert str(fault.value).startswith(
        "kernel k_scatter: thread 44 of threadgroup (1, 0, 0) accessed 4 bytes at offset "
        f"{index % 2**32 * 4} (element {index % 2**32}) of binding 1, outside its 4096 bytes"
    )
    assert run("scatter")[1000] == 1000  # The device is as good as before.


def test_a_read_outside_a_threadgroup_array_is_a_fault(run: Run) -> None:
    with pytest.raises(KernelFault, match=r"\(element 256\) of _workgroup_mem.*its 1024 bytes"):
        run("read_threadgroup", np.full(1024, 256, np.int32))


def test_threadgroup_memory_starts_as_garbage(run: Run) -> None:
    garbage = run("read_threadgroup", VALUES % 256)
    assert garbage.all()
    assert len(set(garbage)) > 1


def test_a_division_that_would_trap_on_the_host_does_not(run: Run) -> None:
    out = run("divide", np.resize(np.array([2, -1, 0, 1], np.int32), 1024), start=-(2**31))
    assert out[[0, 1, 3]].tolist() == [-(2**30), -(2**31), -(2**31)]


def test_a_seed_fixes_an_order_of_threads_and_of_groups(
    run: Run, monkeypatch: pytest.MonkeyPatch
) -> None:
    def turns() -> Words:
        return run("arrival")[1:801]

    assert turns().tolist() == list(range(799, -1, -1))
    with shuffled(5):
        five = turns()
    assert sorted(five) == list(range(800))
    assert len(set(five.reshape(100, 8).argmin(1))) == 8
    assert np.ptp(np.flatnonzero(five < 200)) > 600  # The first to run lie all over the grid.
    monkeypatch.setenv("TMI_EMULATOR_SEED", "5")
    assert (turns() == five).all()
    with shuffled(6):
        assert (turns() != five).any()
    monkeypatch.setenv("TMI_EMULATOR_SEED", "five")
    with pytest.raises(ValueError, match="TMI_EMULATOR_SEED must be an integer"):
        turns()


def test_threads_keep_their_own_faults_and_seeds() -> None:
    hal = str(compile_to_hal(TYPES + kernel("scatter", "memref.store %v, %Out[%at] : !words")))
    programs = [emulate(ir.Module.parse(hal, ir.Context())) for _ in range(2)]

    def outcomes(n: int) -> set[str]:
        seen = set()
        for _ in range(100):
            try:
                with shuffled(n), emulating():
                    out = programs[n].run_scatter(VALUES + 1000 * n, np.zeros_like(VALUES))
                seen.add(str(out.to_host()[1000]))
            except KernelFault as fault:
                seen.add(str(fault).rpartition(", ")[2])
        return seen

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(outcomes, [0, 1])) == [{"1000"}, {"outside its 4096 bytes (seed 1)"}]


def test_other_errors_pass_through() -> None:
    with pytest.raises(KeyError), emulating():
        raise KeyError


class Spread(torch.nn.Module):
    """One of each kind of kernel that IREE writes itself."""

    def forward(self, x: torch.Tensor, i: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return (
            x @ x.T,
            x.softmax(1),
            x.argmax(1),
            x[:, :40].sort(1).values,
            x.cumsum(1),
            x.abs().rsqrt() + x.erf() * x.sin() + x.abs() ** x.cos() + x % 0.75,
            (x.half() * x.half() + 1).float(),
            x.bfloat16().view(torch.int16),
            (i * i - 70000).to(torch.int8),
            i.sum(1),
            x[i[0] % 8],
        )


@pytest.mark.parametrize("index_bits", [32, 64])
def test_stock_kernels_equal_eager(index_bits: int) -> None:
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(8, 512, generator=generator)
    i = torch.randint(2**20, (4, 128), generator=generator)
    source = str(fx.export_and_import(Spread(), x, i, output_type="raw"))
    flags = ["--iree-input-type=torch", f"--iree-spirv-index-bits={index_bits}"]
    program = emulate(compile_to_hal(source, *flags))
    for seed in (None, 0):
        with shuffled(seed), emulating():
            results = program.main(x.numpy(), i.numpy())
        for result, expected in zip(results, Spread()(x, i), strict=True):
            tolerance = 1e-4 if expected.is_floating_point() else 0
            np.testing.assert_allclose(result.to_host(), expected, tolerance, tolerance)


def test_shaders_are_read_with_their_sizes() -> None:
    module = compile_to_hal(TYPES + kernel("reverse", REVERSE))
    (shader,) = read_shaders(module.operation)
    assert (shader.executable, shader.name) == ("reverse", "k_reverse")
    assert shader.threadgroup_size == (256, 1, 1)
    assert (shader.binding_count, shader.constant_count) == (2, 0)
    assert f"kernel void {shader.entry_point}(" in shader.source
    assert "threadgroup_barrier(mem_flags::mem_threadgroup);" in shader.source


def test_what_iree_compiles_and_metal_would_refuse_is_refused() -> None:
    narrow = """
        %Shorts = stream.binding.subspan %out[%c0] : !stream.binding -> memref<2048xi16>
        %short = arith.trunci %v : i32 to i16
        %0 = memref.atomic_rmw addi %short, %Shorts[%t] : (i16, memref<2048xi16>) -> i16"""
    shared_float = """
        %S = memref.alloc() : memref<8xf32, #gpu.address_space<workgroup>>
        %f = arith.sitofp %v : i32 to f32
        %0 = memref.atomic_rmw addf %f, %S[%c0]
            : (f32, memref<8xf32, #gpu.address_space<workgroup>>) -> f32"""
    arguments = ", ".join(f"%s{n}: !tensor" for n in range(16))
    adds = "".join(f"%t{n + 1} = arith.addi %t{n}, %s{n} : !tensor\n" for n in range(16))
    many = f"util.func @many(%t0: !tensor, {arguments}) -> !tensor {{\n"
    many += f"{adds} util.return %t16 : !tensor }}"
    module = compile_to_hal(TYPES + kernel("a", narrow) + kernel("b", shared_float) + many)
    before = str(module)
    with pytest.raises(EmulatorError) as error:
        retarget(module.operation)
    assert "uses atomic_ushort" in str(error.value)
    assert "uses atomic_float in threadgroup memory" in str(error.value)
    assert "has 18 bindings" in str(error.value)
    assert str(module) == before


def test_a_program_with_no_kernel_runs() -> None:
    source = "util.func @same(%x: tensor<2xi32>) -> tensor<2xi32> {util.return %x : tensor<2xi32>}"
    program = emulate(compile_to_hal(source))
    assert program.same(np.array([3, 4], np.int32)).to_host().tolist() == [3, 4]


def test_a_library_is_built_once(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("TMI_CACHE_DIR", str(tmp_path))
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(build_library, ["int answer = 42;"] * 2)
    assert len(list((tmp_path / "metal").iterdir())) == 2  # The scheduler and the library.
    monkeypatch.setattr(Clang, "run", lambda *_: pytest.fail("clang ran again"))
    assert build_library("int answer = 42;") in (first, second)


def test_a_failure_of_clang_is_quoted() -> None:
    with pytest.raises(EmulatorError, match="undeclared identifier 'simd_ballot'"):
        build_library("int votes = simd_ballot(true);")


def test_a_missing_or_old_clang_says_what_to_install(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    old = tmp_path / "clang++"
    old.write_text("#!/bin/sh\necho Debian clang version 14.0.6\n")
    old.chmod(0o755)
    monkeypatch.delenv("TMI_CLANG", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(EmulatorError, match=r"apt-get install clang-19.*clang version 14\.0\.6"):
        find_clang()
    monkeypatch.setenv("TMI_CLANG", "nowhere")
    with pytest.raises(EmulatorError, match="TMI_CLANG is nowhere, which is not a program"):
        find_clang()


def test_the_headers_build_for_apple_silicon(tmp_path: Path) -> None:
    source = """
        #include "fiber.h"
        #include "metal_stdlib.h"
        void resume(void** from, void* to) { emu::switch_stacks(from, to); }
        metal::half4 add(metal::half4 a) { return simd_sum(a) + 1; }"""
    flags = ["--target=arm64-apple-macos13", *COMMON_FLAGS, *SHADER_FLAGS, "-iquote", str(INCLUDE)]
    find_clang().run([*flags, "-c", "-o", str(tmp_path / "a.o"), "-xc++", "-"], source)
    assert (tmp_path / "a.o").read_bytes()[:8] == bytes.fromhex("cffaedfe0c000001")  # Mach-O arm64.
