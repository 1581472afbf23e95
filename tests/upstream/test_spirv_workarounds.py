"""Each test asks the stock stack for the right thing, and fails.

When one passes, the workaround that it names can go.
"""

import re

import pytest
from e2e.routes import PLAIN_FLAGS, run_tool


def workaround(where):
    reason = f"still needed: passes/upstream/{where}"
    return pytest.mark.xfail(strict=True, raises=(AssertionError, RuntimeError), reason=reason)


def for_metal(text, *flags):
    return run_tool("iree-compile", "-", *PLAIN_FLAGS["metal"], *flags, given=text.encode())


@workaround("spirv_products.py, fuse_casts")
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


@workaround("spirv_products.py, fuse_casts")
def test_a_widened_row_is_not_stored_for_its_sum():
    for_metal("""
func.func @main(%x: tensor<95x1024xf16>) -> tensor<95xf32> {
  %wide = arith.extf %x : tensor<95x1024xf16> to tensor<95x1024xf32>
  %zero = arith.constant dense<0.0> : tensor<95xf32>
  %r = linalg.reduce {arith.addf} ins(%wide : tensor<95x1024xf32>) outs(%zero : tensor<95xf32>)
      dimensions = [1]
  return %r : tensor<95xf32>
}""")


@workaround("spirv_products.py, pass_bfloat16_as_integers")
def test_a_bfloat16_product_compiles():
    for_metal("""
func.func @main(%a: tensor<64x128xbf16>, %b: tensor<128x64xbf16>) -> tensor<64x64xbf16> {
  %zero = arith.constant dense<0.0> : tensor<64x64xf32>
  %r = linalg.matmul ins(%a, %b : tensor<64x128xbf16>, tensor<128x64xbf16>)
      outs(%zero : tensor<64x64xf32>) -> tensor<64x64xf32>
  %narrow = arith.truncf %r : tensor<64x64xf32> to tensor<64x64xbf16>
  return %narrow : tensor<64x64xbf16>
}""")


@workaround("fast_math.py")
def test_a_test_for_nan_is_safe_from_fast_math():
    module = for_metal("""
func.func @main(%a: tensor<64xf32>) -> tensor<64xi1> {
  %r = arith.cmpf uno, %a, %a : tensor<64xf32>
  return %r : tensor<64xi1>
}""")
    assert b"math_mode(safe)" in module or b"isnan(" not in module
