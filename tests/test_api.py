"""A call behaves as eager does."""

import collections
import inspect

import pytest
import torch
from torch.export import Dim
from torch.testing import assert_close

import torch_mlir_indexing as tmi

Pair = collections.namedtuple("Pair", "rows total")


def put(x, index, values):
    x[index] = values


def put_args():
    return torch.zeros(4, 3), torch.tensor([2, -1]), torch.arange(6.0).view(2, 3)


PUT_RESULT = [[0, 0, 0], [0, 0, 0], [0, 1, 2], [3, 4, 5]]


def line_of(function, offset):
    return f"test_api.py:{function.__code__.co_firstlineno + offset}"


@pytest.fixture(scope="module")
def put_on_cpu():
    return tmi.compile(put, put_args(), "cpu")


def test_public_names():
    assert tmi.__all__ == [
        *("CompileError", "DeviceError", "DeviceTensor", "Explanation", "LoadError", "Mismatch"),
        *("Program", "available_targets", "compile", "decomposition_table", "empty_cache"),
        *("explain", "exporting", "load", "lower", "to_device", "tune", "verify"),
    ]
    common = "target dynamic_shapes bounds deterministic"
    for function, names in [
        (tmi.compile, f"source args {common} kwargs tune flags parameters timeout"),
        (tmi.explain, f"source args {common} kwargs flags graph programs"),
        (tmi.verify, f"source calls {common} rtol atol tune flags"),
        (tmi.load, "path parameters"),
        (tmi.lower, "module bounds deterministic guards ops"),
        (tmi.tune, "module target bounds deterministic index_bits fresh_results late_passes until"),
        (tmi.to_device, "tensor target"),
    ]:
        assert list(inspect.signature(function).parameters) == names.split()
    public = {name for name in vars(tmi.Program) if not name.startswith("_")}
    assert public == {
        "enqueue",
        "functions",
        "has_checks",
        "has_failed",
        "kernels",
        "prepare_for_capture",
        "reset",
        "save",
        "state",
        "target",
        "wait",
        "wait_for_checks",
    }


@pytest.mark.parametrize("tune", [True, False])
def test_write_in_place_and_recover_from_a_bad_index(target, tune):
    program = tmi.compile(put, put_args(), target, tune=tune)
    x, index, values = put_args()
    with pytest.raises(IndexError, match="out of bounds for dimension 0 with size 4"):
        program(x, torch.tensor([0, 2**32 + 1]), values)
    assert not x.any()
    assert program(x, index, values) is None
    assert x.tolist() == PUT_RESULT


def test_strided_and_unaligned_arguments(target):
    program = tmi.compile(put, put_args(), target)
    _, index, values = put_args()
    for x in (torch.zeros(3, 4).T, torch.zeros(13)[1:].view(4, 3), torch.zeros(4, 6)[:, ::2]):
        program(x, index, values.T.contiguous().T)
        assert x.tolist() == PUT_RESULT
        assert x._base.sum() == 15


def test_structure_of_arguments_and_results():
    def function(x, where, *, scale, flags):
        x[where["rows"][0]] = 1.0
        rows = x[where["rows"][1]] * scale
        return {"x": x, "pair": Pair(rows, rows.sum()), "more": [None, 3, flags, ~flags]}

    def arguments():
        where = {"rows": [torch.tensor([1]), torch.tensor([1, 0])]}
        return (torch.zeros(3), where), {"flags": torch.tensor([True, False]), "scale": 2}

    args, kwargs = arguments()
    program = tmi.compile(function, args, "cpu", kwargs=kwargs)
    result = program(args[0], where=args[1], **kwargs)
    assert result["x"] is args[0] and result["more"][2] is kwargs["flags"]
    assert type(result["pair"]) is Pair
    args, kwargs = arguments()
    assert_close(result, function(*args, **kwargs))
    with pytest.raises(ValueError, match="`scale` was fixed at 2 when compiling, and is now 3"):
        program(*args, **kwargs | {"scale": 3})
    with pytest.raises(TypeError, match=r"`where\['rows'\]` must be a list of length 2"):
        program(args[0], {"rows": []}, **kwargs)


def test_results_share_memory_with_nothing(target):
    def function(x, y):
        y.copy_(x + 1)
        z = x * 2
        return x.clone(), y.clone(), z, z.clone(), torch.ones(2)

    x, y = torch.ones(2), torch.zeros(2)
    program = tmi.compile(function, (x, y), target)
    for _ in range(2):
        results = program(x, y)
        for result in results:
            result.add_(10)
        assert [t[0].item() for t in (x, y, *results)] == [1, 2, 11, 12, 12, 12, 11]


