// RUN: torch-mlir-opt %s --torch-indexing-to-tmi | FileCheck %s

// The keys are sorted, and the first of each run is kept. A scan numbers the runs.
// CHECK-LABEL: func.func @unique(
// CHECK: "tmi.sort"
// CHECK: "tmi.count"
// CHECK: "tmi.compact"
// CHECK: "tmi.scan"
// CHECK: "tmi.scatter"
func.func @unique(%x: !torch.vtensor<[9],si64>) -> (!torch.vtensor<[?],si64>, !torch.vtensor<[9],si64>) {
  %yes = torch.constant.bool true
  %no = torch.constant.bool false
  %0:3 = torch.operator "torch.aten._unique2"(%x, %yes, %yes, %no) : (!torch.vtensor<[9],si64>, !torch.bool, !torch.bool, !torch.bool) -> (!torch.vtensor<[?],si64>, !torch.vtensor<[9],si64>, !torch.vtensor<[0],si64>)
  return %0#0, %0#1 : !torch.vtensor<[?],si64>, !torch.vtensor<[9],si64>
}

// Runs need no sort.
// CHECK-LABEL: func.func @unique_consecutive(
// CHECK-NOT: "tmi.sort"
// CHECK: "tmi.count"
// CHECK: "tmi.compact"
func.func @unique_consecutive(%x: !torch.vtensor<[9],si64>) -> !torch.vtensor<[?],si64> {
  %no = torch.constant.bool false
  %none = torch.constant.none
  %0:3 = torch.operator "torch.aten.unique_consecutive"(%x, %no, %no, %none) : (!torch.vtensor<[9],si64>, !torch.bool, !torch.bool, !torch.none) -> (!torch.vtensor<[?],si64>, !torch.vtensor<[0],si64>, !torch.vtensor<[0],si64>)
  return %0#0 : !torch.vtensor<[?],si64>
}
