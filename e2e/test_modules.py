"""Modules from other front ends, through the README's two commands."""

import pytest
import torch

from e2e.routes import by_commands

each_target = pytest.mark.parametrize("target", ["cpu", "metal-emulated"], indirect=True)

ARGSORT = """
func.func @main(%x: tensor<?xf32>, %places: tensor<?xi64>) -> tensor<?xi64> {
  %s:2 = iree_linalg_ext.sort dimension(0) ins(%x, %places : tensor<?xf32>, tensor<?xi64>)
      outs(%x, %places : tensor<?xf32>, tensor<?xi64>) {
  ^bb0(%l: f32, %r: f32, %li: i64, %ri: i64):
    %first = arith.cmpf ole, %r, %l : f32
    iree_linalg_ext.yield %first : i1
  } -> tensor<?xf32>, tensor<?xi64>
  return %s#1 : tensor<?xi64>
}
"""
UNIQUE = """
!x = !torch.vtensor<[6],si64>
!y = !torch.vtensor<[?],si64>
func.func @main(%x: !x) -> !y attributes {torch.onnx_meta.opset_version = 17 : si64} {
  %0 = torch.operator "onnx.Unique"(%x) {torch.onnx.sorted = 1 : si64} : (!x) -> !y
  return %0 : !y
}
"""


@each_target
def test_a_sort_in_irees_dialect_may_have_a_dynamic_length(target):
    program = by_commands(ARGSORT, target)
    for keys in (torch.randn(3), torch.randn(5000)):
        found = program(keys, torch.arange(len(keys)))
        assert torch.equal(found, keys.argsort(descending=True, stable=True))


def test_onnx_unique_may_have_one_result():
    assert by_commands(UNIQUE, "cpu")(torch.tensor([3, 1, 3, 9, 1, 1])).tolist() == [1, 3, 9]
