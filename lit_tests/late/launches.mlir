// RUN: torch-mlir-opt %s --torch-tune-indexing="target=metal for-driver" \
// RUN:   | iree-compile - --iree-hal-target-device=metal --iree-metal-compile-to-metallib=false \
// RUN:     --iree-hal-indirect-command-buffers=false --iree-hal-memoization=false --compile-to=hal -o %t
// RUN: torch-mlir-opt %t --tmi-check-shaders | FileCheck %s
// RUN: torch-mlir-opt %t --tmi-check-shaders --tmi-emulate-metal | FileCheck %s --check-prefix=EMULATED
// RUN: torch-mlir-opt %s --torch-tune-indexing="target=cuda for-driver" \
// RUN:   | iree-compile - --iree-hal-target-device=cuda --iree-cuda-target=sm_80 \
// RUN:     --iree-hal-indirect-command-buffers=false --iree-hal-memoization=false --compile-to=hal \
// RUN:   | torch-mlir-opt --tmi-record-launches | FileCheck %s
// REQUIRES: linux

// The launches of straight host code are recorded, to be replayed on PyTorch's stream.
// CHECK: tmi.found.launches = "{{.*}}tmi_copy_gather_0{{.*}}launch

// The emulator's module holds a library for the CPU in place of the shaders.
// EMULATED: hal.executable.binary {{.*}}format = "system-elf-
func.func @main(%x: tensor<5xf32>, %i: tensor<3xi64>) -> tensor<3xf32> {
  %0 = "tmi.gather"(%x, %i) {shape = [3], axes = [[0]], indices = [{bounds = "error", wraps = true}]}
      : (tensor<5xf32>, tensor<3xi64>) -> tensor<3xf32>
  return %0 : tensor<3xf32>
}
