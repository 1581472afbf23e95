"""Each test asks PyTorch, torch-mlir or IREE for the right thing, with no help, and fails.

When one passes, the workaround that it names can go.
"""

import iree.runtime
import pytest
import torch
import torch.nn.functional as F
from e2e.routes import PLAIN_FLAGS, run_tool
from torch import tensor
from torch_mlir import fx

from torch_mlir_indexing.frontend.exporting import quietly


def workaround(where, raises=(AssertionError, RuntimeError)):
    return pytest.mark.xfail(strict=True, raises=raises, reason=f"still needed: {where}")


class Call(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.register_buffer("held", torch.zeros(2, 2))

    def forward(self, *args):
        return self.function(self, *args)


def functional(function, *args):
    with quietly():
        return torch.export.export(Call(function), args).run_decompositions()


@workaround("frontend/trace/torch_faults.py: views_may_copy", ValueError)
def test_a_view_after_a_write_through_a_transpose():
    def function(_, x):
        x.t().masked_fill_(x[0] > 0, 1)
        return x.view(-1) + 1

    functional(function, torch.ones(4, 4))


@workaround("frontend/graphs/stride_dependence.py: pin_choices")
def test_contiguous_stays_a_view_after_a_write_through_a_transpose():
    def function(_, x):
        x.t().masked_fill_(x.t() > 0, 2)
        torch.ops.aten.contiguous.default(torch.ops.aten.alias.default(x))[torch.arange(4)] = 3

    x = torch.ones(4, 4)
    functional(function, x.clone()).module()(x)
    assert x.eq(3).all()


@workaround("frontend/rewrites/decompositions.py: _copy")
def test_a_copy_into_a_buffer_broadcasts():
    program = functional(lambda module, v: module.held.copy_(v) + 0, torch.ones(2))
    assert program.module()(torch.ones(2)).shape == (2, 2)


@workaround("frontend/rewrites/as_strided.py: writes through unfold")
def test_a_write_through_windows_keeps_the_gaps():
    x = torch.ones(7)
    functional(lambda _, x: x.unfold(0, 2, 4).mul_(2).sum(), x).module()(x)
    assert x.all()


before_2_13 = pytest.mark.skipif(torch.__version__ >= "2.13", reason="torch 2.13 has mended this")


@before_2_13
@workaround("frontend/trace/torch_faults.py, backend/autograd.py: _unique", AssertionError)
def test_the_size_of_unique_depends_on_the_data():
    program = functional(lambda _, x: torch._unique(x)[0].numel(), torch.ones(4))
    assert program.module()(torch.arange(4.0)) == 4


@pytest.mark.long
@before_2_13
@workaround("backend/settings.py: comprehensive_padding", AssertionError)
def test_a_padded_tensor_is_stored_as_its_views_read_it():
    def function(x):
        keys = x.transpose(1, 2).exp()
        return keys[:, :, None] + 1, keys.sum()

    compiled = torch.compile(function, options={"disable_padding_cpu": False})
    x = torch.rand(3, 77, 2, 24)
    torch.testing.assert_close(compiled(x)[0], function(x)[0])


@workaround("passes/upstream/imported_ops.py")
def test_a_mask_may_select_more_than_the_input_has():
    args = torch.ones(3), torch.ones(2, 3, dtype=torch.bool)
    functional(lambda _, x, mask: x.masked_select(mask), *args).module()(*args)


def checked(x):
    torch._assert_async(x.sum() > 0, "positive")
    return x + 1


@workaround("frontend/rewrites/decompositions.py: _ASSERT")
def test_an_assertion_is_imported():
    assert "positive" in str(fx.export_and_import(Call(lambda _, x: checked(x)), torch.ones(2)))


def count(*shape):
    return torch.arange(float(torch.Size(shape).numel())).view(shape)


WRONG_OPS = {
    "torch_input.py": (lambda x: x * (torch.zeros(4) == 0), count(4)),
    "f64_demotion.py: demote_f64_to_f32": (lambda x: (x > 0.1).float(), tensor([0.1, 0.2])),
    "repairs/elementwise.py: compare": (lambda m: (m >= -2).float(), tensor([True, False])),
    "repairs/elementwise.py: clamp": (lambda x: x.clamp(0, 1).isnan().float(), tensor([torch.nan])),
    "repairs/elementwise.py: maximum": (
        lambda x: x.maximum(x.flip(0)).isnan().float(),
        tensor([torch.nan, 1]),
    ),
    "repairs/narrow_dtypes.py": (lambda x: (x.half() * 65536.0).float(), tensor([0.5])),
    "repairs/division.py": (lambda x: x // 0.1, tensor([1.0])),
    "repairs/views.py: roll": (lambda x: x.roll(6), count(4)),
    "repairs/elementwise.py: convert": (lambda x: x.byte().float(), -count(36) * 1000 - 70),
    "repairs/elementwise.py: full_like": (lambda x: x * torch.full_like(x.byte(), 200), count(4)),
    "repairs/views.py: slice_scatter": (lambda x: x.slice_scatter(x[:2].long(), 0, 2), count(4)),
    "repairs/reductions.py: total": (lambda x: x.byte().sum(), count(4) + 200),
    "repairs/reductions.py: trace": (lambda x: x.byte().trace(), count(2, 2) + 200),
    "repairs/attention.py: degenerate_product": (
        lambda x: x[1:2][None] @ x.view(2, 4)[:1],
        count(8),
    ),
    "repairs/reductions.py: variance": (lambda x: x.sum().var(0, correction=0), count(4)),
    "repairs/resampling.py: avg_pool3d": (lambda x: F.avg_pool3d(x, 2), count(2, 3, 3, 4, 4)),
    "repairs/resampling.py: logcumsumexp": (lambda x: x.logcumsumexp(0), count(4) * 100),
    "repairs/elementwise.py: tan": (torch.tan, tensor([7.854, -4.7122])),
    "repairs/resampling.py: nearest_exact": (
        lambda x: F.interpolate(x, size=(7, 3), mode="nearest-exact"),
        count(1, 2, 4, 5),
    ),
}


@pytest.mark.long
@pytest.mark.parametrize(
    ("function", "x"),
    [pytest.param(*case, id=where, marks=workaround(where)) for where, case in WRONG_OPS.items()],
)
def test_stock_gives_eagers_answer(function, x):
    with quietly():
        imported = fx.export_and_import(Call(lambda _, x: function(x)), x)
    text = imported.operation.get_asm(print_generic_op_form=True).encode()
    binary = run_tool("iree-compile", "-", *PLAIN_FLAGS["cpu"], given=text)
    result = iree.runtime.load_vm_flatbuffer(binary, driver="local-sync").main(x.numpy())
    torch.testing.assert_close(torch.from_numpy(result.to_host()), function(x), rtol=1e-4, atol=0)


def spirv_of(function, *args):
    """IREE's own kernels for Metal."""
    with quietly():
        imported = fx.export_and_import(Call(lambda _, *xs: function(*xs)), *args)
    text = imported.operation.get_asm(print_generic_op_form=True).encode()
    flags = *PLAIN_FLAGS["metal"], "--compile-to=executable-targets"
    return run_tool("iree-compile", "-", *flags, given=text).decode()


@pytest.mark.long
@workaround("passes/late/missing_barriers.py", AssertionError)
def test_threads_wait_for_what_they_share():
    text = spirv_of(lambda x: x.softmax(2), count(2, 3, 4, 5))
    assert "Workgroup>" not in text or "ControlBarrier" in text


@pytest.mark.long
@workaround("passes/late/duplicate_threads.py", AssertionError)
def test_every_axis_of_a_group_has_work():
    text = spirv_of(lambda x, y: x @ y * 2, count(16, 3, 8), count(16, 8, 6))
    assert '"LocalSize", 2, 1, 1\n' in text or "[1 : i32] : vector<3xi32>" in text
