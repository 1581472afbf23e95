"""Helpers and analyses of FX graphs, which every stage of the front end uses."""