def test_every_dtype_crosses_the_boundary(target):
    names = ["bool", "uint8", "int8", "int16", "int32", "int64", "half", "bfloat16", "cfloat"]
    tensors = [torch.tensor([0, 100, 3]).to(getattr(torch, name)) for name in names]
    tensors[-1] = (tensors[-1] * 1j).conj()
    tmi.verify(lambda xs, i: [x[i] for x in xs], [(tensors, torch.tensor([2, 1, 0]))], target)


def test_float64_is_kept_or_refused_by_name(target):
    def function(x, i):
        return x[i] + 1

    args = (torch.tensor([1e-12, 2], dtype=torch.float64), torch.tensor([0]))
    if target.startswith("metal"):
        with pytest.raises(tmi.CompileError, match=f"{line_of(function, 1)}: Metal has no float64"):
            tmi.compile(function, args, target)
    else:
        assert tmi.compile(function, args, target)(*args).item() == 1 + 1e-12


@pytest.mark.parametrize(
    ("place", "value", "error", "message"),
    [
        (0, torch.zeros(5, 3), ValueError, r"`x` must have shape \[4, 3\], not \[5, 3\]"),
        (1, torch.zeros(2), TypeError, "`index` must have dtype torch.int64, not torch.float32"),
        (2, 1.0, TypeError, "`values` must be a tensor, not float"),
        (2, torch.zeros(2, 3).to_sparse(), TypeError, "`values` must be a dense tensor"),
        (2, torch.zeros(2, 3, device="meta"), TypeError, "`values` must be a dense tensor"),
        (0, torch.zeros(3).expand(4, 3), ValueError, "`x`, in which several elements share"),
    ],
)
def test_a_wrong_argument_is_named(put_on_cpu, place, value, error, message):
    args = list(put_args())
    args[place] = value
    with pytest.raises(error, match=message):
        put_on_cpu(*args)


def test_a_wrong_number_of_arguments(put_on_cpu):
    with pytest.raises(TypeError, match="`values` is missing"):
        put_on_cpu(*put_args()[:2])
    with pytest.raises(TypeError, match="takes 3 positional arguments"):
        put_on_cpu(*put_args(), 1)


def test_a_negated_view_is_read_by_its_values():
    x = torch.tensor(1 + 2j).conj().imag
    assert tmi.compile(lambda x: x + 1, (x,), "cpu")(x).item() == -1
    assert (
        tmi.compile(lambda x: x + 1, (x,), "cpu")(torch._neg_view(torch.tensor(-2.0))).item() == 3
    )


def test_autograd_notices_a_write(put_on_cpu):
    x, index, values = put_args()
    loss = (torch.ones(4, 3, requires_grad=True) * x).sum()
    put_on_cpu(x, index, values)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_dynamic_sizes(target):
    def arguments(n):
        return torch.zeros(8, 3), torch.arange(n), torch.ones(n, 3)

    n = Dim("n", max=6)
    program = tmi.compile(put, arguments(1), target, (None, {0: n}, {0: n}))
    for size in (0, 1, 6):
        args = arguments(size)
        program(*args)
        assert args[0].sum(1).tolist() == [3] * size + [0] * (8 - size)
    with pytest.raises(ValueError, match="argument `index` is 7, and must be at most 6"):
        program(*arguments(7))
    with pytest.raises(ValueError, match=r"`values` is 3, and must be 2, to match .* `index`"):
        program(*arguments(2)[:2], torch.ones(3, 3))


def test_what_the_trace_assumed_is_checked():
    def function(x, y):
        return x + 1 if x.shape[0] != 5 else x, y[::2] * 2

    sizes = {"x": {0: Dim.DYNAMIC}, "y": {0: 2 * Dim("half")}}
    program = tmi.compile(function, (torch.ones(4), torch.ones(6)), "cpu", sizes)
    assert [t.tolist() for t in program(torch.ones(1), torch.ones(4))] == [[2], [2, 2]]
    with pytest.raises(ValueError, match=r"exported for .*argument `x` != 5"):
        program(torch.ones(5), torch.ones(4))
    with pytest.raises(ValueError, match=r"`y` is 5, and must be \(2 \* n\)"):
        program(torch.ones(4), torch.ones(5))


@pytest.mark.parametrize(
    ("take", "least", "error"),
    [
        (lambda x: x[0], 1, IndexError),
        (lambda x: x[-2], 2, IndexError),
        (lambda x: x[:2], 2, ValueError),
        (lambda x: x[x.shape[0] - 1 :], 1, ValueError),
        (lambda x: x.t()[:, 1], 2, IndexError),
    ],
)
def test_a_fixed_part_of_a_dynamic_dimension_must_be_there(take, least, error):
    def function(x, i):
        take(x)[..., i] = 7.0

    sizes = {0: Dim.DYNAMIC}, None
    program = tmi.compile(function, (torch.ones(5, 3), torch.tensor([0])), "cpu", sizes)
    for size in range(4):
        x, expected = torch.ones(size, 3), torch.ones(size, 3)
        if size < least:
            with pytest.raises(error, match="dimension 0 of argument `x`"):
                program(x, torch.tensor([2]))
        else:
            program(x, torch.tensor([2]))
            function(expected, torch.tensor([2]))
        assert torch.equal(x, expected)


