// A module with IREE's ops, as turbine's builder makes, takes native passes before and after ours.
// RUN: torch-mlir-opt %s --cse --torch-lower-indexing --canonicalize | FileCheck %s

// Native passes may follow the tuner too, though its output is in IREE's dialects.
// RUN: torch-mlir-opt %s -p 'builtin.module(torch-tune-indexing{target=cpu},symbol-dce,cse)' | FileCheck %s --check-prefix=TUNED

// A pass that only torch-mlir's wheel has is refused, with the cure.
// RUN: not torch-mlir-opt %s --convert-torch-to-stablehlo 2>&1 | FileCheck %s --check-prefix=LACKING

// CHECK: util.global private mutable @table
// CHECK-NOT: torch.aten.index_select

// TUNED: flow.dispatch @tmi_index_select

// LACKING: convert-torch-to-stablehlo cannot take a module with IREE's ops
util.global private mutable @table = dense<1.0> : tensor<4xf32>
func.func @read(%i: !torch.vtensor<[2],si64>) -> !torch.vtensor<[2],f32> {
  %loaded = util.global.load @table : tensor<4xf32>
  %table = torch_c.from_builtin_tensor %loaded : tensor<4xf32> -> !torch.vtensor<[4],f32>
  %dim = torch.constant.int 0
  %0 = torch.aten.index_select %table, %dim, %i : !torch.vtensor<[4],f32>, !torch.int, !torch.vtensor<[2],si64> -> !torch.vtensor<[2],f32>
  return %0 : !torch.vtensor<[2],f32>
}
