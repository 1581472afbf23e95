"""Passes that rewrite `tmi` ops into cheaper ones, before buffers are placed."""
