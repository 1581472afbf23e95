"""Saved programs."""

import platform
import struct
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import torch_mlir_indexing as tmi

# `Tally`, saved after one call with [2]. It was compiled with
# flags=["--iree-llvmcpu-target-cpu=x86-64"]. Every later version must go on reading it.
FORMAT_1 = Path(__file__).with_name("data") / "format_1.vmfb"
# `lambda x: x[0] + 1` for float32 [n, 2], with the same flag.
FORMAT_2 = FORMAT_1.with_name("format_2.vmfb")
# `y = x.contiguous(); y[i] = torch.rand(3); return y` for float32 [2, 3] and int64 [1], likewise.
FORMAT_3 = FORMAT_1.with_name("format_3.vmfb")
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")


class Tally(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("counts", torch.zeros(4, dtype=torch.int32))
        self.register_buffer("step", torch.tensor([5], dtype=torch.bfloat16))

    def forward(self, index):
        self.counts.index_add_(0, index, self.step.int())
        return {"count": self.counts[index]}


def test_save_and_load(target, tmp_path):
    program, path = tmi.compile(Tally(), (torch.tensor([0]),), target), tmp_path / "é 'x'.vmfb"
    program(torch.tensor([2]))
    program.save(path)
    loaded = tmi.load(path)
    assert (loaded.target, loaded.kernels()) == (target, program.kernels())
    assert loaded(index=torch.tensor([2]))["count"].tolist() == [10]
    with pytest.raises(IndexError, match="index 4 is out of bounds"):
        loaded(torch.tensor([4]))
    loaded.reset()
    assert loaded.state()["counts"].tolist() == [0, 0, 5, 0]


@on_x86
def test_format_1_runs_without_either_compiler():
    script = f"""
import sys, torch, torch_mlir_indexing as tmi
print(tmi.load({str(FORMAT_1)!r})(torch.tensor([2]))["count"].item())
print([name for name in sys.modules if name.startswith(("torch_mlir.", "iree.compiler"))])
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (run.stdout, run.stderr, run.returncode) == ("10\n[]\n", "", 0)


@on_x86
def test_format_2():
    program = tmi.load(FORMAT_2)
    assert program(torch.ones(1, 2)).tolist() == [2, 2]
    with pytest.raises(IndexError, match="index 0 is out of bounds"):
        program(torch.ones(0, 2))


@on_x86
def test_format_3():
    program, draws = tmi.load(FORMAT_3), []
    for seed in (1, 2, 1):
        torch.manual_seed(seed)
        draws.append(program(torch.ones(2, 3), torch.tensor([1])).tolist())
    assert draws[0] == draws[2] != draws[1] and draws[0][0] == [1, 1, 1]
    with pytest.raises(IndexError, match="index 2 is out of bounds"):
        program(torch.ones(2, 3), torch.tensor([2]))
    with pytest.raises(ValueError, match="`x` has strides"):
        program(torch.ones(3, 2).t(), torch.tensor([1]))


def flip(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "is cut off, or was not saved by"),
        (lambda data: data[:-1], "is cut off"),
        (lambda data: data[100:], "is damaged"),
        (lambda data: flip(data, 500), "is damaged"),
        (lambda data: flip(data, len(data) - 50), "is damaged"),
        (lambda data: flip(data, len(data) - 32), "is damaged"),
        (lambda data: flip(data, len(data) - 24), "is damaged"),
        (lambda data: data[:-12] + struct.pack("<I", 99) + data[-8:], "has format version 99"),
    ],
)
def test_a_damaged_file(tmp_path, damage, message):
    (tmp_path / "bad.vmfb").write_bytes(damage(FORMAT_1.read_bytes()))
    with pytest.raises(tmi.LoadError, match=f"bad.vmfb {message}"):
        tmi.load(tmp_path / "bad.vmfb")


def test_a_program_for_another_processor(monkeypatch):
    monkeypatch.setattr("torch_mlir_indexing.program.processor_features", lambda: ("arm",))
    with pytest.raises(tmi.DeviceError, match="a processor with x86_64"):
        tmi.load(FORMAT_1)(torch.tensor([0]))


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def fail(file, *_):
        file.write(b"half")
        raise OSError("disk full")

    path = tmp_path / "old.vmfb"
    path.write_bytes(b"old")
    monkeypatch.setattr("torch_mlir_indexing.saved.write", fail)
    with pytest.raises(OSError, match="disk full"):
        tmi.load(FORMAT_1).save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]
