"""Translates PyTorch to the torch dialect, with a signature that says how to call the result.

`translating` runs the three stages: `exporting`, `functionalizing` and `importing`.
"""
