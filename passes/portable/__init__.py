"""Lowers to the portable form, which is `tm_tensor` and linalg, and raises from it."""
