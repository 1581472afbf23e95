from torch_mlir_indexing.lit import configure

configure(config)  # noqa: F821 (lit provides it)
