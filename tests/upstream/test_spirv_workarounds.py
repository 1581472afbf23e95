"""Each test asks the stock stack for the right thing, and fails.

When one passes, the workaround that it names can go.
"""

import re
from pathlib import Path

import pytest
from e2e.routes import PLAIN_FLAGS, run_tool


def workaround(where):
    reason = f"still needed: {where}"
    return pytest.mark.xfail(strict=True, raises=(AssertionError, RuntimeError), reason=reason)


def for_metal(text, *flags):
    return run_tool("iree-compile", "-", *PLAIN_FLAGS["metal"], *flags, given=text.encode())


@workaround("passes/late/spirv_products.py, fuse_casts")
def test_a_widened_operand_is_not_stored_by_each_thread():
    module = for_metal("""
!wide = tensor<4x64x256xf32>
!out = tensor<4x8x256xf32>
func.func @main(%a: tensor<4x8x64xf32>, %b: tensor<4x256x64xf16>) -> !out {
  %room = tensor.empty() : !wide
  %wide = linalg.generic {
    indexing_maps = [affine_map<(b, i, j) -> (b, j, i)>, affine_map<(b, i, j) -> (b, i, j)>],
    iterator_types = ["parallel", "parallel", "parallel"]
  } ins(%b : tensor<4x256x64xf16>) outs(%room : !wide) {
  ^bb0(%half: f16, %unused: f32):
    %float = arith.extf %half : f16 to f32
    linalg.yield %float : f32
  } -> !wide
  %zero = arith.constant dense<0.0> : !out
  %r = linalg.batch_matmul ins(%a, %wide : tensor<4x8x64xf32>, !wide) outs(%zero : !out) -> !out
  return %r : !out
}""")
    assert all(int(n) < 1024 for n in re.findall(rb"spvUnsafeArray<\w+, (\d+)>", module))


@workaround("passes/late/spirv_products.py, fuse_casts")
def test_a_widened_row_is_not_stored_for_its_maximum():
    for_metal("""
!wide = tensor<5x4099xf32>
func.func @main(%x: tensor<5x4099xf16>, %start: tensor<5xf32>) -> !wide {
  %wide = arith.extf %x : tensor<5x4099xf16> to !wide
  %top = linalg.reduce {arith.maximumf} ins(%wide : !wide) outs(%start : tensor<5xf32>)
      dimensions = [1]
  %room = tensor.empty() : !wide
  %tops = linalg.broadcast ins(%top : tensor<5xf32>) outs(%room : !wide) dimensions = [1]
  %r = arith.subf %wide, %tops : !wide
  return %r : !wide
}""")


@workaround("passes/patterns/repairs/reductions.py")
def test_bfloat16_can_be_reduced_by_a_simd_group():
    for_metal("""
func.func @main(%x: !torch.vtensor<[2,4096],bf16>) -> !torch.vtensor<[2],bf16> {
  %no = torch.constant.bool false
  %last = torch.constant.int 1
  %dims = torch.prim.ListConstruct %last : (!torch.int) -> !torch.list<int>
  %0 = torch.aten.amax %x, %dims, %no
      : !torch.vtensor<[2,4096],bf16>, !torch.list<int>, !torch.bool -> !torch.vtensor<[2],bf16>
  return %0 : !torch.vtensor<[2],bf16>
}""")


@workaround("passes/late/spirv_products.py, pass_bfloat16_as_integers")
def test_a_bfloat16_product_compiles():
    for_metal("""
func.func @main(%a: tensor<64x128xbf16>, %b: tensor<128x64xbf16>) -> tensor<64x64xbf16> {
  %zero = arith.constant dense<0.0> : tensor<64x64xf32>
  %r = linalg.matmul ins(%a, %b : tensor<64x128xbf16>, tensor<128x64xbf16>)
      outs(%zero : tensor<64x64xf32>) -> tensor<64x64xf32>
  %narrow = arith.truncf %r : tensor<64x64xf32> to tensor<64x64xbf16>
  return %narrow : tensor<64x64xbf16>
}""")


@workaround("passes/late/fast_math.py")
def test_a_test_for_nan_is_safe_from_fast_math():
    module = for_metal("""
func.func @main(%a: tensor<64xf32>) -> tensor<64xi1> {
  %r = arith.cmpf uno, %a, %a : tensor<64xf32>
  return %r : tensor<64xi1>
}""")
    assert b"math_mode(safe)" in module or b"isnan(" not in module


@workaround("passes/late/argument_slots.py")
def test_a_binding_whose_access_folds_away_keeps_its_slot():
    text = (Path(__file__).parents[2] / "lit_tests/late/argument_slots.mlir").read_text()
    assert re.findall(rb"\[\[id\((\d+)\)", for_metal(text)) == [b"0", b"1", b"2"]
