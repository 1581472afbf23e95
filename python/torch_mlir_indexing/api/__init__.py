"""The functions of `torch_mlir_indexing`: compile, explain, lower, tune and verify."""
