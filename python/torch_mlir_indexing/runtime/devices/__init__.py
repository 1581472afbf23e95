"""A device holds tensors, and copies them to and from the CPU. Metal's are in `metal/`."""
