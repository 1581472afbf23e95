"""The portable form, `tm_tensor.scatter` and linalg: lowering to it, and raising from it."""
