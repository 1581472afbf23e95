"""The ways from a Python source to a program, other than `tmi.compile` on the source itself."""

import re
import subprocess
import sysconfig
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch.utils import _pytree as pytree

import torch_mlir_indexing as tmi

from .importers import IMPORTERS, Builder, imported

ROUTES = {
    "direct": "tmi.compile",
    "portable": "a stock importer, the pass, then IREE's own kernels",
    "scatter": "a stock importer, the pass, then tmi.compile",
    "builder": "the same, with a function for each case in one FxProgramsBuilder",
    "plain": "a stock importer, then the README's two commands",
    **{importer: f"the same, from {importer} alone" for importer in IMPORTERS},
}
# All that `iree-compile` is told.
PLAIN_FLAGS = {
    "cpu": [
        "--iree-hal-target-device=local",
        "--iree-hal-local-target-device-backends=llvm-cpu",
        "--iree-llvmcpu-target-cpu=host",
    ],
    "vulkan": ["--iree-hal-target-device=vulkan"],
    "cuda": ["--iree-hal-target-device=cuda", "--iree-cuda-target=sm_80"],
    "metal-emulated": [],
    "metal": ["--iree-hal-target-device=metal", "--iree-metal-compile-to-metallib=false"],
}


class Diagnosed(RuntimeError):
    """A command refused its input with a diagnostic."""


def compile_by(
    route: str, source: Any, args: Sequence[Any], target: str, dynamic_shapes: Any, **options: Any
) -> Any:
    """`options` are `bounds` and `deterministic`."""
    if route == "direct":
        source = source.make() if isinstance(source, Builder) else source
        return tmi.compile(source, args, target, dynamic_shapes, **options)
    found = imported(source, args, dynamic_shapes, [route] if route in IMPORTERS else IMPORTERS)
    if route == "portable":
        program = tmi.compile(found.module, target=target, tune=False, **options)
    elif route in ("scatter", "builder"):
        tmi.lower(found.module, **options)  # The lowered IR must then say all the rest.
        assert "torch.aten.index_put" not in str(found.module)
        program = tmi.compile(found.module, target=target)
    else:
        program = by_commands(
            found.module.operation.get_asm(enable_debug_info=True), target, **options
        )
    return program if found.results is None else Nested(program, found.results)


class Nested:
    """Calls a program that takes and gives flat lists of tensors as its source is called."""

    functions = ()

    def __init__(self, program: tmi.Program, results: Any) -> None:
        self.program, self.save, self._results = program, program.save, results

    def __call__(self, *args: Any) -> Any:
        flat = pytree.tree_leaves(self.program(*pytree.tree_leaves(args)))
        return pytree.tree_unflatten(flat[: self._results.num_leaves], self._results)


def by_commands(
    text: str, target: str, bounds: str = "error", deterministic: bool = False, *words: str
) -> tmi.Program:
    """The README's two commands. Our runtime then calls the module as any other would."""
    from torch_mlir_indexing.compiler.reading import read_module
    from torch_mlir_indexing.compiler.survey import signatures_of, survey
    from torch_mlir_indexing.manifest import Manifest

    meaning = f"bounds={bounds} deterministic={deterministic}"
    passes = f"--torch-lower-indexing={meaning}", f"--torch-tune-indexing=target={target} {meaning}"
    tuned = run_tool("torch-mlir-indexing-opt", *words, *passes, given=text.encode())
    module = read_module(text.encode(), "<module>")
    flags = [] if survey(module).first_f64 is None else ["--iree-input-demote-f64-to-f32=false"]
    manifest = Manifest(target, functions=signatures_of(module), index_errors=[])
    return tmi.Program(iree_compile(tuned, target, *flags), manifest, [])


def iree_compile(text: bytes, target: str, *flags: str) -> bytes:
    return run_tool("iree-compile", "-", *PLAIN_FLAGS[target], *flags, given=text)


def run_tool(name: str, *words: str, given: bytes = b"") -> bytes:
    tool = Path(sysconfig.get_path("scripts"), name)
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run([tool, *words], input=given, capture_output=True, cwd=folder)
    if done.returncode:
        said = done.stderr.decode(errors="replace")
        crashed = done.returncode > 2 or re.search(
            "crashed|Stack dump|Traceback|failed( at|:)", said
        )
        raise (RuntimeError if crashed or done.returncode < 0 else Diagnosed)(
            f"{name}: {said[:2000]}"
        )
    return done.stdout
