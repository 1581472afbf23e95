// RUN: torch-mlir-opt %s --torch-lower-indexing | FileCheck %s

// Each coordinate is checked against its own dimension.
// CHECK: cf.assert {{.*}}dimension 0 with size 2
// CHECK: cf.assert {{.*}}dimension 1 with size 3
// CHECK: tm_tensor.scatter
// CHECK-NOT: onnx.ScatterND
!x = !torch.vtensor<[2,3],f32>
func.func @main(%x: !x, %at: !torch.vtensor<[1,2],si64>, %v: !torch.vtensor<[1],f32>) -> !x {
  %0 = torch.operator "onnx.ScatterND"(%x, %at, %v) : (!x, !torch.vtensor<[1,2],si64>, !torch.vtensor<[1],f32>) -> !x
  return %0 : !x
}
