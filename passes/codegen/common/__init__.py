"""Kernels, and parts of kernels, that the CPU and the GPUs share."""
