"""Arguments that are laid out as the examples were are read and written where they are."""

import pytest
import torch
from e2e.mac import as_metal, on_a_mac
from torch.export import Dim
from torch.testing import assert_close

import torch_mlir_indexing as tmi
from torch_mlir_indexing.runtime.devices.base import TorchDevice

# Each takes a view of shape [6, 4, 8] from a flat tensor.
VIEWS = {
    "slice": lambda x: x[:576].view(6, 12, 8)[:, 4:8],
    "two_slices": lambda x: x[:630].view(7, 9, 10)[1:, 5:, 1:9],
    "transpose": lambda x: x[:192].view(8, 6, 4).permute(1, 2, 0),
    "transposed_slice": lambda x: x[:576].view(4, 3, 6, 8)[:, 2].transpose(0, 1),
    "step": lambda x: x[:576].view(6, 4, 24)[..., 1::3],
    "unaligned": lambda x: x[3:195].view(6, 4, 8),
}


@pytest.fixture
def copies(monkeypatch):
    """The shapes of the float tensors that the runtime has copied."""
    shapes, put = [], TorchDevice.put

    def noting(device, value):
        shapes.extend([list(value.shape)] * value.dtype.is_floating_point)
        return put(device, value)

    monkeypatch.setattr(TorchDevice, "put", noting)
    return shapes


def memory(count=1):
    return [torch.arange(640.0) + 1000 * n for n in range(count)]


def move_rows(index, *tensors):
    results = []
    for source, target in zip(tensors[::2], tensors[1::2]):
        target[index] = source[:2]
        target[:, 1].mul_(2)
        results += [source[index], target[index.flip(0)] + 1]
    return results


def assert_as_eager(program, function, arguments_in, count):
    """Also in the gaps between the elements."""
    ours, theirs = memory(count), memory(count)
    assert_close((program(*arguments_in(ours)), ours), (function(*arguments_in(theirs)), theirs))


@pytest.mark.parametrize(
    "target", ["cpu", pytest.param("metal-emulated", marks=pytest.mark.long)], indirect=True
)
def test_each_kind_of_view(target, copies, tmp_path):
    views = [view for view in VIEWS.values() for _ in range(2)]

    def like(views):
        return lambda flat: [torch.tensor([5, 1]), *(view(x) for view, x in zip(views, flat))]

    tmi.compile(move_rows, like(views)(memory(12)), target).save(tmp_path / "saved")
    program = tmi.load(tmp_path / "saved")
    for each in (views, [lambda x: x[:192].view(6, 4, 8)] * 12):
        assert_as_eager(program, move_rows, like(each), 12)
    assert not copies
    assert_as_eager(program, move_rows, like(views[::-1]), 12)
    assert len(copies) == 12


def write(keys, values, slots, k, v):
    keys[slots], values[slots] = k, v


def interleaved(flat, tokens=3):
    """The two caches alternate in one tensor, and so do the new keys and values."""
    caches = flat[0][:512].view(8, 2, 4, 8).unbind(1)
    _, k, v = flat[1][: tokens * 96].view(tokens, 3, 4, 8).unbind(1)
    return [*caches, torch.arange(tokens).flip(0), k, v]


@pytest.mark.parametrize("target", ["cpu", "metal-emulated"], indirect=True)
def test_written_arguments_in_each_others_gaps_with_a_dynamic_size(target, copies):
    shapes = (None, None, *[{0: Dim("tokens", max=8)}] * 3)
    program = tmi.compile(write, interleaved(memory(2)), target, shapes)
    for tokens in (3, 6, 1, 3):
        assert_as_eager(program, write, lambda flat, n=tokens: interleaved(flat, n), 2)
    assert not copies
    assert_as_eager(program, write, lambda flat: interleaved(flat, 0), 2)
    keys, _, *rest = interleaved(memory(2))
    with pytest.raises(ValueError, match="shares memory"):
        program(keys, keys.as_strided(keys.shape, keys.stride(), 16), *rest)
    with pytest.raises(IndexError):
        program(*interleaved(memory(2))[:2], torch.tensor([0, 8, 1]), *rest[1:])


def test_a_broadcast_argument_beside_a_number(copies):
    def function(x, index, scale):
        return x.gather(0, index.long()) * scale

    def arguments(flat):
        return [VIEWS["slice"](flat[0]), (flat[1][:3] % 6)[:, None, None].expand(3, 4, 8), 2]

    program = tmi.compile(function, arguments(memory(2)), "cpu")
    assert_as_eager(program, function, arguments, 2)
    assert not copies


def test_a_view_whose_base_would_pass_the_end_of_its_storage_is_copied(copies):
    program = tmi.compile(lambda x: x[torch.tensor([5])], [VIEWS["slice"](*memory())], "cpu")
    short = torch.arange(544.0).as_strided([6, 4, 8], [96, 8, 1], 32)
    assert_close(program(short), short[5:])
    assert copies == [[6, 4, 8]]


def test_on_mps_tensors(require):
    require("metal-emulated")
    program, expected = (
        as_metal(tmi.compile(write, interleaved(memory(2)), "metal-emulated")),
        memory(2),
    )
    write(*interleaved(expected))
    with on_a_mac() as mac:
        flat = [x.to("mps") for x in memory(2)]
        arguments = [x.to("mps") for x in interleaved(flat)]
        mac.tensors.copied.clear()
        program.enqueue(*arguments)
        assert not mac.tensors.copied
        assert_close([x.cpu() for x in flat], expected)


def test_under_torch_compile(copies):
    def function(cache, slots, k, fused):
        cache[slots] = k + (fused * 2).split(4, 1)[1][:3]

    def arguments(flat):
        keys, _, slots, k, _ = interleaved(flat)
        return [keys.clone(), slots, k, flat[2][:576].view(6, 12, 8)]

    torch.compiler.reset()
    ours, theirs = arguments(memory(3)), arguments(memory(3))
    torch.compile(function, backend="torch_mlir_indexing")(*ours), function(*theirs)
    assert_close(ours, theirs)
    assert not copies


@pytest.mark.parametrize("example", ["contiguous", "step"])
def test_a_returned_contiguous_is_a_copy_where_it_is_in_eager(example):
    def function(index, x, y):
        y[index] = 1.0
        rest = x[1:]
        return x.contiguous(), y.contiguous().detach(), rest, rest.contiguous()

    def arguments(view):
        take = VIEWS.get(view, lambda x: x[:192].view(6, 4, 8))
        return torch.tensor([1]), *map(take, memory(2))

    program = tmi.compile(function, arguments(example), "cpu")
    for view in ("contiguous", "step"):
        given = arguments(view)
        results = program(*given)
        assert_close(results, function(*arguments(view)))
        assert all(result.is_contiguous() for result in results)
        storages = {x.untyped_storage().data_ptr() for x in (*given[1:], *results)}
        assert len(storages) == (4 if view == "contiguous" else 6)
