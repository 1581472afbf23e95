"""The package in examples/paged_cache, as installed, on every route."""

import json
from pathlib import Path

import pytest
import torch
from paged_cache.ops import write

import torch_mlir_indexing as tmi
from e2e.routes import compile_by, run_tool

each_target = pytest.mark.parametrize("target", ["cpu", "metal-emulated"], indirect=True)


class Write(torch.nn.Module):
    def forward(self, keys, values, key_cache, value_cache, slots):
        write(keys * 2, values, key_cache, value_cache, slots)
        return slots + 1


def arguments(*slots):
    torch.manual_seed(0)
    return (
        *torch.randn(2, 3, 2, 8),
        torch.randn(64, 16, 2, 8),
        torch.randn(64, 16, 2, 8),
        torch.tensor(slots),
    )


def assert_writes_as_eager(program):
    ours, theirs = arguments(1023, -1, 17), arguments(1023, -1, 17)
    torch.testing.assert_close((program(*ours), ours), (Write()(*theirs), theirs), rtol=0, atol=0)
    bad = arguments(5, 1024, -1)
    with pytest.raises((IndexError, RuntimeError), match="out of bounds for dimension 0"):
        program(*bad)
    torch.testing.assert_close(bad, arguments(5, 1024, -1), rtol=0, atol=0)


def test_its_lit_suite_passes():
    folder = Path(__file__).parents[1] / "examples" / "paged_cache" / "lit_tests"
    assert b"Passed: 1" in run_tool("lit", str(folder))


@each_target
@pytest.mark.parametrize("route", ["direct", "turbine"])
def test_it_writes_in_place(route, target):
    assert_writes_as_eager(compile_by(route, Write(), arguments(0, 1, 2), target, None))


@each_target
def test_under_torch_compile(target):
    torch.compiler.reset()
    options = {"target": target, "inductor": False}
    assert "paged_cache" in str(tmi.explain(Write(), arguments(0, 1, 2), target, graph="shared"))
    assert_writes_as_eager(torch.compile(Write(), backend="torch_mlir_indexing", options=options))


@pytest.mark.parametrize("target", ["cpu", "metal"])
def test_no_cache_is_copied(target, tmp_path):
    file, flag = tmp_path / "statistics.json", "--iree-scheduling-dump-statistics"
    flags = [f"{flag}-format=json", f"{flag}-file={file}"]
    tmi.compile(Write(), arguments(0, 1, 2), target=target, flags=flags)
    found = json.loads(file.read_text())["stream-aggregate"]["execution"]
    assert found["copy-count"] == 0
    assert found["transient-memory-size"] < 1024
