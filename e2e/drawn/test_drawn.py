"""A seeded part of `python -m e2e.drawn`."""

import pytest

from e2e.drawn import under_dynamo
from e2e.drawn.checking import check
from e2e.drawn.drawing import draw
from e2e.verdicts import Kind


@pytest.mark.parametrize(
    ("target", "seeds"),
    [
        ("cpu", [*range(10), 453, 608, 1320, 1658]),
        ("metal-emulated", range(20, 30)),
        *(
            pytest.param("cpu", range(n, n + 25), marks=pytest.mark.long)
            for n in range(30, 330, 25)
        ),
    ],
    indirect=["target"],
)
def test_drawn_programs(target, seeds):
    verdicts = check(target, seeds)
    failed = [seed for seed in seeds if verdicts[f"drawn_{seed}"].kind is not Kind.MATCHES]
    assert not failed, "\n".join(f"{draw(n)}\n{verdicts[draw(n).name]}" for n in failed)


def test_drawn_programs_by_the_readmes_commands():
    seeds = [6, 147, 453, 748]
    verdicts = check("cpu", seeds, "plain")
    assert {verdict.kind for verdict in verdicts.values()} == {Kind.MATCHES}, verdicts


@pytest.mark.parametrize(
    ("inductor", "seeds"),
    [
        (False, [0, 1, 2, 15]),
        pytest.param(False, range(4, 100), marks=pytest.mark.long),
        pytest.param(True, range(20), marks=pytest.mark.long),
    ],
)
def test_drawn_programs_under_torch_compile(inductor, seeds):
    verdicts = under_dynamo.check("cpu", seeds, inductor)
    kinds = [verdict.kind for verdict in verdicts.values()]
    assert {*kinds} <= {Kind.MATCHES, Kind.DISPUTED}, verdicts
    assert kinds.count(Kind.MATCHES) >= 0.8 * len(seeds), verdicts
