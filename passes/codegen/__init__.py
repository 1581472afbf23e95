"""From `tmi` ops to kernels: fusion, the kernel builder, and the choice of kernel."""
