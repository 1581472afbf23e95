"""What strides and shared memory decide: eager's answer, or a refusal that names the argument."""

import pytest
import torch
from torch import tensor

import torch_mlir_indexing as tmi
from torch_mlir_indexing.frontend.translating import translate


def count(*shape):
    return torch.arange(float(torch.Size(shape).numel())).view(shape)


def signature(function, *args, dynamic=None):
    return translate(function, args, {}, dynamic).functions["main"]


def write_to_a_copy(x, i):
    y = x.contiguous()
    y[i] = -1.0
    return y


def write_after_a_reshape(x, i):
    y = x.reshape(-1)
    x[i] = -1.0
    return y


def write_to_a_reshaped_result(x, i):
    y = x * 2
    y.flatten()[i] = -1.0
    return y


def write_to_a_result_of_its_own(x, i):
    y = (x * 2).contiguous()
    y[i] = -1.0
    return y


def reshape_after_the_write(x, i):
    x[i] = -1.0
    return x.reshape(-1)


@pytest.mark.parametrize(
    ("function", "strides"),
    [
        (write_to_a_copy, [1, 2]),
        (write_after_a_reshape, [1, 2]),
        (write_to_a_reshaped_result, [1, 2]),
        (write_to_a_result_of_its_own, []),
        (reshape_after_the_write, []),
    ],
)
def test_strides_are_fixed_only_where_they_matter(function, strides):
    x, i = signature(function, count(3, 2).t(), tensor([1])).inputs
    assert (x.strides, i.strides) == (strides, [])


def test_a_call_with_other_strides_is_refused():
    program = tmi.compile(write_to_a_copy, (count(2, 3), tensor([1])), "cpu")
    x = count(3, 2).t()
    with pytest.raises(ValueError, match=r"`x` has strides \[1, 2\], and must have \[3, 1\]"):
        program(x, tensor([1]))
    assert torch.equal(x, count(3, 2).t())


def test_a_size_of_one_would_turn_a_copy_into_a_view():
    dynamic = ({0: torch.export.Dim.DYNAMIC}, None)
    found = signature(
        lambda x, i: write_to_a_copy(x.t(), i), count(4, 3), tensor([1]), dynamic=dynamic
    )
    assert [low for low, _ in found.ranges.values()] == [2]


def test_as_strided_needs_the_start_of_the_storage():
    program = tmi.compile(lambda x: x.as_strided((2,), (2,), 1) + 0, (count(16),), "cpu")
    assert program(count(16)).tolist() == [1, 3]
    with pytest.raises(ValueError, match="`x` starts at 16 in its storage"):
        program(count(32)[16:])


def test_a_write_through_windows_with_gaps_is_refused():
    with pytest.raises(tmi.CompileError, match=r"test_shared_memory.py:\d+: unfold: cannot write"):
        signature(lambda x, i: x.unfold(0, 2, 4).index_fill_(0, i, -1.0), count(11), tensor([2]))


def test_overlap_that_no_schema_shows():
    def read_after(x, y, i):
        same = y.type_as(x)
        x[i] = -1.0
        return same + 0

    program, x = (
        tmi.compile(read_after, (count(2, 2), count(2, 2), tensor([1])), "cpu"),
        count(2, 2),
    )
    with pytest.raises(ValueError, match="`y` shares memory with `x`"):
        program(x, x, tensor([1]))
    for windows in (count(3).unfold(0, 2, 1), count(9).as_strided((2, 2), (4, 4))):
        with pytest.raises(ValueError, match="`x`, in which several elements share one place"):
            program(windows, x, tensor([1]))
    interleaved = count(9).as_strided((2, 2), (2, 3))
    program(interleaved, x, tensor([1]))
    assert interleaved.tolist() == [[0, 3], [-1, -1]]
    written = torch.ones(2, 2, requires_grad=True) * 2
    with pytest.raises(RuntimeError, match="`x`, whose gradient is being recorded"):
        program(written, x, tensor([1]))
    with torch.no_grad():
        program(written, x, tensor([1]))
    assert written.tolist() == [[2, 2], [-1, -1]]


@pytest.mark.parametrize("target", ["cpu", "metal-emulated"], indirect=True)
def test_results_have_memory_of_their_own(target):
    class Step(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("held", torch.zeros(1, 4))
            self.register_buffer("last", torch.zeros(4))

        def forward(self, i, x):
            self.held[:, i] += 1
            self.last.copy_(x)
            kept = self.held.max(0).values, self.held.flip(0), self.held[None] * 1
            return *kept, self.last, x[None].amin(0), x[None].cumsum(0)

    x = count(4)
    program = tmi.compile(Step(), (tensor([2]), x), target)
    first = program(tensor([2]), x)
    program(tensor([2]), x.neg_())
    assert [one.flatten().tolist() for one in first] == [[0, 0, 1, 0]] * 3 + [[0, 1, 2, 3]] * 3
