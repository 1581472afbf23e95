// RUN: torch-mlir-opt %s --torch-lower-indexing --torch-tune-indexing=target=cpu | FileCheck %s

// An index that all rows share is loaded once for four of them.
// CHECK-LABEL: func.func @{{.*}}gather
// CHECK: memref.load {{.*}}xi64
// CHECK-NOT: memref.load {{.*}}xi64
// CHECK-COUNT-4: memref.load {{.*}}x{{[if]}}32
// CHECK: return
func.func @columns(%x: !torch.vtensor<[70,90],f32>, %i: !torch.vtensor<[60],si64>) -> !torch.vtensor<[70,60],f32> {
  %c1 = torch.constant.int 1
  %0 = torch.aten.index_select %x, %c1, %i : !torch.vtensor<[70,90],f32>, !torch.int, !torch.vtensor<[60],si64> -> !torch.vtensor<[70,60],f32>
  return %0 : !torch.vtensor<[70,60],f32>
}
