"""Turns `tmi` ops into kernels: fusion, the kernel builder, and the choice of kernel."""
