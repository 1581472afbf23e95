"""The back end's `programs` folders, and what it does when a device or Inductor cannot run."""

import shutil
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import torch_mlir_indexing as tmi
from torch_mlir_indexing.compiler import client

pytestmark = [
    pytest.mark.filterwarnings("error:PyTorch runs"),
    pytest.mark.usefixtures("fresh_dynamo"),
]


def ours(function, **options):
    return torch.compile(function, backend="torch_mlir_indexing", options=options)


def step(cache, table, i, weight):
    cache[i] = table[i].relu().floor()
    hidden = (cache @ weight).index_add(0, i, table[:2])
    return hidden.masked_fill(hidden > 9, 0.0) @ weight, (table @ weight)[i].sum(1)


def arguments():
    table = torch.arange(18.0).view(6, 3) / 2 - 2
    return torch.zeros(4, 3), table, torch.tensor([3, 1]), torch.ones(3, 3)


def read(x, i):
    return x[i] * 3


def test_a_vulkan_folder_of_the_first_format_needs_no_compile(tmp_path, monkeypatch, require):
    """Version 0.1.0 made it, by `tmi.explain(step, arguments(), "vulkan", graph="shared", ...)`."""
    require("vulkan")
    shutil.copytree(Path(__file__).with_name("data") / "programs_1", tmp_path, dirs_exist_ok=True)
    monkeypatch.setattr(client, "build", lambda *_: pytest.fail("a region was compiled"))
    compiled = ours(step, target="vulkan", graph="shared", programs=tmp_path)
    given, theirs = arguments(), arguments()
    assert_close((compiled(*given), given), (step(*theirs), theirs))


def test_an_emptied_or_damaged_folder_is_filled_again(tmp_path):
    def fill():
        tmi.explain(read, (torch.ones(4), torch.tensor([1])), target="cpu", programs=tmp_path)
        (path,) = tmp_path.iterdir()
        assert tmi.load(path).functions
        return path

    fill().unlink()
    path = fill()
    path.write_bytes(path.read_bytes()[:200])
    with pytest.warns(UserWarning, match="a saved program is left out"):
        fill()


def test_pytorch_runs_a_program_that_the_device_refuses(monkeypatch):
    def refuse(*_):
        raise tmi.DeviceError("this GPU is too old")

    monkeypatch.setattr(tmi.Program, "_load", refuse)
    compiled = ours(step, inductor=False)
    with pytest.warns(UserWarning, match=r"PyTorch runs aten\..*: this GPU is too old"):
        for _ in range(2):
            given, theirs = arguments(), arguments()
            assert_close((compiled(*given), given), (step(*theirs), theirs))


def test_without_a_cpp_compiler_that_is_said_once():
    x, i = torch.arange(5.0), torch.tensor([4])
    with (
        torch._inductor.config.patch({"cpp.cxx": ("no-such-compiler",)}),
        pytest.warns(UserWarning, match="Inductor cannot run") as said,
    ):
        assert_close(ours(read)(x, i), read(x, i))
        assert_close(ours(lambda x: x.sin())(x), x.sin())
    assert len([one for one in said if "Inductor" in str(one.message)]) == 1
