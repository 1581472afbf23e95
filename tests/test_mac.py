"""What a `metal` program does on a Mac, over the stand-ins, and that those are strict."""

import dataclasses
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from e2e.mac import as_metal, on_a_mac
from torch._subclasses.fake_tensor import FakeTensor
from torch.testing import assert_close

import torch_mlir_indexing as tmi
from torch_mlir_indexing.backend import planning
from torch_mlir_indexing.backend.autograd import through_autograd
from torch_mlir_indexing.backend.calls import OpByOp
from torch_mlir_indexing.backend.settings import Settings
from torch_mlir_indexing.commands import selftest_cases, selftest_checks
from torch_mlir_indexing.runtime.devices.pool import Pool
from torch_mlir_indexing.targets import Target

NAN, INF = torch.nan, torch.inf
SHADER = """
struct _1
{
    float _m0[1];
};
struct _2
{
    uint _m0[1];
};
kernel void fill(device _1* x [[buffer(0)]], constant _2& n [[buffer(1)]], \
uint3 at [[thread_position_in_grid]])
{
    (*x)._m0[at.x] = float(n._m0[0u]);
}
kernel void find(device _1* x [[buffer(0)]], uint3 at [[thread_position_in_grid]])
{
    float a = (*x)._m0[at.x];
    (*x)._m0[at.x] = float(a != a);
}
"""


@pytest.fixture(autouse=True)
def needs_the_emulator(require):
    require("metal-emulated")


def compiled(source, *args, **options):
    return as_metal(tmi.compile(source, args, "metal-emulated", **options))


def write(keys, values, positions, new):
    keys[:, :, positions] = new
    values[:, :, positions] = -new
    return keys[:, :, 3] * 2


def cache_arguments(position=3):
    caches = (torch.zeros(1, 4, 256, 32) for _ in range(2))
    return [*caches, torch.tensor([position]), torch.ones(1, 4, 1, 32)]


def assert_written(result, arguments):
    expected = cache_arguments()
    assert_close([x.cpu() for x in (result, *arguments)], [write(*expected), *expected])


@pytest.fixture(scope="module")
def built():
    return tmi.compile(write, cache_arguments(), "metal-emulated")


def test_the_stand_in_refuses_what_would_go_wrong_on_a_mac():
    with on_a_mac():
        fill, x = torch.mps.compile_shader(SHADER).fill, torch.zeros(64, device="mps")
        right = {"threads": [64], "group_size": [32], "arg_casts": "int32"}
        fill(x, [7], **right)
        assert x.cpu().tolist() == [7] * 64
        for arguments, changes, message in [
            (([7], x), {}, "buffer 0 needs an mps tensor"),
            ((x.cpu(), [7]), {}, "buffer 0 needs an mps tensor"),
            ((x,), {}, "has 2 buffers, and got 1"),
            ((x[::2], [7]), {}, "a strided tensor"),
            ((x[8:], [7]), {}, "outside its 224 bytes"),
            ((x, [7]), {"arg_casts": None}, "holds 1 of uint, and got 1 of int64"),
            ((x, 7.0), {}, "holds integers"),
            ((x, [7]), {"threads": [2]}, "not whole groups"),
            ((x, [7]), {"group_size": [32, 1]}, "same 1 to 3 dimensions"),
            ((x, [7]), {"threads": [512], "group_size": [512]}, "exceeds 256"),
        ]:
            with pytest.raises(Exception, match=message):
                fill(*arguments, **right | changes)
        with pytest.raises(SyntaxError, match="argument buffer"):
            torch.mps.compile_shader("struct s { device _1* x [[id(0)]]; };")
        with pytest.raises(RuntimeError, match="same device"):
            x + x.cpu()


def test_a_cache_write_on_mps_tensors_copies_nothing_and_does_not_wait(built):
    program = as_metal(built)
    with on_a_mac() as mac:
        arguments = [x.to("mps") for x in cache_arguments()]
        mac.tensors.copied, mac.tensors.waits = [], 0
        results = [program.enqueue(*arguments) for _ in range(3)]
        assert (mac.tensors.copied, mac.tensors.waits) == ([], 0)
        assert mac.shaders.launches >= 3 and results[0].is_mps
        program.wait()
        assert mac.tensors.copied == [64]  # The report.
        assert_written(results[-1], arguments)
        with pytest.raises(IndexError, match="index 256 is out of bounds"):
            program(*arguments[:2], torch.tensor([256]), arguments[3] * 5)
        assert_written(program(*arguments), arguments)


@pytest.mark.parametrize(
    ("function", "waits"),
    [
        (lambda x, i: x[i], 1),  # For the check.
        (lambda x, i: x[i.clamp(0, 63)], 0),  # The check folds away.
        (lambda x, i: x.cumsum(0), 0),
        (lambda x, i: x[x > 7], 1),  # For the size.
    ],
)
def test_how_often_a_call_on_mps_waits(function, waits):
    arguments = torch.arange(64.0), torch.tensor([5, 9])
    program = compiled(function, *arguments)
    with on_a_mac() as mac:
        moved = [x.to("mps") for x in arguments]
        for _ in range(3):
            mac.tensors.waits = 0
            result = program(*moved)
            assert mac.tensors.waits == waits
            assert_close(result.cpu(), function(*arguments))


