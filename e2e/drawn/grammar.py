"""The statements that programs are made of. Many do not fit their operands, and are drawn again.

In a template, `{a}` is one tensor throughout and `{o}` another; each is a variable or a view of
one. `{v}` is a value that shares no memory with `{a}`, `{m}` a mask, `{c}` a number, `{d}` a
dimension and `{s}` a basic subscript.
"""

VIEWS = (
    *("{a}[{s}]", "{a}[{s}]", "{a}[:, {s}]", "{a}[{s}, {s}]", "{a}[..., {s}]", "{a}[k]"),
    *("{a}.transpose(0, -1)", "{a}.transpose(0, -1)", "{a}.movedim(0, -1)", "{a}[:, k]"),
    *("{a}.view(-1)", "{a}.flatten()", "{a}.reshape(-1)", "{a}.contiguous()", "{a}.flatten(0, 1)"),
    *("{a}.unsqueeze({d})", "{a}.narrow({d}, 1, 2)", "{a}.diagonal()", "{a}.detach()"),
    *("{a}.unflatten({d}, (2, -1))", "{a}.split([1, {a}.shape[0] - 1])[1]", "{a}.type_as(x)"),
)
SUBSCRIPTS = ("0", "1", "-1", ":2", "1:", "1:3", "::2", ":-1", "-2:", ":1", ":")
NUMBERS = ("0", "1", "-2", "3", "0.0", "-1.0", "2.0")
MASKS = (
    *("{a} > {c}", "{a} <= {c}", "{a} == {c}", "{a} != {c}", "{a} < {o}", "{o} >= {c}"),
    *("({a} > 0) & ({a} < 3)", "~({a} >= {c})", "{a}.sum(-1) > {c}"),
)
VALUES = ("{c}", "{c}", "{o}", "{o}", "{o} * 2", "{o} + {c}", "{o}.sum()", "{o}.long()")

WRITES = (
    *("{a}[i] = {v}", "{a}[:, i] = {v}", "{a}[i, i] = {v}", "{a}[..., i] += {v}", "{a}[k] = {v}"),
    *("{a}[i] = {a}[j[:2]]", "{a}[i] *= -1", "{a}[{s}] = {v}", "{a}[:, {s}] = {v}"),
    *("{a}[{m}] = {c}", "{a}[{m}] = {c}", "{a}[{a} > 0] *= 2", "{a}.masked_fill_({m}, {c})"),
    *("{a}.copy_({v})", "{a}.add_({v})", "{a}.mul_(-1)", "{a}.clamp_(-2, 2)", "{a}.zero_()"),
    *("{a}.fill_({c})", "{a}.index_fill_({d}, i, {c})", "{a}.index_add_(0, j + 2, {o}[j] * 1)"),
    *("{a}.index_copy_(0, i, {o}[:2] * 1)", "{a}.index_put_((j,), {o}[j], accumulate=True)"),
    *("{a}.scatter_({d}, ({a} > 0).long(), {c})", "{a}.masked_scatter_({m}, {o} * 1)"),
    "{a}.scatter_add_({d}, ({a} > 0).long(), {a} * 1)",
    "{a}.scatter_reduce_({d}, ({a} < 0).long(), -{a}, 'amax')",
)
# With whole numbers in, these give whole numbers, which masks and casts may then depend on.
EXACT = (
    *("{a}[i]", "{a}[j]", "{a}[:, j]", "{a}[j, j]", "{a}[i[:, None], j]", "{a}[i[0]]"),
    *("{a}.index_select({d}, i)", "{a}.gather({d}, ({a} > 0).long())", "{a}.take(j)"),
    *("{a}.clone()", "{a} * 1", "{a} + 0", "{a} + {o}", "{a} * {o}", "{a}.abs() - {c}"),
    *("torch.where({m}, {a}, {c})", "{a}.masked_fill({m}, {c})", "{a}.index_fill({d}, i, {c})"),
    *("torch.zeros_like({a})", "torch.full_like({a}, {c})", "{a}.new_ones(4, 4)", "torch.zeros(4)"),
    *("{a}.sum({d})", "{a}.amax({d}, keepdim=True)", "{a}.max({d}).values", "{a}[{m}].sum()"),
    *("{a}.long()", "{a}.int()", "{a}.half().float()", "({m}).float()", "{a}.bool().long()"),
    *("{a} @ {o}", "{a} @ {o}.transpose(0, -1)", "torch.cat([{a}, {o}], {d})", "{a}.flip({d})"),
    *("{a}.expand(2, *{a}.shape) * 1", "{a}.roll(1, {d})", "{a}.cumsum({d})"),
)
# Nothing reads these results: they are rounded, or their size depends on the data.
FINAL = (
    *("{a}.softmax({d})", "F.layer_norm({a}, {a}.shape[-1:])", "{a}.var({d})", "{a}.mean({d})"),
    *("({a} / ({a}.std({d}, keepdim=True) + 1))[i]", "F.normalize({a}, dim={d})"),
    *("{a}[{m}]", "{a}[{m}]", "({m}).nonzero()", "{m}"),
)
