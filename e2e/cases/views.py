"""Writes through views, reads of views around a write, and arguments that are not contiguous."""

import torch
import torch.nn.functional as F
from torch import tensor

from ..case import case
from ..inputs import distinct, rand, summable


def write_through_a_flattened_slice(x, i):
    x[:2].view(-1)[i] = -1.0


def flattened_slice_read_before_a_write(x, i):
    old = x[:2].flatten() * 2
    x[i] = 0
    return old


def flattened_transpose_as_the_values(x, i):
    x[i] = x.t().flatten()[i][:, None]


def view_after_a_masked_fill_of_the_transpose(x, i):
    x.t().masked_fill_(x[0] > 0, 1)
    return x.view(-1) + 1


def constant_positions(x, i):
    x[tensor(0)] *= 3
    return x[tensor(0)] * 2, x[:, tensor(-1)]


def write_through_diagonals(x, i):
    x.diagonal().add_(x[0] * 1)
    x.diagonal(-1)[i[0] % 3] = 7.0
    return x.diagonal_scatter(i, 2), x.view(2, 2, 4).diagonal(1, 2, 0) + 1


def copies_of_diagonals(x, i):
    kept, flat = x.diagonal().contiguous(), x.view(2, 2, 4).diagonal(0, 0, 1).reshape(-1)
    x[i] = 9.0
    flat[i] = 7.0
    return kept, flat


def views_and_copies_after_a_write_through_the_transpose(x, i):
    x.t().masked_fill_(x.t() > 0, 0)
    x.contiguous()[i[:1]] = 7.0
    x.flatten()[i] += 1
    copy = x.t().flatten()
    copy[i] = 5.0
    return copy


def fill_diagonals(x, i):
    x.view(8, 2).fill_diagonal_(5, wrap=True)
    x.t()[1:].fill_diagonal_(-1)


def write_through_a_restrided_diagonal(x, i):
    """`as_strided` addresses the storage, not the view that it is called on."""
    x.diagonal().as_strided((3,), (2,), 1).mul_(-2)
    return x.as_strided_scatter(x[0], (4,), (3,), 2), x[1:].as_strided((2, 3), (1, 2)) * 1


def short_mask_and_flip_of_a_strided_slice(x, i):
    row = x[i[0]]
    return row[~(row >= 2)].sum(), x.view(2, 4, 2)[..., -1].flip(-1)


def windows(x, i):
    x.unfold(1, 2, 2).index_fill_(1, i[:1] % 2, -1.0)
    return x.t().unfold(0, 3, 1) * 1


def scatter_from_another_dtype(x, i):
    counts = x.long().select_scatter(x[1] * 9, 0, -1)
    return counts.slice_scatter(x[:, :2] > 0, 1, 1, 5, 2)


def one_picked_element_times_a_row(x, i):
    return x[i[0]][:1] @ x[:1], x[i[0]][1:3] @ x[:2]


def narrower_dtype_read_before_a_write(words, i):
    halves = words.view(torch.int16) + 3
    halves.mul_(2)
    words[i] = 7
    return halves.view(torch.int32)


def write_to_a_contiguous_copy(x, i):
    y = x.contiguous()
    y[i] = -1.0
    return y


def write_to_a_reshaped_result(x, i):
    y = x + 1
    y.reshape(-1)[i] = -1.0
    return y


def write_that_needs_a_transposed_argument(x, i):
    x.t().view(-1)[i] = -1.0


class CopyIntoBuffers(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("rows", torch.zeros(2, 4))
        self.register_buffer("whole", torch.zeros(4, dtype=torch.int32))

    def forward(self, v):
        self.rows.copy_(v)
        self.whole.copy_(v)
        return self.rows + 0, self.whole + 0


def running_statistics(x, mean, variance):
    return F.instance_norm(x, mean, variance)


def _square():
    return summable(4, 4), distinct(4, 2)


def _transposed():
    return summable(4, 4).t(), distinct(4, 2)


CASES = [
    *(
        case(function.__name__, function, _square)
        for function in (
            *(write_through_a_flattened_slice, flattened_slice_read_before_a_write),
            *(flattened_transpose_as_the_values, view_after_a_masked_fill_of_the_transpose),
            *(constant_positions, write_through_diagonals, fill_diagonals, windows),
            *(write_through_a_restrided_diagonal, scatter_from_another_dtype),
            *(one_picked_element_times_a_row, write_to_a_contiguous_copy),
            *(short_mask_and_flip_of_a_strided_slice, copies_of_diagonals),
            views_and_copies_after_a_write_through_the_transpose,
        )
    ),
    case(
        "narrower_dtype_read_before_a_write",
        narrower_dtype_read_before_a_write,
        lambda: (torch.randint(-90000, 90000, (5, 3), dtype=torch.int32), distinct(5, 2)),
    ),
    case(
        "running_statistics",
        running_statistics,
        lambda: (rand(2, 3, 5), rand(3), rand(3).abs()),
        tolerance=1e-4,
    ),
    *(
        case(f"transposed_{function.__name__}", function, _transposed, on_host=True)
        for function in (
            *(write_to_a_contiguous_copy, write_to_a_reshaped_result),
            write_that_needs_a_transposed_argument,
        )
    ),
    case(
        "channels_last_argument",
        lambda images, dropped: images.index_fill_(1, dropped, 0.25),
        lambda: (rand(2, 3, 4, 5).to(memory_format=torch.channels_last), distinct(3, 2)),
        on_host=True,
    ),
    case("copy_into_buffers", CopyIntoBuffers, lambda: (summable(4),)),
]
