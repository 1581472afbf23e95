"""Patterns that use nothing but the public names, as a user's would."""
