"""Our regions as custom ops in a graph that Inductor compiles."""

import warnings
from unittest.mock import Mock

import pytest
import torch
import torch.nn.functional as F
from bench.fused_workloads import FUSED
from torch.profiler import profile
from torch.testing import assert_close

import torch_mlir_indexing as tmi
from torch_mlir_indexing.backend import cuda_graphs, planning

pytestmark = [
    pytest.mark.filterwarnings("error:PyTorch runs", "error:Inductor"),
    pytest.mark.usefixtures("fresh_dynamo"),
]


def ours(function, **settings):
    return torch.compile(function, backend="torch_mlir_indexing", **settings)


@pytest.fixture
def calls(monkeypatch):
    """The shapes and addresses in each call of a program. A CUDA graph's tensors cannot be kept."""
    found, call = [], tmi.Program._call

    def noting(program, name, arguments, *rest):
        found.append([(x.shape, x.data_ptr()) for x in arguments if torch.is_tensor(x)])
        return call(program, name, arguments, *rest)

    monkeypatch.setattr(tmi.Program, "_call", noting)
    return found


def our_ops(function, *arguments):
    division = tmi.explain(function, arguments, graph="shared")
    assert all(graph.uses_inductor for graph in division.graphs)
    return {op.op.split(".")[1] for op in division.ops if op.region}


@pytest.mark.parametrize("target", ["cpu", "cuda"], indirect=True)
def test_a_training_step_with_dynamic_sizes(target, calls):
    def loss(x, edges, weight, labels):
        total = torch.zeros_like(x).index_add(0, edges[1], (x @ weight)[edges[0]])
        return F.cross_entropy(total.erf(), labels)

    compiled = ours(loss, dynamic=True)
    for n in (9, 14):
        x, weight = (torch.randn(rows, 5, device=target, requires_grad=True) for rows in (n, 5))
        edges, labels = torch.randint(n, (2, 3 * n)), torch.randint(5, (n,))
        given = x, edges.to(target), weight, labels.to(target)
        assert_close(*(torch.autograd.grad(f(*given), (x, weight)) for f in (compiled, loss)))
    bad_edges, bad_labels = given[1] + n, given[3] + 5
    calls.clear()
    with profile() as trace:
        compiled(*given).backward()
    called = {event.name for event in trace.events()}
    assert calls and not any(name.startswith("torch_mlir_indexing::region") for name in called)
    assert not called & {"aten::erf", "aten::index", "aten::index_add", "aten::index_put_"}
    for edges, labels in [(bad_edges, given[3]), (given[1], bad_labels)]:
        with pytest.raises(IndexError, match="out of bounds"):
            compiled(x, edges, weight, labels)
    assert_close(compiled(*given), loss(*given))


def test_work_with_no_index_is_inductors():
    def attention(scores, mask, table, i):
        return (scores.roll(1, 0) + table[i]).masked_fill(mask, -9.0).softmax(-1)

    arguments = torch.ones(2, 4, 4), torch.ones(4, 4).bool(), torch.ones(9), torch.ones(4, 4).long()
    assert our_ops(attention, *arguments) == {"index"}


def test_a_concatenation_is_ours_if_it_is_small_or_all_its_parts_are():
    def joined(x, i, is_ours):
        return torch.cat([x[i], x[i + 1] if is_ours else x @ x.t() @ x]).erf()

    small, large, i = torch.ones(9, 4), torch.ones(9, 9000), torch.arange(3)
    assert "cat" in our_ops(lambda x, i: joined(x, i, True), large, i)
    assert "cat" not in our_ops(lambda x, i: joined(x, i, False), large, i)
    assert "cat" in our_ops(lambda x, i: torch.cat([x.erf(), x])[i], small, i)


