"""A seeded part of `python -m e2e.drawn`."""

import pytest

from e2e.drawn.checking import check
from e2e.drawn.drawing import draw
from e2e.verdicts import Kind


@pytest.mark.parametrize(
    ("target", "seeds"),
    [
        ("cpu", [*range(10), 608, 1320, 1658]),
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