def test_numbers_in_and_out(target):
    def function(x, n):
        kept = x[x > 0]
        return x + n % 4, kept.shape[0], x.long().sum().item(), torch.sym_max(n, 5)

    x = torch.tensor([1.0, -2, 4])
    program = tmi.compile(function, (x, 3), target, (None, Dim.DYNAMIC))
    assert_close(program(x, 7), function(x, 7))


def test_a_real_assertion_is_kept():
    def function(x):
        kept = x[x > 0]
        torch._check(kept.shape[0] <= 2)
        return kept

    program = tmi.compile(function, (torch.ones(4),), "cpu")
    with pytest.raises(RuntimeError, match="<= 2"):
        program(torch.ones(4))
    assert program(torch.tensor([0.0, 5, 0, 6])).tolist() == [5, 6]


def test_a_count_that_cancels_is_not_taken():
    def function(x, mask):
        x[mask] += 1

    n = Dim("n")
    for sizes in (None, ({0: n}, {0: n})):
        explanation = tmi.explain(function, (torch.ones(9), torch.ones(9) > 0), "cpu", sizes)
        assert "count" not in " ".join(k for op in explanation.ops for k in op.kernels)
        assert len([op for op in explanation.ops if op.kernels]) == 1


def test_overlapping_arguments():
    program = tmi.compile(put, put_args(), "cpu")
    x = torch.arange(12.0).view(4, 3)
    program(x, torch.tensor([1, 0]), x[:2])
    assert x[:2].tolist() == [[3, 4, 5], [0, 1, 2]]

    def write_then_read(x, y):
        x[0] = 7
        return y + 1

    x = torch.zeros(2, 2)
    program = tmi.compile(write_then_read, (x[0], x[0]), "cpu")
    with pytest.raises(ValueError, match="`y` shares memory with `x`"):
        program(x[0], x[0])
    assert program(x[:, 0], x[:, 1]).tolist() == [1, 1]
    assert x.tolist() == [[7, 0], [0, 0]]


def test_arguments_that_stay_on_the_device(target):
    def function(x, index):
        x[index] += 1
        return x[index] * 2

    x, index = torch.zeros(3, dtype=torch.int8), torch.tensor([1])
    resident = tmi.to_device(x, target)
    program = tmi.compile(function, (resident, index), target)
    results = [program(resident, index) for _ in range(3)]
    assert {type(result) for result in results} == {type(resident)}
    assert [result.cpu().item() for result in results] == [2, 4, 6]
    assert (resident.cpu().tolist(), resident.shape, resident.dtype) == ([0, 3, 0], (3,), x.dtype)
    assert not x.any()


def test_queued_calls_report_at_the_wait(target):
    def count(x, index):
        x.index_add_(0, index, torch.ones(1))

    x, good, bad = (tmi.to_device(torch.tensor(v), target) for v in ([0.0, 0], [1], [2]))
    program = tmi.compile(count, (x, good), target)
    for index in [good] * 300 + [bad, good]:
        program.enqueue(x, index)
    with pytest.raises(IndexError, match="index 2 is out of bounds"):
        program.wait()
    program.wait()
    program(x, good)
    assert x.cpu().tolist() == [0, 301]


def test_an_absent_device_is_reported_by_the_call():
    program = tmi.compile(put, put_args(), "metal")
    assert all("kernel void" in text for text in program.kernels().values()) and program.kernels()
    if "metal" not in tmi.available_targets():
        with pytest.raises(tmi.DeviceError, match=r"no Metal device.*metal-emulated"):
            program(*put_args())


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"target": "tpu"}, ValueError, "target must be one of cpu, vulkan"),
        ({"bounds": "wrap"}, ValueError, "bounds must be one of error, clip"),
        ({"flags": "--x"}, TypeError, "flags must be a list"),
        ({"flags": ["--iree-nonsense"]}, tmi.CompileError, "Unknown command line argument"),
        ({"args": torch.ones(1)}, TypeError, "args must be a tuple"),
        ({"source": 3}, TypeError, "source must be a function"),
        ({"source": "missing.mlir"}, tmi.CompileError, "cannot open input file 'missing.mlir'"),
    ],
)
def test_wrong_options(options, error, message):
    with pytest.raises(error, match=message):
        tmi.compile(**{"source": put, "args": put_args()} | options)


