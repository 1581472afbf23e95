"""Times the pass itself."""

import statistics
import time
from typing import Any

import torch_mlir_indexing as tmi

_X, _I, _V = "!torch.vtensor<[64,32],f32>", "!torch.vtensor<[8],si64>", "!torch.vtensor<[8,32],f32>"
_LIST = "!torch.list<optional<vtensor>>"


def chain(count: int) -> Any:
    """Make a module of `count` ops: reads and writes in turn, each fed by the one before."""
    from torch_mlir import ir
    from torch_mlir.dialects import torch as dialect

    lines = [f"func.func @chain(%x0: {_X}, %i: {_I}) -> {_X} {{", "%no = torch.constant.bool false"]
    for n in range(count // 2):
        lines += [
            f"%at{n} = torch.prim.ListConstruct %i : ({_I}) -> {_LIST}",
            f"%v{n} = torch.aten.index.Tensor %x{n}, %at{n} : {_X}, {_LIST} -> {_V}",
            f"%x{n + 1} = torch.aten.index_put %x{n}, %at{n}, %v{n}, %no"
            f" : {_X}, {_LIST}, {_V}, !torch.bool -> {_X}",
        ]
    context = ir.Context()
    dialect.register_dialect(context)
    return ir.Module.parse("\n".join([*lines, f"return %x{count // 2} : {_X}", "}"]), context)


def report() -> str:
    small, large = (statistics.median(_seconds(count) for _ in range(3)) for count in (100, 1000))
    return (
        f"100 ops: {small * 10:.2f} ms an op; 1,000 ops: {large:.2f} ms an op,"
        f" {large / small:.1f} times as long in all"
    )


def _seconds(count: int) -> float:
    module = chain(count)
    start = time.perf_counter()
    tmi.lower(module)
    return time.perf_counter() - start
