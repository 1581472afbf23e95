"""The `tmi` ops, between the torch dialect and either the portable form or our kernels."""
