// RUN: torch-mlir-opt %s --tmi-drop-barriers | FileCheck %s

// Our barriers go, and the user's stay.
// CHECK: %[[KEPT:.*]] = util.optimization_barrier %arg0 : i32
// CHECK-NEXT: return %[[KEPT]]
util.func @main(%x: i32) -> i32 {
  %ours = util.optimization_barrier {tmi.until_flow} %x : i32
  %theirs = util.optimization_barrier %ours : i32
  util.return %theirs : i32
}
