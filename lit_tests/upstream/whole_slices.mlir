// RUN: torch-mlir-opt %s --tmi-to-iree-input | FileCheck %s

!t = !torch.vtensor<[?,4],f32>

// `x[:] = -x` along a dynamic dimension leaves no slice to put back.
// CHECK-LABEL: @whole$async(
// CHECK-NOT: tensor.insert_slice
func.func @whole(%x: !t) -> !t {
  %c0 = torch.constant.int 0
  %c1 = torch.constant.int 1
  %end = torch.constant.int 9223372036854775807
  %v = torch.aten.neg %x : !t -> !t
  %0 = torch.aten.slice_scatter %x, %v, %c0, %c0, %end, %c1 : !t, !t, !torch.int, !torch.int, !torch.int, !torch.int -> !t
  return %0 : !t
}