def test_a_failed_trace_names_the_line_and_prints_nothing(capfd):
    with pytest.raises(tmi.CompileError, match=line_of(put, 1)):
        tmi.compile(put, (*put_args()[:2], torch.ones(5, 5)))
    assert capfd.readouterr() == ("", "")


def test_explain_lists_each_op():
    def function(x, index):
        y = x.index_fill(0, index, 1.0)
        x[index] = y[index]

    fill, read, write = tmi.explain(function, put_args()[:2], "metal").ops
    assert (fill.op, read.op, write.op) == ("index_fill", "index", "index_put")
    assert fill.line.endswith(line_of(function, 1)) and write.line.endswith(line_of(function, 2))
    assert "[4, 3]" in write.shapes and write.kernels
    assert "in place" in write.storage and "cop" in fill.storage


def test_explain_sees_no_copy_of_zeros_that_two_writes_share():
    def function(x, index):
        zeros, index = x.new_zeros(x.shape), index[:, None].expand(-1, 3)
        top = zeros.scatter_reduce(0, index, x, "amax", include_self=False)
        return top, zeros.scatter_add(0, index, x), (x + 1).scatter_add(0, index, x), x + 1

    ops = tmi.explain(function, put_args()[:2], "cpu").ops
    assert [op.storage.startswith("copies") for op in ops] == [False, False, True]


def test_every_blocker_is_listed():
    def function(x, wide, index):
        a = torch.special.zeta(x, x)
        b = wide[index]
        return a, b, torch.special.bessel_j0(x), x.cummax(0)[0]

    args = (torch.ones(3), torch.ones(3, dtype=torch.complex128), torch.tensor([0]))
    blockers = tmi.explain(function, args, "cpu").blockers
    for offset, text in [(1, "zeta.*write a pattern"), (2, "complex128"), (3, "bessel_j0")]:
        with pytest.raises(tmi.CompileError, match=f"{line_of(function, offset)}: .*{text}"):
            raise tmi.CompileError("\n".join(blockers))


def test_verify_names_the_first_difference():
    def function(x, y):
        y += 1 if torch.compiler.is_exporting() else (x > 0)
        return x * 2

    calls = [(torch.ones(2), torch.zeros(2)), (-torch.ones(2), torch.zeros(2))]
    with pytest.raises(tmi.Mismatch, match="call 1: argument 1 differs from eager"):
        tmi.verify(function, calls, "cpu")
    assert not calls[0][1].any()


def test_a_0d_index_makes_a_view():
    def function(x, p, index, flag):
        row = x[p]
        x[:, p] = 1.5
        x[p][1] += 100
        x[p, :, index] = -x[0, :, :2]
        return row * 1, x[..., p, None], x[:, flag]

    x, index = torch.arange(24.0).view(2, 3, 4), torch.tensor([0, 3])
    calls = [(x, torch.tensor(p), index, torch.tensor(p > 0)) for p in (1, -2)]
    program = tmi.verify(function, calls, "cpu")
    with pytest.raises(IndexError, match="index 3 is out of bounds"):
        program(x, torch.tensor(3), index, torch.tensor(True))


def test_a_mask_beside_other_indices():
    def function(x, mask, other, index):
        x[:, mask, index] += 1
        return x[:, mask, other], x[[0, 1], mask], x[1, mask, index[:, None]]

    x, index = torch.arange(24.0).view(2, 3, 4), torch.tensor([0, 3])
    masks = [torch.tensor(flags).bool() for flags in ([1, 0, 1], [0, 1, 0], [1, 1, 1])]
    calls = [(x, mask, torch.tensor([0, 1, 1, 0]).bool(), index) for mask in masks]
    program = tmi.verify(function, calls[:2], "cpu")
    with pytest.raises(IndexError, match="cannot be broadcast"):
        program(*calls[2])


def test_ops_that_the_front_end_respells(target, long):
    if target != "cpu" and not long:
        pytest.skip("needs --long")

    def function(x, q, mask):
        attend = torch.nn.functional.scaled_dot_product_attention
        return (
            x.roll(-7, 1),
            x.roll(2),
            torch.where(x > 0),
            x.sort(stable=True, descending=True),
            x[:, [3, 0]] * torch.tensor([1.5, 2]),
            attend(q, q[:, :1], q[:, 1:], mask, enable_gqa=True),
            attend(q, q, q, is_causal=True),
        )

    x = torch.tensor([[1.0, 0, 1, 0, 2], [0, 0, 3, 3, 0]])
    q = torch.linspace(-1, 1, 48).view(1, 2, 3, 8)
    tmi.verify(function, [(x, q, torch.ones(3, 3).tril(-1) > 0)], target)
