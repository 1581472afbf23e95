"""On a real GPU, a call behaves as PyTorch's own ops do on a stream."""

import pytest
import torch
from torch.testing import assert_close

import torch_mlir_indexing as tmi

SLEEP = 200_000_000  # GPU cycles: long enough for the host to get ahead.


@pytest.fixture(autouse=True)
def needs_cuda(require):
    require("cuda")


def function(x, index):
    x.index_add_(0, index, x.new_ones(5, 4))
    return x[index].cumsum(0)


def arguments():
    return torch.zeros(5, 4, device="cuda"), torch.tensor([1, 3, 3, 0, 2], device="cuda")


def test_cuda_bad_index_after_inference_mode():
    (x, index), program = arguments(), tmi.compile(function, arguments(), "cuda")
    with torch.inference_mode():
        program(*arguments())
    with pytest.raises(IndexError):
        program(x, index + 99)
    assert_close(program(x, index), function(*arguments()))


def test_cuda_calls_keep_their_order_across_streams():
    class Counter(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("count", torch.zeros(1))

        def forward(self, x):
            return self.count.add_(1) * x

    x = torch.ones(1, device="cuda")
    program, results = tmi.compile(Counter().cuda(), (x,), "cuda"), []
    program(x)
    torch.cuda.synchronize()
    for cycles in (SLEEP, 0):
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(cycles)
            results.append(program(x))
    program.wait()
    assert [result.item() for result in results] == [2, 3]


@pytest.mark.parametrize("is_chained", [False, True])
def test_cuda_graph_capture(is_chained):
    program = tmi.compile(function, arguments(), "cuda")
    call = program["main"].chain if is_chained else program
    ours, theirs = arguments(), arguments()
    for _ in range(20):
        call(*ours), function(*theirs)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = call(*ours)
        program.wait_for_checks()
    for _ in range(2):
        graph.replay()
        assert_close((result, ours), (function(*theirs), theirs))
    ours[1][0] = 99
    torch.cuda._sleep(SLEEP)
    graph.replay()
    with pytest.raises(IndexError, match="index 99"):
        program.wait_for_checks()
    assert_close(program(*arguments()), function(*arguments()))


def test_cuda_checks_are_awaited_inside_our_own_graph():
    program, (x, index) = tmi.compile(function, arguments(), "cuda"), arguments()
    for _ in range(30):
        program["main"].chain(x, index)
    program.wait()
    index[0] = 99
    torch.cuda._sleep(SLEEP)
    program["main"].chain(x, index)
    with pytest.raises(IndexError, match="index 99"):
        program.wait_for_checks()


@pytest.mark.parametrize(
    ("source", "is_loaded", "reason"),
    [
        (lambda x, i: x[i], False, "call the program once before"),
        (lambda x, i: i[i > 1], True, "depends on the data"),
        (lambda x, i: i.sum().item(), True, "IREE's own stream"),
    ],
)
def test_cuda_says_what_cannot_be_captured(source, is_loaded, reason):
    given = arguments()
    program = tmi.compile(source, given, "cuda")
    if is_loaded:
        program(*given)
    with torch.cuda.graph(torch.cuda.CUDAGraph()), pytest.raises(RuntimeError, match=reason):
        given[0].add_(1)
        program(*given)
    assert_close(program(*given), source(*given))
