// RUN: torch-mlir-opt %s --convert-torch-onnx-to-torch --torch-lower-indexing | FileCheck %s

// The `nonzero` of ONNX's Compress is lowered, and its count is held against the result's type.
// CHECK-LABEL: func.func @compress(
// CHECK-NOT: torch.aten.nonzero
// CHECK: torch.runtime.assert {{.*}}Compress
// CHECK-NOT: torch.aten.index_select
func.func @compress(%x: !torch.vtensor<[3],f32>, %c: !torch.vtensor<[3],i1>) -> !torch.vtensor<[2],f32> attributes {torch.onnx_meta.opset_version = 11 : si64} {
  %0 = torch.operator "onnx.Compress"(%x, %c) : (!torch.vtensor<[3],f32>, !torch.vtensor<[3],i1>) -> !torch.vtensor<[2],f32>
  return %0 : !torch.vtensor<[2],f32>
}
