"""CUDA's recorded launches, against a stand-in for the driver that only takes notes."""

import ctypes
import struct
from types import SimpleNamespace

import pytest
import torch
from e2e.cases.common import accumulate

import torch_mlir_indexing as tmi
from torch_mlir_indexing.launch import cuda
from torch_mlir_indexing.launch.cuda_stream import CudaStream
from torch_mlir_indexing.launch.integers import OPERATIONS, signed
from torch_mlir_indexing.runtime.streamed import StreamRunner


class Driver:
    def __init__(self):
        self.launches, self.waits, self.count, self.names = [], 0, 0, [None]

    def __getattr__(self, name):
        return lambda *arguments: 0

    def cuModuleGetFunction(self, function, module, name):
        function._obj.value = len(self.names)
        self.names.append(name.decode())
        return 0

    def cuLaunchKernel(self, function, x, y, z, *rest):
        _, packed, _, size, _ = rest[-1]
        parameters = ctypes.string_at(packed, ctypes.c_size_t.from_address(size).value)
        name, grid, block = self.names[function.value], (x, y, z), rest[:3]
        self.launches.append(
            SimpleNamespace(name=name, grid=grid, block=block, parameters=parameters)
        )
        return 0

    def cuMemcpyAsync(self, target, source, length, stream):
        ctypes.memmove(target, struct.pack("<q", self.count), length)
        return 0

    def cuStreamSynchronize(self, stream):
        self.waits += 1
        return 0


@pytest.fixture
def replay(monkeypatch):
    driver = Driver()

    def prepare(program):
        for name in ("zeros", "empty"):
            make = getattr(torch, name)
            monkeypatch.setattr(torch, name, lambda *a, make=make, pin_memory=0, **k: make(*a, **k))
        monkeypatch.setattr(cuda, "driver", lambda: driver)
        monkeypatch.setattr(cuda, "primary_context", lambda index: ctypes.c_void_p(1))
        monkeypatch.setattr(torch.cuda, "current_stream", lambda _: SimpleNamespace(cuda_stream=0))
        monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda _: 0, raising=False)
        manifest = program._manifest
        runner = StreamRunner(CudaStream(torch.device("cpu"), manifest.launches, 16), manifest)
        return driver, runner.entry_point(manifest.functions["main"], [])

    return prepare


def test_a_dynamic_read_is_one_launch_sized_by_the_call(replay):
    table, shapes = torch.zeros(50, 64), (None, {0: torch.export.Dim("n", max=10**6)})
    arguments = (table, torch.arange(9))
    program = tmi.compile(lambda x, i: x[i], arguments, target="cuda", dynamic_shapes=shapes)
    driver, launch = replay(program)
    index = torch.zeros(1000, dtype=torch.int64)
    (result,) = launch([table, index])
    assert (result.shape, result.dtype, driver.waits) == ((1000, 64), torch.float32, 0)
    (kernel,) = driver.launches
    assert (kernel.grid, kernel.block) == ((63, 1, 1), (256, 1, 1))  # 4 floats to a thread.
    addresses = struct.unpack_from("<5Q", kernel.parameters)
    assert {table.data_ptr(), index.data_ptr(), result.data_ptr()} < set(addresses)
    assert 1000 in struct.unpack_from(
        f"<{(len(kernel.parameters) - 40) // 4}I", kernel.parameters, 40
    )


def test_sizes_are_remembered_but_addresses_and_counts_are_not(replay):
    def arguments(length):
        return torch.zeros(length), torch.zeros(length, dtype=torch.bool)

    shapes = ({0: torch.export.Dim("n", max=10**7)},) * 2
    program = tmi.compile(lambda x, m: x[m], arguments(9), target="cuda", dynamic_shapes=shapes)
    driver, launch = replay(program)
    calls, grids = [arguments(length) for length in (5000, 900_000, 5000, 900_000)], []
    for driver.count, (x, mask) in enumerate(calls, 1):
        (result,) = launch([x, mask])
        last = driver.launches[-1]
        assert result.shape == (driver.count,)
        assert {x.data_ptr(), result.data_ptr()} < set(struct.unpack_from("<3Q", last.parameters))
        grids.append(last.grid)
    assert grids[:2] == grids[2:] and grids[0] < grids[1]


def test_each_call_launches_only_the_kernels_that_suit_its_sizes(replay):
    def arguments(bins):
        return torch.zeros(bins), torch.zeros(100_000, dtype=torch.int64), torch.zeros(100_000)

    shapes = ({0: torch.export.Dim("bins", max=10**6)}, None, None)
    program = tmi.compile(accumulate, arguments(9), target="cuda", dynamic_shapes=shapes)
    driver, launch = replay(program)
    for bins, kernels in [(1024, ["table", "merge"]), (20_000, ["check", "atomic"])] * 2:
        driver.launches.clear()
        launch(arguments(bins))
        assert [kernel.name.split("_")[-2] for kernel in driver.launches] == kernels


def test_a_selection_waits_once_for_its_size(replay):
    arguments = torch.zeros(5000), torch.zeros(5000, dtype=torch.bool)
    driver, launch = replay(tmi.compile(lambda x, m: x[m], arguments, target="cuda"))
    driver.count = 123
    (result,) = launch(arguments)
    assert (result.shape, driver.waits, len(driver.launches)) == ((123,), 1, 3)


@pytest.mark.parametrize(
    ("name", "expected"), [("divsi", -3), ("floordivsi", -4), ("ceildivsi", -3), ("remsi", -1)]
)
def test_signed_division(name, expected):
    function, is_signed = OPERATIONS[name]
    assert is_signed
    assert function(signed(2**32 - 7, 32), 2) == expected