def test_an_operand_of_several_regions_is_stored_once(calls):
    def layers(x, angles, i):
        factors = angles.erf()
        for _ in range(3):
            x = (x[i] * factors) @ x
        return x

    arguments = torch.randn(4, 4), torch.randn(4), torch.tensor([3, 1, 0, 0])
    assert_close(ours(layers)(*arguments), layers(*arguments))
    assert len(calls) == 3
    assert len({address for call in calls for shape, address in call if shape == (4,)}) == 2


@pytest.mark.parametrize(
    ("target", "mode"),
    [("cpu", "default"), ("cuda", "default"), ("cuda", "reduce-overhead")],
    indirect=["target"],
)
def test_a_view_of_a_tensor_that_inductor_would_pad(target, mode):
    """On a GPU it pads strides over 1,024. With torch 2.11, T5 and Qwen3-MoE were then wrong."""

    def attention(scores, values, i):
        weights, keys = scores.softmax(-1), scores.transpose(1, 2).erf().exp()
        return weights.view(6, 38, 38) @ values, weights[i], keys[:, :, None] + 1, keys.amax()

    compiled = ours(attention, options={"mode": mode, "inductor": {"disable_padding_cpu": False}})
    for _ in range(3):
        with torch.device(target):
            arguments = torch.randn(2, 3, 38, 38), torch.randn(6, 38, 5), torch.tensor([1, 0])
        assert_close(compiled(*arguments), attention(*arguments))


def test_the_zeros_of_a_gradient_are_not_saved():
    def convolve(x, edges):
        return x.new_zeros(x.shape).index_add(0, edges[1], x.index_select(0, edges[0]))

    x, edges = torch.ones(9, 4, requires_grad=True), torch.ones(2, 30).long()
    result = ours(convolve)(x, edges)
    assert all(saved.shape != x.shape for saved in result.grad_fn.saved_tensors)


def test_a_cross_entropy_never_stores_its_log_softmax():
    logits, labels = torch.randn(8, 50, requires_grad=True), torch.randint(50, (8,))
    forward, _ = tmi.explain(F.cross_entropy, (logits, labels), graph="shared").graphs
    assert [op.op for op in forward.ops if op.region].count("aten.sub.Tensor") == 2


def test_the_loss_of_a_language_model_never_stores_its_logits_as_float32(monkeypatch):
    def loss(hidden, weight, labels):
        return F.cross_entropy(F.linear(hidden, weight).float().view(-1, 50), labels)

    regions = []
    monkeypatch.setattr(
        planning, "functions_for", lambda rs, _: regions.extend(rs) or dict.fromkeys(rs)
    )
    hidden, weight = (
        torch.ones(shape).bfloat16().requires_grad_() for shape in [(2, 4, 8), (50, 8)]
    )
    tmi.explain(loss, (hidden, weight, torch.arange(8)), graph="shared")
    (cast,) = [node for node in regions[0].ops if "convert_element_type" in node.name]
    assert cast.args[0].target is torch.ops.aten.mm.default  # No reshape stands between them.


@pytest.mark.parametrize("name", [name for name in FUSED if name != "cluster_step"])
def test_a_fused_workload_is_one_region(name, monkeypatch):
    """Dynamo breaks the graph of `cluster_step` at `bincount`."""
    monkeypatch.setattr(planning, "functions_for", lambda regions, _: dict.fromkeys(regions))
    with torch._subclasses.FakeTensorMode():
        shapes = [(x.shape, x.dtype) for x in FUSED[name].make()]
    small = [torch.zeros([n if n < 1000 else 10 for n in s], dtype=dtype) for s, dtype in shapes]
    division = tmi.explain(FUSED[name].run, small, graph="shared")
    assert {op.region for op in division.ops if "a view" not in op.reason} == {1}, division


