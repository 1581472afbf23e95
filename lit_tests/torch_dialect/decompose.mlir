// RUN: torch-mlir-opt %s --torch-decompose-and-repair | FileCheck %s

// The sum that torch-mlir's decomposition makes gets our pattern.
// CHECK-NOT: torch.aten.sum
// CHECK: tmi.reduce
// CHECK-NOT: torch.aten.sum
func.func @main(%x: !torch.vtensor<[2,900],f32>) -> !torch.vtensor<[],si64> {
  %none = torch.constant.none
  %0 = torch.aten.count_nonzero %x, %none : !torch.vtensor<[2,900],f32>, !torch.none -> !torch.vtensor<[],si64>
  return %0 : !torch.vtensor<[],si64>
}
