"""CUDA's recorded launches, against a stand-in for the driver that only takes notes."""

import ctypes
import struct
from types import SimpleNamespace

import pytest
import torch
from e2e.cases.common import accumulate

import torch_mlir_indexing as tmi
from torch_mlir_indexing import torch_compat
from torch_mlir_indexing.runtime.devices import libcuda
from torch_mlir_indexing.runtime.executors.cuda import CudaExecutor
from torch_mlir_indexing.runtime.executors.steps import OPERATIONS, signed

CAPTURING = 7  # The stream that a graph is captured on.


class Driver:
    def __init__(self):
        self.launches, self.waits, self.count, self.names = [], 0, 0, [None]
        self.captured, self.graphs, self.graph_launches, self.stream = None, [], 0, 0

    def __getattr__(self, name):
        return lambda *arguments: 0

    def cuModuleGetFunction(self, function, module, name):
        function._obj.value = len(self.names)
        self.names.append(name.decode())
        return 0

    def cuLaunchKernelEx(self, config, function, _, extra):
        _, packed, _, size, _ = extra
        parameters = ctypes.string_at(packed, ctypes.c_size_t.from_address(size).value)
        name, config = self.names[function.value], config._obj
        assert (config.stream == CAPTURING) == (self.captured is not None)
        (self.launches if self.captured is None else self.captured).append(
            SimpleNamespace(
                name=name, grid=(*config.grid,), block=(*config.block,), parameters=parameters
            )
        )
        return 0

    def cuStreamCreate(self, stream, flags):
        stream._obj.value, self.captured = CAPTURING, []
        return 0

    def cuGraphInstantiateWithFlags(self, graph, *_):
        self.graphs.append(self.captured)
        graph._obj.value, self.captured = len(self.graphs), None
        return 0

    def cuGraphLaunch(self, graph, stream):
        self.launches += self.graphs[graph.value - 1]
        self.graph_launches += 1
        return 0

    def cuEventRecordWithFlags(self, event, stream, is_external):
        assert is_external == (self.captured is not None)
        (self.launches if self.captured is None else self.captured).append("mark")
        return 0

    def cuStreamIsCapturing(self, stream, status):
        status._obj.value = stream.value == CAPTURING
        return 0

    def cuStreamWaitEvent(self, stream, event, flags):
        self.launches.append(f"stream {stream.value} waits")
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
        monkeypatch.setattr(libcuda, "driver", lambda: driver)
        monkeypatch.setattr(libcuda, "primary_context", lambda index: ctypes.c_void_p(1))
        monkeypatch.setitem(vars(torch_compat), "current_raw_stream", lambda _: driver.stream)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
        driver.executor = CudaExecutor(torch.device("cpu"), program._manifest)
        entry_point = driver.executor.entry_point(program._manifest.functions["main"], [])
        driver.entry_point, launches = entry_point, {}

        def launch(arguments):
            shapes = tuple(x.shape for x in arguments)
            return launches.setdefault(shapes, entry_point(arguments)).run(arguments)

        return driver, launch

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


def write(x, index, values):
    x[index] = values


def write_arguments():
    return [torch.zeros(900, 64), torch.arange(30), torch.zeros(30, 64)]


def test_a_call_that_keeps_coming_is_launched_as_a_graph(replay):
    driver, _ = replay(tmi.compile(write, write_arguments(), target="cuda"))
    first, second = write_arguments(), write_arguments()
    runs = {id(given): driver.entry_point(given).at_addresses(given) for given in (first, second)}

    def launches_of(given):
        driver.launches.clear()
        runs[id(given)](given)
        return list(driver.launches)

    expected = launches_of(first), launches_of(second)
    assert len(expected[0]) == 2 and expected[0] != expected[1]
    for _ in range(20):
        assert (launches_of(first), launches_of(second)) == expected
    assert len(driver.graphs) == 2 and driver.graph_launches > 20
    driver.executor.marks_checks = True
    for _ in range(20):
        assert launches_of(first) == [expected[0][0], "mark", expected[0][1]]
    assert len(driver.graphs) == 3


@pytest.mark.parametrize("marks", [(True, False), (False, True)])
def test_the_host_waits_for_the_stream_unless_the_last_check_is_marked(replay, marks):
    driver, launch = replay(tmi.compile(write, write_arguments(), target="cuda"))
    for driver.executor.marks_checks in marks:
        launch(write_arguments())
    driver.executor.check()
    assert driver.waits == (not marks[-1])


def test_neither_a_new_stream_nor_a_capture_makes_the_host_wait(replay):
    driver, launch = replay(tmi.compile(write, write_arguments(), target="cuda"))
    driver.stream = 3
    launch(write_arguments())
    assert driver.launches[0] == "stream 3 waits" and len(driver.launches) == 3
    driver.stream, driver.captured = CAPTURING, []
    launch(write_arguments())
    driver.executor.check()
    assert (len(driver.captured), len(driver.launches), driver.waits) == (2, 3, 0)
    driver.stream, driver.captured = 3, None
    for waits in (1, 2):  # The caller may have replayed the graph at any time.
        driver.executor.check()
        assert driver.waits == waits


@pytest.mark.parametrize(
    ("name", "expected"), [("divsi", -3), ("floordivsi", -4), ("ceildivsi", -3), ("remsi", -1)]
)
def test_signed_division(name, expected):
    function, is_signed = OPERATIONS[name]
    assert is_signed
    assert function(signed(2**32 - 7, 32), 2) == expected
