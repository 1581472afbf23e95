"""`torch.compile`: who runs what, and that views, writes, numbers and gradients are eager's."""

import subprocess
import sys
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.utils import counters
from torch.profiler import profile
from torch.testing import assert_close

import torch_mlir_indexing as tmi
from torch_mlir_indexing.compiler import client

pytestmark = [
    pytest.mark.filterwarnings("error:PyTorch runs", "error:the graph is shared", "error:Inductor"),
    pytest.mark.usefixtures("fresh_dynamo"),
]


@pytest.fixture
def compiles(monkeypatch):
    jobs, build = [], client.build
    monkeypatch.setattr(client, "build", lambda job, _: jobs.append(job) or build(job))
    return jobs


def agree(function, make, compiled):
    torch.manual_seed(1)
    theirs = make()
    expected = function(*theirs)
    torch.manual_seed(1)
    given = make()
    assert_close((compiled(*given), given), (expected, theirs))


def count(*shape):
    return torch.arange(float(torch.Size(shape).numel())).view(shape)


def runners(division):
    return {op.op.split(".")[1]: op.runner for op in division.ops if "." in op.op}


@torch.library.custom_op("tmi_tests::halve", mutates_args=())
def halve(x: torch.Tensor) -> torch.Tensor:
    return x / 2


halve.register_fake(torch.empty_like)


def layer(x, source, target, weight):
    total = torch.zeros_like(x).index_add(0, target, x[source] * 2)
    return torch.special.zeta(halve(total @ weight).abs() + 2, 1.5)


def layer_arguments():
    return torch.randn(9, 4), torch.randint(9, (20,)), torch.randint(9, (20,)), torch.randn(4, 4)


def test_indexing_is_ours_and_the_rest_is_pytorchs(ours):
    division = tmi.explain(layer, layer_arguments(), graph="shared")
    assert {name for name, runner in runners(division).items() if runner == "cpu"} == {
        "index",
        "mul",
        "index_add",
    }
    assert {op.region for op in division.ops if op.runner == "cpu"} == {1}
    line = layer.__code__.co_firstlineno + 2
    assert f"test_backend.py:{line}: aten.mm.default: PyTorch: a matrix product" in str(division)
    assert "halve.default: PyTorch: a custom op" in str(division)
    agree(layer, layer_arguments, ours(layer))
    compiled, arguments = ours(layer), layer_arguments()
    compiled(*arguments)
    with profile() as trace:
        compiled(*arguments)
    called = {event.name for event in trace.events()}
    assert "aten::mm" in called and not called & {"aten::index", "aten::index_add"}


def test_an_indexing_op_that_falls_to_pytorch_warns_once(ours):
    def read(x, i):
        return x[i] + x[i + 1]

    def make():
        return torch.randn(5, dtype=torch.complex128), torch.tensor([0, 3])

    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        agree(read, make, ours(read))
    (warning,) = [one for one in said if "PyTorch runs" in str(one.message)]
    assert "aten.index.Tensor: cpu has no torch.complex128" in str(warning.message)
    assert warning.lineno == read.__code__.co_firstlineno + 1


def test_only_the_op_that_does_not_compile_falls_to_pytorch(monkeypatch, ours):
    build = client.build

    def failing(job, timeout):
        if b"aten.gather" in job.ir:
            raise tmi.CompileError("no gather today")
        return build(job, timeout)

    def both(x, i):
        return x.gather(0, i)[i % 2]

    def make():
        return count(7), torch.tensor([6, 3, 0])

    monkeypatch.setattr(client, "build", failing)
    with pytest.warns(UserWarning, match=r"aten\.gather\.default: no gather today"):
        agree(both, make, ours(both))
    found = runners(tmi.explain(both, make(), graph="shared"))
    assert (found["gather"], found["index"]) == ("PyTorch", "cpu")


