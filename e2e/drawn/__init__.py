"""Random programs of several statements, held against eager: `python -m e2e.drawn --help`."""
