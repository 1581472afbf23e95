// RUN: iree-compile %s --iree-hal-target-device=metal --compile-to=executable-sources \
// RUN:   | torch-mlir-opt --tmi-fuse-casts -o %t
// RUN: FileCheck %s --check-prefix=CASTS < %t
// RUN: torch-mlir-opt %t --tmi-bfloat16-as-integers | FileCheck %s --check-prefix=INTEGERS

// The product widens its operand element by element, and loads bfloat16 as integers.
// CASTS: "reduction"]} ins({{.*}}xbf16>)
// CASTS: arith.extf
// CASTS-NEXT: arith.mulf
// INTEGERS: hal.interface.binding.subspan {{.*}}xi16>>
// INTEGERS: arith.bitcast {{.*}} : i16 to bf16
func.func @main(%a: tensor<8x64xf32>, %b: tensor<64x32xbf16>) -> tensor<8x32xf32> {
  %wide = arith.extf %b : tensor<64x32xbf16> to tensor<64x32xf32>
  %zero = arith.constant dense<0.0> : tensor<8x32xf32>
  %0 = linalg.matmul ins(%a, %wide : tensor<8x64xf32>, tensor<64x32xf32>)
      outs(%zero : tensor<8x32xf32>) -> tensor<8x32xf32>
  return %0 : tensor<8x32xf32>
}
