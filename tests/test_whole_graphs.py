"""Whole graphs with matrix products, and what is said when a whole graph cannot be compiled."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import torch_mlir_indexing as tmi
from torch_mlir_indexing.metal import msl


@torch.library.custom_op("tmi_tests::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x * 2


twice.register_fake(torch.empty_like)


@pytest.mark.parametrize("target", ["metal-emulated", "vulkan"], indirect=True)
def test_products_in_16_bits(target):
    def products(a, b, q, k):
        return a @ b, F.linear(a, b.t().contiguous(), b[0]), F.scaled_dot_product_attention(q, k, k)

    torch.manual_seed(0)
    matrices = torch.randn(24, 128).bfloat16(), torch.randn(128, 64).bfloat16()
    arguments = *matrices, torch.randn(1, 2, 8, 64).half(), torch.randn(1, 2, 256, 64).half()
    program = tmi.compile(products, arguments, target)
    assert_close(program(*arguments), products(*arguments), atol=2e-3, rtol=2e-2)
    arrays = [a for text in program.kernels().values() for a in msl.array_structs(text).values()]
    assert all(array.bytes <= 32 << 10 for array in arrays)  # No thread widens all the keys.


@pytest.mark.long
@pytest.mark.parametrize("length", [1, 512])
@pytest.mark.parametrize("for_target", ["metal", "vulkan"])
def test_a_decoder_layer_of_a_real_size_compiles(length, for_target):
    def layer(x, positions, keys, values, qkv, out):
        q, k, v = F.linear(x, qkv).view(4, length, 3, 16, -1).permute(2, 0, 3, 1, 4)
        keys[:, :, positions], values[:, :, positions] = k, v
        mixed = F.scaled_dot_product_attention(
            q, keys, values, torch.arange(2048) <= positions[:, None]
        )
        return x + F.silu(F.linear(mixed.transpose(1, 2).flatten(2), out))

    shapes = (4, length, 2048), *[(4, 16, 2048, 128)] * 2, (6144, 2048), (2048, 2048)
    x, *state = (torch.empty(shape, dtype=torch.half) for shape in shapes)
    assert not tmi.explain(layer, (x, torch.arange(length), *state), for_target).blockers


def branching(x):
    return x if x.sum() > 0 else -x


@pytest.mark.parametrize(("source", "cause"), [(branching, "data-dependent"), (twice, "twice")])
def test_a_failure_is_a_few_lines_that_point_to_torch_compile(source, cause):
    with pytest.raises(tmi.CompileError, match=cause) as caught:
        tmi.compile(lambda x: source(x), (torch.ones(3),), "cpu")
    message = str(caught.value)
    assert len(message.splitlines()) <= 5 and len(message) < 900
    assert 'torch.compile(model, backend="torch_mlir_indexing")' in message
