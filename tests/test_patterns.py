"""Users' own patterns: the page of the docs, loading, the cache, and mistakes."""

import ast
import os
import re
import subprocess
import sys
import sysconfig
import threading
from pathlib import Path

import pytest
import torch

import torch_mlir_indexing as tmi
from torch_mlir_indexing import patterns
from torch_mlir_indexing.passes.patterns.registry import PATTERNS
from torch_mlir_indexing.patterns import Emitter, PatternError, Tensor, pattern

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs" / "patterns.md").read_text()
FILES = dict(re.findall(r"Put this in `(.+?)`:\n\n```\w+\n(.*?)```", PAGE, re.DOTALL))
OPT = "torch-mlir-indexing-opt columns.mlir --torch-lower-indexing"


@pytest.fixture
def folder(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    return tmp_path


@pytest.fixture(autouse=True)
def forget_patterns():
    tmi.decomposition_table()  # It loads the installed ones, which must stay.
    before = dict(PATTERNS)
    yield
    PATTERNS.clear()
    PATTERNS.update(before)


def shell(command, folder):
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "PYTHONDONTWRITEBYTECODE": "1"}
    return subprocess.run(
        ["sh", "-ec", command], cwd=folder, env=environment, capture_output=True, text=True
    )


def test_the_page_works_as_typed(folder):
    commands = "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL))
    done = shell(commands, folder)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Passed: 1" in done.stdout
    assert FILES["shop.py"] in (ROOT / "README.md").read_text()
    assert not [name for name in patterns.__all__ if not re.search(rf"\b{name}\b", PAGE)]


def test_the_surface_imports_no_torch():
    code = "import sys, torch_mlir_indexing.patterns; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_composed_patterns_import_only_the_surface():
    for file in (ROOT / "passes" / "patterns" / "composed").glob("[a-z]*.py"):
        imports = [
            n for n in ast.walk(ast.parse(file.read_text())) if isinstance(n, ast.ImportFrom)
        ]
        assert {node.module for node in imports if node.level} == {"public"}


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            "1 / 0",
            r"mlir:8:8: error: shop::columns: the pattern failed at \S*shop.py:6: ZeroDiv",
        ),
        ("table", r"columns.mlir:8:8: .*shop.py:4 is wrong: the result is float32 of shape .4, 8."),
        ("None", r"takes 1 Tensor from its pattern, not \(NoneType\)"),
        ("emit.elementwise(lambda x: x if x > 0 else 0, table)", "use `select`, not `if`"),
        ("(", r"cannot load patterns from 'shop.py': SyntaxError"),
    ],
)
def test_a_mistake_is_located_and_the_output_stays(folder, body, message):
    (folder / "shop.py").write_text(
        FILES["shop.py"].replace("index_select(emit, table, 1, index)", body)
    )
    (folder / "out.mlir").write_text("earlier")
    done = shell(f"{OPT} --load-patterns shop.py -o out.mlir", folder)
    assert done.returncode == 1
    assert re.search(message, done.stderr), done.stderr
    assert "Traceback" not in done.stderr
    assert (folder / "out.mlir").read_text() == "earlier"


def test_a_module_with_postponed_annotations_is_listed_and_can_be_left_out(folder):
    (folder / "shop.py").write_text("from __future__ import annotations\n" + FILES["shop.py"])
    listed = shell("torch-mlir-indexing-opt --load-patterns=shop --list-patterns", folder).stdout
    assert re.search(r"^shop::columns .*shop.py:5$", listed, re.MULTILINE)
    assert "aten::index_put\n" in listed
    assert "shop.columns" in shell(f"{OPT}=ops=index_put,sort --load-patterns=shop", folder).stdout
    assert "cf.assert" in shell(f"{OPT}=ops=shop::columns --load-patterns=shop", folder).stdout
    assert "no pattern for 'shop::columns'" in shell(f"{OPT}=ops=shop::columns", folder).stderr


def test_an_edit_to_a_helper_is_not_served_from_the_cache(folder):
    (folder / "shop.py").write_text(
        FILES["shop.py"].replace(" 1, index", " helper.DIM, index") + "import helper"
    )
    command = "torch-mlir-indexing explain columns.mlir --load-patterns=shop.py"
    for text, status in [("DIM = 1", 0), ("DIM = -2", 1)]:
        (folder / "helper.py").write_text(text)
        assert shell(command, folder).returncode == status


def test_a_pattern_replaces_ours_only_if_it_says_so():
    def times(factor):
        def cumsum(emit: Emitter, x: Tensor) -> Tensor:
            return emit.elementwise(lambda element: element * factor, x)

        return cumsum

    with pytest.raises(PatternError, match=r"aten::cumsum has a pattern already.*replace=True"):
        pattern("aten::cumsum")(times(2))
    x = torch.ones(3)
    for factor in (2, 5):
        pattern("aten::cumsum", replace=True)(times(factor))
        assert tmi.compile(lambda x: x.cumsum(0), (x,), target="cpu")(x).tolist() == [factor] * 3


def test_a_pattern_that_cannot_travel_is_refused():
    lock = threading.Lock()

    @pattern("aten::hypot")
    def hypot(emit: Emitter, x: Tensor) -> Tensor:
        with lock:
            return x

    with pytest.raises(tmi.CompileError, match=r"cannot reach the compiler's process.*in a module"):
        tmi.compile(lambda x: x.hypot(x), (torch.ones(3),), target="cpu")


def test_a_parameter_needs_an_annotation():
    with pytest.raises(TypeError, match="annotate `x` as Tensor"):
        pattern("shop::other")(lambda emit, x: x)
