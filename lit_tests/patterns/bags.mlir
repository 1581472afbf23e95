// RUN: torch-mlir-opt %s --torch-indexing-to-tmi | FileCheck %s

// The offsets and the ids are checked, and the weighted rows are summed by segment.
// CHECK-LABEL: func.func @embedding_bag(
// CHECK: "tmi.check"{{.*}}the offsets must start at 0
// CHECK: "tmi.gather"{{.*}}bounds = "error"
// CHECK: arith.mulf
// CHECK: "tmi.segment_reduce"{{.*}}combine = "add"
func.func @embedding_bag(%t: !torch.vtensor<[7,3],f32>, %i: !torch.vtensor<[6],si64>, %o: !torch.vtensor<[4],si64>, %w: !torch.vtensor<[6],f32>) -> !torch.vtensor<[4,3],f32> {
  %no = torch.constant.bool false
  %c0 = torch.constant.int 0
  %m1 = torch.constant.int -1
  %0:4 = torch.aten._embedding_bag %t, %i, %o, %no, %c0, %no, %w, %no, %m1 : !torch.vtensor<[7,3],f32>, !torch.vtensor<[6],si64>, !torch.vtensor<[4],si64>, !torch.bool, !torch.int, !torch.bool, !torch.vtensor<[6],f32>, !torch.bool, !torch.int -> !torch.vtensor<[4,3],f32>, !torch.vtensor<[6],si64>, !torch.vtensor<[4],si64>, !torch.vtensor<[4],si64>
  return %0#0 : !torch.vtensor<[4,3],f32>
}

// The gradient goes from each id's bag to its row of the table.
// CHECK-LABEL: func.func @backward(
// CHECK: "tmi.search"
// CHECK: "tmi.scatter"{{.*}}combine = "add"{{.*}}-> tensor<8x3xf32>
func.func @backward(%g: !torch.vtensor<[4,3],f32>, %i: !torch.vtensor<[6],si64>, %o: !torch.vtensor<[4],si64>) -> !torch.vtensor<[8,3],f32> {
  %c8 = torch.constant.int 8
  %no = torch.constant.bool false
  %c0 = torch.constant.int 0
  %none = torch.constant.none
  %m1 = torch.constant.int -1
  %0 = torch.operator "torch.aten._embedding_bag_backward"(%g, %i, %o, %i, %o, %o, %c8, %no, %c0, %no, %none, %m1) : (!torch.vtensor<[4,3],f32>, !torch.vtensor<[6],si64>, !torch.vtensor<[4],si64>, !torch.vtensor<[6],si64>, !torch.vtensor<[4],si64>, !torch.vtensor<[4],si64>, !torch.int, !torch.bool, !torch.int, !torch.bool, !torch.none, !torch.int) -> (!torch.vtensor<[8,3],f32>)
  return %0 : !torch.vtensor<[8,3],f32>
}

// Only the rows that the ids name are measured and written.
// CHECK-LABEL: func.func @max_norm(
// CHECK: "tmi.gather"
// CHECK: math.sqrt
// CHECK: "tmi.scatter"{{.*}}combine = "replace"
func.func @max_norm(%t: !torch.vtensor<[7,3],f32>, %i: !torch.vtensor<[6],si64>) -> !torch.vtensor<[7,3],f32> {
  %two = torch.constant.float 2.0
  %0 = torch.operator "torch.aten.embedding_renorm"(%t, %i, %two, %two) : (!torch.vtensor<[7,3],f32>, !torch.vtensor<[6],si64>, !torch.float, !torch.float) -> (!torch.vtensor<[7,3],f32>)
  return %0 : !torch.vtensor<[7,3],f32>
}
