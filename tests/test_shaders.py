"""What our shaders may contain."""

import re
from array import array

import pytest
import torch

import torch_mlir_indexing as tmi
from torch_mlir_indexing.targets.registry import why_not_built


def shaders(function, *arguments, **options):
    kernels = tmi.compile(function, arguments, target="metal", **options).kernels()
    return [text for name, text in kernels.items() if name.startswith("tmi_")]


def wide_divisions(text):
    """Statements that divide, and either give a 64-bit number or name one beside the sign."""
    wide = set(re.findall(r"\bu?long (_\d+)", text))
    operands = re.findall(r"(\w+)\)* [/%] \(*(\w+)", text)
    return [pair for pair in operands if any(n.endswith("ul") or n == "ulong" for n in pair)] + [
        pair for pair in re.findall(r"(?<!uint\()(_\d+) [/%] (\w+)", text) if pair[0] in wide
    ]


def test_the_search_for_wide_divisions_finds_one():
    assert wide_divisions("ulong _4 = _2 + 1ul; ulong _5 = _4 / _3;") == [("_4", "_3")]


def test_no_64_bit_division_at_any_size():
    def function(x, i):
        return x[i % 7], x.nonzero(), i // 3

    sizes = {0: torch.export.Dim("rows"), 1: torch.export.Dim("columns")}
    texts = shaders(function, torch.ones(8, 5), torch.arange(9), dynamic_shapes=(sizes, None))
    assert any(" / " in text for text in texts)
    assert [found for text in texts for found in wide_divisions(text)] == []


def test_addresses_are_as_narrow_as_the_sizes_allow():
    def select(rows):
        sizes = {0: torch.export.Dim("rows", max=rows)}
        arguments = torch.ones(8, 64), torch.ones(8, 64, dtype=torch.bool)
        (text,) = shaders(lambda x, m: x.masked_fill(m, 0), *arguments, dynamic_shapes=(sizes,) * 2)
        return text

    assert "ulong" not in select(10**6)
    assert "ulong" in select(10**8)


def test_no_thread_walks_a_long_row_for_a_reduction():
    def function(x):
        return x.softmax(1), x / x.sum(1, keepdim=True), *x.min(1), (x > 0).sum(), x.long().max()

    kernels = tmi.compile(function, (torch.ones(2, 50257),), target="metal").kernels()
    stock = "".join(text for name, text in kernels.items() if not name.startswith("tmi_"))
    assert any("_reduce_" in name for name in kernels)
    assert not re.search(r"\b(for|while) \(", stock)


def decorations(spirv):
    """The kind of every OpDecorate in a binary."""
    words, at = array("I", spirv), 5
    while at < len(words):
        length, opcode = divmod(words[at], 1 << 16)
        if opcode == 71:
            yield words[at + 2]
        at += length


def test_no_vulkan_buffer_is_declared_read_only(tmp_path):
    """With one, this sum is wrong on NVIDIA's driver and right on the software device."""
    non_writable, binding = 24, 33
    flags = [f"--iree-hal-dump-executable-binaries-to={tmp_path}"]
    arguments = torch.ones(4, 3), torch.tensor([2, 0])
    tmi.compile(lambda x, i: (x.sum(1), x[i]), arguments, target="vulkan", flags=flags)
    found = {kind for file in tmp_path.glob("*.spv") for kind in decorations(file.read_bytes())}
    assert binding in found
    assert non_writable not in found


@pytest.mark.skipif(bool(why_not_built("cuda")), reason=str(why_not_built("cuda")))
def test_only_a_cuda_sum_in_32_bits_shuffles(tmp_path):
    flags = [f"--iree-hal-dump-executable-binaries-to={tmp_path}"]
    counts = torch.ones(2, 4096, dtype=torch.int32)
    tmi.compile(
        lambda n, x: (n.sum(1), x.sum(1)), (counts, counts.float()), "cuda", tune=False, flags=flags
    )
    (linked,) = tmp_path.glob("*.ptx")  # Of two, the driver would load only the first.
    kernels = linked.read_text().split(".entry ")[1:]
    assert {"shfl" in kernel for kernel in kernels if "reduction" in kernel} == {False, True}
