// RUN: torch-mlir-opt %s --torch-lower-indexing --torch-tune-indexing="target=vulkan late-passes=false" | FileCheck %s

// One kernel makes the zeros and the sums. A sum of zero gets its sign in integers, where no
// driver can drop the `0.0 +` that turns the -0.0 of an empty slice into 0.0.
// CHECK-LABEL: func.func @{{.*}}sum_segments
// CHECK: %[[SIZE:.+]] = arith.shli %[[BITS:[^,]+]], %{{.+}} : i32
// CHECK-NEXT: %[[IS_ZERO:.+]] = arith.cmpi eq, %[[SIZE]]
// CHECK-NEXT: %[[SUM:.+]] = arith.select %[[IS_ZERO]], %c0_i32, %[[BITS]]
// CHECK-NEXT: memref.store %[[SUM]]
// CHECK-LABEL: @into_zeros$queued(
// CHECK-NOT: _map_
// CHECK: flow.dispatch @{{.*}}sum_segments
func.func @into_zeros(%i: !torch.vtensor<[70000],si64>, %v: !torch.vtensor<[70000],f32>) -> !torch.vtensor<[20000],f32> {
  %none = torch.constant.none
  %true = torch.constant.bool true
  %size = torch.constant.int 20000
  %shape = torch.prim.ListConstruct %size : (!torch.int) -> !torch.list<int>
  %zeros = torch.aten.zeros %shape, %none, %none, %none, %none : !torch.list<int>, !torch.none, !torch.none, !torch.none, !torch.none -> !torch.vtensor<[20000],f32>
  %indices = torch.prim.ListConstruct %i : (!torch.vtensor<[70000],si64>) -> !torch.list<optional<vtensor>>
  %0 = torch.aten.index_put %zeros, %indices, %v, %true : !torch.vtensor<[20000],f32>, !torch.list<optional<vtensor>>, !torch.vtensor<[70000],f32>, !torch.bool -> !torch.vtensor<[20000],f32>
  return %0 : !torch.vtensor<[20000],f32>
}
