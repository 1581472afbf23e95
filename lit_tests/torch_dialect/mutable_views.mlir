// RUN: torch-mlir-opt %s --torch-functionalize-views --split-input-file --verify-diagnostics | FileCheck %s

// A write to a row reads the tensor, puts the new row back, and overwrites the tensor once.
// CHECK-LABEL: func.func @row(
// CHECK: %[[OLD:.+]] = torch.copy.to_vtensor %arg0
// CHECK: %[[ROW:.+]] = torch.aten.copy %{{.+}}, %arg1
// CHECK: %[[NEW:.+]] = torch.aten.select_scatter %[[OLD]], %[[ROW]]
// CHECK: torch.overwrite.tensor.contents %[[NEW]] overwrites %arg0
func.func @row(%x: !torch.tensor<[3,4],f32>, %v: !torch.vtensor<[4],f32>) {
  %c0 = torch.constant.int 0
  %no = torch.constant.bool false
  %source = torch.copy.to_tensor %v : !torch.tensor<[4],f32>
  %row = torch.aten.select.int %x, %c0, %c0 : !torch.tensor<[3,4],f32>, !torch.int, !torch.int -> !torch.tensor<[4],f32>
  %a = torch.tensor_static_info_cast %row : !torch.tensor<[4],f32> to !torch.tensor
  %b = torch.tensor_static_info_cast %source : !torch.tensor<[4],f32> to !torch.tensor
  %0 = torch.aten.copy_ %a, %b, %no : !torch.tensor, !torch.tensor, !torch.bool -> !torch.tensor
  return
}

// -----

// A view that may be a copy is refused.
func.func @reshape(%x: !torch.tensor<[3,4],f32>, %v: !torch.vtensor<[12],f32>, %sizes: !torch.list<int>) {
  // expected-error@+1 {{torch.aten.reshape cannot take a mutable tensor beside a write through a view}}
  %flat = torch.aten.reshape %x, %sizes : !torch.tensor<[3,4],f32>, !torch.list<int> -> !torch.tensor<[12],f32>
  torch.overwrite.tensor.contents %v overwrites %flat : !torch.vtensor<[12],f32>, !torch.tensor<[12],f32>
  return
}
