"""Ways round faults of PyTorch, torch-mlir and IREE. tests/upstream/ tells when each can go."""
