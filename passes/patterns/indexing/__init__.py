"""The patterns of the indexing ops. What one of them declines is refused."""
