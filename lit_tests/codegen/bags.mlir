// RUN: torch-mlir-opt %s --torch-lower-indexing --torch-tune-indexing=target=cpu | FileCheck %s

// 72 columns are one pass over the bag, in two vectors. A later item's row is prefetched by lines.
// CHECK-LABEL: func.func @{{.*}}sum_segments
// CHECK: scf.for {{.*}} -> (vector<64xf32>, vector<8xf32>)
// CHECK-COUNT-5: memref.prefetch
// CHECK-NOT: memref.prefetch
func.func @bag(%t: !torch.vtensor<[700,72],f32>, %i: !torch.vtensor<[60],si64>, %o: !torch.vtensor<[4],si64>) -> !torch.vtensor<[4,72],f32> {
  %none = torch.constant.none
  %no = torch.constant.bool false
  %c0 = torch.constant.int 0
  %m1 = torch.constant.int -1
  %0:4 = torch.aten._embedding_bag %t, %i, %o, %no, %c0, %no, %none, %no, %m1 : !torch.vtensor<[700,72],f32>, !torch.vtensor<[60],si64>, !torch.vtensor<[4],si64>, !torch.bool, !torch.int, !torch.bool, !torch.none, !torch.bool, !torch.int -> !torch.vtensor<[4,72],f32>, !torch.vtensor<[60],si64>, !torch.vtensor<[4],si64>, !torch.vtensor<[4],si64>
  return %0#0 : !torch.vtensor<[4,72],f32>
}
