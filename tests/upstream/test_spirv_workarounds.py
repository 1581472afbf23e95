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


@workaround("spirv_products.py, fuse_casts_into_products")
def test_a_widened_operand_is_not_stored_by_each_thread():
    module = for_metal("""
func.func @main(%a: tensor<4x1x256xf32>, %b: tensor<2x2x256x128xf16>) -> tensor<4x1x128xf32> {
  %wide = arith.extf %b : tensor<2x2x256x128xf16> to tensor<2x2x256x128xf32>
  %flat = tensor.collapse_shape %wide [[0, 1], [2], [3]]
      : tensor<2x2x256x128xf32> into tensor<4x256x128xf32>
  %zero = arith.constant dense<0.0> : tensor<4x1x128xf32>
  %r = linalg.batch_matmul ins(%a, %flat : tensor<4x1x256xf32>, tensor<4x256x128xf32>)
      outs(%zero : tensor<4x1x128xf32>) -> tensor<4x1x128xf32>
  return %r : tensor<4x1x128xf32>
}""")
    assert all(int(n) < 1024 for n in re.findall(rb"spvUnsafeArray<\w+, (\d+)>", module))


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
