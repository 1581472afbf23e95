"""ONNX's own node tests, from its installed package, through torch-mlir's importer."""

import functools
import importlib

import numpy as np
import pytest
import torch

import torch_mlir_indexing as tmi
from e2e.routes import by_commands

OPS = (
    *("Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND"),
    *("NonZero", "Compress", "OneHot", "TopK", "Unique"),
)


@functools.cache
def node_tests():
    """Importing an op's module registers its cases. `collect_testcases` would import every op's."""
    from onnx.backend.test.case import node

    for op in OPS:
        importlib.import_module(f"{node.__name__}.{op.lower()}")
    return [case for case in node._NodeTestCases if len(case.model.graph.node) == 1]


def imported(cases):
    """One module, with a function for each case."""
    from torch_mlir import ir
    from torch_mlir.dialects import torch as dialect
    from torch_mlir.extras import onnx_importer

    context = ir.Context()
    dialect.register_dialect(context)
    module = ir.Module.create(ir.Location.unknown(context))
    for case in cases:
        info = onnx_importer.ModelInfo(case.model)
        onnx_importer.NodeImporter.define_function(info.main_graph, module.operation).import_all()
    return module


def as_tensor(value):
    from onnx import TensorProto, numpy_helper

    array = numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.array(value)
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.astype(np.float32)).bfloat16()
    return torch.from_numpy(array.copy())


@pytest.mark.xdist_group("onnx")
@pytest.mark.parametrize(
    "target", ["cpu", pytest.param("metal-emulated", marks=pytest.mark.long)], indirect=True
)
@pytest.mark.parametrize("op", OPS)
def test_node(op, target):
    cases = [case for case in node_tests() if case.model.graph.node[0].op_type == op]
    assert cases
    program = tmi.compile(imported(cases), target=target)
    for case in cases:
        for inputs, outputs in case.data_sets:
            results = program[case.model.graph.name](*map(as_tensor, inputs))
            results = results if isinstance(results, tuple) else (results,)
            expected = tuple(map(as_tensor, outputs))
            torch.testing.assert_close(results, expected, msg=lambda m, n=case.name: f"{n}: {m}")


SCATTER_ND = """
!x = !torch.vtensor<[2,2],f32>
!i = !torch.vtensor<[1,2],si64>
!v = !torch.vtensor<[1],f32>
func.func @main(%x: !x, %i: !i, %v: !v) -> (!x, !v)
    attributes {torch.onnx_meta.opset_version = 11 : si64} {
  %0 = torch.operator "onnx.ScatterND"(%x, %i, %v) : (!x, !i, !v) -> !x
  %1 = torch.operator "onnx.GatherND"(%0, %i) : (!x, !i) -> !v
  %2 = torch.operator "onnx.Neg"(%1) : (!v) -> !v
  return %0, %2 : !x, !v
}
"""


def test_each_dimension_of_an_index_is_checked():
    program, x, v = by_commands(SCATTER_ND, "cpu"), torch.zeros(2, 2), torch.ones(1)
    written, read = program(x, torch.tensor([[-1, 0]]), v)
    assert (written.tolist(), read.tolist()) == ([[0, 0], [1, 0]], [-1])
    with pytest.raises(RuntimeError, match=r"ScatterND: .* out of bounds for dimension 1"):
        program(x, torch.tensor([[0, 2]]), v)
