"""ONNX's own node tests, from its installed package, through torch-mlir's importer."""

import functools
import importlib

import numpy as np
import pytest
import torch

import torch_mlir_indexing as tmi

OPS = (
    *("Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND"),
    *("NonZero", "Compress", "OneHot", "TopK"),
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


def has_conversion(case):
    from torch_mlir.passmanager import PassManager

    module = imported([case])
    pipeline = "builtin.module(func.func(convert-torch-onnx-to-torch))"
    try:
        PassManager.parse(pipeline, module.context).run(module.operation)
    except Exception:
        return False
    return "torch.operator" not in str(module)


def as_tensor(value):
    from onnx import TensorProto, numpy_helper

    array = numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.array(value)
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.astype(np.float32)).bfloat16()
    return torch.from_numpy(array.copy())


@pytest.mark.xdist_group("onnx")
@pytest.mark.parametrize("target", ["cpu", "metal-emulated"], indirect=True)
@pytest.mark.parametrize("op", OPS)
def test_node(op, target):
    listed = [case for case in node_tests() if case.model.graph.node[0].op_type == op]
    cases = [case for case in listed if has_conversion(case)]
    assert cases
    program = tmi.compile(imported(cases), target=target)
    for case in cases:
        for inputs, outputs in case.data_sets:
            results = program[case.model.graph.name](*map(as_tensor, inputs))
            results = results if isinstance(results, tuple) else (results,)
            expected = tuple(map(as_tensor, outputs))
            torch.testing.assert_close(results, expected, msg=lambda m, n=case.name: f"{n}: {m}")
    if left_out := [case.name for case in listed if case not in cases]:
        pytest.skip(f"{len(cases)} passed; torch-mlir has no conversion for {', '.join(left_out)}")
