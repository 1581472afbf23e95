"""The functions of `torch_mlir_indexing`: compile, lower, tune and verify."""
