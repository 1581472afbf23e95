// RUN: torch-mlir-opt %s --torch-lower-indexing | FileCheck %s

// The op becomes one scatter for each cache, and both caches are overwritten.
// CHECK-LABEL: func.func @write(
// CHECK-NOT: paged_cache.write
// CHECK-COUNT-2: tm_tensor.scatter
// CHECK-COUNT-2: torch.overwrite.tensor.contents
!tokens = !torch.vtensor<[3,2,8],f32>
!cache = !torch.tensor<[4,16,2,8],f32>
!slots = !torch.vtensor<[3],si64>
func.func @write(%k: !tokens, %v: !tokens, %keys: !cache, %values: !cache, %slots: !slots) {
  torch.operator "torch.paged_cache.write"(%k, %v, %keys, %values, %slots) : (!tokens, !tokens, !cache, !cache, !slots) -> ()
  return
}
