"""Compiles a workload into a folder. Runs in a child process."""

import functools
import inspect
from pathlib import Path

import torch
from e2e.routes import compile_by
from torch import Tensor

from . import stock
from .suites import BY_NAME


def file_of(folder: Path, name: str, target: str, form: str) -> Path:
    return folder / f"{name}.{target}.{form}.vmfb"


@functools.lru_cache(maxsize=1)
def arguments_of(name: str) -> tuple[Tensor, ...]:
    return BY_NAME[name].arguments()


def build(folder: Path, name: str, target: str, form: str) -> None:
    """Compile and save a workload. `form` is `ours`, `stock`, or a route of `e2e.routes`."""
    workload, arguments = BY_NAME[name], arguments_of(name)
    file = file_of(folder, name, target, form)
    file.unlink(missing_ok=True)
    if form == "stock":
        stock.build(workload, arguments, target, file)
        return
    shapes = tuple(dict.fromkeys(dims, torch.export.Dim.DYNAMIC) for dims in workload.dynamic)
    if shapes:  # `torch.export` takes those of `*args` as one tuple.
        shapes = tuple(inspect.signature(workload.run).bind(*shapes).arguments.values())
    route = "direct" if form == "ours" else form
    options = {"deterministic": workload.deterministic}
    compile_by(route, workload.run, arguments, target, shapes or None, **options).save(file)