def test_calls_on_mps_keep_their_order_across_streams_and_modes(built, monkeypatch):
    program = as_metal(built)
    with on_a_mac() as mac:
        arguments, bad = ([x.to("mps") for x in cache_arguments(n)] for n in (3, 999))
        with torch.inference_mode():
            program(*arguments)
        monkeypatch.setattr(mac.tensors, "stream_id", 1)
        mac.tensors.waits = 0
        for _ in range(2):
            program.enqueue(*arguments)
        assert mac.tensors.waits == 1
        with pytest.raises(IndexError):
            program(*bad)
        assert_written(program(*arguments), arguments)


def test_a_shader_that_metal_refuses_is_a_device_error(built, monkeypatch):
    def refuse(source):
        raise SyntaxError("no such type")

    with on_a_mac(), monkeypatch.context() as patches:
        patches.setattr(torch.mps, "compile_shader", refuse)
        with pytest.raises(tmi.DeviceError, match=r"Metal refuses the shader tmi_.*no such type"):
            as_metal(built)(*(x.to("mps") for x in cache_arguments()))


def test_mps_tensors_overlap_only_within_a_storage(built):
    program = as_metal(built)
    with on_a_mac():
        _, _, positions, new = cache_arguments()
        both = torch.zeros(2, 1, 4, 256, 32, device="mps")
        assert_written(program(*both, positions, new), [*both, positions, new])
        strided = [torch.zeros(1, 4, 256, 64, device="mps")[..., ::2] for _ in range(2)]
        assert_written(program(*strided, positions, new), [*strided, positions, new])
        with pytest.raises(ValueError, match="shares memory"):
            program(both[0], both[0], positions, new)


def test_a_program_that_cannot_be_replayed_gives_mps_results(built):
    manifest = dataclasses.replace(built._manifest, launches={})
    program = as_metal(tmi.Program(built._module, manifest, []))
    with on_a_mac() as mac:
        arguments = [x.to("mps") for x in cache_arguments()]
        result = program(*arguments)
        assert result.is_mps and not mac.shaders.launches
        assert_written(result, arguments)