@pytest.mark.parametrize("graph", ["shared", "whole"])
def test_views_writes_and_strides(graph, ours):
    def function(a, b, c, d, e, i):
        before = a @ a.t()
        old = a[:2] * 1
        a[0, i] = -1.0
        a.t()[i] += 2
        kept = b.index_fill(0, i, 5.0)
        b.copy_(kept)
        row = c[1]
        row[row > 5] = row[row > 5] * 2 if graph == "shared" else 0
        c.add_(1)
        d[i] = e[i, :3] @ e[:3, :3]
        e[1:3, 2:] = 7.0
        moved = e.t().index_put((i,), old)
        return before, old, kept, moved.t().view(-1), a, b[1:], a.sum()

    def make():
        tensors = count(4, 4), count(3, 2).t()[:1].t(), count(3, 4), count(4, 6)[:, ::2]
        return *tensors, count(4, 4), torch.tensor([2, 0])

    compiled = ours(function, graph=graph)
    agree(function, make, compiled)
    arguments = make()
    results = compiled(*arguments)
    assert results[4] is arguments[0]
    assert results[5].data_ptr() == arguments[1][1:].data_ptr()
    assert results[2].data_ptr() != arguments[1].data_ptr()


def test_random_numbers_come_in_eagers_order(ours):
    def function(x, i):
        picked = x[i]
        first = torch.rand_like(picked.sum(0))
        second = torch.rand(3)
        return first, (picked + second).index_add(0, i, picked)

    agree(function, lambda: (count(4, 3), torch.tensor([1, 0])), ours(function))


def test_a_bad_index_raises_and_sizes_may_vary(compiles, ours):
    def function(x, table, i, shift):
        x[i] = table[i + shift].relu()
        x[shift : shift + 2] = 1.0
        return x.new_zeros(len(i) + 1, 3).index_add(0, i % 2, table[i])

    compiled = ours(function, dynamic=True)
    for rows, length, shift in [(6, 2, 4), (9, 5, 2), (40, 7, 3)]:
        i = torch.arange(length)
        agree(function, lambda: (count(rows, 3), count(50, 3) - 9, i, shift), compiled)  # noqa: B023
    assert len(compiles) <= 1
    with pytest.raises(IndexError, match="index 9 is out of bounds"):
        compiled(count(9, 3), count(50, 3), torch.tensor([0, 9]), 2)
    agree(function, lambda: (count(9, 3), count(50, 3), torch.tensor([0, 8]), 2), compiled)


def test_sizes_that_depend_on_the_data(ours):
    def function(x, weight):
        rows = x[x[:, 0] > 0]
        return (rows @ weight)[rows[:, 1] > 0] + 1

    compiled = ours(function, fullgraph=True)
    for x in (torch.randn(30, 3), -torch.ones(30, 3), torch.eye(30, 3)):
        agree(function, lambda: (x, count(3, 3)), compiled)  # noqa: B023


@pytest.mark.parametrize("options", [{}, {"target": "metal-emulated", "graph": "whole"}], ids=str)
def test_a_float_that_varies_is_compiled_once(options, compiles, require, ours):
    require(options.get("target", "cpu"))
    counters.clear()

    def function(x, i, number):
        scaled = x[i] * number + 1 / number
        filled = x.masked_fill(x > number, number).index_fill(0, i, -number)
        return scaled, filled, x.scatter(0, i, number), x.clamp(max=number)

    compiled = ours(function, **options)
    for number in (0.5, 1.5, 2.5, 3.25, -4.0):
        agree(function, lambda: (count(6), torch.tensor([4, 1]), number), compiled)  # noqa: B023
    assert counters["stats"]["unique_graphs"] == 2  # Dynamo takes the first value for a constant.
    assert len(compiles) <= 2


