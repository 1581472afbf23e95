"""Drawn expressions, compiled and held against eager.

Hypothesis only draws: shrinking would cost a compile a step. A failure prints the expression.
"""

import hypothesis
import pytest
from e2e.batch import batches
from e2e.check import check_cases, faults, report
from e2e.expressions import expressions
from e2e.targets import WITHOUT_F64

MODES = ("error", "clip", "drop", "unchecked")
CHUNK = 25


def draw(count, bounds, target, seed, may_alias):
    drawn = {}

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=8 * count,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(expressions(bounds, with_f64=target not in WITHOUT_F64))
    def collect(expression):
        if may_alias or not expression.aliased:
            drawn[repr(expression)] = expression

    collect()
    # Neighbours are often mutations of each other, and the first are the simplest.
    chosen = list(drawn.values())[:: -max(len(drawn) // count, 1)][:count]
    assert len(chosen) == count
    return [expression.case() for expression in chosen]


def check(count, target, tune, seed):
    # The portable route has a stock importer, whose IR cannot say that two arguments are one.
    cases = draw(count, MODES[seed % len(MODES)], target, seed, may_alias=tune)
    problems = {}
    for batch in batches(cases, CHUNK):
        problems |= check_cases(batch, target, tune)
    assert not faults(problems), report(faults(problems))
    assert len(problems) <= count // 2, "the stock importers take too few for a test"


def chunks(target, tune, total, first_seed):
    return [(target, tune, first_seed + number) for number in range(total // CHUNK)]


@pytest.mark.parametrize(
    ("target", "tune", "seed"),
    [
        *(("cpu", True, seed) for seed in range(2)),
        ("cpu", False, 4),
        ("vulkan", True, 6),
        ("metal-emulated", True, 8),
    ],
)
def test_a_few_expressions(target, tune, seed, require):
    require(target)
    check(6, target, tune, seed)


@pytest.mark.long
@pytest.mark.parametrize(
    ("target", "tune", "seed"),
    [
        *chunks("cpu", True, 2000, 1000),
        *chunks("cpu", False, 2000, 2000),
        *chunks("vulkan", True, 300, 3000),
        *chunks("metal-emulated", True, 300, 4000),
    ],
)
def test_many_expressions(target, tune, seed, require):
    require(target)
    check(CHUNK, target, tune, seed)
