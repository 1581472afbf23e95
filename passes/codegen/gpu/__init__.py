"""Kernels for GPUs, written once for Metal, Vulkan and CUDA."""