@pytest.mark.long
@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: torch.zeros(2, 4).scatter(1, i[:, None], 1.0),
        lambda x, i: x[i] * torch.ones(2),
        lambda x, i: torch.cond(x.sum() > 0, lambda: x.index_select(0, i) + 1, lambda: x[:2] * 2),
        lambda x, i: x.to(torch.complex128).index_select(0, i).abs(),
    ],
    ids=["scatter_into_zeros", "times_one", "in_a_branch", "left_to_pytorch"],
)
def test_a_bad_index_raises(function):
    warnings.filterwarnings("ignore", "PyTorch runs .* has no torch.complex128")
    compiled, x, i = ours(function), torch.arange(4.0), torch.tensor([3, 0])
    assert_close(compiled(x, i), function(x, i))
    with pytest.raises(IndexError):
        compiled(x, i + 1)


@pytest.mark.parametrize("is_late", [False, pytest.param(True, marks=pytest.mark.long)])
def test_the_signal_of_a_cuda_graph_comes_first(is_late, monkeypatch):
    """The graph is made as for CUDA, and runs on the CPU."""

    def step(cache, table, i):
        cache[(table @ table.t()).argmax(0)[:2] if is_late else i + 1] = table[:2] @ table.t()
        return table[i % 3] @ (cache @ table).t()

    flag, has_failed = torch.tensor(False), Mock(return_value=False)
    monkeypatch.setattr(tmi.Program, "has_failed", has_failed)
    monkeypatch.setattr(cuda_graphs, "needs_signal", lambda *_: True)
    monkeypatch.setattr(cuda_graphs, "_signal_on", lambda _: (Mock(), flag, flag.numpy()))
    compiled, arguments = ours(step), (torch.zeros(3, 3), torch.ones(3, 4))
    compiled(*arguments, torch.tensor([0, 1]))
    with profile() as trace:
        compiled(*arguments, torch.tensor([0, 1]))
    names = [event.name for event in trace.events()]
    assert names.index("torch_mlir_indexing::signal") < names.index("aten::mm")
    assert any(call.kwargs.get("wait_for_mark") for call in has_failed.mock_calls) == is_late
    assert not flag
    if not is_late:
        with pytest.raises(IndexError):
            compiled(*arguments, torch.tensor([0, 2]))
        assert flag


@pytest.mark.parametrize("target", ["cuda"], indirect=True)
@pytest.mark.parametrize("is_late", [False, True], ids=["index_from_the_inputs", "computed_index"])
@pytest.mark.parametrize("mode", ["reduce-overhead", "default"])
@torch.no_grad()
def test_a_cuda_graph_writes_in_place_and_raises(target, is_late, mode, monkeypatch, calls):
    def step(cache, table, i):
        i = i + (table @ table.t()).abs().neg().relu().sum().long() if is_late else i + 0
        cache[i] = table[i] @ table.t()
        return cache.sum(0)

    with torch.device(target):
        cache, twin = torch.zeros(512, 512), torch.zeros(512, 512)
        table = torch.randint(-3, 4, (512, 8)).float()  # Its sums are exact.
        indices = [torch.tensor([n, -n - 1]) for n in (0, 1, 2, 3, 512, 5, 600, 6)]
    torch._dynamo.mark_static_address(cache)
    monkeypatch.setattr(cuda_graphs, "_MUCH_WORK", -1)  # So the default mode has a signal too.
    compiled = ours(step, mode=mode)
    for i in indices:
        if i[0] < 512:
            assert_close((compiled(cache, table, i), cache), (step(twin, table, i), twin))
        else:
            with pytest.raises(IndexError, match="out of bounds"):
                compiled(cache, table, i)
            twin.copy_(cache)
    calls.clear()
    compiled(cache, table, indices[0])
    assert bool(calls) == (mode == "default")  # A CUDA graph is replayed without a call.


@pytest.mark.parametrize("target", ["cuda"], indirect=True)
@pytest.mark.parametrize("inductor", [False, True])
def test_results_are_on_the_graphs_device(target, inductor):
    def function(x):
        return x + torch.ones(9, device=x.device).cumsum(0)[torch.arange(4, device=x.device) * 2]

    x = torch.ones(3, 4, device=target)
    assert_close(ours(function, options={"inductor": inductor})(x), function(x))
