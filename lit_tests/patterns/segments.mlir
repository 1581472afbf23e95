// RUN: torch-mlir-opt %s --torch-indexing-to-tmi | FileCheck %s

// A scan of the lengths gives the segments, which must cover the data.
// CHECK-LABEL: func.func @by_lengths(
// CHECK: "tmi.scan"
// CHECK: "tmi.check"{{.*}}the lengths add up to
// CHECK: "tmi.segment_reduce"{{.*}}combine = "add"
func.func @by_lengths(%x: !torch.vtensor<[9,2],f32>, %n: !torch.vtensor<[3],si64>) -> !torch.vtensor<[3,2],f32> {
  %sum = torch.constant.str "sum"
  %none = torch.constant.none
  %c0 = torch.constant.int 0
  %no = torch.constant.bool false
  %0 = torch.operator "torch.aten.segment_reduce"(%x, %sum, %n, %none, %none, %c0, %no, %none) : (!torch.vtensor<[9,2],f32>, !torch.str, !torch.vtensor<[3],si64>, !torch.none, !torch.none, !torch.int, !torch.bool, !torch.none) -> (!torch.vtensor<[3,2],f32>)
  return %0 : !torch.vtensor<[3,2],f32>
}
