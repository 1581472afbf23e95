// RUN: torch-mlir-opt %s --torch-indexing-to-tmi | FileCheck %s

// A sort keeps the whole row.
// CHECK-LABEL: func.func @sort(
// CHECK: "tmi.sort"{{.*}}descending = true, dim = 1 : i64, keep = 9 : i64
func.func @sort(%x: !torch.vtensor<[4,9],f32>) -> (!torch.vtensor<[4,9],f32>, !torch.vtensor<[4,9],si64>) {
  %m1 = torch.constant.int -1
  %yes = torch.constant.bool true
  %0:2 = torch.aten.sort %x, %m1, %yes : !torch.vtensor<[4,9],f32>, !torch.int, !torch.bool -> !torch.vtensor<[4,9],f32>, !torch.vtensor<[4,9],si64>
  return %0#0, %0#1 : !torch.vtensor<[4,9],f32>, !torch.vtensor<[4,9],si64>
}

// Unsigned keys are ordered as unsigned.
// CHECK-LABEL: func.func @argsort(
// CHECK: "tmi.sort"{{.*}}dim = 0 : i64, keep = 4 : i64{{.*}}unsigned = [0]
func.func @argsort(%x: !torch.vtensor<[4,9],ui8>) -> !torch.vtensor<[4,9],si64> {
  %c0 = torch.constant.int 0
  %no = torch.constant.bool false
  %0 = torch.aten.argsort %x, %c0, %no : !torch.vtensor<[4,9],ui8>, !torch.int, !torch.bool -> !torch.vtensor<[4,9],si64>
  return %0 : !torch.vtensor<[4,9],si64>
}

// `topk` keeps only k, so that its kernels can select.
// CHECK-LABEL: func.func @topk(
// CHECK: "tmi.sort"{{.*}}keep = 3 : i64{{.*}}-> (tensor<4x3xf32>, tensor<4x3xi64>)
func.func @topk(%x: !torch.vtensor<[4,9],f32>) -> (!torch.vtensor<[4,3],f32>, !torch.vtensor<[4,3],si64>) {
  %c3 = torch.constant.int 3
  %c1 = torch.constant.int 1
  %yes = torch.constant.bool true
  %0:2 = torch.aten.topk %x, %c3, %c1, %yes, %yes : !torch.vtensor<[4,9],f32>, !torch.int, !torch.int, !torch.bool, !torch.bool -> !torch.vtensor<[4,3],f32>, !torch.vtensor<[4,3],si64>
  return %0#0, %0#1 : !torch.vtensor<[4,3],f32>, !torch.vtensor<[4,3],si64>
}

// The eighth least of nine is the second greatest.
// CHECK-LABEL: func.func @kthvalue(
// CHECK: "tmi.sort"{{.*}}descending = true{{.*}}keep = 2 : i64
func.func @kthvalue(%x: !torch.vtensor<[4,9],f32>) -> (!torch.vtensor<[4],f32>, !torch.vtensor<[4],si64>) {
  %c8 = torch.constant.int 8
  %c1 = torch.constant.int 1
  %no = torch.constant.bool false
  %0:2 = torch.aten.kthvalue %x, %c8, %c1, %no : !torch.vtensor<[4,9],f32>, !torch.int, !torch.int, !torch.bool -> !torch.vtensor<[4],f32>, !torch.vtensor<[4],si64>
  return %0#0, %0#1 : !torch.vtensor<[4],f32>, !torch.vtensor<[4],si64>
}

// With no dimension, `argmax` is the first of all elements.
// CHECK-LABEL: func.func @argmax(
// CHECK: "tmi.sort"{{.*}}descending = true{{.*}}keep = 1 : i64{{.*}}(tensor<36xf32>)
func.func @argmax(%x: !torch.vtensor<[4,9],f32>) -> !torch.vtensor<[],si64> {
  %none = torch.constant.none
  %no = torch.constant.bool false
  %0 = torch.aten.argmax %x, %none, %no : !torch.vtensor<[4,9],f32>, !torch.none, !torch.bool -> !torch.vtensor<[],si64>
  return %0 : !torch.vtensor<[],si64>
}

// A NaN wins `argmin` too.
// CHECK-LABEL: func.func @argmin(
// CHECK: "tmi.sort"{{.*}}keep = 1 : i64{{.*}}nan_is_least = true
func.func @argmin(%x: !torch.vtensor<[4,9],f32>) -> !torch.vtensor<[4],si64> {
  %c1 = torch.constant.int 1
  %no = torch.constant.bool false
  %0 = torch.aten.argmin %x, %c1, %no : !torch.vtensor<[4,9],f32>, !torch.int, !torch.bool -> !torch.vtensor<[4],si64>
  return %0 : !torch.vtensor<[4],si64>
}
