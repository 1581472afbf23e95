"""What `read_mlir` accepts and refuses."""

from pathlib import Path

import pytest

from torch_mlir_indexing import CompileError, mlir_input
from torch_mlir_indexing.mlir_input import MAX_NESTING, read_mlir


def read(folder: Path, data: bytes) -> bytes:
    (folder / "in.mlir").write_bytes(data)
    return read_mlir(str(folder / "in.mlir"))


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"ML\xefR\x00\r\n" + b"(" * 1000,
        b"// caf\xe9 " + b"(" * 1000,
        b'"\\"' + b"(" * 1000 + b'"',
        b"(d0 <= 1)" * 1000,
        b"[" * MAX_NESTING + b"]" * MAX_NESTING,
        b" " * (2 << 20),
    ],
    ids=["empty", "bytecode", "comment", "string", "comparison", "at the limit", "whole blocks"],
)
def test_accepted_as_it_is(tmp_path: Path, data: bytes) -> None:
    assert read(tmp_path, data) == data


@pytest.mark.parametrize("opener", [b"(", b"[", b"{", b"tuple<", b"(() -> "])
def test_deep_nesting_is_refused(tmp_path: Path, opener: bytes) -> None:
    with pytest.raises(CompileError, match=r"in\.mlir:2: error: .* limit of 256"):
        read(tmp_path, b"\n" + opener * (MAX_NESTING + 1))


def test_size_is_limited(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(mlir_input, "MAX_INPUT_BYTES", 9)
    assert read(tmp_path, b"module {}") == b"module {}"
    with pytest.raises(CompileError, match="over the limit of 9 bytes"):
        read(tmp_path, b"module {}\n")


def test_endless_junk_is_refused() -> None:
    with pytest.raises(CompileError, match="binary data"):
        read_mlir("/dev/zero")


@pytest.mark.parametrize(("name", "why"), [("missing", "No such file"), ("", "Is a directory")])
def test_unreadable_paths(tmp_path: Path, name: str, why: str) -> None:
    with pytest.raises(CompileError, match=f"cannot open input file '.*': {why}"):
        read_mlir(str(tmp_path / name))
