// RUN: torch-mlir-opt %s --tmi-to-portable --split-input-file --verify-diagnostics

func.func @missing_attribute(%x: tensor<4xf32>) -> tensor<f32> {
  // expected-error@+1 {{tmi.reduce: the attribute `combine` is missing}}
  %0 = "tmi.reduce"(%x) : (tensor<4xf32>) -> tensor<f32>
  return %0 : tensor<f32>
}

// -----

func.func @wrong_attribute(%x: tensor<4xf32>) -> tensor<f32> {
  // expected-error@+1 {{tmi.reduce: `combine` cannot be "mean"}}
  %0 = "tmi.reduce"(%x) {combine = "mean"} : (tensor<4xf32>) -> tensor<f32>
  return %0 : tensor<f32>
}

// -----

// Each dynamic size is an operand.
func.func @missing_size(%x: tensor<?xf32>) -> tensor<f32> {
  // expected-error@+1 {{tmi.reduce: it has too few operands}}
  %0 = "tmi.reduce"(%x) {combine = "add"} : (tensor<?xf32>) -> tensor<f32>
  return %0 : tensor<f32>
}
