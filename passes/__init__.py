"""The passes that lower and tune PyTorch's indexing. Nothing here imports torch."""
