// RUN: iree-compile %s --iree-hal-target-device=cuda --iree-cuda-target=sm_80 --compile-to=executable-sources \
// RUN:   | torch-mlir-opt --tmi-forbid-wide-shuffles -o %t
// RUN: FileCheck %s --check-prefix=FORBIDDEN < %t
// RUN: torch-mlir-opt %t --tmi-restore-targets | FileCheck %s --check-prefix=RESTORED
// REQUIRES: linux

// A kernel that sums in 64 bits is told of a device on which IREE plans no shuffles, for a while.
// FORBIDDEN: max_load_instruction_bits = 4
// RESTORED-NOT: max_load_instruction_bits = 4
// RESTORED: hal.executable.variant
func.func @main(%x: tensor<2x4096xi64>, %start: tensor<2xi64>) -> tensor<2xi64> {
  %0 = linalg.reduce {arith.addi} ins(%x : tensor<2x4096xi64>) outs(%start : tensor<2xi64>) dimensions = [1]
  return %0 : tensor<2xi64>
}
