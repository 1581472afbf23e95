// RUN: torch-mlir-opt %s --tmi-to-iree-input --tmi-separate-crossed-reads | FileCheck %s

!square = !torch.vtensor<[4,4],f32>

// `m + m.t()` reads the product in two directions, so the product gets a barrier.
// CHECK-LABEL: @crossed$async(
// CHECK: %[[M:.+]] = linalg.matmul
// CHECK-NEXT: util.optimization_barrier {tmi.until_flow} %[[M]]
func.func @crossed(%x: !square) -> !square {
  %one = torch.constant.int 1
  %m = torch.aten.mm %x, %x : !square, !square -> !square
  %t = torch.aten.t %m : !square -> !square
  %0 = torch.aten.add.Tensor %m, %t, %one : !square, !square, !torch.int -> !square
  return %0 : !square
}

// `m + m.relu()` reads it twice in the same direction, and may be fused.
// CHECK-LABEL: @aligned$async(
// CHECK-NOT: util.optimization_barrier
func.func @aligned(%x: !square) -> !square {
  %one = torch.constant.int 1
  %m = torch.aten.mm %x, %x : !square, !square -> !square
  %t = torch.aten.relu %m : !square -> !square
  %0 = torch.aten.add.Tensor %m, %t, %one : !square, !square, !torch.int -> !square
  return %0 : !square
}

// A sum of four is spread along rows of 9,000.
// CHECK-LABEL: @spread$async(
// CHECK: util.optimization_barrier {tmi.until_flow} %{{.+}} : tensor<4x1xf32>
func.func @spread(%x: !square, %v: !torch.vtensor<[4,1],f32>, %rows: !torch.vtensor<[4,9000],f32>) -> !torch.vtensor<[4,9000],f32> {
  %sums = torch.aten.mm %x, %v : !square, !torch.vtensor<[4,1],f32> -> !torch.vtensor<[4,1],f32>
  %0 = torch.aten.div.Tensor %rows, %sums : !torch.vtensor<[4,9000],f32>, !torch.vtensor<[4,1],f32> -> !torch.vtensor<[4,9000],f32>
  return %0 : !torch.vtensor<[4,9000],f32>
}
