"""Deciding which buffer each write goes to."""
