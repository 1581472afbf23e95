"""Where eager, `aot_eager` and Inductor agree, `torch.compile` with our back end agrees."""

import threading

import pytest
import torch
from torch import nn, tensor
from torch.testing import assert_close

import torch_mlir_indexing as tmi
from torch_mlir_indexing.device_table import device_for
from torch_mlir_indexing.targets import Target

pytestmark = pytest.mark.filterwarnings("error:PyTorch runs", "error:Inductor")


def test_a_sparse_gradient(ours):
    table, weight = nn.Embedding(2, 1, sparse=True), torch.ones(1, 1, requires_grad=True)
    ours(lambda i: (weight * 3 + table(i)) * 2)(tensor([0])).sum().backward()
    assert table.weight.grad.to_dense().tolist() == [[2], [0]]


def test_a_weight_that_changes_before_the_backward_pass_is_an_error(ours):
    layer, x = nn.Linear(3, 4), torch.ones(2, 3, requires_grad=True)
    y = ours(layer)(x)
    with torch.no_grad():
        layer.weight.mul_(5)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_a_float_that_varies_keeps_its_digits(ours):
    def function(y, times, cutoff):
        return y.masked_fill(times > cutoff, 0.0)

    compiled, y = ours(function), torch.ones(4)
    times = 1.7e9 + 10 * torch.arange(4, dtype=torch.float64)
    for cutoff in (1.7e9 + 5, 1.7e9 + 15):
        assert_close(compiled(y, times, cutoff), function(y, times, cutoff))


def test_a_number_is_not_rounded_to_float16(ours):
    def function(x, i):
        return x[i] / 100000, x[i + 1] * 65536.0

    arguments = tensor([1000, 0.001]).half(), tensor([0])
    assert_close(ours(function)(*arguments), function(*arguments))


def test_the_default_dtype(ours):
    def function(x, i):
        return x[i] / 3

    compiled, arguments = ours(function), (torch.arange(5), tensor([1]))
    assert_close(compiled(*arguments), function(*arguments))
    torch.set_default_dtype(torch.float64)
    try:
        assert_close(compiled(*arguments), function(*arguments))
    finally:
        torch.set_default_dtype(torch.float32)


def add_to_all(x, i):
    x.add_(1)


def set_one(x, i):
    x[i + 0] = 1.0


@pytest.mark.parametrize("write", [add_to_all, set_one])
def test_a_read_stays_before_a_write_to_an_alias(write, ours):
    def function(x, y, i):
        read = y[i]
        write(x, i)
        return read * 2

    compiled, i, z = ours(function), tensor([0]), torch.zeros(4)
    compiled(torch.zeros(4), torch.zeros(4), i)  # The graph is traced with no alias.
    assert compiled(z, z[:], i).tolist() == [0] and z[0] == 1


def test_an_argument_that_is_only_read_is_not_written(ours):
    def function(keys, values):
        keys[0] = 1.0
        return (values * 2).sum()

    keys, values = torch.ones(2, 4)
    assert ours(function)(keys, values) == 8
    assert_close(values, torch.ones(4))


def test_a_size_that_is_worked_out_through_a_float(ours):
    compiled = ours(lambda x, i: x[i[: int(x.shape[0] * 0.75)]], dynamic=True)
    for n in (9, 16):
        assert_close(compiled(torch.arange(n) * 2, torch.arange(n)), torch.arange(n * 3 // 4) * 2)


def test_results_may_be_written_and_have_eagers_strides(ours):
    y = ours(nn.Sequential(nn.Linear(4, 4), nn.ReLU()), dynamic=True)(torch.randn(2, 3, 4))
    y += 1
    x = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last).requires_grad_()
    i = tensor([1, 0])
    assert_close(ours(lambda x, i: x[i])(x, i).relu_(), x[i].relu(), check_stride=True)


def test_a_small_result_keeps_no_large_intermediate(ours):
    y = ours(lambda x, w: (x @ w)[-1] * 2)(torch.ones(1000, 8), torch.ones(8, 1000))
    assert (y.untyped_storage().nbytes(), y.storage_offset()) == (4000, 0)


def test_a_large_result_is_given_back_once_small_ones_follow(ours):
    def in_use():
        counts = device_for(Target.CPU).hal.allocator.statistics
        return sum(n * (("allocated" in k) - ("freed" in k)) for k, n in counts.items())

    compiled, x = ours(lambda x, i: x[i], dynamic=True), torch.ones(100, 256)
    few, many = (torch.zeros(n, dtype=torch.long) for n in (5, 300 << 10))
    compiled(x, few)
    tmi.empty_cache()
    before, large = in_use(), compiled(x, many)
    assert in_use() >= before + large.nbytes
    del large
    for _ in range(200):
        compiled(x, few)
    assert in_use() < before + (1 << 20)


def test_two_threads_make_the_first_call(ours):
    table, inner, i = nn.Embedding(11, 8), nn.Linear(8, 8), tensor([0, 3, 3, 7])

    def loss(i):
        h = inner(table(i)).relu()
        h = torch.zeros_like(h).index_add(0, i % 4, h) + h
        return h.log_softmax(-1).gather(1, i[:, None]).mean()

    def work():
        gradients.extend(torch.autograd.grad(compiled(i), table.weight) for _ in range(3))

    compiled, gradients = ours(loss), []
    threads = [threading.Thread(target=work) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_close(gradients, [torch.autograd.grad(loss(i), table.weight)] * 6)
