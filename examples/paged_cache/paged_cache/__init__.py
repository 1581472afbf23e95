"""A paged KV cache: `ops` defines the custom op, and `patterns` lowers it without torch."""
