"""What a trace cannot carry: Python's own state, a random generator, arithmetic in float8."""

import warnings

import pytest
import torch
import torch.nn.functional as F

import torch_mlir_indexing as tmi
from torch_mlir_indexing.frontend.translating import translate


class Log(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("held", torch.zeros(2))
        self.n, self.seen, self.fixed = 0, [], 3

    def forward(self, v):
        self.held[self.n] = v * self.fixed
        self.n += 1
        self.seen.append(1)
        return self.held + 0


def test_a_changed_attribute_is_named():
    with pytest.warns(UserWarning, match="changed `0.n`, `0.seen` while") as said:
        translate(torch.nn.Sequential(Log()), (torch.tensor(1.0),), {}, None)
    assert len(said) == 1


def test_a_changed_enclosed_variable_is_named():
    calls = 0

    def scaled(x):
        nonlocal calls
        calls += 1
        return x * calls

    with pytest.warns(UserWarning, match="changed `calls`"):
        translate(scaled, (torch.ones(2),), {}, None)


def test_a_module_that_changes_only_buffers_gets_no_warning():
    with warnings.catch_warnings(action="error"):
        found = translate(torch.nn.BatchNorm1d(3), (torch.ones(2, 3),), {}, None)
    assert sum(entry.is_written for entry in found.state.entries) == 3


def draw(x):
    uniform = torch.rand_like(x), torch.rand(x.shape)
    others = torch.randint(3, 7, x.shape), F.dropout(x + 1, 0.25), x.clone().exponential_(2)
    return *uniform, torch.randn_like(x), *others, torch.bernoulli(x + 0.1)


def test_random_numbers_follow_the_seed(target):
    x = torch.zeros(100, 200)
    program, draws = tmi.compile(draw, (x,), target), []
    for seed in (1, 2, 1, 2):
        torch.manual_seed(seed)
        draws.append(torch.stack(program(x)).flatten(1))
    assert torch.equal(draws[0], draws[2]) and torch.equal(draws[1], draws[3])
    means = torch.tensor([0.5, 0.5, 0, 4.5, 1, 0.5, 0.1])
    variances = torch.tensor([1 / 12, 1 / 12, 1, 1.25, 1 / 3, 0.25, 0.09])
    torch.testing.assert_close(draws[0].mean(1), means, atol=0.03, rtol=0)
    torch.testing.assert_close(draws[0].var(1), variances, atol=0, rtol=0.08)
    # No two ops, and no two calls, have anything in common.
    series = torch.cat([*draws[:2], torch.stack(program(x)).flatten(1)])
    assert (series.corrcoef() - torch.eye(len(series))).abs().max() < 0.04


def test_multinomial_follows_the_weights_and_the_seed(target):
    weights = torch.tensor([4.0, 0, 1, 2, 0, 1]).repeat(4000, 1)
    program = tmi.compile(
        lambda w: (w.multinomial(1), w.multinomial(4), w[0].multinomial(4000, replacement=True)),
        (weights,),
        target,
    )
    draws = []
    for seed in (1, 2, 1):
        torch.manual_seed(seed)
        draws.append(program(weights))
    assert all(map(torch.equal, draws[0], draws[2]))
    assert not any(map(torch.equal, draws[0], draws[1]))
    one, four, replaced = draws[0]
    assert (four.sort().values == torch.tensor([0, 2, 3, 5])).all()
    for drawn in (one[:, 0], four[:, 0], replaced):
        shares = drawn.bincount(minlength=6) / len(drawn)
        torch.testing.assert_close(shares, weights[0] / 8, atol=0.03, rtol=0)
        assert shares[1] == shares[4] == 0
    with pytest.raises(RuntimeError, match="not negative"):
        program(-weights)


# The export of an older torch refuses it before we can.
NO_GENERATOR = "`generator` is not supported" if torch.__version__ >= "2.13" else "[Gg]enerator"


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (torch.poisson, "aten.poisson.default: this random op is not supported"),
        (lambda x: x.uniform_(generator=torch.default_generator), NO_GENERATOR),
    ],
)
def test_other_random_ops_are_refused(function, message):
    with pytest.raises(tmi.CompileError, match=rf"test_tracing.py:\d+: .*{message}"):
        translate(lambda x: function(x), (torch.ones(2),), {}, None)


def test_the_first_form_of_unique_has_a_size_that_depends_on_the_data():
    calls = [(torch.tensor(values),) for values in ([4.0, 1.0, 0.0, 4.0], [2.0, 2.0, 2.0, 5.0])]
    tmi.verify(lambda x: torch._unique(x, return_inverse=True), calls, "cpu")


def test_a_dynamic_size_minus_a_tensor():
    def backwards(x):
        return x[x.shape[0] - 1 - torch.arange(x.shape[0])], x.flip(0)

    calls = [(torch.randn(n, 3),) for n in (4, 7)]
    tmi.verify(backwards, calls, "cpu", ({0: torch.export.Dim("n")},))


@pytest.mark.parametrize(
    ("function", "dtype", "message"),
    [
        (lambda x: x @ x, torch.float8_e5m2, r"tracing.py:\d+: float8_e5m2 can only be moved"),
        (torch.clone, torch.float8_e4m3fnuz, "torch.float8_e4m3fnuz is not supported"),
    ],
)
def test_what_float8_cannot_do_is_refused(function, dtype, message):
    with pytest.raises(tmi.CompileError, match=message):
        tmi.compile(lambda x: function(x), (torch.ones(2, 2).to(dtype),), "cpu")


def test_arguments_may_be_named_like_builtins():
    def windows(input, max):
        return input.as_strided([3, 2], [1, 1]) + max

    arguments = torch.arange(4.0), torch.ones(2)
    torch.testing.assert_close(tmi.compile(windows, arguments)(*arguments), windows(*arguments))
