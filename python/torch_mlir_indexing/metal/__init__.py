"""Everything that is particular to Metal; see docs/metal.md.

Compiling: `shaders` and `msl` read the shaders, `limits` checks them, and `direct_bindings`
rewrites them for PyTorch. The flags are in `targets/registry.py`, the passes in `named_passes.py`.
Running on a Mac: `mps` uses PyTorch's stream, and `driver` uses IREE's.
Running anywhere: `emulator` builds the shaders for the CPU, with `translate`, `clang` and
`include/`, and `session` controls a run.
"""