def every_op(x, v, i, points, mask):
    reductions = ("sum", "prod", "mean", "amax", "amin")
    return [
        x[i],
        x[i[:, None], i % 3],
        x.index_select(0, i),
        x.gather(0, points),
        x.take(points),
        x.take_along_dim(points, 0),
        F.embedding(i, x, padding_idx=1),
        F.embedding(i, x, scale_grad_by_freq=True),
        x.index_put((i[:3],), v[:3]),
        x.index_put((i,), v[0], accumulate=True),
        x.index_add(0, i, v, alpha=2),
        x.index_copy(0, i[:3], v[:3]),
        x.index_fill(0, i, v[0, 0]),
        x.put(points[0], v[0], accumulate=True),
        x.scatter(0, i[:3, None].expand(3, 3), v[:3]),
        x.scatter(0, points, 2.0),
        x.scatter_add(0, points, v),
        x.masked_fill(mask, v[1, 1]),
        x.masked_scatter(mask, x.flip(0)),
        x.masked_select(mask),
        x[mask],
        *(x.scatter_reduce(0, points, v, how, include_self=how < "b") for how in reductions),
        *(x.index_reduce(0, i, v, how) for how in reductions[1:]),
    ]


@pytest.mark.parametrize("target", ["cpu", pytest.param("metal-emulated", marks=pytest.mark.long)])
@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True)
def test_the_gradient_of_every_op(target, require, ours):
    require(target)
    x, v = torch.randn(5, 3, requires_grad=True), torch.randn(4, 3, requires_grad=True)
    rest = torch.tensor([4, 1, 0, 4]), torch.randint(5, (4, 3)), torch.rand(5, 3) < 0.5
    expected, found = every_op(x, v, *rest), ours(every_op, target=target)(x, v, *rest)
    assert_close(found, expected)
    for place, result in enumerate(expected):
        weights = [torch.zeros_like(one) for one in expected]
        weights[place] = torch.randn_like(result)
        gradients = [
            torch.autograd.grad(results, (x, v), weights, retain_graph=True)
            for results in (found, expected)
        ]
        assert_close(*gradients, msg=lambda text: f"op {place}: {text}")  # noqa: B023


def test_the_backward_graph_is_ours_too():
    x, *rest = layer_arguments()
    division = tmi.explain(lambda x, i: x[i], (x.requires_grad_(), rest[0]), graph="shared")
    assert [
        (graph.role, [(op.op, op.runner) for op in graph.ops]) for graph in division.graphs
    ] == [
        ("forward", [("aten.index.Tensor", "cpu")]),
        ("backward", [("aten.index_put.default", "cpu")]),
    ]


def test_a_gradient_passes_through_a_written_argument(ours):
    def put(x, i):
        x[i] = 0.0

    weight = torch.ones(3, requires_grad=True)
    hidden = weight * 2
    ours(put)(hidden, torch.tensor([1]))
    hidden.sum().backward()
    assert weight.grad.tolist() == [2, 0, 2]


def test_modes_are_accepted_and_wrong_options_are_named(ours):
    def function(x):
        return torch.special.zeta(x, x)

    x = torch.full((2,), 2.0)
    assert_close(ours(function, mode="reduce-overhead")(x), function(x))
    for options, message in [
        ({"taget": 1}, "unknown option 'taget'"),
        ({"graph": 1}, "'whole'"),
        ({"mode": "fast"}, "one of default, "),
        ({"inductor": "yes"}, "a bool or a dict"),
    ]:
        with pytest.raises(Exception, match=message):
            ours(function, **options)(x)
    line = function.__code__.co_firstlineno + 1
    with pytest.raises(tmi.CompileError, match=f"test_backend.py:{line}: .*zeta"):
        ours(function, graph="whole")(x)


def test_saved_programs_run_with_no_compiler(tmp_path):
    tmi.explain(lambda x, i: x[i] @ x.t(), (count(5, 2), torch.tensor([3])), programs=tmp_path)
    script = f"""
import sys, warnings
sys.modules.update(dict.fromkeys(["torch_mlir", "iree.compiler"]))
warnings.filterwarnings("error", "PyTorch runs")
import torch
from torch_mlir_indexing.backend import backend
options = {{"programs": "{tmp_path}"}}
run = torch.compile(lambda x, i: x[i] @ x.t(), backend=backend, options=options)
print(run(torch.ones(5, 2), torch.tensor([1])).tolist())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "[[2.0, 2.0, 2.0, 2.0, 2.0]]\n", done.stderr
