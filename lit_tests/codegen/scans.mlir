// RUN: torch-mlir-opt %s --torch-tune-indexing="target=metal late-passes=false" | FileCheck %s --check-prefix=SHUFFLES
// RUN: torch-mlir-opt %s --torch-tune-indexing="target=vulkan late-passes=false" | FileCheck %s --check-prefix=BARRIERS

// The 32 threads of a row trade their sums by shuffles, so only the tile needs its two barriers.
// SHUFFLES-LABEL: func.func @tmi_copy_scan_
// SHUFFLES: gpu.barrier
// SHUFFLES-NOT: gpu.barrier
// SHUFFLES: gpu.shuffle xor
// SHUFFLES: gpu.barrier
// SHUFFLES-NOT: gpu.barrier

// With no shuffles, each trade goes through threadgroup memory, and takes two more.
// BARRIERS-LABEL: func.func @tmi_copy_scan_
// BARRIERS-NOT: gpu.shuffle
// BARRIERS-COUNT-4: gpu.barrier
// BARRIERS-NOT: gpu.shuffle
func.func @rows(%x: tensor<900x256xf32>) -> tensor<900x256xf32> {
  %0 = "tmi.scan"(%x) {dim = 1} : (tensor<900x256xf32>) -> tensor<900x256xf32>
  return %0 : tensor<900x256xf32>
}