def test_the_state_follows_the_arguments():
    class Counter(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("counts", torch.zeros(4))

        def forward(self, index, shift):
            self.counts[index + shift] += 1
            return self.counts * 1

    shapes = (None, torch.export.Dim.DYNAMIC)
    program = compiled(Counter(), torch.tensor([1]), 2, dynamic_shapes=shapes)
    with on_a_mac() as mac:
        for calls, device in enumerate(["mps", "cpu", "mps", "cpu"], 1):
            result = program(torch.tensor([-calls], device=device), calls + 2)
            assert (result.device.type, result.cpu().tolist()) == (device, [0, 0, calls, 0])
        assert mac.shaders.launches


def test_irees_driver_copies_each_argument_once_and_submits_once(built, monkeypatch):
    fences, fence = [], Pool.fence
    monkeypatch.setattr(Pool, "fence", lambda pool: fences.append(1) or fence(pool))
    program = as_metal(built)
    with on_a_mac() as mac:
        program(*cache_arguments())
        mac.driver.forget()
        arguments = cache_arguments()
        result = program(*arguments)
        assert mac.driver.copied_in == [x.nbytes for x in arguments]
        assert mac.driver.copied_out == [x.nbytes for x in (*arguments[:2], result)]
        # Each submission signals a fence, and only the last one's is not from the pool.
        assert (mac.driver.transfers, fences) == (0, [])
        assert_written(result, arguments)

        residents = [tmi.to_device(x, "metal") for x in cache_arguments()]
        mac.driver.forget()
        result = program(*residents)
        assert (mac.driver.copied_in, mac.driver.copied_out, mac.driver.transfers) == ([], [], 0)
        assert_written(result, residents)


def test_buffers_are_reused_beside_large_weights(built):
    program = as_metal(built)
    with on_a_mac() as mac:
        pool = mac.driver._pool
        weights = pool.allocate(0, 0, 1100 << 20)  # Its pages are never touched.
        counts = []
        for _ in range(6):
            program(*cache_arguments())
            counts.append(sum(map(len, pool._buckets.values())))
        assert counts[1] == counts[-1] and weights.byte_length() > 1 << 30


def test_the_pool_frees_what_is_idle_and_keeps_what_is_held(built):
    program = as_metal(built)
    with on_a_mac() as mac:
        tmi.empty_cache()
        buckets = mac.driver._pool._buckets
        held = [tmi.to_device(x, "metal") for x in cache_arguments()]
        program(*cache_arguments())
        count = sum(map(len, buckets.values()))
        mac.driver.release_memory(3600)
        assert sum(map(len, buckets.values())) == count
        tmi.empty_cache()
        assert not any(entry.is_spare for bucket in buckets.values() for entry in bucket)
        assert sum(map(len, buckets.values())) < count
        assert_written(program(*held), held)


def test_torch_compile_takes_the_mps_path(monkeypatch):
    """Dynamo cannot trace the stand-in's tensors, so a graph of CPU tensors is relabelled."""
    graphs = []

    def note(module, _, **__):
        graphs.append(module)
        return module

    def emulated(regions, settings):
        assert settings.target is Target.METAL
        functions = (as_metal(f.program)[f.name] for f in on_cpu.functions.values())
        return dict(zip(regions, functions))

    def layer(keys, values, positions, new):
        keys, values, positions, new = (x.view_as(x) for x in (keys, values, positions, new))
        return write(keys, values, positions, new @ new[0, 0].expand(32, 32)).sum()

    torch.compiler.reset()
    settings = Settings.parse(torch.fx.Graph(), {"target": "metal-emulated"})
    backend = lambda graph, inputs: through_autograd(graph, inputs, settings, note)  # noqa: E731
    expected = cache_arguments()
    total = torch.compile(layer, backend=backend)(*expected)
    on_cpu = planning.plan(graphs[0], settings)
    for node in graphs[0].graph.nodes:
        if isinstance(node.meta.get("val"), FakeTensor):
            node.meta["val"].fake_device = torch.device("mps", 0)
            node.meta["example_value"] = node.meta["val"]
    monkeypatch.setattr(planning, "functions_for", emulated)
    run = OpByOp(Settings.parse(graphs[0].graph, {"inductor": False}), graphs[0])
    run._prepare()
    with on_a_mac() as mac:
        arguments = [x.to("mps") for x in cache_arguments()]
        mac.tensors.copied.clear()
        (result,) = run(list(arguments))
        assert result.is_mps and mac.shaders.launches and mac.tensors.copied == [64]
        assert_close([x.cpu() for x in (result, *arguments)], [total, *expected])
        with pytest.raises(IndexError):
            run([x.to("mps") for x in cache_arguments(999)])


@pytest.mark.parametrize(("fast_math", "found"), [(False, 1), (True, 0)])
def test_the_emulators_fast_math_loses_a_nan(fast_math, found):
    with on_a_mac(fast_math):
        x = torch.full([1], NAN, device="mps")
        torch.mps.compile_shader(SHADER).find(x, threads=1, group_size=1)
        assert x.item() == found


def test_fast_math_changes_no_mask_order_or_selection(monkeypatch):
    def decisions(x, half, index):
        rows = x.view(4, -1)
        return [
            x[x.isnan()],
            x[x.isinf()],
            x[x != x.flip(0)],
            (~(x < 1)).nonzero(),
            (half >= 0).nonzero(),
            half.isfinite().nonzero(),
            x.bool().nonzero(),
            torch.where(x > 0, x, -INF),
            x[:16].nan_to_num(),
            x.clamp(-1, 1),
            torch.maximum(x, x.flip(0)),
            x[x.argsort(stable=True)],
            *x.sort(descending=True, stable=True),
            x.topk(5).values,
            rows.amax(1),
            rows.argmax(1),
            x[rows.amin(0).isnan().repeat(4)],
            x[:4].scatter_reduce(0, index, x, "amax"),
        ]

    torch.manual_seed(0)
    x = torch.randn(64)
    x[[1, 40, 41]], x[[5, 20]], x[[9, 30]], x[[12, 13]] = NAN, INF, -INF, torch.tensor([0.0, -0.0])
    arguments = x, x.half(), torch.randint(4, (64,))
    monkeypatch.setenv("TMI_EMULATOR_FAST_MATH", "1")
    found = tmi.compile(decisions, arguments, "metal-emulated")(*arguments)
    assert_close(found, decisions(*arguments), rtol=0, atol=0, equal_nan=True)


def test_the_selftest_covers_both_ways():
    (case,) = [case for case in selftest_cases.cases() if case.is_dynamic]
    program = as_metal(selftest_checks.compiled(case, "metal-emulated"))
    for on_mps in (False, True):
        with on_a_mac() as mac:
            selftest_checks.check(case, program, selftest_checks.Route(Target.METAL, on_mps))
            assert bool(mac.shaders.launches) == on_mps


def test_cuda_is_refused_by_name_where_the_compiler_lacks_it(monkeypatch):
    monkeypatch.setenv("TMI_HIDDEN_BACKENDS", "cuda")
    with pytest.raises(tmi.CompileError, match=r"^cuda: this build of IREE's compiler lacks"):
        tmi.compile(torch.neg, (torch.ones(1),), "cuda")


def test_too_old_a_python_gets_a_message_and_leaves_no_environment(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "tools", tmp_path / "tools")
    old = tmp_path / "python"
    old.write_text('#!/bin/sh\n[ "$1" = --version ] && echo Python 3.9.6\n')
    old.chmod(0o755)
    environment = os.environ | {"PYTHON": str(old)}
    done = subprocess.run(
        [tmp_path / "tools/demo"], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 1
    assert "3.11 or later is needed" in done.stderr and "Python 3.9.6" in done.stderr
    assert not (tmp_path / ".venv").exists()
