"""The CPU stores large writes past its cache, with instructions that trap unless aligned."""

import pytest
import torch
from e2e.cases.common import write
from e2e.inputs import distinct, rand

import torch_mlir_indexing as tmi

ROWS, WIDTH = 1 << 16, 64  # 16 MiB of float32.


def at_every_alignment(x, shifted, narrowed, i, v):
    x[i] = v
    shifted[1:].view(-1, WIDTH)[i] = v
    narrowed[:, 1 : 1 + WIDTH] = v
    computed = (shifted * 2)[1:].view(-1, WIDTH).index_put((i,), v + 1)
    joined = torch.cat([v[0, :1], (x * 3).index_put((i,), v).flatten()])
    return computed, joined


def test_large_writes_at_every_alignment():
    rows = ROWS + 3
    targets = rand(rows, WIDTH), rand(rows * WIDTH + 1), rand(ROWS, 2 * WIDTH)
    arguments = *targets, distinct(rows, ROWS), rand(ROWS, WIDTH)
    expected = [argument.clone() for argument in arguments]
    results = tmi.compile(at_every_alignment, arguments, "cpu")(*arguments)
    torch.testing.assert_close(results, at_every_alignment(*expected), rtol=0, atol=0)
    torch.testing.assert_close(arguments, tuple(expected), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.int8, torch.float64])
def test_one_program_makes_small_and_large_writes(dtype):
    rows, count = 4 * ROWS // dtype.itemsize, {0: torch.export.Dim("n")}
    x = torch.zeros(rows, WIDTH, dtype=dtype)
    program = tmi.compile(write, (x, torch.arange(2), x[:2].clone()), "cpu", (None, count, count))
    expected = x.clone()
    for n in (rows, 3):
        i, v = distinct(rows, n), torch.randint(99, (n, WIDTH), dtype=dtype)
        program(x, i, v)
        write(expected, i, v)
        assert torch.equal(x, expected)
