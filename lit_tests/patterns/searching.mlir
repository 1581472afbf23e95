// RUN: torch-mlir-opt %s --torch-indexing-to-tmi | FileCheck %s

// Bools are summed as int64.
// CHECK-LABEL: func.func @cumsum(
// CHECK: "tmi.scan"{{.*}}dim = 1 : i64{{.*}}-> tensor<4x?xi64>
func.func @cumsum(%x: !torch.vtensor<[4,?],i1>) -> !torch.vtensor<[4,?],si64> {
  %c1 = torch.constant.int 1
  %none = torch.constant.none
  %0 = torch.aten.cumsum %x, %c1, %none : !torch.vtensor<[4,?],i1>, !torch.int, !torch.none -> !torch.vtensor<[4,?],si64>
  return %0 : !torch.vtensor<[4,?],si64>
}

// Each row of values is looked up in its own row of edges.
// CHECK-LABEL: func.func @searchsorted(
// CHECK: "tmi.search"{{.*}}right = true{{.*}}(tensor<4x9xf32>, tensor<4x2xf32>)
func.func @searchsorted(%x: !torch.vtensor<[4,9],f32>, %v: !torch.vtensor<[4,2],f32>) -> !torch.vtensor<[4,2],si64> {
  %no = torch.constant.bool false
  %yes = torch.constant.bool true
  %none = torch.constant.none
  %0 = torch.operator "torch.aten.searchsorted.Tensor"(%x, %v, %no, %yes, %none, %none) : (!torch.vtensor<[4,9],f32>, !torch.vtensor<[4,2],f32>, !torch.bool, !torch.bool, !torch.none, !torch.none) -> (!torch.vtensor<[4,2],si64>)
  return %0 : !torch.vtensor<[4,2],si64>
}

// `bucketize` is the same search, with the operands the other way round.
// CHECK-LABEL: func.func @bucketize(
// CHECK: "tmi.search"{{.*}}(tensor<9xf32>, tensor<4x2xf32>)
func.func @bucketize(%v: !torch.vtensor<[4,2],f32>, %x: !torch.vtensor<[9],f32>) -> !torch.vtensor<[4,2],si64> {
  %no = torch.constant.bool false
  %0 = torch.aten.bucketize.Tensor %v, %x, %no, %no : !torch.vtensor<[4,2],f32>, !torch.vtensor<[9],f32>, !torch.bool, !torch.bool -> !torch.vtensor<[4,2],si64>
  return %0 : !torch.vtensor<[4,2],si64>
}

// The members are sorted and searched.
// CHECK-LABEL: func.func @isin(
// CHECK: "tmi.sort"{{.*}}(tensor<9xi64>)
// CHECK: "tmi.search"
func.func @isin(%v: !torch.vtensor<[40],si64>, %x: !torch.vtensor<[9],si64>) -> !torch.vtensor<[40],i1> {
  %no = torch.constant.bool false
  %0 = torch.operator "torch.aten.isin.Tensor_Tensor"(%v, %x, %no, %no) : (!torch.vtensor<[40],si64>, !torch.vtensor<[9],si64>, !torch.bool, !torch.bool) -> (!torch.vtensor<[40],i1>)
  return %0 : !torch.vtensor<[40],i1>
}

// Each position is looked up in the running total, which must equal `output_size`.
// CHECK-LABEL: func.func @repeat_interleave(
// CHECK: "tmi.scan"
// CHECK: "tmi.check"{{.*}}but output_size is
// CHECK: "tmi.search"
func.func @repeat_interleave(%n: !torch.vtensor<[5],si64>) -> !torch.vtensor<[8],si64> {
  %c8 = torch.constant.int 8
  %0 = torch.operator "torch.aten.repeat_interleave.Tensor"(%n, %c8) : (!torch.vtensor<[5],si64>, !torch.int) -> (!torch.vtensor<[8],si64>)
  return %0 : !torch.vtensor<[8],si64>
}
