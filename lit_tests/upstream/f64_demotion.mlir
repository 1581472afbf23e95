// RUN: torch-mlir-opt %s --tmi-to-iree-input | FileCheck %s

// A Python float becomes the nearest float32. IREE alone would give 0.099999994.
// CHECK-LABEL: @scaled$async(
// CHECK: arith.constant 1.000000e-01 : f32
func.func @scaled(%x: !torch.vtensor<[4],f32>) -> !torch.vtensor<[4],f32> {
  %tenth = torch.constant.float 0.1
  %0 = torch.aten.mul.Scalar %x, %tenth : !torch.vtensor<[4],f32>, !torch.float -> !torch.vtensor<[4],f32>
  return %0 : !torch.vtensor<[4],f32>
}
