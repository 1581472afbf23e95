"""A seeded part of `tools/conformance`: each op on each target, and on the CPU other dtypes."""

import random

import pytest

from e2e.check import check_cases, report
from e2e.conformance import elementwise, other_ops, table
from e2e.conformance.samples import DTYPES, OPS, cases_of
from e2e.verdicts import Kind


def pick(op, dtype, chance):
    """One sample, or none where eager lacks the dtype."""
    cases = cases_of(op, dtype)
    return chance.sample(cases, min(1, len(cases)))


def test_float32_samples(target, long):
    if target == "vulkan" and not long:
        pytest.skip("needs --long")
    chance = random.Random(target)
    cases = [one for op in OPS for one in pick(op, "float32", chance)]
    assert len(cases) == len(OPS)
    problems = check_cases(cases, target)
    assert not problems, report(problems)


def test_samples_of_other_dtypes():
    chance = random.Random(0)
    cases = [one for op in OPS for one in pick(op, chance.choice(DTYPES[1:]), chance)]
    problems = check_cases(cases, "cpu")
    assert not problems, report(problems)


@pytest.mark.parametrize("target", ["metal-emulated"], indirect=True)
def test_other_ops_match_or_are_refused_by_name(target):
    ops = ["nn.functional.conv3d", "nn.functional.scaled_dot_product_attention", "new_zeros"]
    verdicts = other_ops.check(target, [*ops, "nextafter"])
    assert [verdicts[op].kind for op in ops] == [Kind.MATCHES] * 3, verdicts
    assert verdicts["nextafter"].kind is Kind.REFUSED
    assert "aten.nextafter" in verdicts["nextafter"].reason


@pytest.mark.parametrize("target", ["metal-emulated"], indirect=True)
def test_elementwise_ops_in_narrow_dtypes(target):
    ops = random.Random(0).sample(elementwise.names(), 12)
    verdicts = other_ops.check(f"{target} from fx", ops)
    assert {verdict.kind for verdict in verdicts.values()} == {Kind.MATCHES}, verdicts


def test_table_counts_failures_and_keeps_the_rest_of_the_page(tmp_path):
    page = tmp_path / "ops.md"
    table.write({}, page)
    page.write_text(page.read_text() + "A last line.\n")
    table.write({"cpu float32 take": {"samples": 5, "failures": {"take_3": "wrong"}}}, page)
    text = page.read_text()
    assert "| `take` | 4/5 |" in text
    assert "| `put` | not run |" in text
    assert text.endswith("A last line.\n")
