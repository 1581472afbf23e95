"""Checks the arguments of a call, copies those that need it, and assembles its results."""
