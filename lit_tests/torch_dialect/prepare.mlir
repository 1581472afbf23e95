// RUN: torch-mlir-opt %s --tmi-prepare-input | FileCheck %s

// Our patterns take ONNX's indexing ops before torch-mlir converts the others.
// CHECK-LABEL: func.func @onnx(
// CHECK: "tmi.scatter"{{.*}}op = "ScatterElements"
func.func @onnx(%x: !torch.vtensor<[3,3],f32>, %i: !torch.vtensor<[2,3],si64>, %v: !torch.vtensor<[2,3],f32>) -> !torch.vtensor<[3,3],f32> attributes {torch.onnx_meta.opset_version = 18 : si64} {
  %0 = torch.operator "onnx.ScatterElements"(%x, %i, %v) : (!torch.vtensor<[3,3],f32>, !torch.vtensor<[2,3],si64>, !torch.vtensor<[2,3],f32>) -> !torch.vtensor<[3,3],f32>
  return %0 : !torch.vtensor<[3,3],f32>
}

// A function of IREE's own dialect becomes one that gets our entry points.
// CHECK-LABEL: func.func @other_front_end(
util.func public @other_front_end(%x: tensor<4xf32>) -> tensor<4xf32> {
  util.return %x : tensor<4xf32>
}
